//! The lab's tests share a cluster, so a recording also shows the machines of other tests.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::Change;
use crate::store::parts::Parts;

/// Removes their Nodes, CSRs and tokens, and the routes to them.
pub fn removals(parts: &Parts) -> Vec<Change> {
    let mut changes = Vec::new();
    for (name, text) in parts {
        if is_other_object(parts, name, text) {
            changes.push((name.clone(), None));
        } else if name == "cluster" {
            let lines = text.split_inclusive('\n').filter(|line| !is_other_signature(parts, line));
            changes.push((name.clone(), Some(lines.collect())));
        } else if name.ends_with("section network") {
            changes.push((name.clone(), Some(without_unused_routes(parts, text))));
        }
    }
    changes
}

/// A worker that joinctl looked from belongs to another test, so the snapshot's worker can take its place.
/// The files of any peer can go, where the report does not depend on them.
pub fn worker_from_snapshot(parts: &Parts, snapshot: &Parts) -> Vec<Change> {
    let is_shared_worker = |name: &&String| {
        let Some(node) = name.strip_prefix("peer ").and_then(|rest| rest.split(' ').next()) else { return false };
        let peer = format!("peer {node}");
        let is_worker = parts.get(&format!("node {node}")).is_some_and(|node| !is_control_plane(node));
        is_worker && parts.contains_key(&peer) && snapshot.contains_key(&peer)
    };
    let is_peers_file = |name: &&String| name.starts_with("peer ") && name.contains(" file ");
    let own_only = parts.keys().filter(|name| !snapshot.contains_key(*name));
    let surplus = own_only.filter(|name| is_shared_worker(name) || is_peers_file(name));
    let names = snapshot.keys().filter(is_shared_worker).chain(surplus);
    names.map(|name| (name.clone(), snapshot.get(name).cloned())).collect()
}

fn is_control_plane(node: &str) -> bool {
    node.contains("node-role.kubernetes.io/control-plane")
}

fn is_mentioned(parts: &Parts, word: &str) -> bool {
    let is_about_the_machine = |name: &str| {
        name.starts_with("host") || name == "target" || name == "lineage" || name == format!("peer {word}")
    };
    parts.iter().any(|(name, text)| is_about_the_machine(name) && text.contains(word))
}

fn is_other_object(parts: &Parts, name: &str, text: &str) -> bool {
    match name.split_once(' ') {
        Some(("node", node)) => !is_control_plane(text) && !is_mentioned(parts, node),
        Some(("token", id)) => !is_mentioned(parts, id),
        Some(("csr", _)) => {
            let requester = text.lines().find(|line| line.starts_with("requester:")).unwrap_or_default();
            let node_or_token = requester.trim_end_matches('"').rsplit(':').next().unwrap_or_default();
            text.contains("state: issued") || !is_mentioned(parts, node_or_token)
        }
        _ => false,
    }
}

/// cluster-info has a signature for each token.
fn is_other_signature(parts: &Parts, line: &str) -> bool {
    let token = line.trim_start().strip_prefix("jws-kubeconfig-").and_then(|rest| rest.split(':').next());
    token.is_some_and(|id| !is_mentioned(parts, id))
}

/// The lab's pod network has a route for every address that a machine could have.
fn without_unused_routes(parts: &Parts, network: &str) -> String {
    static ROUTE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"(?m)^.*"gateway":"10\.244\.0\.([0-9]+)","dev":"vx0".*,\n"#).unwrap());
    let is_machine = |name: &str| name == "ssh" || (name.starts_with("peer ") && name.split(' ').count() == 2);
    let machines: String = parts.iter().filter(|(name, _)| is_machine(name)).map(|(_, text)| text.as_str()).collect();
    let keep_if_used = |route: &Captures| {
        let is_used = machines.contains(&format!("\"192.0.2.{}\"", &route[1]));
        if is_used { route[0].to_owned() } else { String::new() }
    };
    ROUTE.replace_all(network, keep_if_used).into_owned()
}
