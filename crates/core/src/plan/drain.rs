//! What a drain would lose, who has agreed to that, and when the drain is over. It follows `kubectl drain`.

use crate::causes::drain::data_loss;
use crate::diagnose::Case;
use crate::facts::cluster::{Node, Pod};
use crate::report::{Confidence, Finding, Loss, LossKind};

/// Starts the name of the pod with which `add` proves a node. One that a killed run left is joinctl's own.
pub const TEST_POD: &str = "joinctl-verify-";

/// What the operator has agreed to lose.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Consent {
    /// `--force`.
    pub unmanaged_pods: bool,
    /// `--delete-emptydir-data`.
    pub empty_dirs: bool,
    /// Those that a question listed. The answer covers no other pod, not even one of the same name.
    pub listed: Vec<Loss>,
}

impl Consent {
    fn covers(&self, loss: &Loss) -> bool {
        let by_flag = match loss.kind {
            LossKind::Pod => self.unmanaged_pods,
            LossKind::EmptyDir => self.empty_dirs,
        };
        by_flag || self.listed.iter().any(|listed| listed.uid == loss.uid && listed.kind == loss.kind)
    }

    /// Those of `losses` that nobody has agreed to.
    pub fn missing_for(&self, losses: &[Loss]) -> Vec<Loss> {
        losses.iter().filter(|loss| !self.covers(loss)).cloned().collect()
    }
}

/// What ends the pods once they are evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// The kubelet does, and the drain waits for that.
    Kubelet,
    /// The kubelet does not work, so the reset that follows does. Disruption budgets hold all the same.
    Reset,
    /// They have ended with their machine. It last renewed its Lease at this time.
    PowerOff { lease_renewed: Option<i64> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Drain {
    /// Of the Node that was looked at. A later Node of the same name is another machine's.
    pub node_uid: String,
    pub ending: Ending,
    pub consent: Consent,
}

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

impl Drain {
    /// `node` has its Lease, and `pods` are all that are bound to it.
    pub fn next<'a>(&self, node: &Node, pods: &'a [Pod]) -> Next<'a> {
        if let Err(reason) = self.check(node, pods) {
            return Next::Stop(reason);
        }
        let staying: Vec<&Pod> = pods.iter().filter(|pod| is_drained(pod)).collect();
        let to_evict: Vec<&Pod> = staying.iter().copied().filter(|pod| !pod.deleting).collect();
        let keeps_volumes = pods.iter().any(|pod| pod.is_node_bound() && pod.has_claim);
        match (self.ending, staying.first()) {
            // They count as unavailable already, so no budget is harmed by their going.
            (Ending::PowerOff { .. }, _) => Next::Done,
            _ if !to_evict.is_empty() => Next::Evict(to_evict),
            (Ending::Kubelet, Some(pod)) => Next::Wait(format!("pod {} to end", pod.full_name())),
            (Ending::Kubelet, None) if node.attached_volumes > 0 && !keeps_volumes => {
                Next::Wait("its volumes to detach".to_owned())
            }
            _ => Next::Done,
        }
    }

    /// Whether all that the plan rests on still holds.
    pub fn check(&self, node: &Node, pods: &[Pod]) -> Result<(), String> {
        if node.uid != self.node_uid {
            return Err(replaced(&node.name));
        }
        if let Ending::PowerOff { lease_renewed } = self.ending
            && (node.lease_renewed > lease_renewed || !node.has_stopped_reporting())
        {
            return Err(format!("the kubelet of {} has reported again, so its machine is not off", node.name));
        }
        match self.consent.missing_for(&losses(pods)).first() {
            Some(loss) => Err(format!("nobody has agreed to a loss that is new since the plan: {loss}")),
            None => Ok(()),
        }
    }
}

pub fn replaced(name: &str) -> String {
    format!("the Node {name} is no longer the one that joinctl looked at: it was deleted, and made again")
}

/// A DaemonSet's pod and a static pod belong to their node, and a pod that has finished holds nothing.
pub(super) fn is_drained(pod: &Pod) -> bool {
    !pod.is_node_bound() && !pod.has_finished()
}

pub fn losses(pods: &[Pod]) -> Vec<Loss> {
    let is_own = |pod: &Pod| pod.namespace == "kube-system" && pod.name.starts_with(TEST_POD);
    let mut losses = Vec::new();
    for pod in pods.iter().filter(|pod| is_drained(pod) && !is_own(pod)) {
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
pub(super) fn known_pods<'a>(case: &Case<'a>) -> Result<&'a [Pod], Box<Finding>> {
    case.workload().map(|(pods, _)| pods).ok_or_else(|| {
        let summary = "cannot be drained: joinctl could not list its pods, so it cannot tell what would be lost";
        let finding = case.confirmed(&data_loss::CAUSE, summary).saw("cluster", "the request for its pods failed");
        Box::new(
            finding.advise("here", "Check that you may list pods in all namespaces, and run the same command again."),
        )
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
    let summary = format!("{host} was not drained: it has pods or data that would be lost for good");
    let mut finding = Finding::new(&data_loss::CAUSE, Confidence::Confirmed, summary);
    for loss in losses {
        finding = finding.saw("cluster", loss.to_string());
    }
    let advice = format!(
        "Save or move what you need. Then add {} to the command, or run it on a terminal without --yes to be asked.",
        flags_for(losses)
    );
    finding.advise("here", advice)
}
