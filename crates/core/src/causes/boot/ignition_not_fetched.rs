use joinctl_model::facts::capi::ControllerRole;
use joinctl_model::link::Link;
use joinctl_model::report::{Finding, Root};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::HostContext;
use crate::platforms::capi::{self, CapiEvidence, approver};

pub static CAUSE: Cause = Cause {
    name: "boot.ignition-not-fetched",
    title: "The VM never fetched its Ignition config",
    explanation: "An OpenShift node gets everything, its SSH key included, from the Ignition server at first boot, and \
        no machine of this pool has requested its config. The server is not running, or the VM cannot resolve or \
        reach it.",
    check: "The VM's console log shows each of Ignition's attempts, and why it failed.",
    advice: "Make sure that the VM can resolve and reach the HostedCluster's `status.ignitionEndpoint`. Ignition \
        retries automatically.",
    patterns: &[
        shared::CONFIG_SERVER_FAILS.odds(50),
        Pattern::new(
            46,
            concat!(
                r"ignition\[\d+\]: GET (error|result: (Not Found|Unauthorized|Forbidden))",
                r"|A start job is running for Ignition \(fetch"
            ),
        )
        .symptom(),
    ],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    // A kubelet, like the key for a login, comes only through Ignition.
    let never_contacted = context.node.is_none() && approver::request(context).is_none_or(|request| !request.is_own);
    let has_kubelet = context.read_host.is_some_and(|host| host.systemd().service("kubelet").is_some());
    if !never_contacted || has_kubelet {
        return None;
    }
    let (capi_machine, _) = capi::unjoined_machine(context)?;
    let pool = capi_machine.owners.first()?;
    let unreached = pool.condition("ReachedIgnitionEndpoint").filter(|condition| condition.status == "False");
    let finding = match (unreached, capi_machine.stopped(ControllerRole::Ignition)) {
        (Some(_), Some(_)) => {
            context.confirmed(&CAUSE, "never fetched its Ignition config: the Ignition server is not running")
        }
        (None, Some(_)) if !capi_machine.is_young() => {
            context.likely(&CAUSE, "cannot fetch its Ignition config: the Ignition server is not running")
        }
        (Some(_), None) if !capi_machine.is_young() => {
            context.likely(&CAUSE, "never fetched its Ignition config").symptom_of(&[Root::Any])
        }
        _ => return None,
    };
    let invalid = pool.complaints(|condition| condition.kind.starts_with("Valid") && condition.is_failure());
    let endpoint = capi_machine.ignition.as_ref().map(|host| format!("the Ignition server is at {host}"));
    let output = unreached.map(|condition| condition.describe(pool)).into_iter().chain(invalid).chain(endpoint);
    let finding = finding
        .on_link(Link::Agent)
        .with_management_evidence(output)
        .with_controller(capi_machine, ControllerRole::Ignition);
    Some(if finding.fix.is_empty() { finding.advise("the network", CAUSE.advice) } else { finding })
}
