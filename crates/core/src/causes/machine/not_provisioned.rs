use joinctl_model::facts::Fact;
use joinctl_model::facts::capi::{CapiMachine, Condition, ControllerRole, MachineObject, Object, Reference};
use joinctl_model::facts::cloud::VmState;
use joinctl_model::formats::time::duration;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, recovery, shared};
use crate::context::{HostContext, vm};
use crate::platforms::capi::CapiEvidence;

pub static CAUSE: Cause = Cause {
    name: "machine.not-provisioned",
    title: "The Machine has no running VM",
    explanation: "A Machine exists, but its provider has not started a VM. Common reasons are no quota or capacity, a \
        missing image, \
        size or subnet, or bootstrap data that is not ready.",
    check: "Read the infrastructure machine's conditions and Events, and the cloud's activity log.",
    advice: "Fix the error that the provider reports, then delete the failed Machine so that it is created again.",
    explained_by: &["cloud.permission-denied", "boot.user-data-invalid"],
    recovered_by: &[recovery::NODE_READY],
    patterns: &[
        Pattern::new(
            84,
            concat!(
                r"VMProvisionFailed|InstanceProvisionFailed|SkuNotAvailable|\b(Zonal)?AllocationFailed",
                r"|InsufficientInstanceCapacity|(Vcpu|Instance)LimitExceeded|exceeding approved .*quota",
                r"|QuotaExceeded|Quota '?\w+'? exceeded|Quota exceeded for |No valid host was found",
                r"|ZONE_RESOURCE_POOL_EXHAUSTED|InvalidAMIID|PlatformImageNotFound|OSProvisioningTimedOut",
                r"|InsufficientFreeAddressesInSubnet|SubnetIsFull|Instance creation failed",
                r"|OverconstrainedAllocationRequest|MarketplacePurchaseEligibilityFailed",
                r"|InvalidResourceReference"
            ),
        ),
        Pattern::new(
            60,
            concat!(
                r"failed to (create|launch|run|reconcile) (AWSMachine |OpenStack |Azure)?(instance",
                r"|virtual ?machine|VM\b)|Error creating machine: Error in driver|error launching instance",
                r"|CloningFailed"
            ),
        ),
        Pattern::new(
            40,
            concat!(
                r"WaitingForInfrastructure|WaitingForBootstrapData|WaitingForClusterInfrastructure",
                r"|WaitingForDataSecret|Waiting for infrastructure provider to create",
                r"|Infrastructure provider is not ready|Bootstrap data secret reference is not yet available"
            ),
        )
        .symptom(),
        Pattern::new(40, r"\S+ +Provisioning +\d+[mhd]|Phase: +Provisioning\b").symptom(),
        Pattern::new(
            82,
            concat!(
                r"does not match existing scaleset attribute|failed validation to purchase resources",
                r"|VM size \S+ is not available|Updating Scaleset \(Operation|Fail(ed to create",
                r"|ure creating) (load balancer|Public IP|network interface|Network Security Group) for",
                r"|MissingQuota|remaining quota of|exceeds? .*\bquota\b.*(cores|cpu|instance)",
                r"|InsufficientCapacity|insufficient capacity|MaxSpotInstanceCountExceeded|SpotMaxPriceTooLow",
                r"|AsgInstanceLaunchFailures|Unsupported: .*instance type|InvalidSubnetID|InvalidKeyPair\.",
                r"|(failed to|could not|unable to) find (an? )?(ami|image|flavor|template|server type)\b",
                r"|found no AMIs|no (image|flavor)s? (could be )?found|resource_unavailable",
                r"|resource_limit_exceeded|No available (BareMetal)?host|no available hosts? found",
                r"|InsufficientAgents|NoSuitableAgents|does not have enough resources available",
                r"|Insufficient resources to satisfy|VMStartTimedOut"
            ),
        )
        .unless(r"locally"),
        Pattern::new(
            78,
            concat!(
                r"Ec2(SecurityGroup|LaunchTemplate|Subnet|InstanceType)(NotFound|InvalidConfiguration",
                r"|DoesNotExist|VersionMismatch)|Iam(InstanceProfile|NodeRole)NotFound|PublicIPCountLimitReached"
            ),
        ),
        Pattern::new(45, r"Error creating machine:"),
        shared::NO_NODE_FOR_MACHINE.odds(15),
        shared::ABOUT_QUOTAS.odds(11),
    ],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let finding = by_cluster_api(context);
    let Some((id, vm)) = vm::silent(context).filter(|(_, vm)| vm.state == VmState::Failed) else { return finding };
    let own =
        || context.confirmed(&CAUSE, format!("has no running VM: {} could not build or start it", id.cloud.name()));
    let finding = finding
        .unwrap_or_else(|| own().advise("here", "Fix the error that the cloud reports, and create the VM again."));
    // The reason comes first, because an Event has room for one piece of evidence.
    Some(
        finding
            .with_optional_evidence(id.cloud.name(), vm.fault.as_ref())
            .with_evidence(id.cloud.name(), format!("{}: {}", vm.name, vm.state_text)),
    )
}

