//! One host's way in: look, plan, apply, and say why if it does not work.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Duration;

use joinctl_core::causes::identity::duplicate_name;
use joinctl_core::diagnose::diagnose;
use joinctl_core::facts::{Facts, Intent};
use joinctl_core::plan::request::Request;
use joinctl_core::plan::{self, Decision, Plan, drain, vigil::Vigil};
use joinctl_core::report::{Confidence, Finding, HostReport, Loss, Status, StepReport, StepState};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep};

use super::Joining;
use crate::collect::{ClusterRead, Collector, SHARED_FOR, Visit};
use crate::commands::{broken, stopped_short};
use crate::fleet::Machine;
use crate::interrupt::{self, Interrupt};
use crate::runner::{Failure, Runner};

/// A healthy join is over by then, and is not slowed by being watched. A crowd takes longer.
const FIRST_LOOK: Duration = Duration::from_secs(5);
const LATEST_FIRST_LOOK: Duration = Duration::from_secs(45);
const LOOKS_AT_ONCE: usize = 8;
const MOST_RECONNECTS: usize = 2;
const MOST_STAGES: usize = 5;

#[derive(Clone)]
pub struct Job {
    pub machine: Machine,
    pub request: Request,
}

pub struct Pipeline<'a> {
    pub collector: &'a Collector,
    dry_run: bool,
    wait: Duration,
    interrupt: Interrupt,
    /// The Node names that this run's hosts have claimed, each with the host and its machine's boot.
    names: RefCell<HashMap<String, (String, Option<String>)>>,
    running: Cell<u32>,
    looks: Semaphore,
    /// Control planes take turns. It holds the one whose join failed, after which no other may start.
    control_plane_turn: Mutex<Option<String>>,
}

enum Ending {
    Finished(Box<HostReport>),
    /// The plan is stale or done in part, or the connection is gone.
    LookAgain(Failure, Vec<StepReport>, Vec<Loss>),
}

impl<'a> Pipeline<'a> {
    pub fn new(collector: &'a Collector, flags: &Joining) -> std::io::Result<Self> {
        Ok(Self {
            collector,
            dry_run: flags.dry_run,
            wait: flags.node.wait_timeout,
            interrupt: interrupt::listen()?,
            names: RefCell::default(),
            running: Cell::new(0),
            looks: Semaphore::new(LOOKS_AT_ONCE),
            control_plane_turn: Mutex::new(None),
        })
    }

    pub fn interrupt(&self) -> Interrupt {
        self.interrupt.clone()
    }

    /// Unless it `may_drain`, an upgrade is only planned.
    pub async fn add(&self, job: &Job, may_drain: bool) -> HostReport {
        let visit = self.collector.visit(&job.machine);
        if !job.request.is_control_plane() {
            let cluster =
                if may_drain { self.collector.read_cluster() } else { self.collector.recent_cluster(SHARED_FOR) };
            return self.run(&visit, &job.request, cluster, may_drain, plan::add).await;
        }
        let mut failed = self.control_plane_turn.lock().await;
        if let Some(other) = &*failed {
            return stopped_short(
                &job.machine.name,
                &[],
                &format!("the join of the control plane {other} failed first"),
            );
        }
        let report = self.run(&visit, &job.request, self.collector.read_cluster(), may_drain, plan::add).await;
        *failed = failed_join(&report.steps).map(|_| report.host.clone());
        report
    }

