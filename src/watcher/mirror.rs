//! A small copy of the Nodes, Leases, CSRs and sandbox failures, kept up by watches.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use futures::StreamExt;
use joinctl_core::certs;
use joinctl_core::facts::cluster::{Csr, CsrState, Node};
use joinctl_core::watch::{LATE_LEASE, Signs, is_starting};
use serde_json::Value;
use tokio::time::{sleep, timeout};

use super::log;
use super::metrics::Histogram;
use crate::api::{Api, ApiError, CSRS, convert, escape};
use crate::clock::now;

const PAGE: usize = 250;
/// The server sends a bookmark each minute, so a watch that is quiet for longer is dead.
const LONGEST_QUIET: Duration = Duration::from_secs(75);
/// Every kubelet renews its Lease, so that watch is never quiet for long.
const LONGEST_QUIET_OF_LEASES: Duration = Duration::from_secs(12);
const CSR_PATIENCE: i64 = 5;
const SANDBOX_MEMORY: i64 = 45;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Nodes,
    Leases,
    Csrs,
    SandboxFailures,
}

pub struct Pending {
    pub csr: Csr,
    pub uid: String,
    /// The node that its subject names.
    node: Option<String>,
    seen: i64,
}

#[derive(Default)]
pub struct Mirror {
    pub nodes: BTreeMap<String, Node>,
    pub csrs: BTreeMap<String, Pending>,
    pub join_times: Histogram,
    /// The last renewal of each Lease, and when that arrived here.
    leases: HashMap<String, (convert::Renewal, i64)>,
    last_renewal: i64,
    sandbox_failures: HashMap<String, i64>,
    /// Since when each watch has worked without a break.
    live_since: HashMap<Kind, i64>,
    /// The Nodes that were created while this ran, and have not been Ready yet.
    joining: HashSet<String>,
}

impl Mirror {
    pub fn is_live(&self) -> bool {
        self.live_since.contains_key(&Kind::Nodes)
    }

    pub fn nodes_with_leases(&self) -> Vec<Node> {
        let with_lease =
            |node: &Node| convert::with_lease(node.clone(), self.leases.get(&node.name).map(|(renewal, _)| *renewal));
        self.nodes.values().map(with_lease).collect()
    }

    /// After a break in the watch every Lease looks late, and the kubelets need a while to find the API server again.
    pub fn signs(&mut self, now: i64) -> HashMap<String, Signs> {
        let mut all: HashMap<String, Signs> = HashMap::new();
        self.sandbox_failures.retain(|_, seen| now - *seen < SANDBOX_MEMORY);
        let trusted_from = self.live_since.get(&Kind::Leases).map_or(i64::MAX, |since| since + 2 * LATE_LEASE);
        for (name, node) in self.nodes.iter().filter(|(_, node)| !is_starting(node, now)) {
            let signs = Signs {
                not_ready: !node.is_ready(),
                // Silence from all of them is more likely a watch that has died.
                late_lease: now > trusted_from
                    && now - self.last_renewal < LATE_LEASE - 2
                    && self.leases.get(name).is_some_and(|(_, arrived)| now - arrived > LATE_LEASE),
                failing_sandboxes: self.sandbox_failures.contains_key(name),
                ..Signs::default()
            };
            all.extend(signs.any().then(|| (name.clone(), signs)));
        }
        for name in self
            .csrs
            .values()
            .filter(|pending| now - pending.seen > CSR_PATIENCE)
            .filter_map(|pending| pending.node.clone())
        {
            all.entry(name).or_default().pending_csr = true;
        }
        all
    }

    fn put(&mut self, kind: Kind, name: String, object: Value, is_news: bool) {
        match kind {
            Kind::Nodes => {
                let Ok(mut node) = serde_json::from_value(object).map(convert::node) else { return };
                node.annotations.retain(|key, _| key.starts_with("joinctl/"));
                if is_news && !self.nodes.contains_key(&name) {
                    self.joining.insert(name.clone());
                }
                if let Some(ready) = node.suffers("Ready").filter(|_| self.joining.remove(&name)) {
                    self.join_times.observe(ready.since.saturating_sub(node.created).max(0));
                }
                self.nodes.insert(name, node);
            }
            Kind::Leases => {
                let lease = serde_json::from_value(object).ok();
                let renewal = lease.as_ref().and_then(convert::renewal).unwrap_or_default();
                if self.leases.get(&name).is_none_or(|(known, _)| *known != renewal) {
                    self.leases.insert(name, (renewal, now()));
                    self.last_renewal = now();
                }
            }
            Kind::Csrs => {
                let uid = object["metadata"]["uid"].as_str().unwrap_or_default().to_owned();
                let seen = self.csrs.remove(&name).map_or_else(now, |known| known.seen);
                let is_kubelets =
                    |csr: &Csr| [certs::CLIENT_SIGNER, certs::SERVING_SIGNER].contains(&csr.signer.as_str());
                let Some(csr) = serde_json::from_value(object)
                    .ok()
                    .map(convert::csr)
                    .filter(|csr| csr.state == CsrState::Pending && is_kubelets(csr))
                else {
                    return;
                };
                let node = certs::requested(&csr).and_then(|asked| {
                    joinctl_core::plan::request::node_name(asked.common_names.first()?.strip_prefix("system:node:")?)
                        .ok()
                });
                self.csrs.insert(name, Pending { csr, uid, node, seen });
            }
            Kind::SandboxFailures => {
                let node =
                    object["source"]["host"].as_str().or(object["reportingInstance"].as_str()).filter(|_| is_news);
                self.sandbox_failures.extend(node.map(|node| (node.to_owned(), now())));
            }
        }
    }

