//! The machine's VM: which one it is, and what its cloud says of it.

use joinctl_model::facts::capi::CapiMachine;
use joinctl_model::facts::cloud::{Cloud, Vm, VmId, VmState};
use joinctl_model::facts::cluster::Node;
use joinctl_model::facts::probe::{Probe, ProbeResult};

use super::{HostContext, login};

pub fn own_id(context: &HostContext) -> Option<VmId> {
    let of_machine = context.capi_machine().and_then(CapiMachine::provider_id);
    let mut provided = of_machine.into_iter().chain(context.node.map(|node| node.provider_id.as_str()));
    context.facts.intent.vm.clone().or_else(|| provided.find_map(VmId::of_provider))
}

pub(crate) fn by_id<'a>(context: &HostContext<'a>, id: &VmId) -> Option<&'a Vm> {
    match context.facts.result_of(&Probe::Vm(id.clone()))? {
        ProbeResult::Vm(vm) => Some(vm),
        _ => None,
    }
}

pub(crate) fn own<'a>(context: &HostContext<'a>) -> Option<(VmId, &'a Vm)> {
    let id = own_id(context)?;
    let vm = by_id(context, &id).filter(|vm| !vm.is_unlisted() || would_be_listed(context, &id))?;
    Some((id, vm))
}

/// A mistyped name, or a login of another project or region, gets the same answer as a VM that was deleted.
pub(crate) fn would_be_listed(context: &HostContext, id: &VmId) -> bool {
    let sees_neighbour =
        neighbour(context, id).and_then(|other| by_id(context, &other)).is_some_and(|vm| !vm.is_unlisted());
    // Azure's ID names the subscription, and a login of another is refused.
    context.facts.intent.vm.is_none() && (id.cloud == Cloud::Azure || sees_neighbour)
}

/// The VM of a working Node in the same cloud and region.
pub(crate) fn neighbour(context: &HostContext, id: &VmId) -> Option<VmId> {
    let working = context.cluster?.nodes().iter().filter(|node| node.is_ready() && !context.lease_is_stale(node));
    let mut ids = working.filter_map(|node| VmId::of_provider(&node.provider_id));
    ids.find(|other| other.cloud == id.cloud && other.region == id.region && other.id != id.id)
}

/// A machine that answers outranks what a cloud says of a VM, which may be another's.
pub(crate) fn silent<'a>(context: &HostContext<'a>) -> Option<(VmId, &'a Vm)> {
    let sshd_answered = login::failed_hop(context).is_some_and(|failed| failed.is_host && failed.was_answered());
    own(context).filter(|_| context.facts.host.is_err() && !sshd_answered && !context.has_ready_node())
}

/// The VM, if its cloud says that it is off, and it is this machine's. A name given with `--vm` may be another's.
pub fn powered_off<'a>(context: &HostContext<'a>) -> Option<(VmId, &'a Vm)> {
    let (id, vm) = own(context).filter(|(_, vm)| vm.is_off)?;
    let is_same = |node: &Node| match VmId::of_provider(&node.provider_id) {
        Some(own) if own.cloud == id.cloud && own.id.eq_ignore_ascii_case(&id.id) => true,
        Some(own) if own.cloud != id.cloud || id.is_unique() => false,
        _ => node.addresses().any(|address| vm.private.contains(&address) || vm.public.contains(&address)),
    };
    context.node.is_none_or(is_same).then_some((id, vm))
}

pub(crate) fn console<'a>(context: &HostContext<'a>) -> Option<&'a str> {
    match context.facts.result_of(&Probe::Console(own_id(context)?))? {
        ProbeResult::Output(text) => Some(text),
        _ => None,
    }
}

pub(crate) fn gaps(context: &HostContext) -> Vec<(String, String)> {
    let of_result = |(probe, result): &(Probe, ProbeResult)| match (probe, result) {
        (Probe::Vm(id), ProbeResult::Unknown(reason)) => {
            vec![(format!("the VM {} in {}", id.short_name(), id.cloud.name()), reason.clone())]
        }
        (Probe::Vm(id), ProbeResult::Vm(vm)) if vm.is_unlisted() && !would_be_listed(context, id) => {
            let reason = format!(
                "the current cloud login cannot find this VM, and may belong to another project or region: {}",
                vm.state_text
            );
            vec![(format!("the VM {} in {}", id.short_name(), id.cloud.name()), reason)]
        }
        (Probe::Vm(_), ProbeResult::Vm(vm)) => {
            vm.gaps.iter().map(|(what, reason)| (format!("{what} of {}", vm.name), reason.clone())).collect()
        }
        (Probe::VmAt { near, address }, ProbeResult::Unknown(reason)) => {
            vec![(format!("the VM at {address} in {}", near.cloud.name()), reason.clone())]
        }
        (Probe::Console(id), ProbeResult::Unknown(reason))
            if by_id(context, id).is_some_and(|vm| vm.state != VmState::Absent) =>
        {
            vec![("its console log".to_owned(), reason.clone())]
        }
        _ => Vec::new(),
    };
    context.facts.probe_results.iter().flat_map(of_result).collect()
}
