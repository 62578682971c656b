//! Takes a control plane whose join failed out of etcd again, so that the cluster never depends on it.

use joinctl_core::plan;
use joinctl_model::facts::Intent;
use joinctl_model::report::HostReport;
use joinctl_model::step::StepKind;

use crate::collect::HostCollector;
use crate::runner;

/// The first plan may only end a kubeadm that still runs.
const MAX_PLANS: usize = 3;

enum Undone {
    Nothing,
    All,
}

/// Adds what it did to `report`. It goes on after a cancellation, since it is the clean-up.
pub async fn run(host: &HostCollector<'_>, intent: &Intent, report: &mut HostReport) {
    let note = match undo(host, intent, report).await {
        Ok(Undone::Nothing) => return,
        Ok(Undone::All) => "Its join was undone: it has no etcd member, and none of the cluster's keys.".to_owned(),
        Err(reason) => format!(
            "Its join could not be undone ({reason}). It may have an etcd member, and it has the cluster's keys. Keep \
             it running, and run the same command again, or joinctl remove."
        ),
    };
    report.notes.push(note);
}

async fn undo(host: &HostCollector<'_>, intent: &Intent, report: &mut HostReport) -> Result<Undone, String> {
    let mut undone = Undone::Nothing;
    for _ in 0..MAX_PLANS {
        let facts = host.refresh(intent).await;
        facts.cluster.as_ref().map_err(String::clone)?;
        let plan = plan::roll_back(&facts).map_err(|finding| finding.summary)?;
        if plan.is_empty() {
            return Ok(undone);
        }
        let (ran, result) = runner::run_to_end(host, &facts, &plan, intent.request.options.wait_timeout).await;
        if ran.steps.iter().any(|step| step.kind == StepKind::Reset) {
            undone = Undone::All;
        }
        report.steps.extend(ran.steps);
        result.map_err(|error| error.to_string())?;
    }
    Err("its kubeadm does not end".to_owned())
}