    fn forget(&mut self, kind: Kind, name: &str) {
        match kind {
            Kind::Nodes => drop((self.nodes.remove(name), self.joining.remove(name))),
            Kind::Leases => drop(self.leases.remove(name)),
            Kind::Csrs => drop(self.csrs.remove(name)),
            Kind::SandboxFailures => {}
        }
    }

    fn names(&self, kind: Kind) -> HashSet<String> {
        match kind {
            Kind::Nodes => self.nodes.keys().cloned().collect(),
            Kind::Leases => self.leases.keys().cloned().collect(),
            Kind::Csrs => self.csrs.keys().cloned().collect(),
            Kind::SandboxFailures => HashSet::new(),
        }
    }
}

pub async fn keep(api: &Api, mirror: &RefCell<Mirror>) {
    let collections = [
        (Kind::Nodes, "/api/v1/nodes?"),
        (Kind::Leases, "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases?"),
        (Kind::Csrs, &format!("{CSRS}?")),
        (Kind::SandboxFailures, "/api/v1/events?fieldSelector=reason=FailedCreatePodSandBox"),
    ];
    futures::future::join_all(collections.map(|(kind, path)| Reflector { api, mirror, kind, path }.run())).await;
}

struct Reflector<'a> {
    api: &'a Api,
    mirror: &'a RefCell<Mirror>,
    kind: Kind,
    path: &'a str,
}

fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap_or_default().to_owned()
}

impl Reflector<'_> {
    async fn run(self) {
        let (mut version, mut pause) = (None, 0);
        loop {
            match self.follow(&mut version).await {
                Ok(()) => pause = 1,
                Err(error) => {
                    if self.mirror.borrow_mut().live_since.remove(&self.kind).is_some() || pause == 0 {
                        log(format!("cannot watch {}: {error}", self.path.trim_end_matches('?')));
                    }
                    version = version.filter(|_| error.code.is_none());
                    pause = (pause * 2).clamp(1, if error.code == Some(403) { 60 } else { 4 });
                }
            }
            sleep(Duration::from_secs(pause)).await;
        }
    }

    /// A page at a time, so that 5,000 Nodes are never in memory as JSON.
    async fn list(&self) -> Result<String, ApiError> {
        let (mut unseen, mut next) = (self.mirror.borrow().names(self.kind), String::new());
        loop {
            let mut page: Value =
                self.api.get(&format!("{}&limit={PAGE}&continue={}", self.path, escape(&next))).await?;
            let mut mirror = self.mirror.borrow_mut();
            for object in page.get_mut("items").and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default() {
                unseen.remove(&name_of(&object));
                mirror.put(self.kind, name_of(&object), object, false);
            }
            page["metadata"]["continue"].as_str().unwrap_or_default().clone_into(&mut next);
            if next.is_empty() {
                unseen.iter().for_each(|name| mirror.forget(self.kind, name));
                return Ok(page["metadata"]["resourceVersion"].as_str().unwrap_or_default().to_owned());
            }
        }
    }

    /// Leaves in `version` where to go on from, or `None` when the watch has expired.
    async fn follow(&self, version: &mut Option<String>) -> Result<(), ApiError> {
        let since = match version.clone() {
            Some(known) => known,
            None => version.insert(self.list().await?).clone(),
        };
        let mut events = std::pin::pin!(self.api.events_of(self.path, &since).await?);
        self.mirror.borrow_mut().live_since.entry(self.kind).or_insert(now());
        let patience = if self.kind == Kind::Leases { LONGEST_QUIET_OF_LEASES } else { LONGEST_QUIET };
        while let Ok(Some(event)) = timeout(patience, events.next()).await {
            *version = event.object["metadata"]["resourceVersion"].as_str().map(str::to_owned);
            match event.kind.as_str() {
                "ADDED" | "MODIFIED" => {
                    self.mirror.borrow_mut().put(self.kind, name_of(&event.object), event.object, true)
                }
                "DELETED" => self.mirror.borrow_mut().forget(self.kind, &name_of(&event.object)),
                "BOOKMARK" => {}
                _ => {
                    log(format!("the watch of {} has expired; listing again", self.path.trim_end_matches('?')));
                    *version = None;
                    break;
                }
            }
        }
        Ok(())
    }
}
