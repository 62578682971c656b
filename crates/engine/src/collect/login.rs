//! Logs in to a host: by its name, by its Node's address, and once it has booted.

use std::sync::Arc;
use std::time::Duration;

use joinctl_cloud::BastionTunnel;
use joinctl_model::facts::Fact;
use joinctl_model::facts::cloud::Bastion;
use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::ssh::{SshAttempt, SshFailure};
use joinctl_reach::{Connector, Local, Login, Session, Target, Vantage};
use tokio::time::{Instant, sleep};

use super::ClusterRead;
use crate::fleet::HostRef;
use crate::progress::HostProgress;
use crate::transport::Transport;

const REDIAL_INTERVAL: Duration = Duration::from_secs(1);
/// sshd counts failed logins against the address that they come from, and lets each count lapse after 5 s.
const MIN_RELOGIN_INTERVAL: Duration = Duration::from_secs(6);
const MAX_RELOGIN_INTERVAL: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Connection {
    pub attempt: Option<SshAttempt>,
    pub vantage: Option<Arc<dyn Vantage>>,
    pub jumps: Vec<Arc<Session>>,
    pub session: Option<Arc<Session>>,
    /// Why no login was tried.
    pub obstacle: Option<String>,
    /// An Azure Bastion that opens no tunnels.
    pub bastion: Option<Bastion>,
    pub _tunnel: Option<BastionTunnel>,
}

impl From<Login> for Connection {
    fn from(login: Login) -> Self {
        Self {
            attempt: Some(login.attempt),
            vantage: login.session.clone().map(|session| session as _),
            jumps: login.jumps,
            session: login.session,
            ..Self::default()
        }
    }
}

impl Connection {
    fn local() -> Self {
        Self { vantage: Some(Arc::new(Local)), ..Self::default() }
    }

    pub fn not_tried(obstacle: String) -> Self {
        Self { obstacle: Some(obstacle), ..Self::default() }
    }

    pub fn is_open(&self) -> bool {
        self.as_root().is_ok() && self.session.as_ref().is_none_or(|session| !session.is_closed())
    }

    /// Where to run commands as root, or why the host cannot be read.
    pub fn as_root(&self) -> Fact<Arc<dyn Vantage>> {
        if let Some(vantage) = &self.vantage
            && self.session.as_ref().is_none_or(|session| session.is_root())
        {
            return Ok(vantage.clone());
        }
        Err(match self.attempt.as_ref().and_then(|attempt| attempt.failure.as_ref()) {
            Some(failed) => format!("SSH failed: {}", failed.failure),
            None => self.obstacle.clone().unwrap_or_else(|| "SSH was not used".to_owned()),
        })
    }
}

pub async fn connect(
    transport: &Transport,
    host: &HostRef,
    cluster: ClusterRead,
    progress: &HostProgress,
) -> Connection {
    let (connector, boot_timeout) = match transport {
        Transport::Ssh { connector, boot_timeout } => (connector, boot_timeout),
        Transport::Local => return Connection::local(),
        Transport::None => return Connection::default(),
    };
    if let Some(obstacle) = host.login_obstacle {
        return Connection::not_tried(obstacle.to_owned());
    }
    if host.is_local() {
        // An attempt with no hops, since the other nodes are still reached over SSH.
        return Connection { attempt: Some(SshAttempt::default()), ..Connection::local() };
    }
    let deadline = Instant::now() + boot_timeout.unwrap_or_default();
    let mut interval = REDIAL_INTERVAL;
    loop {
        let login = log_in(connector, host, cluster.clone()).await;
        let failed = match &login.attempt.failure {
            Some(failed) if may_be_booting(&failed.failure) && Instant::now() < deadline => failed,
            _ => return login.into(),
        };
        let hop = login.attempt.hops.get(failed.hop).map_or(&host.name, |hop| &hop.alias);
        progress.waiting(format!("waiting for SSH on {hop}: {}", failed.failure));
        interval = match failed.failure {
            SshFailure::Dial(_) => REDIAL_INTERVAL,
            _ => (interval * 2).clamp(MIN_RELOGIN_INTERVAL, MAX_RELOGIN_INTERVAL),
        };
        sleep(interval.min(deadline.saturating_duration_since(Instant::now()))).await;
    }
}

/// A refused login counts too, since cloud-init installs the user and the key after sshd has started.
fn may_be_booting(failure: &SshFailure) -> bool {
    !matches!(
        failure,
        SshFailure::HostKeyUnknown { .. }
            | SshFailure::HostKeyChanged { .. }
            | SshFailure::HostKeyRevoked { .. }
            | SshFailure::KeyUnusable { .. }
            | SshFailure::NoCommonAlgorithm { .. }
            | SshFailure::Dial(DialFailure::ForwardingDenied)
    )
}

/// Why the host itself could not be dialled. A jump host's failure does not count.
fn dial_failure(login: &Login) -> Option<&DialFailure> {
    let failed = login.attempt.failure.as_ref()?;
    match &failed.failure {
        SshFailure::Dial(failure) if failed.hop + 1 == login.attempt.hops.len() => Some(failure),
        _ => None,
    }
}

async fn log_in(connector: &Connector, host: &HostRef, cluster: ClusterRead) -> Login {
    let at = |address: String| Target { host: address, ..host.target.clone() };
    let mut login = connector.login_with(&host.target, &host.overrides).await;
    let Some(failure) = dial_failure(&login) else { return login };
    if let Some(address) = &host.fallback {
        let second = connector.login_with(&at(address.clone()), &host.overrides).await;
        return if dial_failure(&second).is_none() { second } else { login };
    }
    if !matches!(failure, DialFailure::NameUnknown | DialFailure::ResolverSilent) {
        return login;
    }
    let Ok(cluster) = cluster.await else { return login };
    let Some(node) = cluster.node(&host.target.host) else { return login };
    // From outside, a node's external address is the likelier one.
    for address in [node.external_ips.first(), node.internal_ips.first()] {
        let Some(address) = address else { continue };
        login = connector.login_with(&at(address.to_string()), &host.overrides).await;
        if dial_failure(&login).is_none() {
            break;
        }
    }
    login
}
