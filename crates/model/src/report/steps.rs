//! A step as it is shown to the operator.

use serde::{Deserialize, Serialize};

use crate::redact;
use crate::step::{Step, StepKind};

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
