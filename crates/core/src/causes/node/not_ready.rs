use crate::causes::{Cause, Rule};
use crate::diagnose::{Case, ago};
use crate::report::{Confidence, Finding};

pub static CAUSE: Cause = Cause {
    name: "node.not-ready",
    title: "The Node is not working, for no cause that joinctl found",
    explanation: "The Node is not Ready, or has stopped renewing its Lease, and nothing that was looked at accounts \
        for it. This is a symptom, reported only in the absence of a cause.",
    check: "On the host, read `journalctl -u kubelet -u containerd`.",
    advice: "See what the report lists as unchecked, and run `joinctl why` again with that access.",
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(case: &Case) -> Option<Finding> {
    let is_late = |node| case.lease_is_stale(node) && !case.control_plane_may_be_restarting();
    let node = case.live_node().filter(|node| !case.is_starting(node) && (!node.is_ready() || is_late(node)))?;
    let condition = node
        .condition("Ready")
        .filter(|_| !node.is_ready())
        .map(|ready| format!("Ready is {} since {}: {}", ready.status, ago(case.now(), ready.since), ready.message));
    let lease = node
        .lease_renewed
        .filter(|_| case.lease_is_stale(node))
        .map(|renewed| format!("it last renewed its Lease {}", ago(case.now(), renewed)));
    let answers = case.kubelet_answers(&node.name).then_some("its kubelet answers the API server");
    let finding = Finding::new(
        &CAUSE,
        Confidence::Possible,
        format!("the Node {} is not working: joinctl could not tell why", node.name),
    );
    Some(
        finding
            .saw_if("cluster", condition)
            .saw_if("cluster", lease)
            .saw_if("cluster", answers)
            .symptom_of(&["*"])
            .add_mends(true),
    )
}
