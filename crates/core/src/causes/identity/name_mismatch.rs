use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, flag_fix, recovery, shared};
use crate::context::HostContext;

pub static CAUSE: Cause = Cause {
    name: "identity.name-mismatch",
    title: "The credentials are for another node name",
    explanation: "The kubelet uses one node name, but its certificate or its cloud provider has a different one. The \
        host name changed after the join, or `--hostname-override` sets a different name.",
    check: "Compare `hostname` and the kubelet's `--hostname-override` with `openssl x509 -noout -subject -in \
        /var/lib/kubelet/pki/kubelet-client-current.pem`.",
    advice: "Restore the name that the node joined with, or remove the node and join it under the new one.",
    recovered_by: &[recovery::REGISTERED],
    patterns: &[
        Pattern::new(
            94,
            concat!(
                r#"is not allowed to modify node|node "?[\w.-]+"? cannot modify node"#,
                r"|can only access node lease with the same name|can only access CSINode with the same name",
                r"|can only (create|delete|update) pods? .*with spec\.nodeName set to itself",
                r"|can only read its own Node object|cannot read '[^']+', only its own Node",
                r"|can only create a (node )?CSR with CN"
            ),
        ),
        Pattern::new(35, r#"nodes "[^"]+" is forbidden: User "system:node:"#),
        Pattern::new(62, r#"system:node:(localhost|\{\{|")|Invalid value: .*must match.*node name"#),
        Pattern::new(
            70,
            concat!(
                r"nodeName .*(does not match|doesn't match|mismatch)",
                r"|(node|host) ?name .*(does not match|doesn't match) .*(node|host|instance|certificate)",
                r"|header node name does not match auth node name",
                r"|no relationship found between node '[^']+' and this object.*nodes|unknown node \S+ cannot get"
            ),
        )
        .unless(r"x509"),
        shared::CLOUD_LACKS_NODE.odds(45),
        shared::CLOUD_DELETES_NODE.odds(32),
        shared::NODE_NOT_FOUND.odds(26),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = context.joined_host()?;
    let certified = context.credentials.as_ref()?.node_name()?;
    if let Some(asked) =
        context.facts.intent.node_name.as_ref().filter(|asked| context.is_member() && *asked != certified)
    {
        let finding = context
            .confirmed(&CAUSE, format!("has already joined as the Node {certified}, and a Node cannot be renamed"));
        return Some(
            finding
                .with_evidence("here", format!("--node-name is {asked}"))
                .advise("here", "Omit --node-name, or remove the node first."),
        );
    }
    // A cloud provider or a wrapper may name the node, so the kubelet has to be seen to fail.
    let current = context.kubelet_name(host);
    let complaint = context.log_line(
        "kubelet",
        &[
            "is not allowed to modify",
            "can only access node lease",
            "can only access CSINode",
            "cannot read",
            "can only read its own",
        ],
    );
    let complaint = complaint.filter(|line| current != certified && line.contains(&current))?;
    let finding = context
        .confirmed(&CAUSE, format!("now uses the node name {current}, but its credentials are for {certified}"))
        .with_evidence(&context.name, complaint);
    Some(flag_fix::with_fix(context, host, finding, ("hostname-override", certified.to_owned())))
}
