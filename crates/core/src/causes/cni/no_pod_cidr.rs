use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, workload};

pub static CAUSE: Cause = Cause {
    name: "cni.no-pod-cidr",
    title: "The node has no pod CIDR",
    explanation: "The CNI takes its addresses from the Node's `spec.podCIDR`, which is empty or outside the CNI's \
        network. The cluster was created without a pod CIDR, or that range is exhausted.",
    check: "`kubectl get nodes -o custom-columns=NAME:.metadata.name,CIDR:.spec.podCIDR`",
    advice: "Run kube-controller-manager with `--allocate-node-cidrs` and a `--cluster-cidr` that is large enough \
        and matches the CNI's.",
    recovered_by: &[recovery::NODE_READY, r"Updating (runtime config through cri with podcidr|Pod CIDR)"],
    patterns: &[
        Pattern::sure(r"pod cidr not assigned"),
        Pattern::new(
            88,
            concat!(
                r"CIDRNotAvailable|no remaining CIDRs left to allocate|required IPv[46] PodCIDR not available",
                r"|Kubenet does not have netConfig|lack of PodCIDR",
                r"|no podCidr for node|node\.Spec\.PodCIDR not set|CIDRAssignmentFailed",
                r"|out of the range of cluster cidr"
            ),
        ),
        Pattern::new(
            84,
            concat!(
                r"Failed to allocate (Pod)?CIDRs?\b|CIDR allocation failed",
                r"|missing IPv[46] address on n\.Spec\.PodCIDRs",
                r"|podCIDR.* (is empty|not set|not assigned|not available)",
                r"|no (pod )?CIDR (is )?(assigned|allocated)|node (has|with) no (pod ?)?CIDR",
                r"|Failed to (get|find|retrieve) (the )?pod ?CIDR|out of subnets|cni config template.*podCIDR"
            ),
        ),
        Pattern::new(36, r"subnet\.env: no such file|no IP addresses available in range set"),
        Pattern::new(45, r"does(n't| not) contain .*PodCIDR"),
        shared::ABOUT_POD_CIDR.odds(13),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let (node, cluster) = context
        .live_node()
        .filter(|node| node.pod_cidrs.is_empty() && context.age(node.created) > 5)
        .zip(context.cluster)?;
    let exhausted = workload::node_event(context, "CIDRNotAvailable").map(|event| event.message.as_str());
    // Calico and Cilium hand out addresses themselves.
    let dependent_cni = cluster.daemon_sets().iter().find(|set| {
        ["flannel", "canal", "kube-router", "antrea", "kindnet"].iter().any(|name| set.name.contains(name))
    });
    let finding = context
        .confirmed(&CAUSE, "has no pod CIDR")
        .with_evidence("cluster", format!("the Node {} has no spec.podCIDR", node.name))
        .with_optional_evidence("cluster", exhausted);
    let finding = finding.with_optional_evidence(
        "cluster",
        dependent_cni.map(|set| format!("{} needs a pod CIDR on each Node", set.name)),
    );
    (exhausted.is_some() || dependent_cni.is_some())
        .then(|| finding.blocks_if(dependent_cni.is_some() || !node.is_ready()))
}