/// The first step that is broken: its controller, what is wrong, and whether the fault is certain.
fn broken_step(
    capi_machine: &CapiMachine,
    machine: &MachineObject,
    failures: &[String],
) -> Option<(ControllerRole, String, bool)> {
    let absent = |object: &Option<Fact<Option<Object>>>, reference: &Option<Reference>| {
        let reference = reference.as_ref().filter(|_| matches!(object, Some(Ok(None))))?;
        Some(format!("its {} {} does not exist", reference.kind, reference.name))
    };
    let stopped = |role| {
        capi_machine.stopped(role).map(|controller| format!("the controller {} is not running", controller.name))
    };
    let paused = capi_machine.paused().map(|object| format!("{} is paused", object.title()));
    let failed = (!failures.is_empty()).then(|| "its provider reports a failure".to_owned());
    if capi_machine.has_vm() {
        return failed.map(|why| (ControllerRole::Provider, why, true));
    }
    let (role, sure, waiting) = match (&machine.data_name, capi_machine.has_data) {
        (Some(name), Some(false)) if failed.is_none() => {
            let role =
                if capi_machine.hosted.is_some() { ControllerRole::HyperShift } else { ControllerRole::Bootstrap };
            (role, Some(format!("the Secret {name}, with its bootstrap data, does not exist")), "")
        }
        (None, _) if failed.is_none() && !machine.is_pooled => {
            let config = capi_machine.bootstrap.iter().flatten().flatten().next();
            let failed = config.filter(|config| !config.complaints(Condition::is_failure).is_empty());
            let failed = failed.map(|config| format!("its {} reports a failure", config.kind));
            let sure =
                absent(&capi_machine.bootstrap, &machine.bootstrap).or(failed).or(stopped(ControllerRole::Bootstrap));
            (ControllerRole::Bootstrap, sure, "its bootstrap data has not been generated")
        }
        _ => {
            let sure = failed
                .or(absent(&capi_machine.infrastructure, &machine.infrastructure))
                .or(stopped(ControllerRole::Provider));
            (ControllerRole::Provider, sure, "its provider has not started one")
        }
    };
    match (sure.or(paused), stopped(ControllerRole::Core)) {
        (Some(why), _) => Some((role, why, true)),
        (None, Some(why)) => Some((ControllerRole::Core, why, true)),
        (None, None) => (!capi_machine.is_young()).then(|| (role, waiting.to_owned(), false)),
    }
}

fn by_cluster_api(context: &HostContext) -> Option<Finding> {
    let capi_machine = context.capi_machine().filter(|capi_machine| {
        !capi_machine.is_deleting() && context.read_host.is_none() && !context.has_ready_node()
    })?;
    let machine = capi_machine.machine.as_ref()?;
    let objects = || capi_machine.infrastructure().into_iter().chain([&machine.object]);
    // A VM that runs and fails its bootstrap has a cause of its own.
    let is_bootstrap = |condition: &Condition| condition.is_about_bootstrap() && condition.status == "False";
    let is_booted = capi_machine.has_vm() && objects().any(|object| object.conditions.iter().any(is_bootstrap));
    let failures: Vec<String> = match capi_machine
        .infrastructure()
        .map(|object| object.complaints(Condition::is_failure))
    {
        _ if is_booted => Vec::new(),
        Some(output) if !output.is_empty() => output,
        _ => machine.object.complaints(|condition| condition.kind == "InfrastructureReady" && condition.is_failure()),
    };
    let (role, why, is_sure) = broken_step(capi_machine, machine, &failures)?;
    let rest = format!("has no running VM: {why}");
    // Only a failure message is final. Azure's provider gives the severity Error to errors that it retries too.
    let is_retried = !failures.is_empty() && objects().all(|object| object.failure.is_none());
    let is_certain = is_sure && !capi_machine.has_vm() && !is_retried;
    let finding = if is_certain { context.confirmed(&CAUSE, rest) } else { context.likely(&CAUSE, rest) };
    let is_waiting = |condition: &Condition| condition.status == "False" && !condition.reason.is_empty();
    let owner = if role == ControllerRole::Bootstrap {
        capi_machine.bootstrap.iter().flatten().flatten().next()
    } else {
        objects().next()
    };
    let output = if failures.is_empty() {
        owner.map(|object| object.complaints(is_waiting)).unwrap_or_default()
    } else {
        failures
    };
    let of_cluster = capi_machine.cluster.iter().filter(|_| !is_sure).flat_map(|cluster| {
        cluster.complaints(|condition| condition.kind == "InfrastructureReady" && is_waiting(condition))
    });
    let state = if machine.object.state.is_empty() { "has no phase" } else { machine.object.state.as_str() };
    let age = format!("the Machine is {} old, and {state}", duration(capi_machine.age()));
    let finding = finding
        .with_management_evidence([age].into_iter().chain(output).chain(of_cluster))
        .with_controller(capi_machine, role);
    let advice = match is_retried {
        true => "The provider is still retrying. If the error continues, fix the problem that it reports.",
        false => CAUSE.advice,
    };
    Some(if finding.fix.is_empty() { finding.advise("the management cluster", advice) } else { finding })
}
