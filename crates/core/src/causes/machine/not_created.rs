use joinctl_model::facts::capi::{CapiMachine, Condition, ControllerRole, Object};
use joinctl_model::formats::time::duration;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, recovery};
use crate::context::HostContext;
use crate::platforms::capi::CapiEvidence;

pub static CAUSE: Cause = Cause {
    name: "machine.not-created",
    title: "No Machine was created",
    explanation: "Cluster API stops before a Machine exists: a template is missing or invalid, a preflight \
        check blocks the MachineSet, or the controller is paused.",
    check: "`clusterctl describe cluster NAME --show-conditions all`, and the MachineSet's conditions and Events.",
    advice: "Fix the problem that the first False condition reports.",
    recovered_by: &[recovery::NODE_READY],
    patterns: &[
        Pattern::new(
            84,
            concat!(
                r"TemplateCloningFailed|MachineCreationFailed|PreflightCheckFailed",
                r"|failed to clone (infrastructure|bootstrap) (configuration|template|machine)",
                r#"|(Machine|Config)Templates?(\.\S+)? "[^"]+" not found"#,
                r"|failed to (create|sync) machine ?(set|s)\b|FailedCreate\b.*machine",
                r"|preflight checks? failed.*(MachineSet|scale)|Scale up.* on hold because",
                r"|Valid(MachineConfig|PlatformImage|GeneratedPayload|ReleaseImage)\b.{0,12}False",
                r"|failed to retrieve \w+Template external object"
            ),
        ),
        Pattern::new(
            35,
            r"WaitingForAvailableMachines|WaitingForMachineSet|Minimum availability requires \d+ replicas",
        )
        .symptom(),
        Pattern::new(36, r"\bScalingUp\b").unless(r"\bFalse\b|type: ").symptom(),
        Pattern::new(
            80,
            concat!(
                r#"Validation of \w*MachineClass failed|MachineClass\S* "[^"]+" not found"#,
                r"|missing Spec\.Template on|failed to create (new )?Machine(Set|Deployment)?:",
                r"|admission webhook \S*machine\S* denied|failed calling webhook \S*machine",
                r#"|no matches for kind "\w*(Machine|Config)Template""#,
                r#"|Machine(Set|Deployment)\S* "[^"]+" is invalid|Reconciliation is paused"#,
                r"|Cluster or MachineDeployment is paused|NotTriggerScaleUp|max node group size reached",
                r"|failed to (get|look up) release image"
            ),
        ),
    ],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let capi_machine =
        context.capi_machine().filter(|capi_machine| capi_machine.machine.is_none() && !capi_machine.is_deleting())?;
    let owner = capi_machine.owners.last()?;
    let (role, made) = match owner.kind.as_str() {
        "NodePool" => (ControllerRole::HyperShift, "MachineDeployment"),
        "MachineDeployment" => (ControllerRole::Core, "MachineSet"),
        _ => (ControllerRole::Core, "Machine"),
    };
    let is_own = |condition: &Condition| condition.kind.starts_with("Valid") || condition.kind == "MachinesCreated";
    let is_blocked = |condition: &Condition| condition.kind == "ScalingUp" && condition.message.contains("blocked");
    // Preflight checks hold a MachineSet back for as long as its control plane starts or is upgraded.
    let failures = owner.complaints(|condition| {
        (is_own(condition) && condition.is_failure() && condition.reason != "PreflightCheckFailed")
            || (is_blocked(condition) && condition.message.contains("not exist"))
    });
    let paused = capi_machine.paused().map(|object| format!("{} is paused", object.title()));
    let (why, is_sure) = match (&paused, capi_machine.stopped(role)) {
        (Some(paused), _) => (paused.clone(), true),
        (_, Some(controller)) => (format!("the controller {} is not running", controller.name), true),
        _ if owner
            .conditions
            .iter()
            .any(|condition| condition.reason == "PreflightCheckFailed" || is_blocked(condition))
            && failures.is_empty() =>
        {
            return (!capi_machine.is_young()).then(|| blocked_by_preflight(context, capi_machine, owner));
        }
        // A pool's checks fail for a while as its control plane comes up.
        _ if capi_machine.is_young()
            && owner.kind == "NodePool"
            && !failures.iter().any(|output| output.contains("Failed")) =>
        {
            return None;
        }
        _ if !failures.is_empty() => (format!("the {} reports a failure", owner.kind), true),
        _ if capi_machine.is_young() => return None,
        _ if owner.machines == 0 => (format!("the {} has created no {made}", owner.kind), false),
        _ => (format!("the {} does not scale up", owner.kind), false),
    };
    let rest = format!("has {} of {} Machines: {why}", owner.machines, owner.replicas);
    let count = format!(
        "{} has replicas set to {}, and is {} old",
        owner.title(),
        owner.replicas,
        duration(capi_machine.age())
    );
    let output = if failures.is_empty() {
        owner.complaints(|condition| condition.status == "False" && !condition.message.is_empty())
    } else {
        failures
    };
    let finding = if is_sure { context.confirmed(&CAUSE, rest) } else { context.likely(&CAUSE, rest) };
    let finding =
        finding.with_management_evidence([count].into_iter().chain(output)).with_controller(capi_machine, role);
    Some(match paused {
        Some(_) => finding.advise(
            "the management cluster",
            "Unpause the object when the person or tool that paused it has finished.",
        ),
        None if finding.fix.is_empty() => finding.advise("the management cluster", CAUSE.advice),
        None => finding,
    })
}

fn blocked_by_preflight(context: &HostContext, capi_machine: &CapiMachine, owner: &Object) -> Finding {
    let rest =
        format!("has {} of {} Machines: preflight checks block the {}", owner.machines, owner.replicas, owner.kind);
    let output = owner.complaints(|condition| ["MachinesCreated", "ScalingUp"].contains(&condition.kind.as_str()));
    let advice = "If the control plane is being upgraded, wait for the upgrade to finish. Otherwise, fix the problem \
        that the check reports.";
    context
        .likely(&CAUSE, rest)
        .with_management_evidence(output)
        .with_controller(capi_machine, ControllerRole::Core)
        .advise("the management cluster", advice)
}
