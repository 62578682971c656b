use joinctl_model::link::Link;
use joinctl_model::report::Finding;
use joinctl_model::shell;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery};
use crate::context::HostContext;
use crate::platforms::rancher;

pub static CAUSE: Cause = Cause {
    name: "identity.stale-node-password",
    title: "The server has a different password stored for this node name",
    explanation: "k3s and RKE2 keep a password for each node name. A reinstalled machine generates a new password and \
        is rejected. A second machine with the same name is also rejected.",
    check: "`kubectl -n kube-system get secret NAME.node-password.k3s` (or `.rke2`) exists, and is older than \
        /etc/rancher/node/password.",
    advice: "Delete the old Node and that Secret, or give this machine a unique name.",
    recovered_by: &[recovery::REGISTERED],
    patterns: &[
        Pattern::new(52, r"/v1-(k3s|rke2)/(node|serving-kubelet|client-kubelet)\.crt: 403 Forbidden"),
        Pattern::new(78, r"node.password.*(does not match|mismatch|hash)|contents of '?/etc/rancher/node/password"),
    ],
    log_weight: LogWeight::WhileFailing,
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let agent = context.supervisor().filter(|_| !context.has_ready_node())?;
    // It tries again every few seconds, so only the end of its log counts.
    let line = agent.log.lines().rev().take(5).find(|line| line.contains("Node password rejected"))?;
    let product = if rancher::is_rke2(agent) { "rke2" } else { "k3s" };
    let finding =
        context.confirmed(&CAUSE, "is rejected by its server: the server has a different password for this node name");
    let finding = finding.on_link(Link::Agent).with_evidence(&context.name, format!("{}: {line}", agent.program));
    // The Secret for its host name could be another node's.
    let Some(name) = &agent.node_name else { return Some(finding) };
    Some(finding.suggest(
        "the cluster",
        format!(
            "If no other machine is the node {name}, delete the stored password. Otherwise, give this machine a \
            unique node-name."
        ),
        format!("kubectl -n kube-system delete secret {}", shell::quote(&format!("{name}.node-password.{product}"))),
    ))
}
