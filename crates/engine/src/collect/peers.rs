//! Logins on other nodes, which all the hosts of a run share.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use joinctl_model::facts::host::Host;
use joinctl_model::facts::ssh::SshFailure;
use joinctl_model::facts::{Fact, Purpose};
use joinctl_reach::{Connector, Local, Session, Target, Vantage};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::read_host::{User, read_peer};
use super::{Collector, HostCollector};
use crate::fleet::HostRef;
use crate::transport::Transport;

/// A diagnosis can do without a peer, so it does not wait long for one.
const DIAGNOSIS_LOGIN_TIMEOUT: Duration = Duration::from_millis(2500);

#[derive(Clone, Default)]
pub struct PeerOptions {
    /// A diagnosis logs in to no other node.
    pub is_disabled: bool,
    /// The inventory, which says how to reach them.
    pub known: Vec<HostRef>,
    /// How long a peer's facts serve the diagnoses of other hosts.
    pub shared_for: Duration,
}

#[derive(Clone)]
enum PeerLogin {
    Ssh(Arc<Session>),
    /// The peer is the machine that joinctl runs on.
    Local,
}

impl PeerLogin {
    fn vantage(&self) -> Arc<dyn Vantage> {
        match self {
            Self::Ssh(session) => session.clone(),
            Self::Local => Arc::new(Local),
        }
    }

    fn user(&self) -> User {
        match self {
            Self::Ssh(session) if !session.is_root() => User::Unprivileged,
            _ => User::Root,
        }
    }
}

/// Locked while the peer is read, so that one read serves all who wait.
type LatestRead = Arc<tokio::sync::Mutex<Option<(Instant, Fact<Arc<Host>>)>>>;

#[derive(Default)]
pub(super) struct Peers {
    non_interactive: OnceLock<Connector>,
    logins: Mutex<HashMap<String, PeerLogin>>,
    reads: Mutex<HashMap<String, LatestRead>>,
}

impl Peers {
    fn open_login(&self, node: &str) -> Option<PeerLogin> {
        match self.logins.lock().get(node)? {
            PeerLogin::Ssh(session) if session.is_closed() => None,
            login => Some(login.clone()),
        }
    }
}

impl Collector {
    /// For a peer that has been read, for as long as its login lasts.
    pub(crate) fn peer_vantage(&self, node: &str) -> Option<Arc<dyn Vantage>> {
        self.peers.open_login(node).map(|login| login.vantage())
    }
}

impl HostCollector<'_> {
    pub(super) async fn peer_facts(&self, node: &str, address: Option<IpAddr>, purpose: Purpose) -> Fact<Arc<Host>> {
        let asked = Instant::now();
        let latest = self.collector.peers.reads.lock().entry(node.to_owned()).or_default().clone();
        let mut latest = latest.lock().await;
        // What a change rests on is always read anew.
        if let Some((time, host)) = &*latest
            && purpose == Purpose::Diagnose
            && *time + self.collector.options.peers.shared_for > asked
        {
            return host.clone();
        }
        let host = self.read_peer(node, address, purpose).await;
        *latest = Some((Instant::now(), host.clone()));
        host
    }

    async fn read_peer(&self, node: &str, address: Option<IpAddr>, purpose: Purpose) -> Fact<Arc<Host>> {
        let peers = &self.collector.peers;
        let login = match peers.open_login(node) {
            Some(login) => login,
            None => self.log_in_to_peer(node, address, purpose).await?,
        };
        peers.logins.lock().insert(node.to_owned(), login.clone());
        let seconds = if purpose == Purpose::Diagnose { 3 } else { 8 };
        read_peer(&*login.vantage(), login.user(), seconds).await.map(Arc::new)
    }

    /// Nobody asked a diagnosis to log in to them, so they get no prompt and no password, and their keys must be known.
    fn peer_connector(&self, purpose: Purpose) -> Fact<(&Connector, Duration)> {
        let Collector { cx, options, peers, .. } = self.collector;
        match &cx.transport {
            Transport::Ssh { connector, .. } if purpose != Purpose::Diagnose => Ok((connector, Duration::MAX)),
            Transport::Ssh { connector, .. } if !options.peers.is_disabled => {
                Ok((peers.non_interactive.get_or_init(|| connector.non_interactive()), DIAGNOSIS_LOGIN_TIMEOUT))
            }
            _ => Err("joinctl was told not to log in to other nodes".to_owned()),
        }
    }

    /// For a peer that is in no inventory: by its name and by its address, with this host's user and jump hosts.
    async fn guess_routes(&self, connector: &Connector, node: &str, address: Option<IpAddr>) -> Vec<HostRef> {
        let mut names = vec![node.to_owned()];
        names.extend(address.map(|address| address.to_string()));
        let mut routes = Vec::new();
        for name in names {
            // A tunnel's ends are named with their user and port.
            let Ok(mut target) = name.parse::<Target>() else { continue };
            if target.user.is_none() && self.host.target.user.is_some() && !connector.is_configured(&name).await {
                target.user = self.host.target.user.clone();
            }
            routes.push(HostRef { overrides: self.host.overrides.clone(), ..target.into() });
        }
        routes
    }

    async fn log_in_to_peer(&self, node: &str, address: Option<IpAddr>, purpose: Purpose) -> Fact<PeerLogin> {
        let (connector, limit) = self.peer_connector(purpose)?;
        if matches!(purpose, Purpose::Add | Purpose::Remove) {
            self.progress.notice(format!("logging in to the control plane {node} too, to check etcd"));
        }
        let known = self.collector.options.peers.known.iter().find(|known| known.name.eq_ignore_ascii_case(node));
        let routes = match known {
            Some(HostRef { peer_obstacle: Some(obstacle), .. }) => return Err(obstacle.clone()),
            Some(known) if known.is_local() => return Ok(PeerLogin::Local),
            Some(known) => vec![known.clone()],
            None => self.guess_routes(connector, node, address).await,
        };
        let mut reason = String::new();
        for route in routes {
            let login = timeout(limit, connector.login_with(&route.target, &route.overrides)).await;
            let login = login.map_err(|_| "SSH to it timed out".to_owned())?;
            if let Some(session) = login.session {
                return Ok(PeerLogin::Ssh(session));
            }
            let Some(failed) = login.attempt.failure else { break };
            reason = format!("SSH to it failed: {}", failed.failure);
            // A second refused login would only count against the operator's address.
            if !matches!(failed.failure, SshFailure::Dial(_) | SshFailure::HostKeyUnknown { .. }) {
                break;
            }
        }
        Err(reason)
    }
}
