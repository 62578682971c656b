//! Whether the API server can read the logs of the node's pods.

use joinctl_model::facts::cluster::Pod;
use joinctl_model::facts::probe::{KubeletReply, Probe, ProbeResult};
use joinctl_model::link::Link;
use joinctl_model::report::Job;

use super::{Failure, Scope, Signal, services};
use crate::context::{HostContext, kubelet_health, kubelet_tunnel, restart, workload};
use crate::links::{Links, return_proxy};

/// A kubelet that has just started may not have been listening when it was asked.
const KUBELET_START_SECONDS: i64 = 5;

/// The node's own agents come first, so that no tenant's log is opened without need.
fn pod_to_read<'a>(context: &HostContext<'a>) -> Option<&'a Pod> {
    let running = workload::pods(context).iter().filter(|pod| pod.is_running() && pod.ready);
    running.min_by_key(|pod| (pod.namespace != "kube-system", pod.restarts, std::cmp::Reverse(pod.created)))
}

pub(super) fn probe(context: &HostContext) -> Option<Probe> {
    context.live_node().filter(|node| kubelet_health::answers(context, &node.name))?;
    pod_to_read(context).map(|pod| Probe::PodLog { namespace: pod.namespace.clone(), name: pod.name.clone() })
}

fn log_reply<'a>(context: &HostContext<'a>) -> Option<&'a KubeletReply> {
    match context.facts.result_of(&probe(context)?)? {
        ProbeResult::Kubelet(reply) => Some(reply),
        _ => None,
    }
}

/// Some clusters turn logs and exec off on purpose.
fn is_off_everywhere(context: &HostContext) -> bool {
    context.cluster.is_some_and(|cluster| cluster.kubelet_config()["enableDebuggingHandlers"] == false)
}

/// For a kubelet that does not answer although the way to it is open.
pub(super) fn failure(context: &HostContext, links: &Links) -> Option<Failure> {
    let node = context.live_node().filter(|_| context.has_ready_node() && !restart::is_suspected(context))?;
    let is_link_broken = links.broken.iter().any(|broken| broken.link == Link::Kubelet);
    if is_link_broken || return_proxy::is_used(context) || is_off_everywhere(context) {
        return None;
    }
    let reply = kubelet_health::reply(context, &node.name).filter(|reply| **reply != KubeletReply::Answered);
    let headline = format!("the API server cannot read the logs of pods on {}", context.name);
    let mut failure = Failure::new(Scope::Job(Job::Logs), headline);
    failure.link = Some(Link::Kubelet);
    match reply.or_else(|| log_reply(context))? {
        KubeletReply::Answered => return None,
        KubeletReply::Failed(error) if kubelet_tunnel::is_tunnel_error(error) => return None,
        KubeletReply::Failed(error) => failure.add_error("cluster", "asking its kubelet failed", error),
        KubeletReply::Silent(_) => failure.signals.push(Signal::plain("cluster", "its kubelet does not answer")),
    }
    let process = context.host.and_then(|host| host.kubelet().process());
    failure.is_certain = process.is_none_or(|process| process.age >= KUBELET_START_SECONDS);
    if reply.is_some() && context.host.is_some_and(|host| host.listener(node.kubelet_port).is_none()) {
        failure.signals.push(Signal::plain(&context.name, format!("nothing listens on port {}", node.kubelet_port)));
        services::add_errors(context, &mut failure, "kubelet");
    }
    Some(failure)
}

pub(super) fn proof(context: &HostContext) -> Result<String, String> {
    let answers = context.live_node().is_some_and(|node| kubelet_health::answers(context, &node.name));
    match log_reply(context) {
        Some(KubeletReply::Answered) => Ok("the API server has opened a pod's log".to_owned()),
        _ if is_off_everywhere(context) => Err("the cluster's kubelet config turns logs off".to_owned()),
        _ if answers => Ok("the API server reaches its kubelet".to_owned()),
        _ => Err("the API server was not seen to reach its kubelet".to_owned()),
    }
}
