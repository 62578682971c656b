//! The machine's VM: which one it is, when its cloud is worth asking, and what it answered.

use super::{Case, Stage, links};
use crate::facts::cloud::{Cloud, Vm, VmId, VmState};
use crate::facts::cluster::Node;
use crate::facts::machine::Lineage;
use crate::facts::question::{Answer, Question};
use crate::facts::{CloudUse, Purpose};

impl<'a> Case<'a> {
    pub fn vm_id(&self) -> Option<VmId> {
        let of_machine = self.lineage().and_then(Lineage::provider_id);
        let mut provided = of_machine.into_iter().chain(self.node.map(|node| node.provider_id.as_str()));
        self.facts.intent.vm.clone().or_else(|| provided.find_map(VmId::of_provider))
    }

    pub(crate) fn vm_of(&self, id: &VmId) -> Option<&'a Vm> {
        match self.facts.answer(&Question::Vm(id.clone()))? {
            Answer::Vm(vm) => Some(vm),
            _ => None,
        }
    }

    pub(crate) fn vm(&self) -> Option<(VmId, &'a Vm)> {
        let id = self.vm_id()?;
        let vm = self.vm_of(&id).filter(|vm| !vm.is_unlisted() || self.would_be_listed(&id))?;
        Some((id, vm))
    }

    /// A mistyped name, or a login of another project or region, gets the same answer as a VM that was deleted.
    fn would_be_listed(&self, id: &VmId) -> bool {
        let sees_neighbour =
            self.neighbour(id).and_then(|other| self.vm_of(&other)).is_some_and(|vm| !vm.is_unlisted());
        // Azure's ID names the subscription, and a login of another is refused.
        self.facts.intent.vm.is_none() && (id.cloud == Cloud::Azure || sees_neighbour)
    }

    /// The VM of a working Node in the same cloud and region.
    fn neighbour(&self, id: &VmId) -> Option<VmId> {
        let working = self.cluster?.nodes().iter().filter(|node| node.is_ready() && !self.lease_is_stale(node));
        let mut ids = working.filter_map(|node| VmId::of_provider(&node.provider_id));
        ids.find(|other| other.cloud == id.cloud && other.region == id.region && other.id != id.id)
    }

    /// A machine that answers outranks what a cloud says of a VM, which may be another's.
    pub(crate) fn silent_vm(&self) -> Option<(VmId, &'a Vm)> {
        let was_entered = self.failed_hop().is_some_and(|failed| failed.is_host && failed.was_answered());
        self.vm().filter(|_| self.facts.host.is_err() && !was_entered && !self.has_ready_node())
    }

    /// The VM, if its cloud says that it is off, and it is this machine's. A name given with `--vm` may be another's.
    pub fn vm_that_is_off(&self) -> Option<(VmId, &'a Vm)> {
        let (id, vm) = self.vm().filter(|(_, vm)| vm.is_off)?;
        let is_same = |node: &Node| match VmId::of_provider(&node.provider_id) {
            Some(own) if own.cloud == id.cloud && own.id.eq_ignore_ascii_case(&id.id) => true,
            Some(own) if own.cloud != id.cloud || id.is_unique() => false,
            _ => node.addresses().any(|address| vm.private.contains(&address) || vm.public.contains(&address)),
        };
        self.node.is_none_or(is_same).then_some((id, vm))
    }

    pub(crate) fn console(&self) -> Option<&'a str> {
        match self.facts.answer(&Question::Console(self.vm_id()?))? {
            Answer::Output(text) => Some(text),
            _ => None,
        }
    }
}

/// A cloud's command line takes seconds, so it is asked only when something is wrong.
pub(super) fn questions(case: &Case) -> Vec<Question> {
    let intent = &case.facts.intent;
    if intent.purpose != Purpose::Diagnose || intent.cloud_use == CloudUse::Never || case.facts.is_arriving {
        return Vec::new();
    }
    let is_out_of_sight = case.stage == Stage::Unseen && !case.has_ready_node();
    let cut: Vec<_> = case.links().broken.iter().filter(|broken| links::cloud::may_explain(broken)).collect();
    let is_due = is_out_of_sight
        || !cut.is_empty()
        || case.failed_hop().is_some_and(|failed| failed.is_host && failed.was_refused())
        || intent.vm.is_some()
        || intent.cloud_use == CloudUse::Always;
    let own = case.vm_id().filter(|_| is_due);
    let console = own.clone().filter(|_| is_out_of_sight).map(Question::Console);
    let listeners = cut.into_iter().filter_map(|broken| links::cloud::listener(case, broken));
    let is_in_doubt =
        |id: &&VmId| intent.vm.is_none() && case.vm_of(id).is_some_and(Vm::is_unlisted) && !case.would_be_listed(id);
    let neighbour = own.as_ref().filter(is_in_doubt).and_then(|id| case.neighbour(id));
    own.into_iter().chain(neighbour).chain(listeners).map(Question::Vm).chain(console).collect()
}

pub(super) fn gaps(case: &Case) -> Vec<(String, String)> {
    let of_answer = |(question, answer): &(Question, Answer)| match (question, answer) {
        (Question::Vm(id), Answer::Unknown(reason)) => {
            vec![(format!("the VM {} in {}", id.short_name(), id.cloud.name()), reason.clone())]
        }
        (Question::Vm(id), Answer::Vm(vm)) if vm.is_unlisted() && !case.would_be_listed(id) => {
            let reason = format!("this login sees none, and may be of another project or region: {}", vm.said);
            vec![(format!("the VM {} in {}", id.short_name(), id.cloud.name()), reason)]
        }
        (Question::Vm(_), Answer::Vm(vm)) => {
            vm.gaps.iter().map(|(what, reason)| (format!("{what} of {}", vm.name), reason.clone())).collect()
        }
        (Question::Console(id), Answer::Unknown(reason))
            if case.vm_of(id).is_some_and(|vm| vm.state != VmState::Absent) =>
        {
            vec![("its console log".to_owned(), reason.clone())]
        }
        _ => Vec::new(),
    };
    case.facts.answers.iter().flat_map(of_answer).collect()
}
