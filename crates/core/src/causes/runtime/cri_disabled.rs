use joinctl_model::formats::containerd;
use joinctl_model::report::{Finding, Grade};
use joinctl_model::step::Step;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, container_runtime, node_setup};
use crate::steps::runtime;

pub static CAUSE: Cause = Cause {
    name: "runtime.cri-disabled",
    title: "containerd's CRI plugin is disabled",
    explanation: "containerd runs, but without the service that the kubelet talks to. Docker's containerd.io package \
        ships a configuration that disables it.",
    check: "`grep disabled_plugins /etc/containerd/config.toml; ctr plugins ls | grep cri`",
    advice: "Remove \"cri\" from `disabled_plugins` in /etc/containerd/config.toml, and restart containerd.",
    explained_by: &["runtime.bad-config"],
    recovered_by: &[recovery::RUNTIME_UP, recovery::KUBELET_HEALTHY],
    patterns: &[
        Pattern::new(88, r#"(^|[^#] )disabled_plugins ?= ?\[.*"(io\.containerd\.grpc\.v1\.)?cri""#),
        Pattern::new(
            74,
            concat!(
                r"cri plugin (is )?(disabled|not (enabled|loaded))",
                r"|io\.containerd\.grpc\.v1 +cri +\S+ +(error|skip)|unknown service runtime\.v1"
            ),
        )
        .unless(r"unknown service runtime\.v1(alpha2)?\.(Runtime|Image)Service"),
        Pattern::new(30, r"container runtime is not running").unless(r"\.sock\b|Docker daemon"),
        shared::CRI_V1_MISSING.odds(78),
        shared::CRI_ALPHA_MISSING.odds(78),
        shared::KUBELET_UNHEALTHY.odds(10),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = container_runtime::containerd_host(context)?;
    let is_listed =
        matches!(container_runtime::containerd_settings(context), Some(Ok(settings)) if settings.cri_disabled);
    let seen = match host.containerd().cri_state() {
        Some("ok") => return None,
        _ if is_listed => format!("{} lists the CRI plugin in disabled_plugins", containerd::CONFIG),
        Some("absent") => {
            "containerd is running without the CRI plugin, and has not been restarted since its config changed"
                .to_owned()
        }
        // A plugin that failed to load was not disabled, and the failure of its service is looked into.
        _ => return None,
    };
    let wanted = node_setup::of(context).map(|setup| runtime::wanted(&setup)).unwrap_or_default();
    let step = runtime::reconfigure(host, &wanted).ok().flatten().map(Step::then_restart_kubelet);
    let finding = context
        .confirmed(&CAUSE, "has no runtime for the kubelet: containerd's CRI plugin is disabled")
        .with_evidence(&context.name, seen);
    Some(finding.fixed_by_add(true).fix_with(&context.name, Grade::Consent, step, None))
}
