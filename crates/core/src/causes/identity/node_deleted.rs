use joinctl_model::facts::host::Section;
use joinctl_model::report::{Finding, Grade, Root};
use joinctl_model::shell;

use crate::causes::pattern::Pattern;
use crate::causes::{self, Cause, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, kubelet_health};

pub static CAUSE: Cause = Cause {
    name: "identity.node-deleted",
    title: "The Node was deleted while its kubelet was running",
    explanation: "A kubelet registers only when it starts. When its Node is deleted afterwards, it keeps trying to \
        update an object that no longer exists.",
    check: "Run `kubectl get node NAME`, and check the Events or the audit log to see who deleted it.",
    advice: "Restart the kubelet to register again, or reset the machine if it was meant to leave.",
    command: Some("systemctl restart kubelet"),
    explained_by: &["cloud.controller-conflict", "identity.name-mismatch"],
    recovered_by: &[recovery::REGISTERED],
    patterns: &[
        Pattern::new(68, r#"Error updating node status.*nodes? "[^"]+" not found"#),
        Pattern::new(
            45,
            concat!(
                r#"Removing Node \S+ from Controller|observed a Node deletion|reason="?RemovingNode"#,
                r"|Node \S+ (has been|was) deleted"
            ),
        ),
        Pattern::new(
            62,
            concat!(
                r"failed to get node \S+ when trying to set owner ref to the node lease",
                r"|unable to verify node identity: nodes? \S+ not found"
            ),
        )
        .given(r"Error updating node status|verify node identity|update node status exceeds"),
        shared::NODE_NOT_FOUND.odds(30),
        shared::CLOUD_DELETES_NODE.odds(28),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = context.joined_host().filter(|_| context.node.is_none())?;
    let name = context.credentials.as_ref()?.node_name()?;
    let is_absent = match context.cluster {
        Some(cluster) => cluster.nodes.is_ok() && cluster.node(name).is_none(),
        None => matches!(kubelet_health::own_node(context), Some((404, _))),
    };
    let has_registered = context.log_line("kubelet", &["Successfully registered", "previously registered"]).is_some();
    let is_registering = !has_registered && host.kubelet().process().is_some_and(|process| process.age < 8);
    let is_refused = !has_registered && context.log_line("kubelet", &["Unable to register node"]).is_some();
    if !is_absent || is_registering {
        return None;
    }
    let rest = format!("has credentials for the Node {name}, which does not exist");
    let finding = if is_refused || !host.has_section(Section::KubeletLog) {
        context.likely(&CAUSE, rest).symptom_of(&[Root::Any])
    } else {
        context.confirmed(&CAUSE, rest).symptom_of(&[
            Root::Cause(&causes::cloud::controller_conflict::CAUSE),
            Root::Cause(&causes::identity::name_mismatch::CAUSE),
        ])
    };
    let finding = finding
        .with_evidence("cluster", format!("there is no Node {name}"))
        .with_optional_evidence(&context.name, context.log_line("kubelet", &["Unable to register node", "not found"]));
    let finding = finding.fixed_by_add(true).fix_with_command(
        &context.name,
        Grade::Consent,
        "Restart the kubelet, which registers the Node again",
        "systemctl restart kubelet",
    );
    Some(finding.suggest(
        "here",
        "Or, if the Node was deleted on purpose, reset the machine.",
        format!("joinctl remove {}", shell::quote(&context.name)),
    ))
}
