//! One host's way out: collect its facts, plan, ask, apply, and go on after a lost connection.

use std::time::Duration;

use anyhow::anyhow;
use joinctl_core::facts::{Facts, Intent, Purpose};
use joinctl_core::plan::{self, Removal, RemoveOptions, Removing, drain};
use joinctl_core::report::{HostReport, Loss, StepReport, StepState};
use tokio::sync::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep};

use super::Args;
use crate::collect::Visit;
use crate::commands::{broken, stopped_short};
use crate::interrupt::Interrupt;
use crate::runner::{Failure, Runner};
use crate::terminal;

const MAX_RETRIES: usize = 3;
const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub struct Pipeline<'a> {
    args: &'a Args,
    visit: &'a Visit<'a>,
    interrupt: Interrupt,
    control_plane_turn: &'a Mutex<()>,
    turn: Option<MutexGuard<'a, ()>>,
    options: RemoveOptions,
    /// The Node and the state of its machine that the operator has agreed to, or that the first steps were run on.
    agreed: Option<Agreed>,
    steps: Vec<StepReport>,
    notes: Vec<String>,
    losses: Vec<Loss>,
}

struct Agreed {
    node_uid: String,
    is_off: bool,
}

impl<'a> Pipeline<'a> {
    pub fn new(args: &'a Args, visit: &'a Visit<'a>, interrupt: Interrupt, control_plane_turn: &'a Mutex<()>) -> Self {
        Self {
            args,
            visit,
            interrupt,
            control_plane_turn,
            turn: None,
            options: RemoveOptions { skip_reset: args.skip_reset, consent: args.drain.consent() },
            agreed: None,
            steps: Vec::new(),
            notes: Vec::new(),
            losses: Vec::new(),
        }
    }

    /// Fails only when the cluster cannot be read and nothing was changed.
    pub async fn run(mut self) -> anyhow::Result<HostReport> {
        let mut report = match self.remove().await {
            Err(error) if !self.steps.is_empty() => self.stopped(&error.to_string()),
            other => other?,
        };
        let has_done = |name: &str| self.steps.iter().any(|step| step.name == name && step.state == StepState::Done);
        let is_cordoned = has_done("cordon") && !has_done("delete-node") && report.blockers().next().is_some();
        if let Some(node) = report.node.as_ref().filter(|_| is_cordoned) {
            report.notes.push(match has_done("etcd-leave") || self.has_begun_reset() {
                true => "It stays cordoned, and no longer works as a node. Run the same command again.".to_owned(),
                false => format!("It stays cordoned. To keep it after all: kubectl uncordon {node}"),
            });
        }
        report.notes.extend(self.notes);
        report.steps.splice(..0, self.steps);
        Ok(report.with_losses(self.losses))
    }

    fn has_begun_reset(&self) -> bool {
        self.steps.iter().any(|step| step.name == "reset")
    }

    fn stopped(&self, reason: &str) -> HostReport {
        stopped_short(&self.visit.machine.name, &self.steps, reason)
    }

    async fn remove(&mut self) -> anyhow::Result<HostReport> {
        let mut retries = 0;
        loop {
            let interrupt = self.interrupt.clone();
            let planned = tokio::select! {
                biased;
                () = interrupt => return Ok(self.stopped("it was interrupted")),
                planned = self.plan() => planned?,
            };
            let (facts, removing) = match planned {
                Ok(planned) => planned,
                Err(refusal) => return Ok(refusal),
            };
            if self.args.dry_run || removing.plan.is_empty() {
                return Ok(self.dry_run(removing));
            }
            match self.agree(&facts, &removing).await {
                Agreement::Stands => {}
                // The question may have waited for hours.
                Agreement::JustGiven => continue,
                Agreement::Refused(report) => return Ok(HostReport { node: removing.report.node, ..*report }),
            }
            match self.apply(&facts, &removing).await {
                Ok(()) => return Ok(removing.report),
                Err(failure @ (Failure::ConnectionLost | Failure::LockLost)) if retries < MAX_RETRIES => {
                    retries += 1;
                    self.visit.progress.say(format!("{failure}; logging in again"));
                    sleep(POLL_INTERVAL).await;
                }
                Err(failure) => {
                    return Ok(HostReport { node: removing.report.node, ..self.stopped(&failure.to_string()) });
                }
            }
        }
    }

