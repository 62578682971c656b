//! Logins on other nodes, which all the hosts of a run share.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use joinctl_core::facts::host::{Host, Scope};
use joinctl_core::facts::ssh::SshFailure;
use joinctl_core::facts::{Fact, Purpose};
use joinctl_reach::{Connector, Local, Session, Target, Vantage};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::{Visit, Way, read_host};
use crate::fleet::Machine;

/// To a diagnosis a peer is a bonus, and not worth a long wait.
const QUICK_LOGIN: Duration = Duration::from_millis(2500);

type Reading = Option<(Instant, Fact<Arc<Host>>)>;

#[derive(Clone)]
enum Entered {
    Ssh(Arc<Session>),
    /// The peer is the machine that joinctl runs on.
    Local,
}

impl Entered {
    fn vantage(&self) -> Arc<dyn Vantage> {
        match self {
            Self::Ssh(session) => session.clone(),
            Self::Local => Arc::new(Local),
        }
    }
}

#[derive(Default)]
pub struct Peers {
    pub are_left_alone: bool,
    /// The inventory, which says how to reach them.
    pub known: Vec<Machine>,
    /// How long one reading serves.
    pub shared_for: Duration,
    discreet: OnceCell<Connector>,
    sessions: RefCell<HashMap<String, Entered>>,
    readings: RefCell<HashMap<String, Rc<Mutex<Reading>>>>,
}

impl Peers {
    pub fn session(&self, node: &str) -> Option<Arc<dyn Vantage>> {
        self.entered(node).map(|entered| entered.vantage())
    }

    fn entered(&self, node: &str) -> Option<Entered> {
        let is_closed = |entered: &Entered| matches!(entered, Entered::Ssh(session) if session.is_closed());
        self.sessions.borrow().get(node).filter(|entered| !is_closed(entered)).cloned()
    }
}

impl Visit<'_> {
    pub(super) async fn peer(&self, node: &str, address: Option<IpAddr>, purpose: Purpose) -> Fact<Arc<Host>> {
        let (peers, asked) = (&self.collector.peers, Instant::now());
        let shared = peers.readings.borrow_mut().entry(node.to_owned()).or_default().clone();
        let mut reading = shared.lock().await;
        // What a change rests on is read afresh.
        let serves = |at: &Instant| purpose == Purpose::Diagnose && *at + peers.shared_for > asked;
        if let Some((_, host)) = reading.as_ref().filter(|(at, _)| serves(at)) {
            return host.clone();
        }
        let read = async {
            let session = match peers.entered(node) {
                Some(session) => session,
                None => self.enter_peer(node, address, purpose).await?,
            };
            peers.sessions.borrow_mut().insert(node.to_owned(), session.clone());
            let patience = if purpose == Purpose::Diagnose { 3 } else { 8 };
            let as_root = !matches!(&session, Entered::Ssh(session) if !session.is_root());
            read_host(&*session.vantage(), Scope::Peer, as_root, patience).await.map(Arc::new)
        };
        let host = read.await;
        *reading = Some((Instant::now(), host.clone()));
        host
    }

    /// A diagnosis was not told to visit them, so they get no prompt and no password, and their keys must be known.
    async fn enter_peer(&self, node: &str, address: Option<IpAddr>, purpose: Purpose) -> Fact<Entered> {
        let peers = &self.collector.peers;
        let (connector, patience): (&Connector, _) = match &self.collector.way {
            Way::Ssh { connector, .. } if purpose != Purpose::Diagnose => {
                if purpose != Purpose::Tunnel {
                    self.progress.announce(format!("logging in to the control plane {node} too, for etcd's sake"));
                }
                (connector, Duration::MAX)
            }
            Way::Ssh { connector, .. } if !peers.are_left_alone => {
                (peers.discreet.get_or_init(|| connector.discreet()), QUICK_LOGIN)
            }
            _ => return Err("other nodes were left alone".to_owned()),
        };
        let mut ways: Vec<Machine> =
            peers.known.iter().find(|known| known.name.eq_ignore_ascii_case(node)).cloned().into_iter().collect();
        if let Some(obstacle) = ways.first().and_then(|listed| listed.peer_obstacle.clone()) {
            return Err(obstacle);
        }
        if ways.first().is_some_and(Machine::is_local) {
            return Ok(Entered::Local);
        }
        let is_listed = !ways.is_empty();
        for host in
            [node.to_owned()].into_iter().chain(address.map(|address| address.to_string())).filter(|_| !is_listed)
        {
            let own = &self.machine.target;
            let has_own_settings = own.user.is_none() || connector.is_configured(&host).await;
            // A tunnel's ends are named with their user and port.
            let Ok(named) = host.parse::<Target>() else { continue };
            let target = Target { user: named.user.or(own.user.clone().filter(|_| !has_own_settings)), ..named };
            ways.push(Machine { detour: self.machine.detour.clone(), ..target.into() });
        }
        let mut reason = String::new();
        for way in ways {
            let login = timeout(patience, connector.login_by(&way.target, &way.detour)).await;
            let login = login.map_err(|_| "SSH to it got no quick answer".to_owned())?;
            if let Some(session) = login.session {
                return Ok(Entered::Ssh(session));
            }
            let Some(at) = login.attempt.failure else { break };
            reason = format!("SSH to it failed: {}", at.failure);
            // A second refused login would only count against the operator's address.
            if !matches!(at.failure, SshFailure::Dial(_) | SshFailure::HostKeyUnknown { .. }) {
                break;
            }
        }
        Err(reason)
    }
}
