//! A step as it is shown to the operator.

use super::Step;
use crate::report::{StepReport, StepState};

impl Step {
    pub fn report(&self, state: StepState) -> StepReport {
        let script = self.commands().map(|commands| crate::redact::text(commands.trim_end()));
        StepReport { name: self.name.to_owned(), title: self.title.clone(), state, script }
    }
}
