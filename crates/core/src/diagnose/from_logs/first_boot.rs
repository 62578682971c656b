//! What holds up a platform's first boot, before which neither the runtime nor the kubelet may start.

use joinctl_model::link::Link;
use joinctl_model::report::{CauseFamily, Finding, Root};

use crate::causes::{self, join, runtime};
use crate::context::HostContext;
use crate::context::profile::FirstBootFailure;

pub(super) fn finding(context: &HostContext) -> Option<Finding> {
    let (boot, _) = context.pending_first_boot().filter(|(_, presence)| presence.is_present())?;
    Some(match (boot.failure)(context.host?)? {
        FirstBootFailure::Pull { unit, image, error } => {
            let summary = format!("is stuck in its first boot: it cannot pull {image}");
            let advice = "Allow the host to reach the registry, and check the cluster's pull secret and proxy. The pull is retried automatically.";
            let finding = context.likely(&runtime::image_pull::CAUSE, summary).on_link(Link::Registry);
            let finding = finding.with_evidence(&context.name, format!("{unit}: {error}"));
            let finding = finding.symptom_of(&[
                Root::Link(Link::Registry),
                Root::Family(CauseFamily::Dns),
                Root::Cause(&causes::host::disk_full::CAUSE),
                Root::Cause(&causes::host::clock_skew::CAUSE),
            ]);
            finding.suggest(&context.name, advice, format!("journalctl -u {unit}"))
        }
        FirstBootFailure::Unit { unit, last_error } => {
            let finding = context
                .likely(&join::unfinished::CAUSE, format!("failed its first boot: {} failed", unit.name()))
                .with_evidence(&context.name, unit.describe())
                .with_optional_evidence(&context.name, last_error)
                .symptom_of(&[Root::Any]);
            let advice = "Fix the error in the unit's journal, then reboot the machine.";
            finding.suggest(&context.name, advice, format!("journalctl -u {}", unit.name()))
        }
    })
}
