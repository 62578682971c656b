//! All that `watch` knows: the cache, and the state of each machine that needs attention.

use std::collections::{BTreeMap, HashSet};

use joinctl_model::facts::Facts;
use joinctl_model::facts::cluster::Node;
use joinctl_model::report::{HostReport, Status};

use super::auto_fix::{FixLimits, NodeCounts};
use super::registration::Registrations;
use super::{Cache, LATE_LEASE_SECONDS, NodeState, Transition, condition};
use crate::causes;
use crate::context::{HostContext, kubelet_health};

/// For this long after its symptoms changed, a machine is diagnosed before those that have waited longer.
const PRIORITY_SECONDS: i64 = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leadership {
    Leader,
    Follower,
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeSummary {
    pub name: String,
    pub status: Status,
    pub cause: Option<&'static str>,
}

#[derive(Debug, Default)]
pub struct Tracker {
    pub cache: Cache,
    registrations: Registrations,
    states: BTreeMap<String, NodeState>,
    fix_limits: FixLimits,
}

impl Tracker {
    pub fn new(registrations: Registrations) -> Self {
        Self { registrations, ..Self::default() }
    }

    /// Brings each machine's symptoms up to date.
    pub fn sync(&mut self, leadership: Leadership, now: i64) {
        let nodes = self.cache.nodes();
        let mut symptoms = self.cache.symptoms(now);
        for host in self.registrations.overdue(nodes, now) {
            symptoms.entry(host).or_default().unregistered = true;
        }
        match leadership {
            // A cause that an earlier leader published has to be cleared too.
            Leadership::Leader => {
                for node in nodes.values().filter(|node| condition::published_cause(node).is_some()) {
                    symptoms.entry(node.name.clone()).or_default();
                }
            }
            // A follower's own memory of a cause would go stale.
            Leadership::Follower => self.states.clear(),
        }
        for name in symptoms.keys() {
            if !self.states.contains_key(name) {
                let published = nodes.get(name).and_then(condition::published_cause);
                self.states.insert(name.clone(), NodeState::with_cause(published));
            }
        }
        self.states.retain(|name, state| {
            state.set_symptoms(symptoms.get(name).copied().unwrap_or_default(), now);
            !state.is_idle() && (state.symptoms.any() || nodes.contains_key(name))
        });
    }

    /// The machine to diagnose next. The latest to change goes first, so that a backlog does not hide a new fault.
    pub fn next_due(&self, busy: &HashSet<String>, now: i64) -> Option<String> {
        let due = self.states.iter().filter(|(name, state)| state.due <= now && !busy.contains(*name));
        let (name, _) = due.max_by_key(|(_, state)| (state.changed.max(now - PRIORITY_SECONDS), -state.due))?;
        Some(name.clone())
    }

    /// Whether a diagnosis of `name` may be published and acted on.
    pub fn is_usable(&self, name: &str, facts: &Facts, report: &HostReport) -> bool {
        // A host whose Node has another name is tracked under that name.
        let is_alias = report.node.is_some() && !self.cache.nodes().contains_key(name);
        // With no API server to reach, every node looks broken.
        facts.cluster.is_ok() && !is_alias
    }

    /// For a diagnosis that is not usable.
    pub fn postpone(&mut self, name: &str, report: &HostReport, now: i64) {
        if let Some(node) = &report.node {
            self.registrations.learn_node_name(name, node);
        }
        if let Some(state) = self.states.get_mut(name) {
            state.postpone(now);
        }
    }

    /// Returns what to publish.
    pub fn record(&mut self, name: &str, facts: &Facts, mut report: HostReport, now: i64) -> Option<Transition> {
        // Without `nodes/proxy` the kubelet link is never checked, which must not keep an old cause on a working node.
        if report.status == Status::Unknown && kubelet_health::works_as_a_node(&HostContext::new(facts)) {
            report.status = Status::Ready;
        }
        self.states.get_mut(name)?.record(report, now)
    }

    /// For a cause that could not be published, so that the next diagnosis raises it again.
    pub fn forget_published(&mut self, name: &str) {
        if let Some(state) = self.states.get_mut(name) {
            state.published = None;
        }
    }

    /// `None` while it is too early to tell. The error says why the fix is held back.
    pub fn admit_fix(&mut self, name: &str, cause: &str, now: i64) -> Option<Result<(), String>> {
        // Other nodes that fail at the same moment show it within one renewal of their Leases.
        if !self.states.get_mut(name)?.has_lasted(LATE_LEASE_SECONDS, now) {
            return None;
        }
        let is_unhealthy = |state: &&NodeState| state.symptoms.any() && !state.symptoms.unregistered;
        let nodes = self.cache.nodes();
        let counts = NodeCounts { unhealthy: self.states.values().filter(is_unhealthy).count(), total: nodes.len() };
        Some(self.fix_limits.admit(nodes.get(name)?, cause, counts, now))
    }

    /// A follower knows the cause too, from the condition that the leader set.
    fn summary(&self, name: &str) -> NodeSummary {
        let node = self.cache.nodes().get(name);
        let state = self.states.get(name);
        let published =
            state.and_then(|state| state.published.as_deref()).or_else(|| condition::published_cause(node?));
        // A node can write its own conditions, and its words must not become a metric's label.
        let cause = published.and_then(causes::find).map(|cause| cause.name);
        let status = if cause.is_some() {
            Status::Broken
        } else if node.is_some_and(Node::is_ready) && state.is_none_or(|state| !state.symptoms.late_lease) {
            Status::Ready
        } else {
            Status::Unknown
        };
        NodeSummary { name: name.to_owned(), status, cause }
    }

    /// Of each Node, and of each host that ought to have one.
    pub fn summaries(&self) -> Vec<NodeSummary> {
        let nodes = self.cache.nodes();
        let without_node = self.states.keys().filter(|name| !nodes.contains_key(*name));
        nodes.keys().chain(without_node).map(|name| self.summary(name)).collect()
    }

    /// The latest diagnosis, or else what the Node shows.
    pub fn report(&self, name: &str) -> Option<HostReport> {
        if let Some(report) = self.states.get(name).and_then(|state| state.report.as_ref()) {
            return Some(report.clone());
        }
        let note = match self.cache.nodes().get(name)?.true_condition(condition::TYPE) {
            Some(condition) => &condition.message,
            None => "This node was not diagnosed. The status is only what its Node object shows.",
        };
        Some(HostReport {
            host: name.to_owned(),
            node: Some(name.to_owned()),
            status: self.summary(name).status,
            notes: vec![note.to_owned()],
            ..HostReport::default()
        })
    }
}
