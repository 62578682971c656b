use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, shared};
use crate::context::{HostContext, eviction, resource_pressure, workload};

pub static CAUSE: Cause = Cause {
    name: "host.memory-starved",
    title: "The machine is out of memory",
    explanation: "The kernel kills processes or thrashes, and the kubelet evicts pods or stops answering. Pods \
        without limits can do that to a whole node; so can a machine that is too small.",
    check: "`free -m; cat /proc/pressure/memory; journalctl -k | grep -i 'out of memory'`",
    advice: "Give the largest pods memory limits and reserve memory for the system (`systemReserved`), or use a \
        larger machine.",
    recovered_by: &[r"NodeHasSufficientMemory"],
    patterns: &[
        Pattern::new(
            86,
            concat!(
                r"Out of memory: Kill|System OOM encountered|SystemOOM|NodeHasInsufficientMemory",
                r"|kubelet has insufficient memory|MemoryPressure +True\b|low on resource: memory",
                r"|had condition: \[MemoryPressure|attempting to reclaim.*memory|cannot allocate memory",
                r"|runtime: out of memory|system RAM \(\d+ MB\) is less than|constraint=CONSTRAINT_NONE",
                r"|node\.kubernetes\.io/memory-pressure: ?\}"
            ),
        )
        .unless(r"Memory cgroup out of memory"),
        Pattern::new(45, r"invoked oom-killer|Memory cgroup out of memory|OOMKilled").warning(),
        Pattern::new(86, r"node\.kubernetes\.io/memory-pressure:NoSchedule *$").given(r"Taints: "),
        Pattern::new(
            80,
            concat!(
                r"\[ERROR Mem\]|memtotal_mb\W* >= minimal|KubeletHasInsufficientMemory|page allocation failure",
                r"|Out of memory and no killable",
                r"|(insufficient|not enough) (system |total |free )?(memory|RAM) (on|to|for|available)",
                r"|Total memory: .*rejected"
            ),
        ),
        shared::HEARTBEAT_LOST.odds(28),
        shared::PLEG_STALLS.odds(25),
        shared::SSH_NO_GREETING.odds(20),
        shared::HANDSHAKE_STALLS.odds(15),
        shared::SANDBOX_RESTARTS.odds(12),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let node = context.live_node()?;
    let pressure =
        node.true_condition("MemoryPressure").map(|condition| format!("MemoryPressure: {}", condition.message));
    let threshold = eviction::high_threshold(context, &["memory.available"], node.memory_bytes);
    if let Some((pressure, threshold)) = pressure.as_ref().zip(threshold) {
        let finding = context.confirmed(&CAUSE, format!("reports memory pressure: {threshold}"));
        return Some(finding.with_evidence("cluster", pressure).advise(&context.name, eviction::HIGH_THRESHOLD_ADVICE));
    }
    let killed = workload::node_event(context, "SystemOOM")
        .filter(|event| context.age(event.last) < 600)
        .map(|event| event.message.clone());
    let symptoms = resource_pressure::evidence(context);
    if pressure.is_none() && (killed.is_none() || symptoms.is_empty()) {
        return None;
    }
    let pods = resource_pressure::heaviest_pods(context, |pod| pod.memory_limited, |usage| usage.memory_bytes);
    let named = pods.iter().take(5).map(|(pod, used)| {
        format!("{}{}", pod.full_name(), used.map(|used| format!(" ({} MiB)", used >> 20)).unwrap_or_default())
    });
    let named = named.collect::<Vec<_>>().join(", ");
    let finding = if pressure.is_some() {
        context.confirmed(&CAUSE, "is out of memory")
    } else {
        context.likely(&CAUSE, "is out of memory")
    };
    let finding = Finding { evidence: symptoms, ..finding }
        .with_optional_evidence("cluster", pressure)
        .with_optional_evidence("cluster", killed);
    if named.is_empty() {
        return Some(finding);
    }
    let share = (node.memory_bytes >> 20) / 4 * 3 / pods.len().max(1) as u64;
    let advice = format!("Give each of these pods a memory limit of at most {share}Mi.");
    Some(
        finding.with_evidence("cluster", format!("pods without a memory limit: {named}")).advise("the cluster", advice),
    )
}
