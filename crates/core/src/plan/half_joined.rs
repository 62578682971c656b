//! A control plane whose join did not finish: joinctl takes it out of etcd and resets it, so that it can start again.

use super::control_plane::leave;
use super::drain::{self, Drain, Ending};
use super::{Action, JOINING_MARK, Plan, Step, join, reset};
use crate::diagnose::Case;
use crate::facts::Facts;
use crate::facts::host::Host;
use crate::report::Finding;

/// joinctl began to make it a control plane, and kubeadm did not get to the end.
pub(super) fn is_half_joined(case: &Case) -> bool {
    case.joins_control_plane() && case.host.is_some_and(|host| host.exists(JOINING_MARK))
}

/// The steps that undo the join which has just failed. The plan is empty when that left nothing.
pub fn roll_back(facts: &Facts) -> Result<Plan, Box<Finding>> {
    let case = Case::new(facts);
    let mut plan = Plan { node: case.node_name(), ..Plan::default() };
    match case.host {
        Some(host) if is_half_joined(&case) => undo(&case, host, &mut plan)?,
        Some(host) => plan.then(clear_mark(&case, host)),
        None => {
            let unread = case.confirmed(&crate::causes::join::unfinished::CAUSE, "could not be read");
            return Err(Box::new(unread.saw_if(&case.name, case.unseen_because())));
        }
    }
    Ok(plan)
}

/// A kubeadm that still runs could change etcd's membership, so it is ended before anything is decided.
pub(super) fn undo(case: &Case, host: &Host, plan: &mut Plan) -> Result<(), Box<Finding>> {
    if host.running_join().is_some() {
        let end = Step::script("leftovers", "End the join that an earlier run left", join::abandon() + "sleep 1\n");
        plan.then([end]);
        return Ok(());
    }
    let leave_etcd = leave(case)?;
    // A kubelet that got its certificate may have started pods.
    let pods = if case.is_member() { drain::known_pods(case)? } else { &[] };
    let drained = case.node.filter(|_| pods.iter().any(drain::is_drained));
    if let Some(node) = drained {
        let consent = case.request().consent.clone();
        plan.losses = drain::losses(pods);
        let unagreed = consent.missing_for(&plan.losses);
        if !unagreed.is_empty() {
            let mut finding = drain::refusal(&case.name, &unagreed);
            finding.fix.clear();
            let remove = format!("joinctl remove {}", crate::shell::quote(&case.name));
            return Err(Box::new(finding.suggest(
                "here",
                "Its join did not finish. Remove it, and add it again.",
                remove,
            )));
        }
        let ending = if host.kubelet_process().is_some() { Ending::Kubelet } else { Ending::Reset };
        let drain = Drain { node_uid: node.uid.clone(), ending, consent };
        plan.then([
            Step::new("cordon", "Cordon the Node", Action::Cordon { node_uid: node.uid.clone() }),
            Step::new("evict", "Evict its pods", Action::Evict(drain)),
        ]);
    }
    plan.then(leave_etcd);
    plan.then([reset::step(case, host, reset::Reason::UnfinishedJoin)]);
    let uncordon = || Step::new("uncordon", "Uncordon the Node", Action::EndUpgrade { uncordons: true });
    plan.then(drained.filter(|node| !node.unschedulable).map(|_| uncordon()));
    Ok(())
}

/// For a control plane that came to work although kubeadm was stopped. The mark would have a later run undo it.
pub(super) fn clear_mark(case: &Case, host: &Host) -> Option<Step> {
    let is_stale = case.request().is_control_plane() && host.exists(JOINING_MARK);
    is_stale.then(|| Step::script("leftovers", "Note that its join has finished", format!("rm -f {JOINING_MARK}\n")))
}
