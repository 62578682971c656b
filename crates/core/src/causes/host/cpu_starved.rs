use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, resource_pressure};

pub static CAUSE: Cause = Cause {
    name: "host.cpu-starved",
    title: "The machine is out of CPU",
    explanation: "The kubelet, the runtime and sshd get too little processor time to answer. Pods without limits can \
        do that to a whole node; so can a machine that is too small.",
    check: "`cat /proc/pressure/cpu; uptime`, and `kubectl top pods -A --sort-by=cpu`.",
    advice: "Give the busiest pods CPU limits and reserve CPU for the system (`systemReserved`), or use a larger \
        machine.",
    recovered_by: &[recovery::NODE_READY],
    patterns: &[
        Pattern::new(
            78,
            concat!(
                r"soft lockup - CPU#|rcu_\w+ (self-)?detected stalls?|rcu_\w+ kthread starved",
                r"|number of available CPUs \d+ is less than the required"
            ),
        ),
        Pattern::new(
            40,
            concat!(
                r"Housekeeping took longer than|leader is overloaded likely|server is likely overloaded",
                r"|failed to send out heartbeat on time|Insufficient cpu|apply request took too long"
            ),
        )
        .warning(),
        Pattern::new(
            70,
            concat!(
                r"ERROR NumCPU|CPU (usage|load) (is )?(too high|exceed)|NodeCPUHighUsage",
                r"|watchdog: BUG: soft lockup|hard LOCKUP on cpu"
            ),
        ),
        Pattern::new(30, r"task \S+ blocked for more than \d+ seconds|container runtime status check.*timed out")
            .symptom(),
        shared::PLEG_STALLS.odds(45),
        shared::SSH_NO_GREETING.odds(25),
        shared::SLOW_DISK_OR_CPU.odds(22),
        shared::HEARTBEAT_LOST.odds(20),
        shared::HANDSHAKE_STALLS.odds(10),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let node = context.live_node()?;
    let pods = resource_pressure::heaviest_pods(context, |pod| pod.cpu_limited, |usage| usage.millicores);
    let (first, _) = pods.first()?;
    let total = u64::from(node.cores.max(1)) * 1000;
    let is_saturated = pods.iter().filter_map(|(_, used)| *used).fold(0, u64::saturating_add) >= total / 100 * 80;
    let symptoms = resource_pressure::evidence(context);
    if !is_saturated && (symptoms.is_empty() || node.true_condition("MemoryPressure").is_some()) {
        return None;
    }
    let named = pods.iter().take(5).map(|(pod, used)| {
        format!("{}{}", pod.full_name(), used.map(|used| format!(" ({used}m)")).unwrap_or_default())
    });
    let named = named.collect::<Vec<_>>().join(", ");
    let rest = if symptoms.is_empty() {
        "has all its CPU taken by pods without a limit"
    } else {
        "is out of CPU: pods without a CPU limit leave none for the system"
    };
    let finding =
        Finding { evidence: symptoms.clone(), ..context.likely(&CAUSE, rest) }.blocks_if(!symptoms.is_empty());
    // One core stays free, or a quarter of a machine that has only one.
    let limit = if total > 1000 { total - 1000 } else { 750 } / pods.len() as u64;
    let advice = format!(
        "Give each of these pods a CPU limit of about {}m: the machine has {} cores. Start with {}.",
        limit.max(100),
        node.cores,
        first.full_name()
    );
    let reserve = format!("{} --system-reserved cpu=500m,memory=512Mi", context.add_command());
    Some(
        finding
            .with_evidence("cluster", format!("pods without a CPU limit: {named}"))
            .advise("the cluster", advice)
            .suggest("here", "Reserve CPU and memory for the system.", reserve),
    )
}
