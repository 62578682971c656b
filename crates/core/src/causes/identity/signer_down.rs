use joinctl_model::facts::cluster::Token;
use joinctl_model::formats::time::ago;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, restart};

pub static CAUSE: Cause = Cause {
    name: "identity.signer-down",
    title: "cluster-info is not signed for a valid token",
    explanation: "The token exists, but the bootstrap signer in kube-controller-manager has not signed cluster-info \
        for it. The controller manager is down, or runs without that controller.",
    check: "`kubeadm token list` shows the token, and `kubectl -n kube-public get cm cluster-info -o yaml` has no \
        `jws-kubeconfig-ID` for it.",
    advice: "Start kube-controller-manager with `--controllers=*,bootstrapsigner,tokencleaner`.",
    recovered_by: &[recovery::DISCOVERED],
    patterns: &[
        Pattern::new(
            80,
            concat!(
                r"kube-controller-manager\S* +0/1 +(CrashLoopBackOff|Error|Pending)",
                r#"|"?bootstrap-?signer(-controller)?"? is disabled|controller-manager +Unhealthy"#
            ),
        )
        .given(r"JWS sign"),
        shared::NO_SIGNATURE.odds(35),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let attempt = context
        .attempts()
        .into_iter()
        .find(|attempt| attempt.token.is_some())
        .filter(|attempt| attempt.ca.is_none())?;
    let (id, _) = attempt.token.as_ref()?;
    let cluster = context.cluster?;
    let is_good =
        |token: &&Token| token.id == *id && token.signs && token.expires.is_none_or(|expires| expires > context.now());
    let token = cluster.tokens.iter().flatten().find(is_good).filter(|token| context.age(token.created) >= 2)?;
    let is_read = cluster.config_maps.get("cluster-info").is_some_and(Result::is_ok);
    if !is_read || cluster.config_map_entry("cluster-info", &format!("jws-kubeconfig-{id}")).is_some() {
        return None;
    }
    let finding =
        context.confirmed(&CAUSE, "cannot join the cluster: its token is valid, but cluster-info is not signed for it");
    let finding = finding.with_evidence(
        "cluster",
        format!(
            "token {id} was created {}, and cluster-info has no jws-kubeconfig-{id}",
            ago(context.now(), token.created)
        ),
    );
    Some(finding.with_optional_evidence("cluster", restart::controller_silence(context)).advise(
        "a control plane",
        "Start kube-controller-manager again, with bootstrapsigner among its --controllers.",
    ))
}
