use joinctl_model::formats::time::ago;
use joinctl_model::report::{Confidence, Finding, Root};

use crate::causes::{Cause, Rule};
use crate::context::{HostContext, kubelet_health, restart};

pub static CAUSE: Cause = Cause {
    name: "node.not-ready",
    title: "The Node is not working, and joinctl found no cause",
    explanation: "The Node is not Ready, or has stopped renewing its Lease, and none of joinctl's checks explains \
        why. This is a symptom, reported only when no cause was found.",
    check: "On the host, read `journalctl -u kubelet -u containerd`.",
    advice: "See what the report lists as unchecked, and run `joinctl why` again with the access that those checks \
        need.",
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let is_late = |node| context.lease_is_stale(node) && !restart::is_suspected(context);
    let node = context
        .live_node()
        .filter(|node| !kubelet_health::is_starting(context, node) && (!node.is_ready() || is_late(node)))?;
    let condition = node
        .condition("Ready")
        .filter(|_| !node.is_ready())
        .map(|ready| format!("Ready is {} since {}: {}", ready.status, ago(context.now(), ready.since), ready.message));
    let lease = node
        .lease_renewed
        .filter(|_| context.lease_is_stale(node))
        .map(|renewed| format!("the Node last renewed its Lease {}", ago(context.now(), renewed)));
    let answers = kubelet_health::answers(context, &node.name).then_some("its kubelet answers the API server");
    let finding = Finding::new(
        &CAUSE,
        Confidence::Possible,
        format!("{} is not working as a Node: joinctl could not find the cause", context.name),
    );
    Some(
        finding
            .with_optional_evidence("cluster", condition)
            .with_optional_evidence("cluster", lease)
            .with_optional_evidence("cluster", answers)
            .symptom_of(&[Root::Any])
            .fixed_by_add(true),
    )
}
