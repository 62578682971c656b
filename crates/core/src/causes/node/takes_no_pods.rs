use joinctl_model::facts::Purpose;
use joinctl_model::facts::cluster::Node;
use joinctl_model::report::{Finding, Severity};
use joinctl_model::shell::quote;

use crate::causes::{Cause, Rule};
use crate::context::liveness::OUT_OF_SERVICE;
use crate::context::{HostContext, workload};

pub static CAUSE: Cause = Cause {
    name: "node.takes-no-pods",
    title: "The node takes no new pods",
    explanation: "The node may work, but it is cordoned, has the out-of-service taint, has its network marked as \
        unavailable, or already runs as many pods as the kubelet's `maxPods` allows. This is a warning, because someone \
        may have chosen it.",
    check: "`kubectl describe node NAME`",
    advice: "Uncordon the node, remove the taint, or raise `maxPods`.",
    rule: Rule::Each(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Vec<Finding> {
    let is_asked = context.facts.intent.purpose == Purpose::Diagnose && context.has_ready_node();
    let Some(node) = context.live_node().filter(|_| is_asked) else { return Vec::new() };
    let reasons = [cordon(context, node), taint(context, node), no_network(context, node), full(context, node)];
    reasons.into_iter().flatten().collect()
}

fn warning(context: &HostContext, why: &str, evidence: String) -> Finding {
    let mut finding = context.confirmed(&CAUSE, format!("takes no new pods: {why}")).with_evidence("cluster", evidence);
    finding.severity = Severity::Warning;
    why.clone_into(&mut finding.relations.fault);
    finding
}

fn cordon(context: &HostContext, node: &Node) -> Option<Finding> {
    node.unschedulable.then(|| {
        let command = format!("kubectl uncordon {}", quote(&node.name));
        warning(context, "it is cordoned", "the Node has spec.unschedulable".to_owned()).suggest(
            "here",
            "Uncordon it, once the work on it is finished.",
            command,
        )
    })
}

fn taint(context: &HostContext, node: &Node) -> Option<Finding> {
    let taint = node.taints.iter().find(|taint| taint.key == OUT_OF_SERVICE)?;
    let seen = format!("the Node is Ready, and has the taint {OUT_OF_SERVICE}:{}", taint.effect);
    let command = format!("kubectl taint node {} {OUT_OF_SERVICE}-", quote(&node.name));
    let finding = warning(context, "it is marked as out-of-service", seen);
    Some(finding.suggest("here", "Remove the taint, which is only for a machine that is shut down.", command))
}

fn no_network(context: &HostContext, node: &Node) -> Option<Finding> {
    let condition = node.true_condition("NetworkUnavailable")?;
    let finding =
        warning(context, "its network is marked as unavailable", format!("NetworkUnavailable: {}", condition.message));
    Some(finding.advise(
        "the cluster",
        "Read the log of the pod network's pod on this node, or of the cloud's route controller.",
    ))
}

fn full(context: &HostContext, node: &Node) -> Option<Finding> {
    let count = workload::pods(context).iter().filter(|pod| !pod.has_finished()).count();
    (node.max_pods > 0 && count >= node.max_pods).then(|| {
        let seen = format!("it has {count} pods, and its kubelet allows {}", node.max_pods);
        let advice = "Raise maxPods (or podsPerCore) in the kubelet's config and restart the kubelet, or add a node.";
        warning(context, "it has reached its maxPods", seen).advise(&context.name, advice)
    })
}
