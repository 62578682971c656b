//! Which fix `why --fix` offers next, and when a fix has shown its effect.

use joinctl_model::facts::Facts;
use joinctl_model::redact;
use joinctl_model::report::{Finding, Grade, HostReport, Status};
use joinctl_model::step::{Step, StepError};

/// Fixing one fault may uncover the next.
const MAX_FIXES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Offer {
    pub finding: Finding,
    pub grade: Grade,
    pub step: Step,
}

impl Offer {
    /// What became of it, given the diagnosis that followed.
    pub fn note(&self, result: &Result<(), StepError>, after: &HostReport) -> String {
        let Finding { cause, link, relations, .. } = &self.finding;
        let is_same =
            |now: &Finding| now.cause == *cause && now.link == *link && now.relations.fault == relations.fault;
        match result {
            Err(error) => format!("The fix for {cause} failed: {}", redact::text(&error.to_string())),
            Ok(()) if after.blockers().any(is_same) => {
                format!("The fix for {cause} was applied, and the fault remains.")
            }
            Ok(()) => format!("Fixed, as a second diagnosis shows: {} ({cause}).", self.finding.headline()),
        }
    }
}

/// The fixes that one host has been offered. None is offered twice.
#[derive(Debug, Default)]
pub struct Offers {
    offered: Vec<Step>,
    /// The fix that the last diagnosis called for, while waiting for another to take effect.
    last_seen: Option<Step>,
}

impl Offers {
    fn peek(&self, report: &HostReport) -> Option<Offer> {
        report.blockers().find_map(|finding| {
            finding.fix.iter().find_map(|fix| {
                let step = fix.step.as_ref().filter(|step| !self.offered.contains(step))?;
                Some(Offer { finding: finding.clone(), grade: fix.grade, step: step.clone() })
            })
        })
    }

    pub fn next(&mut self, report: &HostReport) -> Option<Offer> {
        let offer = self.peek(report).filter(|_| self.offered.len() < MAX_FIXES)?;
        self.offered.push(offer.step.clone());
        self.last_seen = None;
        Some(offer)
    }

    /// Takes each diagnosis after a fix in turn. Returns whether there is no reason to wait any longer.
    pub fn has_settled(&mut self, facts: &Facts, report: &HostReport) -> bool {
        let next = self.peek(report).map(|offer| offer.step);
        // A restart passes through states that need no fix, so the next fault has to show twice in a row.
        let has_next_fault = next.is_some() && next == self.last_seen;
        self.last_seen = next;
        match report.status {
            Status::Ready | Status::Joinable => true,
            Status::Unknown => facts.cluster.is_err(),
            Status::Broken => has_next_fault,
        }
    }

    pub fn closing_note(&self, report: &HostReport) -> Option<String> {
        let had_nothing = self.offered.is_empty() && report.status == Status::Broken;
        had_nothing.then(|| "joinctl has no fix of its own for this, and changed nothing.".to_owned())
    }
}
