//! What a drain would lose, who has agreed to that, and when the drain is over. It follows `kubectl drain`.

use joinctl_model::facts::cluster::{Node, Pod};
use joinctl_model::loss::{Loss, LossKind};
use joinctl_model::report::{Confidence, Finding};
use joinctl_model::step::{Drain, PodTermination};

use crate::context::test_pod::is_test_pod;

use crate::causes::drain::data_loss;
use crate::context::{HostContext, workload};

#[derive(Debug)]
pub enum Next<'a> {
    Done,
    /// Ask for these evictions, then ask again.
    Evict(Vec<&'a Pod>),
    /// What is being waited for.
    Wait(String),
    /// Why the drain must not go on.
    Stop(String),
}

/// `node` has its Lease, and `pods` are all that are bound to it.
pub fn next<'a>(drain: &Drain, node: &Node, pods: &'a [Pod]) -> Next<'a> {
    if let Err(reason) = check(drain, node, pods) {
        return Next::Stop(reason);
    }
    let staying: Vec<&Pod> = pods.iter().filter(|pod| is_drained(pod)).collect();
    let to_evict: Vec<&Pod> = staying.iter().copied().filter(|pod| !pod.deleting).collect();
    let keeps_volumes = pods.iter().any(|pod| pod.is_node_bound() && pod.has_claim);
    match (drain.ending, staying.first()) {
        // They count as unavailable already, so no budget is harmed by their going.
        (PodTermination::PowerOff { .. }, _) => Next::Done,
        _ if !to_evict.is_empty() => Next::Evict(to_evict),
        (PodTermination::Kubelet, Some(pod)) => Next::Wait(format!("pod {} to end", pod.full_name())),
        (PodTermination::Kubelet, None) if node.attached_volumes > 0 && !keeps_volumes => {
            Next::Wait("its volumes to detach".to_owned())
        }
        _ => Next::Done,
    }
}

/// Whether all that the plan rests on still holds.
pub fn check(drain: &Drain, node: &Node, pods: &[Pod]) -> Result<(), String> {
    if node.uid != drain.node_uid {
        return Err(replaced(&node.name));
    }
    if let PodTermination::PowerOff { lease_renewed } = drain.ending
        && (node.lease_renewed > lease_renewed || !node.has_stopped_reporting())
    {
        return Err(format!("the kubelet of {} has reported again, so its machine is not off", node.name));
    }
    match drain.consent.missing_for(&losses(pods)).first() {
        Some(loss) => {
            Err(format!("the drain would now cause a loss that was not in the plan and has not been approved: {loss}"))
        }
        None => Ok(()),
    }
}

pub fn replaced(name: &str) -> String {
    format!("the Node {name} was deleted and created again after joinctl checked it")
}

/// A DaemonSet's pod and a static pod belong to their node, and a pod that has finished holds nothing.
pub(crate) fn is_drained(pod: &Pod) -> bool {
    !pod.is_node_bound() && !pod.has_finished()
}

pub fn losses(pods: &[Pod]) -> Vec<Loss> {
    let mut losses = Vec::new();
    for pod in pods.iter().filter(|pod| is_drained(pod) && !is_test_pod(pod)) {
        let loss = |kind| Loss { pod: pod.full_name(), uid: pod.uid.clone(), kind, lost: false };
        if pod.owner.is_none() {
            losses.push(loss(LossKind::Pod));
        }
        if pod.has_empty_dir {
            losses.push(loss(LossKind::EmptyDir));
        }
    }
    losses
}

/// The Node's pods. A list that could not be read is not an empty one.
pub(super) fn known_pods<'a>(context: &HostContext<'a>) -> Result<&'a [Pod], Box<Finding>> {
    workload::pods_and_events(context).map(|(pods, _)| pods).ok_or_else(|| {
        let summary = "cannot be drained because joinctl could not list its pods to check what would be lost";
        let finding =
            context.confirmed(&data_loss::CAUSE, summary).with_evidence("cluster", "the request for its pods failed");
        Box::new(finding.advise(
            "here",
            "Check that you have permission to list pods in all namespaces, and run the same command again.",
        ))
    })
}

/// The flags that would agree to these losses.
fn flags_for(losses: &[Loss]) -> String {
    let flags = [(LossKind::Pod, "--force"), (LossKind::EmptyDir, "--delete-emptydir-data")];
    let needed = flags.into_iter().filter(|(kind, _)| losses.iter().any(|loss| loss.kind == *kind));
    needed.map(|(_, flag)| flag).collect::<Vec<_>>().join(" ")
}

/// For a dry run, which refuses nothing.
pub fn flags_note(unagreed: &[Loss]) -> Option<String> {
    (!unagreed.is_empty()).then(|| format!("With --yes, the drain is refused unless you add {}.", flags_for(unagreed)))
}

/// The refusal of a drain that would lose `losses`, to which nobody has agreed.
pub fn refusal(host: &str, losses: &[Loss]) -> Finding {
    let summary = format!("{host} was not drained because pods or data on it would be lost permanently");
    let mut finding = Finding::new(&data_loss::CAUSE, Confidence::Confirmed, summary);
    for loss in losses {
        finding = finding.with_evidence("cluster", loss.to_string());
    }
    let advice = format!(
        "Save or move what you need. Then add {} to the command, or run it on a terminal without --yes to confirm at a prompt.",
        flags_for(losses)
    );
    finding.advise("here", advice)
}
