//! The long-running part of `watch`. It all runs on one task, so what it shares needs no locks.

mod approver;
mod leader;
mod metrics;
mod mirror;
mod publish;
mod rounds;
mod web;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use joinctl_core::facts::cluster::Node;
use joinctl_core::report::Status;
use joinctl_core::watch::{self, Ward};
use tokio::net::TcpListener;

use self::mirror::Mirror;
use crate::api::{Api, token};
use crate::collect::Collector;
use crate::fleet::Fleet;
use crate::interrupt::Interrupt;

pub struct Settings {
    pub approves: bool,
    pub fixes: bool,
    /// Other machines may read the fleet page and the reports.
    pub has_public_pages: bool,
    pub register_timeout: Duration,
    pub fleet: Fleet,
}

pub struct Watcher {
    collector: Collector,
    api: Arc<Api>,
    settings: Settings,
    /// This replica, as the Lease names it.
    identity: String,
    /// Until when it may act as the leader.
    leads_until: Cell<Option<std::time::Instant>>,
    mirror: Rc<RefCell<Mirror>>,
    wards: RefCell<BTreeMap<String, Ward>>,
    counts: RefCell<metrics::Counts>,
    /// Events that wait their turn.
    outbox: RefCell<VecDeque<serde_json::Value>>,
    /// When each thing was last said or done, so that it is not repeated soon.
    recent: RefCell<HashMap<String, i64>>,
}

impl Watcher {
    pub fn new(mut collector: Collector, api: Arc<Api>, settings: Settings) -> anyhow::Result<Self> {
        let mirror = Rc::new(RefCell::new(Mirror::default()));
        let nodes = mirror.clone();
        collector.watched = Some(Box::new(move || nodes.borrow().nodes_with_leases()));
        let machine = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        Ok(Self {
            collector,
            api,
            settings,
            identity: format!("{}_{}", machine.trim(), token::random_word(6)?),
            leads_until: Cell::new(None),
            mirror,
            wards: RefCell::default(),
            counts: RefCell::default(),
            outbox: RefCell::default(),
            recent: RefCell::default(),
        })
    }

    pub async fn run(&self, listener: TcpListener, interrupt: Interrupt) {
        let work = async {
            futures::join!(
                mirror::keep(&self.api, &self.mirror),
                self.campaign(),
                self.make_rounds(),
                self.approve_csrs(),
                self.send_events(),
                self.serve(listener)
            )
        };
        tokio::select! {
            _ = work => {}
            () = interrupt => {}
        }
        self.resign().await;
    }

    fn is_leader(&self) -> bool {
        self.leads_until.get().is_some_and(|until| std::time::Instant::now() < until)
    }

    /// True once in `seconds` for each key.
    fn is_fresh(&self, key: String, seconds: i64) -> bool {
        let (mut recent, now) = (self.recent.borrow_mut(), crate::clock::now());
        recent.retain(|_, until| *until > now);
        !recent.contains_key(&key) && recent.insert(key, now + seconds).is_none()
    }

    /// A follower knows the cause too, from the condition that the leader set.
    fn state_of(&self, name: &str, node: Option<&Node>) -> (Status, Option<String>) {
        let wards = self.wards.borrow();
        let ward = wards.get(name);
        let cause = ward.and_then(|ward| ward.published.as_deref()).or_else(|| watch::published(node?));
        // A node can write its own conditions, and its words must not become a metric's label.
        match cause.and_then(joinctl_core::causes::find) {
            Some(cause) => (Status::Broken, Some(cause.name.to_owned())),
            None if node.is_some_and(Node::is_ready) && ward.is_none_or(|ward| !ward.signs.late_lease) => {
                (Status::Ready, None)
            }
            None => (Status::Unknown, None),
        }
    }

    /// Each Node, and each host that ought to have one.
    fn states(&self) -> Vec<(String, Status, Option<String>)> {
        let (mirror, wards) = (self.mirror.borrow(), self.wards.borrow());
        let absent = wards.keys().filter(|name| !mirror.nodes.contains_key(*name));
        let states = mirror.nodes.keys().chain(absent).map(|name| (name, self.state_of(name, mirror.nodes.get(name))));
        states.map(|(name, (status, cause))| (name.clone(), status, cause)).collect()
    }
}

fn log(text: impl AsRef<str>) {
    crate::terminal::say(format!("{} {}", timestamp(), joinctl_core::redact::text(text.as_ref())));
}

fn timestamp() -> String {
    humantime::format_rfc3339_seconds(std::time::SystemTime::now()).to_string()
}
