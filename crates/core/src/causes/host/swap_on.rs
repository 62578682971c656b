use crate::causes::{Cause, LogWeight, Pattern, Rule, recovery, shared};
use crate::diagnose::{Case, Stage};
use crate::plan::kernel;
use crate::report::{Finding, Grade};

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

fn rule(case: &Case) -> Option<Finding> {
    let host = case.set_up_host().filter(|host| host.service("kubelet").is_some() || case.stage == Stage::Attempted)?;
    let swap = host.active_swap();
    if swap.is_empty() || case.kubelet_setting("fail-swap-on", "failSwapOn").is_some_and(|fails| fails == "false") {
        return None;
    }
    let complaint = case.log_line("kubelet", &["swap on"]);
    if complaint.is_none() && case.kubelet_settings_gap().is_some() {
        return None;
    }
    let is_up = host.runs("kubelet") && host.listener(10250).is_some();
    let rest = if is_up {
        "has swap on: its kubelet will not survive a restart"
    } else {
        "cannot start its kubelet: swap is on"
    };
    let finding = case.confirmed(&CAUSE, rest).saw(&case.name, format!("/proc/swaps lists {}", swap.join(", ")));
    let finding = finding.saw_if(&case.name, complaint).blocks_if(!is_up).add_mends(!is_up);
    Some(finding.mend(
        &case.name,
        Grade::Consent,
        Some(kernel::swap_off(Some(host)).then_restart_kubelet()),
        Some("swapoff -a".into()),
    ))
}
