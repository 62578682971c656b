//! What hosts that join side by side owe to each other.

use std::collections::HashMap;

use joinctl_model::facts::Facts;
use joinctl_model::report::{Confidence, Finding, HostReport, Status, StepState};
use joinctl_model::step::StepKind;

use super::Outcome;
use crate::causes::identity::duplicate_name;

/// The Node names that the hosts of one run have taken. Two new machines with one host name would each find it free.
#[derive(Debug, Default)]
pub struct NameClaims(HashMap<String, Claimant>);

#[derive(Clone, Debug)]
struct Claimant {
    host: String,
    /// One machine may be named in two ways.
    boot_id: Option<String>,
}

impl NameClaims {
    /// Returns the blocker if another machine has taken the name.
    pub fn claim(&mut self, facts: &Facts, name: &str) -> Option<Finding> {
        let boot_id = facts.host.as_ref().ok().and_then(|host| host.identity().boot_id()).map(str::to_owned);
        let own = Claimant { host: facts.target.clone(), boot_id };
        let first = self.0.entry(name.to_owned()).or_insert_with(|| own.clone());
        if first.host == own.host || first.boot_id == own.boot_id {
            return None;
        }
        let summary = format!("{} cannot be the Node {name}: {} is taking that name", own.host, first.host);
        let finding = Finding::new(&duplicate_name::CAUSE, Confidence::Confirmed, summary)
            .with_evidence(&own.host, format!("its host name is {name} too"))
            .advise("here", "Add this host by itself, and give it another name with --node-name.");
        Some(finding)
    }
}

/// A firewall is opened only to the nodes that exist. Returns the indexes of the hosts that need a second pass, to
/// open theirs to the nodes that joined beside them.
pub fn needing_second_pass(outcomes: &[Outcome]) -> Vec<usize> {
    let has_done = |outcome: &Outcome, kind: StepKind| {
        outcome.report.status == Status::Ready && outcome.report.step(kind, StepState::Done).is_some()
    };
    if outcomes.iter().filter(|outcome| has_done(outcome, StepKind::Join)).count() < 2 {
        return Vec::new();
    }
    let firewalled = outcomes.iter().enumerate().filter(|(_, outcome)| has_done(outcome, StepKind::Firewall));
    firewalled.map(|(index, _)| index).collect()
}

pub fn merge_second_pass(first: &Outcome, second: Outcome) -> Outcome {
    let steps = [first.report.steps.as_slice(), &second.report.steps].concat();
    Outcome::new(second.kind, HostReport { steps, notes: first.report.notes.clone(), ..second.report })
}
