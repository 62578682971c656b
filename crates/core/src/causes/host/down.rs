use joinctl_model::facts::cloud::{Cloud, VmState};
use joinctl_model::report::{Finding, Root};
use joinctl_model::shell;

use crate::causes::pattern::Pattern;
use crate::causes::{self, Cause, LogWeight, Rule, recovery, shared};
use crate::context::liveness::{self, Liveness};
use crate::context::{HostContext, Stage, restart, vm};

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
        shared::LISTED_NOT_READY.odds(20),
        shared::NO_ROUTE_TO_HOST.odds(14),
        shared::KUBELET_UNANSWERED.odds(12),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    by_the_cloud(context).or_else(|| by_its_silence(context))
}

fn by_the_cloud(context: &HostContext) -> Option<Finding> {
    let (id, vm) = vm::silent(context)?;
    if context.node.is_some_and(|node| matches!(liveness::of(context, node), Liveness::Running(_))) {
        return None;
    }
    let (cloud, name) = (id.cloud.name(), shell::quote(&id.id));
    let region = id.region_flag();
    let finding = match (vm.state, id.cloud) {
        (VmState::Stopped, kind) => context.confirmed(&CAUSE, "is down: its VM does not run").suggest(
            "here",
            "Start it, unless it was stopped on purpose.",
            match kind {
                Cloud::Azure => match id.scale_set() {
                    Some(set) => format!("az vmss start {set} --instance-ids {}", shell::quote(id.short_name())),
                    None => format!("az vm start --ids {name}"),
                },
                Cloud::Aws => format!("aws ec2 start-instances{region} --instance-ids {name}"),
                Cloud::OpenStack => {
                    let verb = match vm.state_text.split(' ').next() {
                        Some("PAUSED") => "unpause",
                        Some("SUSPENDED") => "resume",
                        Some("SHELVED" | "SHELVED_OFFLOADED") => "unshelve",
                        _ => "start",
                    };
                    format!("openstack{region} server {verb} {name}")
                }
            },
        ),
        (VmState::Absent, _) => context
            .likely(&CAUSE, format!("is gone: {cloud} has no such VM, for the login that was used"))
            .advise("here", "If that login is of the right account, delete its Machine or Node."),
        _ => return None,
    };
    Some(
        finding
            .with_evidence(cloud, format!("{}: {}", vm.name, vm.state_text))
            .symptom_of(&[Root::Cause(&causes::machine::not_provisioned::CAUSE)]),
    )
}

fn by_its_silence(context: &HostContext) -> Option<Finding> {
    let node = context.node.filter(|_| context.stage == Stage::Unseen)?;
    let (Liveness::Off(silences) | Liveness::Unknown(silences)) = liveness::of(context, node) else { return None };
    // With no Lease to read, only the node controller can tell that the kubelet has gone quiet.
    if silences.is_empty() || (node.lease_renewed.is_none() && !node.has_stopped_reporting()) {
        return None;
    }
    if node.is_ready() && restart::is_suspected(context) {
        return None;
    }
    let mut finding = context.likely(&CAUSE, "is down, or cut off from the network");
    finding.evidence.extend(liveness::last_renewal(context, node).into_iter().chain(silences));
    if let Some((id, vm)) = vm::own(context).filter(|(_, vm)| vm.state == VmState::Running) {
        finding = finding.with_evidence(id.cloud.name(), format!("{}: {}", vm.name, vm.state_text));
    }
    let remove = format!("joinctl remove {}", shell::quote(&node.name));
    let finding = finding.advise("its console", "Check that it is powered on, and that its network is up.");
    Some(finding.suggest("here", "If it is gone for good, remove it.", remove))
}