    /// Collects facts until they allow a plan. The inner error is the refusal.
    async fn plan(&mut self) -> anyhow::Result<Result<(Facts, Removing), HostReport>> {
        let started = Instant::now();
        loop {
            let waited = started.elapsed();
            let facts = self.visit.look_again(&Intent { purpose: Purpose::Remove, ..Intent::default() }).await;
            facts.cluster.as_ref().map_err(|reason| anyhow!("{reason}"))?;
            let reason = match plan::remove(&facts, &self.options) {
                Removal::Undecided { timeout, .. } if waited < timeout => {
                    "it cannot be reached; waiting to see whether its kubelet is still in touch"
                }
                Removal::Busy(_) if waited < self.args.drain_timeout => "waiting for another run's step to end on it",
                Removal::Refuse(refusal) | Removal::Undecided { refusal, .. } | Removal::Busy(refusal) => {
                    return Ok(Err(refusal));
                }
                // Whether the cluster can do without it is judged only while no other control plane is leaving.
                Removal::Proceed(removing) if removing.is_control_plane && self.turn.is_none() => {
                    self.turn = Some(self.control_plane_turn.lock().await);
                    continue;
                }
                Removal::Proceed(removing) => return Ok(Ok((facts, *removing))),
            };
            self.visit.progress.waiting(reason);
            sleep(POLL_INTERVAL).await;
        }
    }

    fn dry_run(&self, Removing { plan, mut report, .. }: Removing) -> HostReport {
        report.steps = plan.steps().map(|step| step.report(StepState::Planned)).collect();
        report.notes.extend(plan.notes);
        let unagreed = self.options.consent.missing_for(&plan.losses);
        let mut report = report.with_losses(plan.losses);
        report.notes.extend(drain::flags_note(&unagreed));
        report
    }

    async fn agree(&mut self, facts: &Facts, removing: &Removing) -> Agreement {
        let refused = |report| Agreement::Refused(Box::new(report));
        let is_another_node = |agreed: &Agreed| agreed.node_uid != removing.node_uid && !removing.node_uid.is_empty();
        if self.agreed.as_ref().is_some_and(is_another_node) {
            return refused(self.stopped(&drain::replaced(&removing.plan.node)));
        }
        let unagreed = self.options.consent.missing_for(&removing.plan.losses);
        let is_same = self.agreed.as_ref().is_some_and(|agreed| agreed.is_off == removing.is_off);
        self.agreed = Some(Agreed { node_uid: removing.node_uid.clone(), is_off: removing.is_off });
        if unagreed.is_empty() && (is_same || self.args.yes) {
            return Agreement::Stands;
        }
        let host = &self.visit.machine.name;
        if self.args.yes {
            return refused(HostReport { losses: unagreed.clone(), ..broken(host, drain::refusal(host, &unagreed)) });
        }
        let is_yes = tokio::select! {
            is_yes = terminal::confirm(question(facts, removing)) => is_yes,
            () = self.interrupt.clone() => false,
        };
        if !is_yes {
            return refused(self.stopped("the answer was no"));
        }
        self.options.consent.listed.extend(unagreed);
        Agreement::JustGiven
    }

    async fn apply(&mut self, facts: &Facts, removing: &Removing) -> Result<(), Failure> {
        let runner = Runner::begin(self.visit, facts, &removing.plan, self.args.drain_timeout).await?;
        let runner = runner.ok_or(Failure::LockLost)?;
        let outcome = tokio::select! {
            outcome = runner.apply() => outcome,
            () = self.interrupt.clone() => Err(Failure::Failed("it was interrupted".to_owned())),
        };
        let finished = runner.finish(outcome.is_ok()).await;
        let has_reset = finished.steps.iter().any(|step| step.name == "reset");
        // A step that lost its connection went on without it, and is reported by the attempt that follows.
        self.steps.retain(|step| finished.steps.iter().all(|again| again.name != step.name));
        self.steps.extend(finished.steps);
        self.losses.extend(finished.losses.into_iter().filter(|loss| !self.losses.contains(loss)).collect::<Vec<_>>());
        for note in removing.plan.notes.iter().filter(|_| has_reset) {
            if !self.notes.contains(note) {
                self.notes.push(note.clone());
            }
        }
        outcome
    }
}

enum Agreement {
    Stands,
    JustGiven,
    Refused(Box<HostReport>),
}

fn question(facts: &Facts, Removing { plan, report, .. }: &Removing) -> String {
    let steps = plan.steps().map(|step| format!("  {}\n", step.title));
    let notes = report.notes.iter().chain(&plan.notes).map(|note| format!("  {note}\n"));
    let losses = plan.losses.iter().map(|loss| format!("  ! {loss}\n"));
    let context = facts.cluster.as_ref().map_or("the cluster", |cluster| &cluster.context);
    format!("{}Remove {} from {context}?", steps.chain(notes).chain(losses).collect::<String>(), plan.node)
}
