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
    explanation: "A registered node does not respond on any network path. It is powered off, deleted, frozen or cut \
        off from the \
        network.",
    check: "Check the machine's state and console in its cloud or hypervisor.",
    advice: "Start or reboot the machine. If it is permanently gone, delete its Node.",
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
    let finding = from_vm_state(context).or_else(|| from_failed_probes(context));
    let Some((id, notice)) = vm::silent(context).and_then(|(id, vm)| Some((id, vm.host_fault.as_ref()?))) else {
        return finding;
    };
    let cloud = id.cloud.name();
    let own = || context.likely(&CAUSE, format!("does not answer: {cloud} reports a fault in its physical host"));
    let advice = "Move the VM to another physical host: stop it and start it, or redeploy it, or have it evacuated.";
    Some(finding.unwrap_or_else(own).with_evidence(cloud, notice).advise(cloud, advice))
}

fn from_vm_state(context: &HostContext) -> Option<Finding> {
    let (id, vm) = vm::silent(context)?;
    if context.node.is_some_and(|node| matches!(liveness::of(context, node), Liveness::Running(_))) {
        return None;
    }
    let cloud = id.cloud.name();
    let name = shell::quote(&id.id);
    let region = id.region_flag();
    let finding = match (vm.state, id.cloud) {
        (VmState::Stopped, kind) => context.confirmed(&CAUSE, "is switched off: its VM is not running").suggest(
            "here",
            "Start the VM, unless it was stopped on purpose.",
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
            .likely(&CAUSE, format!("is gone: {cloud} finds no such VM with the credentials that were used"))
            .advise("here", "If those credentials are for the right account, delete the host's Machine or Node."),
        _ => return None,
    };
    Some(
        finding
            .with_evidence(cloud, format!("{}: {}", vm.name, vm.state_text))
            .symptom_of(&[Root::Cause(&causes::machine::not_provisioned::CAUSE)]),
    )
}

fn from_failed_probes(context: &HostContext) -> Option<Finding> {
    let node = context.node.filter(|_| context.stage == Stage::Unseen)?;
    let (Liveness::Off(failed_probes) | Liveness::Unknown(failed_probes)) = liveness::of(context, node) else {
        return None;
    };
    // With no Lease to read, only the node controller detects that the kubelet has stopped reporting.
    if failed_probes.is_empty() || (node.lease_renewed.is_none() && !node.has_stopped_reporting()) {
        return None;
    }
    if node.is_ready() && restart::is_suspected(context) {
        return None;
    }
    let mut finding = context.likely(&CAUSE, "is down, or cut off from the network");
    finding.evidence.extend(liveness::last_renewal(context, node).into_iter().chain(failed_probes));
    if let Some((id, vm)) = vm::own(context).filter(|(_, vm)| vm.state == VmState::Running) {
        finding = finding.with_evidence(id.cloud.name(), format!("{}: {}", vm.name, vm.state_text));
    }
    let remove = format!("joinctl remove {}", shell::quote(&node.name));
    let finding = finding.advise("its console", "Check that the machine is powered on, and that its network is up.");
    Some(finding.suggest("here", "If the machine is permanently gone, remove its Node.", remove))
}
