//! The API server's tunnel to the nodes: Konnectivity, or that of k3s and RKE2. Looked at only when it fails.

use joinctl_model::facts::cluster::{Node, Pod};
use joinctl_model::facts::host::Host;
use joinctl_model::facts::probe::{KubeletReply, Probe};
use joinctl_model::link::Link;

use crate::context::kubelet_tunnel::{self, TunnelError};
use crate::context::{HostContext, kubelet_health, workload};
use crate::links::checks::{self, Check, Expect};

const APP: &str = "konnectivity-agent";

/// k3s and RKE2 bring a tunnel of their own, in the agent's process.
pub fn has_built_in_tunnel(node: &Node) -> bool {
    node.kubelet_version.contains("+k3s") || node.kubelet_version.contains("+rke2")
}

fn kubelet_error<'a>(context: &HostContext<'a>) -> Option<&'a str> {
    match kubelet_health::reply(context, &context.live_node()?.name)? {
        KubeletReply::Failed(error) => Some(error),
        _ => None,
    }
}

/// Older Konnectivity servers answer 200 before they look for an agent, and then hang up.
fn is_hang_up(error: &str) -> bool {
    error.ends_with("EOF") || error.contains("read unix ") || error.contains("write unix ")
}

/// What the API server said, if its tunnel failed.
pub fn complaint<'a>(context: &HostContext<'a>) -> Option<(TunnelError, &'a str)> {
    let error = kubelet_error(context)?;
    let has_agents = agents(context).is_some_and(|pods| !pods.is_empty());
    let kind = kubelet_tunnel::classify(error).or((has_agents && is_hang_up(error)).then_some(TunnelError::NoAgent))?;
    Some((kind, error))
}

pub fn probe(context: &HostContext) -> Option<Probe> {
    let error = kubelet_error(context).filter(|_| !context.live_node().is_some_and(has_built_in_tunnel))?;
    (kubelet_tunnel::is_tunnel_error(error) || is_hang_up(error)).then(|| Probe::PodsOf { app: APP.to_owned() })
}

pub fn agents<'a>(context: &HostContext<'a>) -> Option<Vec<&'a Pod>> {
    workload::pods_of(context, APP)
}

/// Only a node that runs an agent, or is meant to, needs a way to the server.
pub(super) fn check(context: &HostContext, host: &Host) -> Option<Check> {
    let name = context.node_name();
    let mut agents = agents(context)?;
    agents.retain(|pod| pod.node == name || pod.is_node_bound());
    agents.sort_by_key(|pod| pod.node != name);
    let url = format!("tcp://{}", agents.iter().find_map(|pod| pod.proxy_server.as_ref())?);
    Some(Check { what: "the Konnectivity server", ..checks::check(context, host, Link::Agent, APP, url, Expect::Open) })
}
