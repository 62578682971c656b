//! Takes a control plane whose join failed out of etcd again, so that the cluster never depends on it.

use std::time::Duration;

use joinctl_core::facts::Intent;
use joinctl_core::plan;
use joinctl_core::report::HostReport;

use crate::collect::Visit;
use crate::runner::Runner;

/// The first plan may only end a kubeadm that still runs.
const MAX_PLANS: usize = 3;

/// Adds what it did to `report`.
pub async fn run(visit: &Visit<'_>, intent: &Intent, wait: Duration, report: &mut HostReport) {
    let note = match undo(visit, intent, wait, report).await {
        Ok(Undone::Nothing) => return,
        Ok(Undone::All) => "Its join was undone: it has no etcd member, and none of the cluster's keys.".to_owned(),
        Err(reason) => format!(
            "Its join could not be undone ({reason}). It may have an etcd member, and it has the cluster's keys: keep \
             it running, and run the same command again, or joinctl remove."
        ),
    };
    report.notes.push(note);
}

enum Undone {
    Nothing,
    All,
}

async fn undo(visit: &Visit<'_>, intent: &Intent, wait: Duration, report: &mut HostReport) -> Result<Undone, String> {
    let mut undone = Undone::Nothing;
    for _ in 0..MAX_PLANS {
        let facts = visit.look_again(intent).await;
        facts.cluster.as_ref().map_err(String::clone)?;
        let plan = plan::roll_back(&facts).map_err(|finding| finding.summary)?;
        if plan.is_empty() {
            return Ok(undone);
        }
        let (steps, outcome) = Runner::run(visit, &facts, &plan, wait).await;
        let has_reset = steps.iter().any(|step| step.name == "reset");
        report.steps.extend(steps);
        outcome.map_err(|failure| failure.to_string())?;
        if has_reset {
            undone = Undone::All;
        }
    }
    Err("its kubeadm does not end".to_owned())
}
