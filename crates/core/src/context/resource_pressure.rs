//! What a starved machine looks like, for CPU and for memory alike.

use joinctl_model::facts::cluster::{Pod, PodUsage};
use joinctl_model::facts::probe::{KubeletReply, Probe, ProbeResult};
use joinctl_model::facts::ssh::SshFailure;
use joinctl_model::formats::time::ago;
use joinctl_model::report::Evidence;

use super::{HostContext, kubelet_health, workload};

pub(crate) fn probe(context: &HostContext) -> Option<Probe> {
    let node = context.live_node().filter(|node| kubelet_health::answers(context, &node.name))?;
    let has_suspects = unlimited_pods(context, |pod| pod.cpu_limited && pod.memory_limited).next().is_some();
    has_suspects.then(|| Probe::Usage { node: node.name.clone() })
}

/// Workloads only: a node's own agents often have no limits, and are not to be given any on a guess.
fn unlimited_pods<'a>(
    context: &HostContext<'a>,
    is_limited: fn(&Pod) -> bool,
) -> impl Iterator<Item = &'a Pod> + use<'a> {
    workload::pods(context).iter().filter(move |pod| {
        pod.phase == "Running" && !pod.is_node_bound() && pod.namespace != "kube-system" && !is_limited(pod)
    })
}

/// The pods without a limit, the hungriest first, with what each uses where the kubelet said.
pub(crate) fn heaviest_pods<'a>(
    context: &HostContext<'a>,
    is_limited: fn(&Pod) -> bool,
    amount: fn(&PodUsage) -> u64,
) -> Vec<(&'a Pod, Option<u64>)> {
    let usage = context
        .facts
        .probe_results
        .iter()
        .find_map(|(_, result)| if let ProbeResult::Usage(usage) = result { Some(usage) } else { None });
    let used = |pod: &Pod| usage?.iter().find(|usage| usage.pod == pod.full_name()).map(amount);
    let mut pods: Vec<_> = unlimited_pods(context, is_limited).map(|pod| (pod, used(pod))).collect();
    pods.sort_by_key(|(_, used)| std::cmp::Reverse(*used));
    pods
}

/// SSH's port opens, and nothing behind it gets to run.
fn ssh_hangs(context: &HostContext) -> bool {
    let Some(attempt) = &context.facts.ssh else { return false };
    let at_host = attempt.failure.as_ref().filter(|failure| failure.hop + 1 == attempt.hops.len());
    at_host.is_some_and(|at| matches!(at.failure, SshFailure::NoGreeting | SshFailure::Stalled { .. }))
}

/// The signs that the machine is up and does not keep up. Empty when it keeps up, or when it may as well be down.
pub(crate) fn evidence(context: &HostContext) -> Vec<Evidence> {
    let Some(node) = context.live_node() else { return Vec::new() };
    let mut alive = Vec::new();
    if ssh_hangs(context) {
        alive.push(Evidence::new("here", "its SSH port accepts the connection, but the login never finishes"));
    }
    if let Some(KubeletReply::Failed(error)) = kubelet_health::reply(context, &node.name)
        .filter(|reply| matches!(reply, KubeletReply::Failed(error) if error.contains("handshake timeout")))
    {
        alive.push(Evidence::new("cluster", error));
    }
    if let Some(ready) = node
        .condition("Ready")
        .filter(|ready| ready.message.contains("PLEG is not healthy") && !kubelet_health::is_starting(context, node))
    {
        alive.push(Evidence::new("cluster", &ready.message));
    }
    if let Some(host) = context.facts.host.as_ref().ok().filter(|host| host.unfinished.len() > 3) {
        alive.push(Evidence::new(
            &context.name,
            format!("{} simple commands did not finish in time", host.unfinished.len()),
        ));
    }
    let late = node
        .lease_renewed
        .filter(|_| context.lease_is_stale(node))
        .map(|renewed| format!("its kubelet last renewed its Lease {}", ago(context.now(), renewed)));
    let silent = matches!(kubelet_health::reply(context, &node.name), Some(KubeletReply::Silent(_)))
        .then(|| "its kubelet does not answer the API server".to_owned());
    let failing: Vec<_> = late.into_iter().chain(silent).map(|text| Evidence::new("cluster", text)).collect();
    if alive.is_empty() || (failing.is_empty() && node.is_ready()) { Vec::new() } else { [alive, failing].concat() }
}
