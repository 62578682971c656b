//! A host that has been logged in to, as a vantage.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use async_trait::async_trait;
use joinctl_model::facts::link_probe::DialFailure;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};

use super::channel::SshChannel;
use super::connection::Connection;
use super::forward::{self, ForwardError};
use super::relay;
use super::shells::{self, SpareShell};
use crate::shell::protocol::{RunAs, quote};
use crate::shell::{Shell, StartError};
use crate::util::excerpt;
use crate::{DIAL_TIMEOUT, Exec, ExecError, Output, Stream, Vantage};

/// Only a timeout can distinguish a forced command that never ends from a slow login shell.
const LOOKUP_START_TIMEOUT: Duration = Duration::from_secs(5);

/// The CA bundles of Debian, the RHEL family, SUSE and Alpine.
const READ_TRUST_STORE: &str = r#"for file in /etc/ssl/certs/ca-certificates.crt /etc/pki/tls/certs/ca-bundle.crt \
    /etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem /etc/ssl/ca-bundle.pem /etc/ssl/cert.pem; do
  [ -s "$file" ] && exec cat "$file"
done; exit 1"#;

pub struct Session {
    alias: String,
    pub(super) connection: Arc<Connection>,
    /// How a root shell is started, if it can be.
    root: Option<RunAs>,
    /// A root shell that is started in advance.
    spare: Option<SpareShell>,
    /// Set when sshd refused a forward and the relay worked.
    relay_first: AtomicBool,
    /// Set when a lookup found no shell, so that the next lookup does not wait for one.
    pub(super) no_shell: AtomicBool,
    /// Cloned by each connection that goes through this one.
    pub(super) forwarded_streams: Arc<()>,
    trust_store: OnceCell<Option<Arc<str>>>,
}

impl Session {
    pub(super) fn new(
        alias: &str,
        connection: Arc<Connection>,
        root: Option<RunAs>,
        spare: Option<SpareShell>,
    ) -> Arc<Self> {
        Arc::new(Self {
            alias: alias.into(),
            connection,
            root,
            spare,
            relay_first: false.into(),
            no_shell: false.into(),
            forwarded_streams: Arc::default(),
            trust_store: OnceCell::new(),
        })
    }

    /// Whether it can run a script as root. sudo is never tried on a jump host.
    pub fn is_root(&self) -> bool {
        self.root.is_some()
    }

    pub fn is_closed(&self) -> bool {
        self.connection.is_closed()
    }

    /// For when few scripts remain. A spare shell that is never used still costs the host a login shell and a sudo.
    pub fn stop_renewing_spare_shell(&self) {
        self.spare.iter().for_each(SpareShell::stop_renewing);
    }

    /// Ends the connection and all that goes through it. Jump hosts are shared, so leave those to be dropped.
    pub async fn close(&self) {
        self.connection.close().await;
    }

    /// A shell that is ready, and how much of `wait` that took.
    async fn user_shell(&self, wait: Duration) -> Result<(Shell<SshChannel>, Duration), StartError> {
        match &self.root {
            Some(root @ RunAs::User) => self.root_shell(root, wait).await,
            _ => shells::start(&self.connection, &RunAs::User, wait).await,
        }
    }

    /// As `user_shell`, but uses the spare shell if there is one.
    async fn root_shell(&self, run_as: &RunAs, wait: Duration) -> Result<(Shell<SshChannel>, Duration), StartError> {
        let began = Instant::now();
        if let Some(spare) = &self.spare
            && let Some(shell) = timeout(wait, spare.take()).await.map_err(|_| StartError::Stalled)?
        {
            return Ok((shell, began.elapsed()));
        }
        shells::start(&self.connection, run_as, wait).await
    }

