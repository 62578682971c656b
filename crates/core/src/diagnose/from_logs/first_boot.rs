//! What holds up an OpenShift machine's first boot, before which neither CRI-O nor the kubelet may start.

use joinctl_model::facts::host::first_boot::PULL_UNIT;
use joinctl_model::link::Link;
use joinctl_model::report::{CauseFamily, Finding, Root};

use crate::causes::{self, join, runtime};
use crate::context::HostContext;

pub(super) fn finding(context: &HostContext) -> Option<Finding> {
    let boot = context.host?.platforms().first_boot()?;
    if let Some(error) = boot.pull_error() {
        let summary = "is stuck in its first boot: it cannot pull the machine config daemon's image";
        let advice = "Let it reach the registry, and check the cluster's pull secret and proxy. It retries by itself.";
        let finding = context.likely(&runtime::image_pull::CAUSE, summary).on_link(Link::Registry);
        let finding = finding.with_evidence(&context.name, format!("{PULL_UNIT}: {error}"));
        let finding = finding.symptom_of(&[
            Root::Link(Link::Registry),
            Root::Family(CauseFamily::Dns),
            Root::Cause(&causes::host::disk_full::CAUSE),
            Root::Cause(&causes::host::clock_skew::CAUSE),
        ]);
        return Some(finding.suggest(&context.name, advice, format!("journalctl -u {PULL_UNIT}")));
    }
    let unit = boot.pull.into_iter().chain([boot.apply]).find(|unit| unit.is_crashing())?;
    let finding = context.likely(&join::unfinished::CAUSE, format!("failed its first boot: {} failed", unit.name()));
    let last_error = boot.log().rfind(|line| line.to_lowercase().contains("error"));
    let finding = finding
        .with_evidence(&context.name, unit.describe())
        .with_optional_evidence(&context.name, last_error)
        .symptom_of(&[Root::Any]);
    let advice = "Correct what its journal names, and boot the machine again.";
    Some(finding.suggest(&context.name, advice, format!("journalctl -u {}", unit.name())))
}
