use joinctl_model::report::{Finding, Root};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, cloud, shared};
use crate::context::HostContext;
use crate::platforms::capi::CapiEvidence;

pub static CAUSE: Cause = Cause {
    name: "machine.provider-id-mismatch",
    title: "The Node and its Machine have different provider IDs",
    explanation: "Cluster API links a Machine to the Node that has exactly the same provider ID. This Node has \
        another ID, or none, so the Machine never counts as running and may be replaced, even though the Node works.",
    check: "Compare `kubectl get machine NAME -o jsonpath={.spec.providerID}` in the management cluster with the \
        same field of the Node.",
    advice: "Make the kubelet's `--provider-id`, or the cloud controller, give the ID in the form that the Machine \
        has. A Node's ID cannot be changed once it is set, so correct the template and replace the machine.",
    explained_by: &["cloud.not-initialized"],
    recovered_by: &[r"SuccessfulSetNodeRef|Set Machine.s NodeRef"],
    patterns: &[
        Pattern::new(
            86,
            concat!(
                r"provider.?IDs?\b.{0,160} (does not|doesn't|do not|don't|did not) match (the )?(machine|node",
                r"|instance|provider|expected provider)|provider.?ID mismatch",
                r"|mismatch(ed|ing)? (in |of )?provider.?ID|(has|with) (a )?different provider.?ID",
                r"|node using unsupported provider.?ID|provider.?ID.* differs from"
            ),
        ),
        Pattern::new(
            50,
            concat!(
                r"Unable to retrieve machine from node.*no matching Machine",
                r"|no machine (found )?(for|with|matching) provider.?ID",
                r"|(could not|couldn't|unable to|failed to) find (a )?(node|machine) (with|by|for",
                r"|matching) provider.?ID|node updates may not change providerID"
            ),
        ),
        shared::NO_NODE_WITH_ID.odds(44),
        shared::ABOUT_PROVIDER_IDS.odds(11),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let capi_machine = context.capi_machine().filter(|capi_machine| !capi_machine.is_deleting())?;
    let machine = capi_machine.machine.as_ref().filter(|machine| machine.node.is_none())?;
    let wanted = Some(machine.provider_id.as_str()).filter(|id| !id.is_empty())?;
    let node = context.live_node().filter(|node| node.provider_id != wanted)?;
    let summary = "is not linked to its Machine";
    let finding = match node.provider_id.as_str() {
        // A cloud controller or the provider may still set it.
        "" if capi_machine.is_young() => return None,
        "" => context
            .likely(&CAUSE, format!("{summary}: the Node has no provider ID"))
            .with_evidence("cluster", format!("the Node {} has no provider ID", node.name))
            .advise("here", format!("Have the kubelet's --provider-id, or a cloud controller, set it to {wanted}."))
            .symptom_of(&[Root::Cause(&cloud::not_initialized::CAUSE)]),
        actual => context
            .confirmed(&CAUSE, format!("{summary}: the Node has another provider ID"))
            .with_evidence("cluster", format!("the Node {} has the provider ID {actual}", node.name))
            .advise("here", CAUSE.advice),
    };
    Some(finding.with_management_evidence([format!("the Machine has the provider ID {wanted}, and no nodeRef")]))
}
