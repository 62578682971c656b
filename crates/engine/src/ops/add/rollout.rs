//! Upgrades the nodes that are behind: shows the plan, asks, and takes a few out at a time.

use futures::future::FutureExt;
use joinctl_core::operation::add::Mode;
use joinctl_core::operation::rollout::{self, Rollout, Waves, planned_upgrade};
use joinctl_model::report::HostReport;
use parking_lot::Mutex;

use super::{AddConfig, Job, Pipeline};
use crate::batch;
use crate::confirm::Change;
use crate::context::Context;
use crate::ops::Outcome;

/// Each drain may move pods to the node that is next, which calls for another question.
const MAX_QUESTIONS: usize = 3;

struct Upgrader<'a> {
    cx: &'a Context,
    pipeline: &'a Pipeline<'a>,
    jobs: &'a [Job],
    rollout: Mutex<Rollout>,
}

/// `outcomes` are those of the first pass, which only planned the upgrades.
pub(super) async fn run(pipeline: &Pipeline<'_>, jobs: &[Job], outcomes: &mut [Outcome], config: &AddConfig) {
    let cx = pipeline.collector.context();
    let upgrader = Upgrader { cx, pipeline, jobs, rollout: Mutex::default() };
    let cluster = match cx.unless_cancelled(pipeline.collector.read_cluster()).await {
        Ok(cluster) => cluster,
        Err(interrupted) => Err(interrupted.to_string()),
    };
    let cluster = match cluster {
        Ok(cluster) => cluster,
        // It is then not known which are the control planes, and those must go first.
        Err(reason) => return rollout::skip_all(outcomes, &reason),
    };
    let waves = Waves::sort(outcomes, &cluster);
    upgrader.check(&waves.control_planes, outcomes);
    upgrader.check(&waves.workers, outcomes);
    upgrader.wave(&waves.control_planes, outcomes, 1).await;
    if waves.replans_workers && !upgrader.rollout.lock().is_stopped() {
        let replanned = pipeline.add_again(jobs, &waves.workers, config.parallel).await;
        for (index, second) in waves.workers.iter().zip(replanned) {
            rollout::merge_replanned(&mut outcomes[*index], second);
        }
        upgrader.check(&waves.workers, outcomes);
    }
    upgrader.wave(&waves.workers, outcomes, config.max_unavailable).await;
}

impl Upgrader<'_> {
    fn check(&self, hosts: &[usize], outcomes: &mut [Outcome]) {
        let mut rollout = self.rollout.lock();
        for &index in hosts {
            rollout.check_health(&outcomes[index]);
            if !self.cx.confirm.is_interactive() {
                rollout.check_consent(&mut outcomes[index], &self.jobs[index].request.options.consent);
            }
        }
    }

    async fn wave(&self, hosts: &[usize], outcomes: &mut [Outcome], max_unavailable: usize) {
        let mut behind: Vec<(usize, HostReport)> = Vec::new();
        for &index in hosts.iter().filter(|index| planned_upgrade(&outcomes[**index].report).is_some()) {
            behind.push((index, outcomes[index].report.clone()));
        }
        if !behind.is_empty() && !self.rollout.lock().is_stopped() {
            let hosts = behind.iter().map(|(_, planned)| planned).collect();
            if !self.cx.confirm(Change::Upgrade { hosts, max_unavailable }).await {
                self.rollout.lock().decline();
            }
        }
        let upgraded = batch::run(&*self.cx.progress, &behind, max_unavailable, |(index, planned)| {
            self.upgrade(self.jobs[*index].clone(), planned).boxed()
        });
        for ((index, _), outcome) in behind.iter().zip(upgraded.await) {
            outcomes[*index] = outcome;
        }
    }

    async fn upgrade(&self, mut job: Job, planned: &HostReport) -> Outcome {
        if let Some(skipped) = self.rollout.lock().skip(planned) {
            return skipped;
        }
        // The question listed these. With no question, the check has found that the flags cover them.
        job.request.options.consent.listed.extend(planned.losses.iter().cloned());
        let mut outcome = self.pipeline.add(&job, Mode::Drain).await;
        for _ in 0..MAX_QUESTIONS {
            let losses = rollout::new_losses(&outcome, &job.request.options.consent);
            if losses.is_empty()
                || !self.cx.confirm.is_interactive()
                || !self.cx.confirm(Change::DrainNewPods { host: &planned.host, losses: &losses }).await
            {
                break;
            }
            job.request.options.consent.listed.extend(losses);
            outcome = self.pipeline.add(&job, Mode::Drain).await;
        }
        self.rollout.lock().record_upgrade(&outcome);
        outcome
    }
}
