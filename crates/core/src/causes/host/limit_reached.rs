use joinctl_model::report::Finding;

use crate::causes::{Cause, Rule};
use crate::context::{HostContext, eviction};

pub static CAUSE: Cause = Cause {
    name: "host.limit-reached",
    title: "A limit on tasks, memory, files or connections is used up",
    explanation: "The kubelet, the runtime, the pods' control group or the kernel has reached a limit, such as \
        `TasksMax`, `MemoryMax`, `LimitNOFILE`, `kernel.pid_max` or `nf_conntrack_max`. The finding gives the use, the \
        limit and the file that sets it.",
    check: "`systemctl status UNIT` shows the use and the limits, and `systemctl cat UNIT` the files that set them.",
    advice: "Raise or remove the limit, or stop what uses it up.",
    rule: Rule::One(rule),
    ..Cause::BLANK
};

/// The kubelet then refuses new pods, so none is left waiting with an error to follow.
fn rule(context: &HostContext) -> Option<Finding> {
    let pressure = context.live_node()?.true_condition("PIDPressure")?;
    let (why, advice) = match eviction::high_threshold(context, &["pid.available"], 0) {
        Some(threshold) => (threshold, eviction::HIGH_THRESHOLD_ADVICE),
        None => (
            "fewer are free than the kubelet's eviction threshold pid.available demands".to_owned(),
            "Stop what uses up the process IDs, or raise kernel.pid_max, or lower that threshold.",
        ),
    };
    let finding = context.confirmed(&CAUSE, format!("is short of process IDs: {why}"));
    Some(finding.with_evidence("cluster", format!("PIDPressure: {}", pressure.message)).advise(&context.name, advice))
}
