use joinctl_model::facts::capi::ControllerRole;
use joinctl_model::formats::time::duration;
use joinctl_model::report::{Confidence, Finding, Root};

use crate::causes::{Cause, Rule};
use crate::context::HostContext;
use crate::platforms::capi::CapiEvidence;

pub static CAUSE: Cause = Cause {
    name: "machine.no-node",
    title: "The Machine has a VM but no working Node, and joinctl found no cause",
    explanation: "The provider has started the VM, but Cluster API or its pool has no working Node for it. This is a symptom, reported \
        only when no cause was found.",
    check: "Read the VM's console log, and run `journalctl -u kubelet` on the host.",
    advice: "See what the report lists as unchecked, and run `joinctl why` again with the access that those checks \
        need.",
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let capi_machine = context
        .capi_machine()
        .filter(|capi_machine| capi_machine.has_vm() && !capi_machine.is_young() && !capi_machine.is_deleting())?;
    let machine = capi_machine.machine.as_ref()?;
    let is_listed = context.cluster.is_some_and(|cluster| cluster.nodes.is_ok());
    let is_unhealthy = ["NodeHealthy", "NodeReady"].iter().any(|kind| machine.object.holds(kind) == Some(false));
    let (confidence, why) = match (&machine.node, context.node) {
        (None, Some(node)) => {
            (Confidence::Possible, format!("Cluster API has not linked the Machine to the Node {}", node.name))
        }
        (None, None) => (Confidence::Possible, "joinctl could not find the cause".to_owned()),
        (Some(name), None) if is_listed => (Confidence::Possible, format!("its Node {name} no longer exists")),
        (Some(name), None) if is_unhealthy => {
            (Confidence::Possible, format!("Cluster API reports that the Node {name} is unhealthy"))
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
