//! How a machine leaves: what may be lost with it, and when its record may go.

use joinctl_model::facts::cluster::{Node, Pod};
use joinctl_model::loss::{Consent, Loss};
use joinctl_model::pool::{MachineStatus, POOL_LABEL, Phase, Pool, PoolMachine, Retirement, ServerState, Time};
use joinctl_model::report::Finding;

use super::findings::{self, finished};
use crate::plan::drain;

/// A request whose reply was lost may still give a server for this long.
pub const SETTLE_SECONDS: i64 = 90;
const POD_ANNOTATIONS: [(&str, Option<&str>); 3] = [
    // Karpenter also takes a duration there.
    ("karpenter.sh/do-not-disrupt", None),
    ("karpenter.sh/do-not-evict", Some("true")),
    ("cluster-autoscaler.kubernetes.io/safe-to-evict", Some("false")),
];
const NODE_ANNOTATIONS: [&str; 3] = [
    "karpenter.sh/do-not-disrupt",
    "karpenter.sh/do-not-consolidate",
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
];

/// Whether one of a pod's annotations asks autoscalers to leave it where it is.
pub fn forbids_eviction(key: &str, value: &str) -> bool {
    POD_ANNOTATIONS
        .iter()
        .any(|(name, wanted)| *name == key && wanted.map_or(value != "false", |wanted| wanted == value))
}

pub(super) fn forbids_scale_down(node: &Node) -> bool {
    NODE_ANNOTATIONS.iter().any(|name| node.annotations.get(*name).is_some_and(|value| value == "true"))
}

/// A Node of the right name may still be another machine's.
pub fn is_node_of(machine: &PoolMachine, node: &Node) -> bool {
    let has_label = node.labels.get(POOL_LABEL) == Some(&machine.spec.pool);
    let has_id = machine.status.provider_id.as_ref().is_some_and(|id| id.eq_ignore_ascii_case(&node.provider_id));
    machine.node_name() == Some(&node.name) && !node.is_control_plane() && (has_label || has_id)
}

/// What the Pool allows, what an operator has agreed to, and what this run's flags allow.
pub fn consent(pool: Option<&Pool>, flags: &Consent) -> Consent {
    let policy = pool.and_then(|pool| pool.spec.as_ref().ok()).map(|spec| spec.drain).unwrap_or_default();
    Consent {
        unmanaged_pods: flags.unmanaged_pods || policy.force,
        empty_dirs: flags.empty_dirs || policy.delete_empty_dir_data,
        listed: pool.iter().flat_map(|pool| &pool.agreed_losses).chain(&flags.listed).cloned().collect(),
    }
}

/// A pod that is already being deleted is lost whatever joinctl does.
pub fn losses(pods: &[Pod]) -> Vec<Loss> {
    drain::losses(&pods.iter().filter(|pod| !pod.deleting).cloned().collect::<Vec<_>>())
}

pub fn loss_refusal(host: &str, losses: &[Loss]) -> Finding {
    let advice = "For a pool that `watch` works on, set force or deleteEmptyDirData in the Pool's spec.drain.";
    finished(drain::refusal(host, losses).advise("here", advice))
}

/// A machine that is leaving, as it is now.
pub struct Leaving<'a> {
    pub machine: &'a PoolMachine,
    pub node: Option<&'a Node>,
    pub pods: &'a [Pod],
    /// A pod on it that must not be disturbed.
    pub protected_pod: Option<&'a str>,
    /// What the cloud has just said. `None` for a host, and when the cloud is silent.
    pub server: Option<ServerState>,
    pub consent: &'a Consent,
}

#[derive(Debug)]
pub enum Next<'a> {
    /// It is needed after all, and goes back into service.
    Keep,
    /// It cannot go until someone acts.
    Blocked(Box<Finding>),
    Cordon,
    Evict(Vec<&'a Pod>),
    Wait(String),
    /// No pod stands in the way of deleting the machine.
    Done,
}

pub fn next<'a>(leaving: &Leaving<'a>) -> Next<'a> {
    let Leaving { machine, node, pods, protected_pod, server, consent } = *leaving;
    let Some(node) = node else { return Next::Done };
    let staying: Vec<&Pod> = pods.iter().filter(|pod| drain::is_drained(pod)).collect();
    let reason = machine.status.retirement;
    let protection =
        protected_pod.map(|pod| format!("the pod {pod}")).or(forbids_scale_down(node).then(|| "its Node".to_owned()));
    // A Node that reports outranks what a cloud says of its server.
    let server = server.filter(|_| !node.is_ready());
    if server == Some(ServerState::Gone) {
        return Next::Done;
    }
    if reason == Some(Retirement::Idle) && (!staying.is_empty() || protection.is_some()) {
        return Next::Keep;
    }
    if let Some(what) = protection.filter(|_| matches!(reason, Some(Retirement::Outdated | Retirement::Surplus))) {
        let seen = format!("{what} has an annotation that forbids its disruption; it goes once that is taken off");
        return Next::Blocked(Box::new(findings::unfinished(machine.title(), &seen)));
    }
    // Until a broken node is cordoned, it may be given more pods.
    if !node.unschedulable && matches!(reason, Some(Retirement::Broken | Retirement::NotJoined)) {
        return Next::Cordon;
    }
    let unagreed = consent.missing_for(&losses(pods));
    if !unagreed.is_empty() {
        return Next::Blocked(Box::new(loss_refusal(machine.title(), &unagreed)));
    }
    let to_evict: Vec<&Pod> = staying.iter().copied().filter(|pod| !pod.deleting).collect();
    let keeps_volumes = pods.iter().any(|pod| pod.is_node_bound() && pod.has_claim);
    match staying.first() {
        _ if !node.unschedulable => Next::Cordon,
        // Its pods count as unavailable already, so no budget is harmed by their going.
        _ if matches!(server, Some(ServerState::Off | ServerState::Failed)) => Next::Done,
        _ if !to_evict.is_empty() => Next::Evict(to_evict),
        // Their budgets have let them go, and only deleting the machine can end them.
        _ if !node.is_ready() => Next::Done,
        Some(pod) => Next::Wait(format!("pod {} to end", pod.full_name())),
        None if node.attached_volumes > 0 && !keeps_volumes => Next::Wait("its volumes to detach".to_owned()),
        None => Next::Done,
    }
}

/// Whether a cloud that shows nothing of the machine can be believed.
pub fn is_absence_final(status: &MachineStatus, now: Time) -> bool {
    status.is_request_settled || status.requested.is_none_or(|requested| now.seconds_since(requested) >= SETTLE_SECONDS)
}

/// The record's last state, if it has a cause to keep.
pub fn after_deletion(machine: &PoolMachine, now: Time) -> Option<MachineStatus> {
    let status = &machine.status;
    let has_cause =
        status.finding.is_some() && matches!(status.retirement, Some(Retirement::NotJoined | Retirement::Broken));
    (has_cause && !machine.is_deleting)
        .then(|| MachineStatus { host_keys: Vec::new(), ..status.enter(Phase::Failed, now) })
}
