//! A small copy of the Nodes, Leases, CSRs and failed starts of pods, and the symptoms that they show.

use std::collections::{BTreeMap, HashMap, HashSet};

use joinctl_model::facts::cluster::{Csr, CsrState, LeaseRenewal, Node};
use joinctl_model::formats::certs::{CLIENT_SIGNER, SERVING_SIGNER};
use joinctl_model::spec::NodeName;

use super::{LATE_LEASE_SECONDS, Symptoms};

const NODE_STARTUP_SECONDS: i64 = 60;
const CSR_GRACE_SECONDS: i64 = 5;
const START_FAILURE_SECONDS: i64 = 45;

/// The collections that feed the cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Watched {
    Nodes,
    Leases,
    Csrs,
    StartFailures,
}

#[derive(Clone, Debug)]
pub struct PendingCsr {
    pub csr: Csr,
    pub uid: String,
    /// The node that its subject names.
    node: Option<NodeName>,
    first_seen: i64,
}

#[derive(Debug)]
struct Lease {
    renewal: LeaseRenewal,
    /// By this machine's clock, so that no other clock has to be trusted.
    arrived: i64,
}

#[derive(Debug, Default)]
pub struct Cache {
    nodes: BTreeMap<String, Node>,
    csrs: BTreeMap<String, PendingCsr>,
    leases: HashMap<String, Lease>,
    last_renewal: i64,
    start_failures: HashMap<String, i64>,
    /// Since when each watch has worked without a break.
    synced_since: HashMap<Watched, i64>,
    /// The Nodes that were created while the watch worked, and have not been Ready yet.
    joining: HashSet<String>,
}

impl Cache {
    pub fn is_synced(&self, watched: Watched) -> bool {
        self.synced_since.contains_key(&watched)
    }

    /// `names` are all that the collection holds.
    pub fn finish_listing(&mut self, watched: Watched, names: &HashSet<String>, now: i64) {
        match watched {
            Watched::Nodes => {
                self.nodes.retain(|name, _| names.contains(name));
                self.joining.retain(|name| names.contains(name));
            }
            Watched::Leases => self.leases.retain(|name, _| names.contains(name)),
            Watched::Csrs => self.csrs.retain(|name, _| names.contains(name)),
            Watched::StartFailures => {}
        }
        self.synced_since.insert(watched, now);
    }

    pub fn mark_unsynced(&mut self, watched: Watched) {
        self.synced_since.remove(&watched);
    }

    pub fn remove(&mut self, watched: Watched, name: &str) {
        match watched {
            Watched::Nodes => {
                self.nodes.remove(name);
                self.joining.remove(name);
            }
            Watched::Leases => drop(self.leases.remove(name)),
            Watched::Csrs => drop(self.csrs.remove(name)),
            Watched::StartFailures => {}
        }
    }

    /// When a new Node is Ready for the first time, returns the seconds that this took.
    pub fn put_node(&mut self, mut node: Node) -> Option<i64> {
        node.annotations.retain(|key, _| key.starts_with("joinctl/"));
        if self.is_synced(Watched::Nodes) && !self.nodes.contains_key(&node.name) {
            self.joining.insert(node.name.clone());
        }
        let ready = node.true_condition("Ready").filter(|_| self.joining.remove(&node.name));
        let join_seconds = ready.map(|ready| ready.since.saturating_sub(node.created).max(0));
        self.nodes.insert(node.name.clone(), node);
        join_seconds
    }

    pub fn put_lease(&mut self, name: String, renewal: LeaseRenewal, now: i64) {
        if self.leases.get(&name).is_none_or(|lease| lease.renewal != renewal) {
            self.leases.insert(name, Lease { renewal, arrived: now });
            self.last_renewal = now;
        }
    }

    /// Only a kubelet's pending request is kept.
    pub fn put_csr(&mut self, csr: Csr, uid: String, now: i64) {
        let first_seen = self.csrs.remove(&csr.name).map_or(now, |known| known.first_seen);
        if csr.state != CsrState::Pending || ![CLIENT_SIGNER, SERVING_SIGNER].contains(&csr.signer.as_str()) {
            return;
        }
        let node = csr
            .contents()
            .and_then(|contents| contents.common_names.first()?.strip_prefix("system:node:")?.parse().ok());
        self.csrs.insert(csr.name.clone(), PendingCsr { csr, uid, node, first_seen });
    }

    /// One that comes with a listing may be old, and does not count.
    pub fn put_start_failure(&mut self, node: String, now: i64) {
        if self.is_synced(Watched::StartFailures) {
            self.start_failures.retain(|_, seen| now - *seen < START_FAILURE_SECONDS);
            self.start_failures.insert(node, now);
        }
    }

    /// Without their Leases.
    pub fn nodes(&self) -> &BTreeMap<String, Node> {
        &self.nodes
    }

    pub fn nodes_with_leases(&self) -> Vec<Node> {
        let renewal = |node: &Node| self.leases.get(&node.name).map(|lease| lease.renewal);
        self.nodes.values().map(|node| node.clone().with_lease(renewal(node))).collect()
    }

    pub fn pending_csrs(&self) -> impl Iterator<Item = &PendingCsr> {
        self.csrs.values()
    }

    /// Of each machine that has any.
    pub fn symptoms(&self, now: i64) -> HashMap<String, Symptoms> {
        let trusts_leases = self.trusts_leases(now);
        let mut all: HashMap<String, Symptoms> = HashMap::new();
        for (name, node) in self.nodes.iter().filter(|(_, node)| !is_starting(node, now)) {
            let is_late = self.leases.get(name).is_some_and(|lease| now - lease.arrived > LATE_LEASE_SECONDS);
            let symptoms = Symptoms {
                not_ready: !node.is_ready(),
                late_lease: trusts_leases && is_late,
                failing_starts: self.start_failures.get(name).is_some_and(|at| now - at < START_FAILURE_SECONDS),
                ..Symptoms::default()
            };
            if symptoms.any() {
                all.insert(name.clone(), symptoms);
            }
        }
        let overdue = self.csrs.values().filter(|pending| now - pending.first_seen > CSR_GRACE_SECONDS);
        for node in overdue.filter_map(|pending| pending.node.as_ref()) {
            all.entry(node.to_string()).or_default().pending_csr = true;
        }
        all
    }

    fn trusts_leases(&self, now: i64) -> bool {
        // After a break in the watch every Lease looks late, and the kubelets need a while to find the API server again.
        let has_recovered =
            self.synced_since.get(&Watched::Leases).is_some_and(|since| now > since + 2 * LATE_LEASE_SECONDS);
        // Silence from all the kubelets is more likely a watch that has died.
        has_recovered && now - self.last_renewal < LATE_LEASE_SECONDS - 2
    }
}

/// A new Node passes through states that would be faults later.
fn is_starting(node: &Node, now: i64) -> bool {
    let was_never_ready = node
        .condition("Ready")
        .is_none_or(|ready| ready.status != "True" && ready.since.saturating_sub(node.created) < 5);
    was_never_ready && now.saturating_sub(node.created) < NODE_STARTUP_SECONDS
}