    pub async fn run(
        &self,
        visit: &Visit<'_>,
        request: &Request,
        mut cluster: ClusterRead,
        may_drain: bool,
        decide: impl Fn(&Facts) -> Decision,
    ) -> HostReport {
        let (host, intent) = (&visit.machine.name, Intent::to_add(request.clone()));
        let (mut give_up, mut reconnects, mut stages, mut done) = (None, 0, 0, Vec::new());
        let mut lost = Vec::new();
        let mut earlier_failed_join = None;
        let report = loop {
            let facts = tokio::select! {
                biased;
                () = self.interrupt.clone() => break stopped_short(host, &[], "it was interrupted"),
                facts = visit.look(cluster, &intent) => facts,
            };
            let is_late = Instant::now() > *give_up.get_or_insert(Instant::now() + self.wait);
            let mut pause = Duration::from_secs(1);
            match decide(&facts) {
                Decision::Refuse(report) => break report,
                Decision::Wait(finding) if is_late => break broken(host, *finding),
                Decision::Wait(finding) => visit.progress.waiting(format!("waiting: {}", finding.summary)),
                Decision::Proceed(plan, report) => {
                    let (failure, steps) = match self.carry_out(visit, &facts, &plan, report, may_drain).await {
                        Ending::Finished(report) => break *report,
                        Ending::LookAgain(failure, steps, losses) => {
                            lost.extend(losses);
                            (failure, steps)
                        }
                    };
                    earlier_failed_join = failed_join(&steps).cloned().or(earlier_failed_join);
                    done.extend(steps.into_iter().filter(|step| step.state == StepState::Done));
                    match failure {
                        Failure::ConnectionLost if reconnects < MOST_RECONNECTS => {
                            visit.progress.say("the SSH connection was lost; logging in again");
                            (reconnects, give_up) = (reconnects + 1, None);
                        }
                        Failure::ApiUnavailable(_) if reconnects < MOST_RECONNECTS => {
                            visit.progress.say("the API server was away meanwhile; trying again");
                            reconnects += 1;
                            give_up = None;
                        }
                        Failure::LookAgain if stages < MOST_STAGES => {
                            (stages, give_up, pause) = (stages + 1, None, Duration::ZERO)
                        }
                        Failure::LockLost if !is_late => {}
                        _ => break stopped_short(host, &[], &failure.to_string()),
                    }
                }
            }
            sleep(pause).await;
            cluster = self.collector.read_cluster();
        };
        let mut report = HostReport { steps: [done, report.steps].concat(), ..report }.with_losses(lost);
        if request.is_control_plane() && report.status == Status::Broken {
            let has_joined_since = report.steps.iter().any(|step| step.name == "join");
            report.steps.extend(earlier_failed_join.filter(|_| !has_joined_since));
            if failed_join(&report.steps).is_some() {
                super::roll_back::run(visit, &intent, self.wait, &mut report).await;
            }
        }
        report
    }

    async fn carry_out(
        &self,
        visit: &Visit<'_>,
        facts: &Facts,
        plan: &Plan,
        report: HostReport,
        may_drain: bool,
    ) -> Ending {
        let (host, finished) = (&visit.machine.name, |report| Ending::Finished(Box::new(report)));
        if let Some(clash) = self.claim(facts, &plan.node) {
            return finished(broken(host, clash));
        }
        let status = if facts.intent.request.lacks_pod_network { Status::Unknown } else { Status::Ready };
        let ready = HostReport { node: Some(plan.node.clone()), status, notes: plan.notes.clone(), ..report.clone() };
        if plan.is_empty() {
            // The roll-out decides whether this worker's turn comes, once the control planes have had theirs.
            let losses = if may_drain || self.dry_run { Vec::new() } else { plan.losses.clone() };
            return finished(HostReport { losses, ..ready });
        }
        let unagreed = facts.intent.request.consent.missing_for(&plan.losses);
        if self.dry_run || (plan.upgrade().is_some() && !may_drain) {
            let status = if report.status == Status::Ready { Status::Ready } else { Status::Joinable };
            let steps = plan.steps().map(|step| step.report(StepState::Planned)).collect();
            let planned = HostReport { status, steps, notes: plan.notes.clone(), ..report };
            let mut planned = planned.with_losses(plan.losses.clone());
            planned.notes.extend(drain::flags_note(&unagreed));
            return finished(planned);
        }
        if plan.upgrade().is_some() && !unagreed.is_empty() {
            let refusal = broken(host, drain::refusal(host, &unagreed));
            return finished(HostReport { node: ready.node, losses: unagreed, ..refusal });
        }
        let began = Instant::now();
        let runner = match Runner::begin(visit, facts, plan, self.wait).await {
            Ok(Some(runner)) => runner,
            Ok(None) => return Ending::LookAgain(Failure::LockLost, Vec::new(), Vec::new()),
            Err(Failure::ConnectionLost) => return Ending::LookAgain(Failure::ConnectionLost, Vec::new(), Vec::new()),
            Err(failure) => return finished(stopped_short(host, &[], &failure.to_string())),
        };
        // The cause is looked for before anything is cleaned up, while the evidence is still there.
        let work = async {
            tokio::select! {
                outcome = runner.apply() => match outcome {
                    Err(Failure::Failed(said)) => Err(self.explain(visit, facts, &runner, said, began).await),
                    other => other.map_err(|failure| (None, failure)),
                },
                doomed = self.keep_vigil(visit, facts, &runner) => Err((Some(doomed), Failure::Failed(String::new()))),
            }
        };
        self.running.update(|count| count + 1);
        let outcome = tokio::select! {
            outcome = work => outcome,
            () = self.interrupt.clone() => {
                visit.progress.announce("interrupted; cleaning up");
                Err((None, Failure::Failed("it was interrupted".to_owned())))
            }
        };
        self.running.update(|count| count - 1);
        let ran = runner.finish(outcome.is_ok()).await;
        let is_cordoned =
            outcome.is_err() && plan.upgrade().is_some() && ran.steps.iter().any(|step| step.name == "cordon");
        let mut report = match outcome {
            Ok(()) => ready,
            Err((Some(diagnosed), _)) => diagnosed,
            Err((None, Failure::Failed(said))) => stopped_short(host, &ran.steps, &said),
            Err((None, failure)) => return Ending::LookAgain(failure, ran.steps, ran.losses),
        };
        report.steps = ran.steps;
        report.notes.extend(ran.left_behind);
        report.notes.extend(
            is_cordoned.then(|| "It stays cordoned until the same command has finished its upgrade.".to_owned()),
        );
        finished(report.with_losses(ran.losses))
    }

