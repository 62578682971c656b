//! How an operation ended for one host.

use joinctl_model::report::{Confidence, Finding, HostReport, Status, StepReport, StepState};
use joinctl_model::step::StepError;

use crate::causes::join::unfinished;
use crate::diagnose;

/// Of a step's output, only the end is quoted.
const MAX_QUOTED_LINES: usize = 8;

#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    pub kind: OutcomeKind,
    pub report: HostReport,
    /// After a dry run of `add`, the name that the Node would have. The report names only a Node that exists.
    pub planned_node: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutcomeKind {
    /// Every step ran, or none was needed.
    Done,
    /// The steps were only listed.
    Planned,
    /// A check found a reason not to go on.
    Refused,
    /// The operator answered no.
    Declined,
    /// The host was not tried, because of another host.
    Skipped,
    TimedOut,
    /// A step failed, or the connection was lost for good.
    Failed,
    Interrupted,
}

impl From<&StepError> for OutcomeKind {
    fn from(error: &StepError) -> Self {
        match error {
            StepError::TimedOut(_) => Self::TimedOut,
            StepError::Interrupted => Self::Interrupted,
            StepError::Failed(_)
            | StepError::ApiUnavailable(_)
            | StepError::ConnectionLost
            | StepError::LockLost
            | StepError::NeedsRefresh => Self::Failed,
        }
    }
}

impl Outcome {
    pub fn new(kind: OutcomeKind, report: HostReport) -> Self {
        Self { kind, report, planned_node: None }
    }

    /// For a host with one blocker.
    pub fn blocked(kind: OutcomeKind, host: &str, mut finding: Finding) -> Self {
        diagnose::finish(&mut finding);
        let report = HostReport {
            host: host.to_owned(),
            status: Status::Broken,
            findings: vec![finding],
            ..HostReport::default()
        };
        Self { kind, report, planned_node: None }
    }

    /// For a run that stopped with no cause to name. `steps` are those that ran, and `reason` may be a step's output.
    pub fn stopped(kind: OutcomeKind, host: &str, steps: &[StepReport], reason: &str) -> Self {
        let place = match steps.iter().rfind(|step| step.state == StepState::Failed) {
            Some(step) => format!("it stopped at [{}] {}", step.kind, step.title),
            None if steps.is_empty() => "it stopped before any change".to_owned(),
            None => "it stopped between two steps".to_owned(),
        };
        let summary = format!("joinctl did not finish with {host}: {place}");
        let mut finding = Finding::new(&unfinished::CAUSE, Confidence::Confirmed, summary);
        let lines: Vec<&str> = reason.lines().filter(|line| !line.trim().is_empty()).collect();
        for line in lines.iter().skip(lines.len().saturating_sub(MAX_QUOTED_LINES)) {
            finding = finding.with_evidence(host, line);
        }
        Self::blocked(kind, host, finding)
    }

    pub fn from_error(host: &str, steps: &[StepReport], error: &StepError) -> Self {
        Self::stopped(error.into(), host, steps, &error.to_string())
    }

    pub fn declined(host: &str, steps: &[StepReport]) -> Self {
        Self::stopped(OutcomeKind::Declined, host, steps, "the answer was no")
    }

    pub fn skipped(host: &str, reason: &str) -> Self {
        Self::stopped(OutcomeKind::Skipped, host, &[], reason)
    }

    pub fn with_node(mut self, node: Option<String>) -> Self {
        self.report.node = node;
        self
    }

    pub fn is_broken(&self) -> bool {
        self.report.status == Status::Broken
    }
}
