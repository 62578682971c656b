//! The steps that run on the host.

use std::time::{Duration, SystemTime};

use futures::future::FutureExt;
use joinctl_core::steps::remote::{NextRun, StepProgress};
use joinctl_model::shell::quote;
use joinctl_model::step::{StepError, StepKind};
use joinctl_reach::{Exec, ExecError, Output};
use tokio::time::Instant;

use super::Runner;
use super::cleanup::TempObject;
use crate::api::token::NewToken;
use crate::clock;
use crate::offline::ProxyHandle;

/// Downloads are bounded by this rather than by --wait-timeout, which is for waits.
const STEP_TIMEOUT: Duration = Duration::from_secs(30 * 60);
const EXEC_TIMEOUT: Duration = Duration::from_secs(60);
const TOKEN_MARGIN: Duration = Duration::from_secs(120);

impl Runner<'_> {
    pub(super) async fn exec(&self, script: String) -> Result<Output, StepError> {
        self.state.lock().lock_renewed = Instant::now();
        let host =
            self.vantage.as_ref().ok_or_else(|| StepError::Failed("there is no login on the host".to_owned()))?;
        host.exec(Exec::new(script).as_root().deadline(EXEC_TIMEOUT)).await.map_err(|error| match error {
            ExecError::ConnectionLost => StepError::ConnectionLost,
            ExecError::TimedOut { .. } => StepError::TimedOut(error.to_string()),
            ExecError::NoSession(_) | ExecError::NotRoot => StepError::Failed(error.to_string()),
        })
    }

    /// Returns what it printed, which is not shown: it may be keys.
    pub(super) async fn on_peer(&self, node: &str, commands: &str) -> Result<String, StepError> {
        let failed = |reason: String| StepError::Failed(format!("on {node}: {reason}"));
        let peer =
            self.host.collector.peer_vantage(node).ok_or_else(|| failed(StepError::ConnectionLost.to_string()))?;
        self.host.progress.command(&format!("(on {node})\n{commands}"));
        let exec = Exec::new(commands).as_root().deadline(EXEC_TIMEOUT);
        let output = peer.exec(exec).await.map_err(|error| failed(error.to_string()))?;
        if output.status == 0 { Ok(output.stdout) } else { Err(failed(output.stderr)) }
    }

    pub(super) async fn script(&self, kind: StepKind, commands: &str) -> Result<(), StepError> {
        self.host.progress.command(commands);
        self.await_script(kind, self.run.start(kind, commands, NextRun::Waits), STEP_TIMEOUT.max(self.timeout)).await
    }

    /// A join depends on the cluster, so it gets the timeout of a wait, and the next run may end it.
    pub(super) async fn join(
        &self,
        kind: StepKind,
        commands: &str,
        certificates: Option<&str>,
    ) -> Result<(), StepError> {
        let token = self.create_token().await?;
        let mut secrets = format!("token={}\n", token.expose());
        secrets.extend(certificates.map(|certificates| format!("certificates={}\n", quote(certificates))));
        self.host.progress.command(commands);
        self.await_script(kind, self.run.start(kind, &(secrets + commands), NextRun::MayAbandon), self.timeout).await?;
        self.clean_up().await;
        Ok(())
    }

    async fn create_token(&self) -> Result<NewToken, StepError> {
        let token = NewToken::generate().map_err(|error| StepError::Failed(error.to_string()))?;
        let expires = clock::seconds(SystemTime::now() + self.timeout + TOKEN_MARGIN).saturating_add(self.clock_offset);
        let create = {
            let api = self.api()?.clone();
            let token = token.clone();
            let node = self.plan.node.clone();
            async move { api.create_token(&token, expires, Some(&node)).await }
        };
        self.create_temporary(TempObject::Token { id: token.id.clone() }, create.boxed()).await?;
        Ok(token)
    }

    /// `start` is the script that starts the step.
    async fn await_script(&self, kind: StepKind, start: String, limit: Duration) -> Result<(), StepError> {
        let began = Instant::now();
        let mut output = self.exec(start).await?;
        loop {
            match StepProgress::parse(&output.stdout) {
                StepProgress::LockLost => return Err(StepError::LockLost),
                StepProgress::Finished { status, output: printed } => {
                    self.host.progress.output(&printed);
                    if status == 0 {
                        return Ok(());
                    }
                    let downloads = self.proxy.as_ref().map(ProxyHandle::failures).unwrap_or_default();
                    return Err(StepError::Failed(format!(
                        "{printed}{}exit status {status}{downloads}",
                        output.stderr
                    )));
                }
                StepProgress::Running { .. } if began.elapsed() > limit => {
                    let limit = humantime::format_duration(limit);
                    return Err(StepError::TimedOut(format!(
                        "{}the step had not finished after {limit}",
                        output.stdout
                    )));
                }
                StepProgress::Running { last_line } if last_line.is_empty() => {}
                StepProgress::Running { last_line } => self.host.progress.waiting(format!("  {last_line}")),
            }
            output = self.exec(self.run.wait(kind, began.elapsed())).await?;
        }
    }
}
