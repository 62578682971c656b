//! One host's removal over several attempts: what the operator has agreed to, and what has been done.

use joinctl_model::loss::Loss;
use joinctl_model::report::{StepReport, StepState};
use joinctl_model::step::{StepError, StepKind};

use super::add::refuse_drain;
use super::{Outcome, OutcomeKind};
use crate::plan::{RemovalPlan, RemoveOptions, drain};

const MAX_RETRIES: usize = 3;

/// Who agrees to a removal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agreement {
    /// The operator is asked, and the answer covers the losses that the question lists.
    Asked,
    /// A program answers, and its answer covers no loss beyond those that the flags name.
    Unattended,
}

#[derive(Debug)]
pub enum Next {
    Run,
    Ask,
    Stop(Box<Outcome>),
}

/// What a plan rested on.
#[derive(Debug)]
struct Basis {
    node_uid: String,
    is_off: bool,
}

#[derive(Debug)]
pub struct RemovalState {
    host: String,
    options: RemoveOptions,
    agreement: Agreement,
    basis: Option<Basis>,
    retries: usize,
    steps: Vec<StepReport>,
    notes: Vec<String>,
    losses: Vec<Loss>,
}

impl RemovalState {
    pub fn new(host: &str, options: RemoveOptions, agreement: Agreement) -> Self {
        Self {
            host: host.to_owned(),
            options,
            agreement,
            basis: None,
            retries: 0,
            steps: Vec::new(),
            notes: Vec::new(),
            losses: Vec::new(),
        }
    }

    /// With the losses that the operator has agreed to so far.
    pub fn options(&self) -> &RemoveOptions {
        &self.options
    }

    pub fn agreement(&self) -> Agreement {
        self.agreement
    }

    pub fn steps(&self) -> &[StepReport] {
        &self.steps
    }

    /// For a plan that is not to be run, or has no steps.
    pub fn list(&self, RemovalPlan { plan, mut report, .. }: RemovalPlan) -> Outcome {
        let kind = if plan.is_empty() { OutcomeKind::Done } else { OutcomeKind::Planned };
        let unagreed = self.options.consent.missing_for(&plan.losses);
        report.steps = plan.planned_steps();
        report.notes.extend(plan.notes);
        let mut report = report.with_losses(plan.losses);
        report.notes.extend(drain::flags_note(&unagreed));
        Outcome::new(kind, report)
    }

    /// An answer holds only for the same Node, in the same state, with no new loss.
    pub fn next(&mut self, removal: &RemovalPlan) -> Next {
        let stop = |outcome: Outcome| Next::Stop(Box::new(outcome.with_node(removal.report.node.clone())));
        let earlier = self.basis.replace(Basis { node_uid: removal.node_uid.clone(), is_off: removal.is_off });
        let has_node = !removal.node_uid.is_empty();
        if has_node && earlier.as_ref().is_some_and(|earlier| earlier.node_uid != removal.node_uid) {
            let reason = drain::replaced(&removal.plan.node);
            return stop(Outcome::stopped(OutcomeKind::Refused, &self.host, &self.steps, &reason));
        }
        let unagreed = self.options.consent.missing_for(&removal.plan.losses);
        let is_unchanged = earlier.is_some_and(|earlier| earlier.is_off == removal.is_off);
        if self.agreement == Agreement::Unattended && !unagreed.is_empty() {
            stop(refuse_drain(&self.host, unagreed))
        } else if unagreed.is_empty() && is_unchanged {
            Next::Run
        } else {
            Next::Ask
        }
    }

    /// The operator has answered yes to this plan.
    pub fn agree(&mut self, removal: &RemovalPlan) {
        let unagreed = self.options.consent.missing_for(&removal.plan.losses);
        self.options.consent.listed.extend(unagreed);
    }

    pub fn record(&mut self, removal: &RemovalPlan, steps: Vec<StepReport>, losses: Vec<Loss>) {
        if steps.iter().any(|step| step.kind == StepKind::Reset) {
            extend_unique(&mut self.notes, removal.plan.notes.iter().cloned());
        }
        extend_unique(&mut self.losses, losses);
        // A step that lost its connection went on without it, and is reported by the attempt that follows.
        self.steps.retain(|earlier| steps.iter().all(|step| step.kind != earlier.kind));
        self.steps.extend(steps);
    }

    /// Whether to log in and plan again after this error.
    pub fn retry(&mut self, error: &StepError) -> bool {
        self.retries += 1;
        matches!(error, StepError::ConnectionLost | StepError::LockLost) && self.retries <= MAX_RETRIES
    }

    /// Adds what all the attempts did to the outcome of the last one.
    pub fn finish(self, last: Outcome) -> Outcome {
        let mut report = last.report;
        let has_blocker = report.blockers().next().is_some();
        let note = report.node.as_deref().filter(|_| has_blocker).and_then(|node| self.cordon_note(node));
        report.notes.extend(note);
        report.notes.extend(self.notes);
        report.steps.splice(..0, self.steps);
        Outcome::new(last.kind, report.with_losses(self.losses))
    }

    fn cordon_note(&self, node: &str) -> Option<String> {
        let has_done = |kind| self.steps.iter().any(|step| step.kind == kind && step.state == StepState::Done);
        if !has_done(StepKind::Cordon) || has_done(StepKind::DeleteNode) {
            return None;
        }
        let has_begun_reset = self.steps.iter().any(|step| step.kind == StepKind::Reset);
        Some(if has_done(StepKind::EtcdLeave) || has_begun_reset {
            "The node stays cordoned, and no longer works. Run the same command again.".to_owned()
        } else {
            format!("The node stays cordoned. To keep it after all, run: kubectl uncordon {node}")
        })
    }
}

fn extend_unique<T: PartialEq>(list: &mut Vec<T>, more: impl IntoIterator<Item = T>) {
    for item in more {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
