//! A step as it is shown to the operator.

use serde::{Deserialize, Serialize};

use super::HostReport;
use crate::redact;
use crate::step::{Plan, Step, StepKind};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepReport {
    #[serde(rename = "name")]
    pub kind: StepKind,
    pub title: String,
    pub state: StepState,
    /// The shell commands, for a step that runs on the host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StepState {
    Planned,
    Done,
    Failed,
}

impl Step {
    pub fn report(&self, state: StepState) -> StepReport {
        let script = self.commands().map(|commands| redact::text(commands.trim_end()));
        StepReport { kind: self.kind, title: self.title.clone(), state, script }
    }
}

impl HostReport {
    /// Its first step of this kind that is in this state.
    pub fn step(&self, kind: StepKind, state: StepState) -> Option<&StepReport> {
        self.steps.iter().find(|step| step.kind == kind && step.state == state)
    }

    /// Whether it has a step of this kind, in any state.
    pub fn has_step(&self, kind: StepKind) -> bool {
        self.steps.iter().any(|step| step.kind == kind)
    }
}

impl Plan {
    /// Its steps as a dry run shows them.
    pub fn planned_steps(&self) -> Vec<StepReport> {
        self.steps().map(|step| step.report(StepState::Planned)).collect()
    }
}
