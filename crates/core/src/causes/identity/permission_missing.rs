use joinctl_model::facts::cluster::{BOOTSTRAP_GROUP, BootstrapRight};
use joinctl_model::facts::host::Section;
use joinctl_model::report::Confidence::Confirmed;
use joinctl_model::report::{Finding, Grade};
use joinctl_model::step::{Action, Step, StepKind};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, Stage};

pub static CAUSE: Cause = Cause {
    name: "identity.permission-missing",
    title: "The node's identity lacks a permission",
    explanation: "The API server authenticates the caller but does not allow the request: one of kubeadm's role \
        bindings \
        is gone, anonymous access to cluster-info is off, or a cloud role is not mapped to a Kubernetes user.",
    check: "`kubectl auth can-i VERB RESOURCE --as USER --as-group GROUP`. On EKS, read the access entries or the \
        aws-auth ConfigMap.",
    advice: "Restore the binding (`kubeadm init phase bootstrap-token` recreates kubeadm's bindings), or map the \
        node's role.",
    explained_by: &["identity.name-mismatch", "kubelet.version-skew", "cluster.not-kubeadm"],
    recovered_by: &[recovery::REGISTERED],
    patterns: &[
        Pattern::new(96, r"ARN is not mapped|identity is not mapped|role is not mapped"),
        Pattern::new(
            74,
            concat!(
                r#"is forbidden: User "(system:bootstrap:|kubelet|system:node:"#,
                r#"|system:serviceaccount:)[^"]*" cannot|"cluster-info" is forbidden"#,
                r"|certificatesigningrequests\S* is forbidden|Forbidden \(user=[^,]+, verb=",
                r#"|cluster-info\S* Unauthorized|User "system:anonymous" cannot get (resource )?"?configmaps"#,
                r#"|User "system:anonymous" cannot create (resource )?"?certificatesigningrequests"#,
                r#"|cluster-info ConfigMap: Unauthorized|clusterrole\S* "[^"]+" not found"#
            ),
        )
        .unless(r"no relationship found"),
        Pattern::new(50, r#"is forbidden: User "[^"]+" cannot"#)
            .unless(r"system:anonymous|no relationship found|system:kube-(scheduler|controller-manager)"),
        Pattern::new(
            72,
            concat!(
                r#"RBAC: (access denied|clusterrole|role\.)|msg="access denied".*arn"#,
                r"|not (found|present|mapped) in (the )?aws-auth|no access entry",
                r#"|User "?system:bootstrap:\w+"? cannot|User "?system:node:\S+ cannot (list|get|create|watch)"#,
                r"|kops-controller.*(status code 403|failed to verify token)"
            ),
        )
        .unless(r"no relationship found"),
        Pattern::new(
            76,
            concat!(
                r"cannot create certificate signing request: (User |certificatesigningrequests|.*forbidden)",
                r"|cannot create certificatesigningrequests"
            ),
        ),
        Pattern::new(58, r"error getting ClusterInformation: connection is unauthorized"),
        shared::UNAUTHORIZED.odds(44),
        shared::EKS_JOIN_FAILED.odds(35),
    ],
    rule: Rule::Each(rule),
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Vec<Finding> {
    let Some(cluster) = context.cluster else { return Vec::new() };
    let mut findings = Vec::new();
    if !cluster.operator_lacks.is_empty() {
        let finding = Finding::new(
            &CAUSE,
            Confirmed,
            format!("the user of the context {} lacks permissions that this command needs", cluster.context),
        );
        let mut finding = cluster
            .operator_lacks
            .iter()
            .fold(finding, |finding, right| finding.with_evidence("cluster", format!("the user may not {right}")));
        finding.relations.fault = "operator".to_owned();
        findings.push(finding.advise(
            "here",
            "Use a context that has these permissions. docs/add.md has a role that grants exactly these.",
        ));
    }
    let needs_to_join =
        matches!(context.stage, Stage::Fresh | Stage::Attempted) && !cluster.lacks_config_map("kubeadm-config");
    for right in cluster
        .bootstrap_lacks
        .iter()
        .flatten()
        .filter(|right| needs_to_join && **right != BootstrapRight::AutoApproval)
    {
        let finding = context
            .confirmed(&CAUSE, format!("cannot join the cluster: a bootstrap token may not {}", right.describe()));
        let finding = finding.with_evidence(
            "cluster",
            format!("an access review denies this permission to the group {BOOTSTRAP_GROUP}"),
        );
        let step = right.binding().map(|(name, _)| {
            Step::new(StepKind::Grant, format!("Restore kubeadm's binding {name}"), Action::GrantBootstrap(*right))
        });
        let phase = if *right == BootstrapRight::ReadConfig { "upload-config all" } else { "bootstrap-token" };
        let finding = finding.fix_with("the cluster", Grade::Consent, step, None);
        findings.push(finding.suggest(
            "a control plane",
            "Restore kubeadm's RBAC rules.",
            format!("kubeadm init phase {phase}"),
        ));
    }
    findings.extend(token_of_another_group(context));
    findings
}

/// A cluster may grant the rights to a group of its own, so the token's groups count only once it has been refused.
fn token_of_another_group(context: &HostContext) -> Option<Finding> {
    let (id, _) = context.attempts().into_iter().find_map(|attempt| attempt.token.clone())?;
    context.cluster?.tokens.iter().flatten().find(|token| token.id == id && token.lacks_usual_group)?;
    let host = context.host.filter(|_| context.stage == Stage::Attempted)?;
    let user = format!("system:bootstrap:{id}");
    let logs = [Section::BootLog, Section::KubeletLog].into_iter().filter_map(|section| host.section(section));
    let refusal = logs.flat_map(str::lines).rfind(|line| line.contains(&user) && line.contains("forbidden"))?;
    let finding = context
        .confirmed(&CAUSE, "cannot join the cluster: the groups of its bootstrap token lack the rights to join")
        .with_evidence(&context.name, refusal)
        .with_evidence("cluster", format!("the auth-extra-groups of token {id} do not include {BOOTSTRAP_GROUP}"));
    Some(finding.suggest("here", "Join the host with a new token.", context.add_command()))
}
