use joinctl_model::facts::capi::ControllerRole;
use joinctl_model::formats::time::duration;
use joinctl_model::report::{Confidence, Finding, Root};

use crate::causes::{Cause, Rule};
use crate::context::HostContext;
use crate::platforms::capi::CapiEvidence;

pub static CAUSE: Cause = Cause {
    name: "machine.no-node",
    title: "The Machine has a VM and no working Node, for no cause that joinctl found",
    explanation: "The provider has brought the VM up, and Cluster API has no Node for it. This is a symptom, reported \
        only in the absence of a cause.",
    check: "Read the VM's console log, and on the host `journalctl -u kubelet`.",
    advice: "See what the report lists as unchecked, and run `joinctl why` again with that access.",
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let capi_machine = context
        .capi_machine()
        .filter(|capi_machine| capi_machine.has_vm() && !capi_machine.is_young() && !capi_machine.is_deleting())?;
    let machine = capi_machine.machine.as_ref()?;
    let is_listed = context.cluster.is_some_and(|cluster| cluster.nodes.is_ok());
    let is_unwell = ["NodeHealthy", "NodeReady"].iter().any(|kind| machine.object.holds(kind) == Some(false));
    let provider_id = capi_machine.provider_id().unwrap_or_default();
    let (confidence, why) = match (&machine.node, context.node) {
        (None, Some(node)) if node.provider_id != provider_id => (
            Confidence::Likely,
            format!(
                "the Node {} has the provider ID {:?}, and the Machine {:?}",
                node.name, node.provider_id, provider_id
            ),
        ),
        (None, Some(node)) => (Confidence::Possible, format!("Cluster API has not taken up the Node {}", node.name)),
        (None, None) => (Confidence::Possible, "joinctl could not tell why".to_owned()),
        (Some(name), None) if is_listed => (Confidence::Possible, format!("its Node {name} no longer exists")),
        (Some(name), None) if is_unwell => {
            (Confidence::Possible, format!("Cluster API finds the Node {name} unhealthy"))
        }
        _ => return None,
    };
    let output = capi_machine.infrastructure().into_iter().chain([&machine.object]).flat_map(|object| {
        object.complaints(|condition| {
            condition.status == "False" && (condition.kind.starts_with("Node") || condition.is_about_bootstrap())
        })
    });
    let age = format!("the Machine is {} old, and has a VM", duration(capi_machine.age()));
    let finding = Finding::new(&CAUSE, confidence, format!("{} has no working Node: {why}", context.name));
    Some(
        finding
            .with_management_evidence([age].into_iter().chain(output))
            .with_controller(capi_machine, ControllerRole::Core)
            .symptom_of(&[Root::Any]),
    )
}
