//! The machine's VM: which one it is, when its cloud is worth asking, and what it answered.

use super::{Case, Stage, links};
use crate::facts::cloud::{Vm, VmId, VmState};
use crate::facts::question::{Answer, Question};
use crate::facts::{CloudUse, Purpose};

impl<'a> Case<'a> {
    pub fn vm_id(&self) -> Option<VmId> {
        let of_machine = self.cluster_api_machine().map(|machine| machine.provider_id.as_str());
        let mut provided = of_machine.into_iter().chain(self.node.map(|node| node.provider_id.as_str()));
        self.facts.intent.vm.clone().or_else(|| provided.find_map(VmId::of_provider))
    }

    pub(crate) fn vm_of(&self, id: &VmId) -> Option<&'a Vm> {
        match self.facts.answer(&Question::Vm(id.clone()))? {
            Answer::Vm(vm) => Some(vm),
            _ => None,
        }
    }

    /// A VM that the user named and the cloud does not know was more likely mistyped than deleted.
    pub(crate) fn vm(&self) -> Option<(VmId, &'a Vm)> {
        let id = self.vm_id()?;
        let vm = self.vm_of(&id).filter(|vm| vm.state != VmState::Absent || self.facts.intent.vm.is_none())?;
        Some((id, vm))
    }

    /// A machine that answers outranks what a cloud says of a VM, which may be another's.
    pub(crate) fn silent_vm(&self) -> Option<(VmId, &'a Vm)> {
        let was_entered = self.failed_hop().is_some_and(|failed| failed.is_host && failed.was_answered());
        self.vm().filter(|_| self.facts.host.is_err() && !was_entered && !self.has_ready_node())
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
    own.into_iter().chain(listeners).map(Question::Vm).chain(console).collect()
}

pub(super) fn gaps(case: &Case) -> Vec<(String, String)> {
    let of_answer = |(question, answer): &(Question, Answer)| match (question, answer) {
        (Question::Vm(id), Answer::Unknown(reason)) => {
            vec![(format!("the VM {} in {}", id.short_name(), id.cloud.name()), reason.clone())]
        }
        (Question::Vm(id), Answer::Vm(vm)) if vm.state == VmState::Absent && case.facts.intent.vm.is_some() => {
            vec![(format!("the VM {} in {}", id.short_name(), id.cloud.name()), vm.said.clone())]
        }
        (Question::Vm(_), Answer::Vm(vm)) => {
            vm.gaps.iter().map(|(what, reason)| (format!("{what} of {}", vm.name), reason.clone())).collect()
        }
        (Question::Console(id), Answer::Unknown(reason)) if case.vm_of(id).is_some() => {
            vec![("its console log".to_owned(), reason.clone())]
        }
        _ => Vec::new(),
    };
    case.facts.answers.iter().flat_map(of_answer).collect()
}
