use crate::causes::{Cause, LogWeight, Pattern, Rule, recovery, shared};
use crate::diagnose::liveness::Liveness;
use crate::diagnose::{Case, Stage};
use crate::facts::cloud::{Cloud, VmState};
use crate::report::Finding;
use crate::shell;

pub static CAUSE: Cause = Cause {
    name: "host.down",
    title: "The machine does not answer",
    explanation: "A known node has gone silent on every path. It is powered off, deleted, frozen or cut off from the \
        network.",
    check: "Look at the machine's state and console in its cloud or hypervisor.",
    advice: "Start or reboot the machine. If it is gone for good, delete its Node.",
    recovered_by: &[recovery::NODE_READY],
    patterns: &[
        Pattern::new(
            70,
            concat!(
                r"connect: host is down|port \d+: Host is down|Kernel panic - not syncing",
                r"|PowerState/(stopped|deallocated)|node\.cloudprovider\.kubernetes\.io/shutdown:",
                r"|You are in emergency mode|Entering emergency mode"
            ),
        ),
        Pattern::new(
            66,
            concat!(
                r"instance .*(is|was|has been) (stopped|terminated|shut ?down|powered off)\b",
                r"|VM (is|was) (deallocated|powered off|stopped)|Errno 112\b|EHOSTDOWN|node is shut ?down",
                r"|InstanceTerminated|InstanceStopped"
            ),
        ),
        Pattern::new(20, r"port 22: (Connection|Operation) timed out|:22: (i/o timeout|connect: connection timed out)"),
        shared::HEARTBEAT_LOST.odds(40),
        shared::NO_AGENT.odds(20),
        shared::LISTED_NOT_READY.odds(20),
        shared::NO_ROUTE_TO_HOST.odds(14),
        shared::KUBELET_UNANSWERED.odds(12),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(case: &Case) -> Option<Finding> {
    by_the_cloud(case).or_else(|| by_its_silence(case))
}

fn by_the_cloud(case: &Case) -> Option<Finding> {
    let (id, vm) = case.silent_vm()?;
    if case.node.is_some_and(|node| matches!(case.liveness(node), Liveness::Running(_))) {
        return None;
    }
    let (cloud, name) = (id.cloud.name(), shell::quote(&id.id));
    let region = id.region_flag();
    let finding = match (vm.state, id.cloud) {
        (VmState::Stopped, kind) => case.confirmed(&CAUSE, "is down: its VM does not run").suggest(
            "here",
            "Start it, unless it was stopped on purpose.",
            match kind {
                Cloud::Azure => match id.scale_set() {
                    Some(set) => format!("az vmss start {set} --instance-ids {}", shell::quote(id.short_name())),
                    None => format!("az vm start --ids {name}"),
                },
                Cloud::Aws => format!("aws ec2 start-instances{region} --instance-ids {name}"),
                Cloud::OpenStack => {
                    let verb = match vm.said.split(' ').next() {
                        Some("PAUSED") => "unpause",
                        Some("SUSPENDED") => "resume",
                        Some("SHELVED" | "SHELVED_OFFLOADED") => "unshelve",
                        _ => "start",
                    };
                    format!("openstack{region} server {verb} {name}")
                }
            },
        ),
        (VmState::Absent, _) => case
            .likely(&CAUSE, format!("is gone: {cloud} has no such VM, for the login that was used"))
            .advise("here", "If that login is of the right account, delete its Machine or Node."),
        _ => return None,
    };
    Some(finding.saw(cloud, format!("{}: {}", vm.name, vm.said)).symptom_of(&["machine.not-provisioned"]))
}

fn by_its_silence(case: &Case) -> Option<Finding> {
    let node = case.node.filter(|_| case.stage == Stage::Unseen)?;
    let (Liveness::Off(silences) | Liveness::Unknown(silences)) = case.liveness(node) else { return None };
    // With no Lease to read, only the node controller can tell that the kubelet has gone quiet.
    if silences.is_empty() || (node.lease_renewed.is_none() && !node.has_stopped_reporting()) {
        return None;
    }
    if node.is_ready() && case.control_plane_may_be_restarting() {
        return None;
    }
    let mut finding = case.likely(&CAUSE, "is down, or cut off from the network");
    finding.evidence.extend(case.last_renewal(node).into_iter().chain(silences));
    if let Some((id, vm)) = case.vm().filter(|(_, vm)| vm.state == VmState::Running) {
        finding = finding.saw(id.cloud.name(), format!("{}: {}", vm.name, vm.said));
    }
    let remove = format!("joinctl remove {}", shell::quote(&node.name));
    let finding = finding.advise("its console", "Check that it is powered on, and that its network is up.");
    Some(finding.suggest("here", "If it is gone for good, remove it.", remove))
}