    pub(super) async fn look_up(&self, name: &str, wait: Duration) -> Result<Vec<IpAddr>, DialFailure> {
        if let Ok(address) = name.parse() {
            return Ok(vec![address]);
        }
        let not_tried = |error: ExecError| DialFailure::NotTried(error.to_string());
        let start_timeout = if self.spare.is_some() { shells::START_TIMEOUT } else { LOOKUP_START_TIMEOUT };
        let (shell, _) = self.user_shell(start_timeout).await.map_err(|error| {
            self.no_shell.store(matches!(error, StartError::NoShell(_) | StartError::Stalled), Ordering::Relaxed);
            not_tried(error.into())
        })?;
        match shell.run(&Exec::new(format!("exec getent ahosts -- {}", quote(name))), wait).await {
            Ok(Output { status: 2, .. }) => Err(DialFailure::NameUnknown),
            Ok(output) => {
                let addresses = parse_addresses(&output.stdout);
                if addresses.is_empty() {
                    return Err(DialFailure::NotTried(format!("getent gave no address: {}", excerpt(output.stderr))));
                }
                Ok(addresses)
            }
            Err(ExecError::TimedOut { .. }) => Err(match forward::unanswered(&self.connection, wait).await {
                DialFailure::Unanswered(_) => DialFailure::ResolverSilent,
                other => other,
            }),
            Err(error) => Err(not_tried(error)),
        }
    }
}

fn parse_addresses(printed: &str) -> Vec<IpAddr> {
    let mut addresses = Vec::new();
    for address in printed.lines().take(1024).filter_map(|line| line.split([' ', '\t', '%']).next()?.parse().ok()) {
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    addresses
}

#[async_trait]
impl Vantage for Session {
    fn name(&self) -> &str {
        &self.alias
    }

    async fn exec(&self, exec: Exec) -> Result<Output, ExecError> {
        let (shell, spent) = if exec.as_root {
            let root = self.root.as_ref().ok_or(ExecError::NotRoot)?;
            self.root_shell(root, exec.deadline).await?
        } else {
            self.user_shell(exec.deadline).await?
        };
        shell.run(&exec, exec.deadline.saturating_sub(spent)).await
    }

    async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, DialFailure> {
        self.look_up(name, DIAL_TIMEOUT).await
    }

    async fn dial(&self, to: SocketAddr, wait: Duration) -> Result<Stream, DialFailure> {
        if self.relay_first.load(Ordering::Relaxed) {
            return relay::dial(&self.connection, to, wait).await;
        }
        let error = match forward::dial(&self.connection, &to.ip().to_string(), to.port(), wait).await {
            Ok(stream) => return Ok(stream),
            Err(ForwardError::Failed(failure)) => return Err(failure),
            Err(error) => error,
        };
        if self.no_shell.load(Ordering::Relaxed) {
            return Err(error.into());
        }
        let relayed = relay::dial(&self.connection, to, wait).await;
        match (&relayed, error) {
            (Err(DialFailure::ForwardingDenied), error) => return Err(error.into()),
            (Ok(_), ForwardError::Prohibited) => self.relay_first.store(true, Ordering::Relaxed),
            _ => {}
        }
        relayed
    }

    async fn trust_store(&self) -> Option<Arc<str>> {
        let read = || async {
            let output = self.exec(Exec::new(READ_TRUST_STORE).deadline(Duration::from_secs(10))).await?;
            Ok::<_, ExecError>((output.status == 0 && !output.truncated).then(|| output.stdout.into()))
        };
        self.trust_store.get_or_try_init(read).await.ok()?.clone()
    }
}

impl fmt::Debug for Session {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Session").field("alias", &self.alias).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::seeded())]
        #[test]
        fn each_address_is_read_once_and_in_order(first: std::net::Ipv6Addr, second: std::net::Ipv4Addr, junk in "[g-zé %]{0,20}") {
            let printed = format!("{first} STREAM n1\n{first} DGRAM\n{junk}\n{second}\tSTREAM\n{first} RAW\n");
            prop_assert_eq!(parse_addresses(&printed), [IpAddr::from(first), IpAddr::from(second)]);
        }
    }
}
