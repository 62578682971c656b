//! Whether the kubelet works, as the API server and the host see it.

use joinctl_model::facts::cluster::Node;
use joinctl_model::facts::probe::{KubeletReply, Probe, ProbeResult};

use super::HostContext;
use super::kubelet_port::{self, PortState};

/// A new node is NotReady until its pod network has started.
const STARTING_SECONDS: i64 = 120;

/// Ready, and its kubelet answers the API server. With no kubeconfig, Ready as the host itself reads it.
pub fn works_as_a_node(context: &HostContext) -> bool {
    match context.live_node() {
        Some(node) => context.has_ready_node() && !fails(context, &node.name),
        None => matches!(own_node(context), Some((200, true))),
    }
}

pub fn reply<'a>(context: &HostContext<'a>, node: &str) -> Option<&'a KubeletReply> {
    match context.facts.result_of(&Probe::Kubelet { node: node.to_owned() })? {
        ProbeResult::Kubelet(reply) => Some(reply),
        _ => None,
    }
}

pub fn answers(context: &HostContext, node: &str) -> bool {
    reply(context, node) == Some(&KubeletReply::Answered)
}

/// The HTTP status of its Node as the host itself read it, and whether that is Ready.
pub fn own_node(context: &HostContext) -> Option<(u16, bool)> {
    context.facts.probe_results.iter().find_map(|(_, result)| {
        if let ProbeResult::OwnNode { status, ready } = result { Some((*status, *ready)) } else { None }
    })
}

/// Whether the kubelet is to be taken as not serving the API server. A lack of the right to ask is no sign of that.
pub fn fails(context: &HostContext, node: &str) -> bool {
    if kubelet_port::kubelet_proxy_is_unusable(context, node) {
        return kubelet_port::direct_dial(context).is_some_and(|dial| dial.state == PortState::RejectsTls);
    }
    reply(context, node) != Some(&KubeletReply::Answered)
}

pub(crate) fn is_starting(context: &HostContext, node: &Node) -> bool {
    context.age(node.created) < STARTING_SECONDS
        && !context.lease_is_stale(node)
        && node.condition("Ready").is_none_or(|ready| ready.status == "False")
}
