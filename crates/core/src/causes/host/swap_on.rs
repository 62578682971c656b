use joinctl_model::report::{Finding, Grade};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, Stage, kubelet_settings};
use crate::steps::kernel;

pub static CAUSE: Cause = Cause {
    name: "host.swap-on",
    title: "Swap is on",
    explanation: "By default the kubelet refuses to start on a machine with swap. Recent kubeadm only warns, and \
        then waits minutes for a kubelet that keeps exiting.",
    check: "`swapon --show`",
    advice: "Turn swap off and remove it from /etc/fstab and any zram unit, or set `failSwapOn: false` for the \
        kubelet.",
    command: Some("swapoff -a"),
    recovered_by: &[recovery::REGISTERED, recovery::KUBELET_HEALTHY],
    patterns: &[
        Pattern::sure(r"running with swap on is not supported|\[ERROR Swap\]").unless(r"couldn't open|error parsing"),
        Pattern::new(
            80,
            concat!(
                r"swap is enabled; production|swap is supported for cgroup v2 only|\[WARNING Swap\]",
                r"|swap (is|must be|should be) (enabled|disabled|turned off)\b.*(kubelet|node|host)"
            ),
        ),
        Pattern::new(
            84,
            concat!(
                r"ansible_swaptotal_mb == 0|please disable swap|swap (is|was) (not disabled|still (on|enabled))",
                r"|swap must be (disabled|off)|/proc/swaps contained"
            ),
        ),
        shared::KUBELET_UNHEALTHY.odds(32),
        shared::KUBELET_EXITS.odds(15),
        shared::KUBELET_START_TIMEOUT.odds(12),
        shared::ABOUT_SWAP.odds(15),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = context
        .set_up_host()
        .filter(|host| host.systemd().service("kubelet").is_some() || context.stage == Stage::Attempted)?;
    let swap = host.kernel().active_swap();
    if swap.is_empty()
        || kubelet_settings::get(context, "fail-swap-on", "failSwapOn").is_some_and(|fails| fails == "false")
    {
        return None;
    }
    let swap_error = context.log_line("kubelet", &["swap on"]);
    if swap_error.is_none() && kubelet_settings::gap(context).is_some() {
        return None;
    }
    let is_up = host.systemd().runs("kubelet") && host.listener(10250).is_some();
    let rest = if is_up {
        "has swap on: its kubelet will fail at the next restart"
    } else {
        "cannot start its kubelet: swap is on"
    };
    let finding =
        context.confirmed(&CAUSE, rest).with_evidence(&context.name, format!("/proc/swaps lists {}", swap.join(", ")));
    let finding = finding.with_optional_evidence(&context.name, swap_error).blocks_if(!is_up).fixed_by_add(!is_up);
    Some(finding.fix_with(
        &context.name,
        Grade::Consent,
        Some(kernel::swap_off(Some(host)).then_restart_kubelet()),
        Some("swapoff -a".into()),
    ))
}
