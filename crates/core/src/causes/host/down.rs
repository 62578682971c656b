use crate::causes::{Cause, LogWeight, Pattern, Rule, recovery, shared};
use crate::diagnose::{Case, Stage, ago};
use crate::facts::cloud::{Cloud, VmState};
use crate::facts::probe::DialFailure;
use crate::facts::question::KubeletReply;
use crate::facts::ssh::SshFailure;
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
    // A Lease is renewed every 10 s, and a Node stays Ready for about 50 s more.
    let renewed = node.lease_renewed.filter(|renewed| case.age(*renewed) > 11);
    let is_missed = renewed.is_some() || node.condition("Ready").is_some_and(|ready| ready.status == "Unknown");
    let kubelet = match case.kubelet_reply(&node.name) {
        Some(KubeletReply::Silent(_)) => Some("the API server gets no answer from its kubelet".to_owned()),
        Some(KubeletReply::Failed(error))
            if ["no route", "unreachable", "i/o timeout", "No agent"].iter().any(|words| error.contains(words)) =>
        {
            Some(error.clone())
        }
        Some(_) => return None,
        None => None,
    };
    let at_host = case.failed_hop().filter(|failed| failed.is_host);
    let ssh = match at_host.as_ref().map(|failed| failed.failure) {
        Some(SshFailure::Dial(failure @ (DialFailure::Unanswered(_) | DialFailure::HostUnreachable))) => {
            Some(format!("SSH to it: {failure}"))
        }
        Some(SshFailure::Dial(DialFailure::Refused)) => return None,
        Some(SshFailure::Dial(_)) | None if case.facts.host.is_err() => None,
        _ => return None,
    };
    let finding = case
        .likely(&CAUSE, "is down, or cut off from the network")
        .saw_if("cluster", renewed.map(|renewed| format!("it last renewed its Lease {}", ago(case.now(), renewed))));
    let finding = finding
        .saw_if("cluster", kubelet.as_ref())
        .saw_if(at_host.as_ref().map_or("here", |failed| failed.dialler), ssh.as_ref());
    let running = case.vm().filter(|(_, vm)| vm.state == VmState::Running);
    let finding = match running {
        Some((id, vm)) => finding.saw(id.cloud.name(), format!("{}: {}", vm.name, vm.said)),
        None => finding,
    };
    let finding = finding.advise("its console", "Check that it is powered on, and that its network is up.");
    (is_missed && (kubelet.is_some() || ssh.is_some())).then(|| {
        finding.suggest(
            "here",
            "If it is gone for good, remove it.",
            format!("joinctl remove {}", shell::quote(&node.name)),
        )
    })
}
