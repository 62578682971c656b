//! Gets in to a host: by its name, by its Node's address, and once it has booted.

use std::sync::Arc;
use std::time::Duration;

use joinctl_core::facts::cloud::Bastion;
use joinctl_core::facts::probe::DialFailure;
use joinctl_core::facts::ssh::{SshAttempt, SshFailure};
use joinctl_reach::{Connector, Local, Login, Session, Target, Vantage};
use tokio::time::{Instant, sleep};

use super::{ClusterRead, Way};
use crate::cloud::bastion::Tunnel;
use crate::fleet::Machine;
use crate::terminal::Progress;

#[derive(Default)]
pub struct Reached {
    pub attempt: Option<SshAttempt>,
    pub host: Option<Arc<dyn Vantage>>,
    pub is_root: bool,
    pub jumps: Vec<Arc<Session>>,
    pub session: Option<Arc<Session>>,
    /// Why no login was tried.
    pub obstacle: Option<String>,
    /// The one that was in the way.
    pub bastion: Option<Bastion>,
    pub _tunnel: Option<Tunnel>,
}

impl Reached {
    fn local() -> Self {
        Self { host: Some(Arc::new(Local)), is_root: true, ..Self::default() }
    }

    pub fn is_open(&self) -> bool {
        self.is_root && self.session.as_ref().is_none_or(|session| !session.is_closed())
    }

    /// Why the host cannot be read.
    pub fn absence(&self) -> String {
        let failure = self.attempt.as_ref().and_then(|attempt| attempt.failure.as_ref());
        let untried = || self.obstacle.clone().unwrap_or_else(|| "SSH was not used".to_owned());
        failure.map_or_else(untried, |at| format!("SSH failed: {}", at.failure))
    }
}

pub async fn reach(way: &Way, machine: &Machine, cluster: ClusterRead, progress: &Progress) -> Reached {
    let (connector, wait) = match way {
        Way::Ssh { .. } if machine.is_left_alone.is_some() => {
            return Reached { obstacle: machine.is_left_alone.map(str::to_owned), ..Reached::default() };
        }
        // An attempt with no hops, since the other nodes are still reached over SSH.
        Way::Ssh { .. } if machine.is_local() => {
            return Reached { attempt: Some(SshAttempt::default()), ..Reached::local() };
        }
        Way::Ssh { connector, wait, .. } => (connector, wait),
        Way::Local => return Reached::local(),
        Way::Nowhere => return Reached::default(),
    };
    let give_up = Instant::now() + wait.unwrap_or_default();
    let mut pause = Duration::from_secs(1);
    loop {
        let login = by_name_or_node(connector, machine, cluster.clone()).await;
        let passing = login.attempt.failure.as_ref().filter(|at| may_pass(&at.failure) && Instant::now() < give_up);
        let Some(at) = passing else {
            let is_root = login.session.as_ref().is_some_and(|session| session.is_root());
            let host = login.session.clone().map(|session| session as _);
            return Reached {
                attempt: Some(login.attempt),
                host,
                is_root,
                jumps: login.jumps,
                session: login.session,
                ..Reached::default()
            };
        };
        let hop = login.attempt.hops.get(at.hop).map_or(&machine.name, |hop| &hop.alias);
        progress.waiting(format!("waiting for SSH on {hop}: {}", at.failure));
        // sshd counts failed logins against the address that they come from, and lets each count lapse after 5 s.
        let is_counted = !matches!(at.failure, SshFailure::Dial(_));
        pause = if is_counted {
            (pause * 2).clamp(Duration::from_secs(6), Duration::from_secs(15))
        } else {
            Duration::from_secs(1)
        };
        sleep(pause.min(give_up.saturating_duration_since(Instant::now()))).await;
    }
}

/// What a machine goes through as it boots. cloud-init installs the user and the key after sshd has started.
fn may_pass(failure: &SshFailure) -> bool {
    use SshFailure::*;
    let is_final = matches!(
        failure,
        HostKeyUnknown { .. }
            | HostKeyChanged { .. }
            | HostKeyRevoked { .. }
            | KeyUnusable { .. }
            | NoCommonAlgorithm { .. }
    );
    !is_final && *failure != Dial(DialFailure::ForwardingDenied)
}

async fn by_name_or_node(connector: &Connector, machine: &Machine, cluster: ClusterRead) -> Login {
    let Machine { target, detour, .. } = machine;
    let login = connector.login_by(target, detour).await;
    let is_undialled = |login: &Login| {
        login
            .attempt
            .failure
            .as_ref()
            .is_some_and(|at| at.hop + 1 == login.attempt.hops.len() && matches!(at.failure, SshFailure::Dial(_)))
    };
    if let Some(host) = machine.fallback.clone().filter(|_| is_undialled(&login)) {
        return Some(connector.login_by(&Target { host, ..target.clone() }, detour).await)
            .filter(|other| !is_undialled(other))
            .unwrap_or(login);
    }
    let is_nameless = login.attempt.failure.as_ref().is_some_and(|at| {
        at.hop + 1 == login.attempt.hops.len()
            && matches!(at.failure, SshFailure::Dial(DialFailure::NameUnknown | DialFailure::ResolverSilent))
    });
    if !is_nameless {
        return login;
    }
    let cluster = cluster.await.ok();
    let node = cluster.as_ref().and_then(|cluster| cluster.node(&target.host));
    let mut best = login;
    // From outside, a node's external address is the likelier one.
    for address in node.iter().flat_map(|node| node.external_ips.first().into_iter().chain(node.internal_ips.first())) {
        best = connector.login_by(&Target { host: address.to_string(), ..target.clone() }, detour).await;
        if !is_undialled(&best) {
            break;
        }
    }
    best
}
