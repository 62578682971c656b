//! The steps that run on the host.

use std::time::Duration;

use joinctl_core::plan::remote::Progress;
use joinctl_reach::{Exec, ExecError, Output};
use tokio::time::Instant;

use super::{Failure, Runner};
use crate::api::token::{self, NewToken};
use crate::clock;
use crate::supply::Line;

/// Downloads are bounded by this rather than by --wait-timeout, which is for waits.
const LONGEST_STEP: Duration = Duration::from_secs(30 * 60);
const TOKEN_MARGIN: Duration = Duration::from_secs(120);

impl Runner<'_> {
    pub(super) async fn exec(&self, script: String) -> Result<Output, Failure> {
        let host = self.host.as_ref().ok_or_else(|| Failure::Failed("there is no login on the host".to_owned()))?;
        self.lock_touched.set(Instant::now());
        host.exec(Exec::new(script).as_root().deadline(Duration::from_secs(60))).await.map_err(|error| match error {
            ExecError::ConnectionLost => Failure::ConnectionLost,
            other => Failure::Failed(other.to_string()),
        })
    }

    /// Returns what it printed, which is not shown: it may be keys.
    pub(super) async fn on_peer(&self, node: &str, commands: &str) -> Result<String, Failure> {
        let failed = |reason: String| Failure::Failed(format!("on {node}: {reason}"));
        let session = self.peers.session(node).ok_or_else(|| failed("the SSH connection was lost".to_owned()))?;
        self.progress.detail('$', &format!("(on {node})\n{commands}"));
        let exec = Exec::new(commands).as_root().deadline(Duration::from_secs(60));
        let output = session.exec(exec).await.map_err(|error| failed(error.to_string()))?;
        if output.status == 0 { Ok(output.stdout) } else { Err(failed(output.stderr)) }
    }

    /// `secrets` is shell that sets the variables of a join, which depends on the cluster: it gets --wait-timeout, and
    /// the next run may end it.
    pub(super) async fn script(&self, name: &str, commands: &str, secrets: Option<&str>) -> Result<(), Failure> {
        self.progress.detail('$', commands);
        let (start, limit) = (Instant::now(), if secrets.is_some() { self.wait } else { LONGEST_STEP.max(self.wait) });
        let mut script = self.run.start(name, &format!("{}{commands}", secrets.unwrap_or_default()), secrets.is_some());
        loop {
            let output = self.exec(script).await?;
            match Progress::parse(&output.stdout) {
                Progress::LockLost => return Err(Failure::LockLost),
                Progress::Finished { status, output: printed } => {
                    self.progress.detail('|', &printed);
                    return if status == 0 {
                        Ok(())
                    } else {
                        let unfetched = self.supply.as_ref().map(Line::failures).unwrap_or_default();
                        Err(Failure::Failed(format!("{printed}{}exit status {status}{unfetched}", output.stderr)))
                    };
                }
                Progress::Running { .. } if start.elapsed() > limit => {
                    return Err(Failure::Failed(format!(
                        "{}it had not finished after {}",
                        output.stdout,
                        humantime::format_duration(limit)
                    )));
                }
                Progress::Running { last_line } if !last_line.is_empty() => {
                    self.progress.waiting(format!("  {last_line}"))
                }
                Progress::Running { .. } => {}
            }
            script = self.run.wait(name, start.elapsed());
        }
    }

    pub(super) async fn join(&self, name: &str, commands: &str, secrets: &str) -> Result<(), Failure> {
        let token = NewToken::generate().map_err(|error| Failure::Failed(error.to_string()))?;
        let expires =
            clock::seconds(std::time::SystemTime::now() + self.wait + TOKEN_MARGIN).saturating_add(self.clock_offset);
        let (api, made, node) = (self.api()?.clone(), token.clone(), self.plan.node.clone());
        self.create_litter(token::path(&token.id), async move { api.create_token(&made, expires, Some(&node)).await })
            .await?;
        self.script(name, commands, Some(&format!("token={}\n{secrets}", token.expose()))).await?;
        self.sweep().await;
        Ok(())
    }
}
