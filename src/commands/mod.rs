//! One file for each command.

pub mod add;
pub mod causes;
pub mod cloud_init;
pub mod create;
mod drain_flags;
pub mod dump;
mod egress_flags;
pub mod explain;
mod fix;
pub mod manual;
mod node_flags;
mod platform_flags;
pub mod remove;
mod sources;
pub mod tunnel;
pub mod watch;
pub mod why;
mod workloads;

use joinctl_core::causes::join::unfinished;
use joinctl_core::report::{Confidence, Finding, HostReport, Status, StepReport, StepState};

fn broken(host: &str, mut finding: Finding) -> HostReport {
    joinctl_core::diagnose::finish(&mut finding);
    HostReport { host: host.to_owned(), status: Status::Broken, findings: vec![finding], ..HostReport::default() }
}

/// For a run that stopped with no cause to name. `said` is the step's output, of which the end is quoted.
fn stopped_short(host: &str, steps: &[StepReport], said: &str) -> HostReport {
    let at = steps.iter().rfind(|step| step.state == StepState::Failed).map_or_else(
        || "it stopped before any change".to_owned(),
        |step| format!("it stopped at [{}] {}", step.name, step.title),
    );
    let lines: Vec<&str> = said.lines().filter(|line| !line.trim().is_empty()).collect();
    let finding =
        Finding::new(&unfinished::CAUSE, Confidence::Confirmed, format!("joinctl did not finish with {host}: {at}"));
    broken(
        host,
        lines.iter().skip(lines.len().saturating_sub(8)).fold(finding, |finding, line| finding.saw(host, line)),
    )
}