    /// Two fresh machines with one host name would each find the name free.
    fn claim(&self, facts: &Facts, name: &str) -> Option<Finding> {
        let boot = facts.host.as_ref().ok().and_then(|host| host.boot_id()).map(str::to_owned);
        let mut names = self.names.borrow_mut();
        let (other, _) = Some(&*names.entry(name.to_owned()).or_insert((facts.target.clone(), boot.clone())))
            .filter(|(other, seen)| *other != facts.target && *seen != boot)?;
        let finding = Finding::new(
            &duplicate_name::CAUSE,
            Confidence::Confirmed,
            format!("{} cannot be the Node {name}: {other} is taking that name", facts.target),
        );
        Some(
            finding
                .saw(&facts.target, format!("its host name is {name} too"))
                .advise("here", "Add it by itself, with --node-name."),
        )
    }

    /// The cause of a step's failure. One that failed while the API server was away is no fault of the node's.
    async fn explain(
        &self,
        visit: &Visit<'_>,
        before: &Facts,
        runner: &Runner<'_>,
        said: String,
        began: Instant,
    ) -> (Option<HostReport>, Failure) {
        let intent = Intent { failed_step: Some(said.clone()), ..before.intent.clone() };
        let mut facts = visit.look_again(&intent).await;
        if self.collector.planned.is_some() {
            facts.cluster = Err("its API server does not run yet".to_owned());
        } else if self.was_api_away_since(began) {
            return match &facts.cluster {
                Ok(_) => (None, Failure::ApiUnavailable(format!("it was away, and this step failed:\n{said}"))),
                Err(reason) => (None, Failure::Failed(format!("{said}\n{reason}"))),
            };
        }
        (plan::vigil::after_failure(diagnose(&facts), &runner.failed_step()), Failure::Failed(said))
    }

    fn was_api_away_since(&self, then: Instant) -> bool {
        self.collector.api.as_ref().is_ok_and(|api| api.was_away_since(then))
    }

    /// Returns only when the wait cannot end well.
    async fn keep_vigil(&self, visit: &Visit<'_>, before: &Facts, runner: &Runner<'_>) -> HostReport {
        let (mut vigil, intent) =
            (Vigil::default(), Intent { failed_step: Some(String::new()), ..before.intent.clone() });
        let mut last_check = Instant::now();
        loop {
            sleep(Duration::from_secs(1)).await;
            let first_look = (FIRST_LOOK * self.running.get()).min(LATEST_FIRST_LOOK);
            let Some(since) = runner.waiting_since().filter(|since| since.elapsed() >= first_look) else { continue };
            let turn = self.looks.acquire().await;
            let facts = visit.look(self.collector.recent_cluster(Duration::from_millis(500)), &intent).await;
            drop(turn);
            let is_restarting = facts.cluster.as_ref().is_ok_and(|cluster| cluster.may_be_restarting());
            if is_restarting || self.was_api_away_since(last_check) {
                vigil.note_outage(since.elapsed());
            }
            last_check = Instant::now();
            let report = diagnose(&facts);
            if vigil.is_certain(&report, since.elapsed(), &intent.request) {
                return report;
            }
            sleep((since.elapsed() / 10).min(Duration::from_secs(10))).await;
        }
    }
}

fn failed_join(steps: &[StepReport]) -> Option<&StepReport> {
    steps.iter().find(|step| step.name == "join" && step.state == StepState::Failed)
}
