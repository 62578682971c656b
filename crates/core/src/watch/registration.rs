//! The hosts of an inventory that ought to have a Node, and have none.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;
use std::time::Duration;

use joinctl_model::facts::cluster::Node;
use joinctl_model::report::{Confidence, Finding, HostReport, Status};
use joinctl_model::shell;

use crate::causes::join::unfinished;
use crate::diagnose;

#[derive(Clone, Debug)]
pub struct ExpectedHost {
    pub name: String,
    pub address: Option<IpAddr>,
}

#[derive(Debug, Default)]
pub struct Registrations {
    expected: Vec<ExpectedHost>,
    timeout: Duration,
    missing_since: HashMap<String, i64>,
    /// The Node of each host that a diagnosis found under another name.
    node_names: HashMap<String, String>,
}

impl Registrations {
    pub fn new(expected: Vec<ExpectedHost>, timeout: Duration) -> Self {
        Self { expected, timeout, ..Self::default() }
    }

    pub fn learn_node_name(&mut self, host: &str, node: &str) {
        if host != node {
            self.node_names.insert(host.to_owned(), node.to_owned());
        }
    }

    /// The hosts that have had no Node for as long as the timeout.
    pub fn overdue(&mut self, nodes: &BTreeMap<String, Node>, now: i64) -> Vec<String> {
        let addresses = LazyCell::new(|| nodes.values().flat_map(|node| node.addresses()).collect::<HashSet<_>>());
        let mut overdue = Vec::new();
        for host in &self.expected {
            let node_name = self.node_names.get(&host.name).cloned().unwrap_or_else(|| host.name.to_lowercase());
            if nodes.contains_key(&node_name) || host.address.is_some_and(|address| addresses.contains(&address)) {
                self.missing_since.remove(&host.name);
                continue;
            }
            let since = *self.missing_since.entry(host.name.clone()).or_insert(now);
            if now.abs_diff(since) >= self.timeout.as_secs() {
                overdue.push(host.name.clone());
            }
        }
        overdue
    }
}

/// For a host of the inventory: having no Node is a blocker, even if nothing is in its way.
pub fn require_node(report: &mut HostReport, name: &str) {
    if report.node.is_some() || report.blockers().next().is_some() {
        return;
    }
    let summary =
        format!("{name} is in the inventory and has not registered: nothing that joinctl could check is in its way");
    let mut finding = Finding::new(&unfinished::CAUSE, Confidence::Likely, summary)
        .with_evidence("cluster", "it has no Node")
        .suggest("here", "Join it.", format!("joinctl add {}", shell::quote(name)));
    diagnose::finish(&mut finding);
    report.status = Status::Broken;
    report.findings = vec![finding];
}
