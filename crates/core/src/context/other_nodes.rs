//! The healthy nodes that a host is compared with and probed from.

use joinctl_model::facts::Purpose;
use joinctl_model::facts::cluster::Node;
use joinctl_model::facts::host::Host;
use joinctl_model::facts::probe::{Probe, ProbeResult};

use super::{HostContext, identity};

const MAX_PEERS: usize = 2;

/// Healthy nodes to probe from: a control plane, which dials the kubelet, and a worker.
pub(crate) fn healthy<'a>(context: &HostContext<'a>) -> impl Iterator<Item = &'a Node> + use<'a> {
    let wants_peers = context.facts.intent.purpose == Purpose::Diagnose
        && context.facts.ssh.is_some()
        && (context.host.is_some() || context.node.is_some());
    let nodes = context.cluster.filter(|_| wants_peers).map_or(&[][..], |cluster| cluster.nodes());
    let is_peer = |node: &&Node| {
        node.is_ready() && !context.lease_is_stale(node) && context.node.is_none_or(|own| own.name != node.name)
    };
    let mut healthy: Vec<&Node> = nodes.iter().filter(is_peer).collect();
    // The more alike two nodes are, the more a difference between them means.
    let unlikeness = |node: &Node| {
        let own = context.node?;
        let other_labels = own.labels.iter().filter(|(key, value)| node.labels.get(*key) != Some(value)).count();
        Some((node.os_image != own.os_image, other_labels))
    };
    healthy.sort_by_key(|node| (unlikeness(node), node.created));
    let first = |control_plane| healthy.iter().find(|node| node.is_control_plane() == control_plane).copied();
    [first(true), first(false)].into_iter().flatten().take(MAX_PEERS)
}

/// The peers that could be logged in to.
pub(crate) fn logged_in<'a>(context: &HostContext<'a>) -> Vec<(&'a Node, &'a Host)> {
    let seen = context.facts.probe_results.iter().filter_map(|pair| match pair {
        (Probe::Peer { node, .. }, ProbeResult::Peer(host)) => Some((context.cluster?.node(node)?, &**host)),
        _ => None,
    });
    let others = seen.filter(|(node, _)| context.node.is_none_or(|own| own.name != node.name));
    let mut peers: Vec<_> = others
        .filter(|(node, host)| identity::shares_ids(host, node) || host.identity().boot_id() == Some(&node.boot_id))
        .collect();
    peers.sort_by_key(|(node, _)| (!node.is_control_plane(), &node.name));
    peers
}
