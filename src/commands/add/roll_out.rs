//! `add --upgrade`: shows the plan, asks, and takes a few nodes out at a time. The first failure stops it.

use std::cell::RefCell;

use joinctl_core::causes::drain::data_loss;
use joinctl_core::plan::drain;
use joinctl_core::report::{HostReport, Loss, Status, StepReport, StepState};
use tokio::sync::Mutex;

use super::{Args, Job, Pipeline};
use crate::commands::{broken, stopped_short};
use crate::{fleet, terminal};

/// Each drain may move pods to the node that is next, which calls for another question.
const MAX_QUESTIONS: usize = 3;

type Hosts<'a> = [(&'a Job, &'a mut HostReport)];

fn planned_upgrade(report: &HostReport) -> Option<&StepReport> {
    report.steps.iter().find(|step| step.name == "upgrade" && step.state == StepState::Planned)
}

struct RollOut<'a> {
    args: &'a Args,
    pipeline: &'a Pipeline<'a>,
    /// Why no further node is drained.
    stop: RefCell<Option<String>>,
    terminal: Mutex<()>,
}

/// Workers may not pass the oldest control plane, so their plans are made again once the control planes are done.
pub async fn run(args: &Args, pipeline: &Pipeline<'_>, jobs: &[Job], reports: &mut [HostReport], parallel: usize) {
    let cluster = pipeline.collector.read_cluster().await.ok();
    let is_control_plane = |report: &HostReport| {
        cluster
            .as_ref()
            .zip(report.node.as_ref())
            .and_then(|(cluster, name)| cluster.node(name))
            .is_some_and(|node| node.is_control_plane())
    };
    let roll_out = RollOut { args, pipeline, stop: RefCell::default(), terminal: Mutex::new(()) };
    let (mut control_planes, mut workers): (Vec<_>, Vec<_>) =
        jobs.iter().zip(reports).partition(|(_, report)| is_control_plane(report));
    let has_first_wave = control_planes.iter().any(|(_, report)| planned_upgrade(report).is_some());
    for (_, report) in workers.iter_mut().filter(|(_, report)| !has_first_wave && planned_upgrade(report).is_none()) {
        report.losses.clear();
    }
    roll_out.check(&mut control_planes);
    roll_out.check(&mut workers);
    roll_out.wave(&mut control_planes, 1).await;
    if has_first_wave && roll_out.stop.borrow().is_none() {
        pipeline.collector.forget_cluster();
        let again = fleet::each(&workers, parallel, async |(job, _)| pipeline.add(job, false).await).await;
        for ((_, report), mut again) in workers.iter_mut().zip(again) {
            if planned_upgrade(&again).is_none() {
                again.losses.clear();
                report.losses.clear();
            }
            // What the first pass did to a host is kept, unless there is news.
            if planned_upgrade(report).is_some() || !again.steps.is_empty() || again.status != Status::Ready {
                **report = again;
            }
        }
        roll_out.check(&mut workers);
    }
    roll_out.wave(&mut workers, args.max_unavailable.into()).await;
}

impl RollOut<'_> {
    /// A host that is broken, or that would lose what `--yes` does not cover, stops the roll-out before any drain.
    fn check(&self, hosts: &mut Hosts) {
        for (job, report) in hosts {
            let unagreed = job.request.consent.missing_for(&report.losses);
            let reason = if report.status == Status::Broken {
                format!("{} is broken", report.host)
            } else if self.args.yes && !unagreed.is_empty() {
                let refusal = broken(&report.host, drain::refusal(&report.host, &unagreed));
                let done = report.steps.iter().filter(|step| step.state == StepState::Done).cloned().collect();
                **report = HostReport { node: report.node.clone(), steps: done, losses: unagreed, ..refusal };
                format!("the drain of {} would lose pods or data", report.host)
            } else {
                continue;
            };
            self.stop.borrow_mut().get_or_insert(reason);
        }
    }

    async fn ask(&self, question: String) -> bool {
        let _turn = self.terminal.lock().await;
        tokio::select! {
            agrees = terminal::confirm(question) => agrees,
            () = self.pipeline.interrupt() => false,
        }
    }

    async fn wave(&self, hosts: &mut Hosts<'_>, at_once: usize) {
        let mut behind: Vec<_> = hosts.iter_mut().filter(|(_, report)| planned_upgrade(report).is_some()).collect();
        if !behind.is_empty() && self.stop.borrow().is_none() {
            let lines = behind.iter().filter_map(|(_, report)| {
                Some(format!("  {}: {}\n{}", report.host, planned_upgrade(report)?.title, listed(&report.losses)))
            });
            terminal::say(format!(
                "Each is drained, upgraded, verified and uncordoned, {at_once} at a time:\n{}",
                lines.collect::<String>()
            ));
            if !self.args.yes && !self.ask("Drain and upgrade them?".to_owned()).await {
                self.stop.replace(Some("the answer was no".to_owned()));
            }
        }
        let upgraded = fleet::each(&behind, at_once, async |(job, planned)| self.upgrade(job, planned).await).await;
        behind.iter_mut().zip(upgraded).for_each(|((_, report), upgraded)| **report = upgraded);
    }

    async fn upgrade(&self, job: &Job, planned: &HostReport) -> HostReport {
        if let Some(reason) = self.stop.borrow().clone() {
            let report = stopped_short(&planned.host, &[], &format!("it was not upgraded: {reason}"));
            return HostReport { node: planned.node.clone(), ..report };
        }
        let mut job = job.clone();
        job.request.consent.listed.extend(planned.losses.iter().cloned());
        let mut report = self.pipeline.add(&job, true).await;
        for _ in 0..MAX_QUESTIONS {
            let is_refused = report.blockers().any(|finding| finding.cause == data_loss::CAUSE.name);
            let unagreed = job.request.consent.missing_for(&report.losses);
            let question = format!("{} has new pods:\n{}Drain it all the same?", report.host, listed(&unagreed));
            if !is_refused || unagreed.is_empty() || self.args.yes || !self.ask(question).await {
                break;
            }
            job.request.consent.listed.extend(unagreed);
            report = self.pipeline.add(&job, true).await;
        }
        if report.status != Status::Ready {
            self.stop.borrow_mut().get_or_insert(format!("the upgrade of {} failed", report.host));
        }
        report
    }
}

fn listed(losses: &[Loss]) -> String {
    losses.iter().map(|loss| format!("    ! {loss}\n")).collect()
}
