//! The job of a machine that is not a node yet: to join.

use joinctl_model::facts::Purpose;
use joinctl_model::facts::host::Section;

use super::{Failure, Scope};
use crate::context::{HostContext, Stage};
use crate::error_text;

const MAX_ERRORS: usize = 4;
/// An error further from the end of the output was got over.
const LAST_LINES: usize = 30;

/// From the output of the step that has just failed, or else of a first boot that tried to join.
pub(super) fn failure(context: &HostContext) -> Option<Failure> {
    let host = context.host?;
    let is_attempted = context.stage == Stage::Attempted && context.facts.intent.purpose == Purpose::Diagnose;
    let of_step = context.facts.intent.failed_step.as_deref().map(|output| ("the step's output", output));
    let of_boot = host.section(Section::BootLog).filter(|_| is_attempted).map(|log| ("cloud-init-output.log", log));
    let (source, output) = of_step.or(of_boot)?;
    let mut failure = Failure::new(Scope::Join, format!("{} could not join", context.name));
    failure.is_certain = false;
    let names_something = |line: &&str| !error_text::ErrorText::read(line).subjects.is_empty();
    let errors = output
        .lines()
        .rev()
        .take(LAST_LINES)
        .filter(|line| error_text::is_error(line) || error_text::Errno::last_in(line).is_some());
    for line in errors.filter(names_something).take(MAX_ERRORS) {
        failure.add_error(&context.name, source, line);
    }
    (!failure.signals.is_empty()).then_some(failure)
}
