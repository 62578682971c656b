//! What holds up an OpenShift machine's first boot, before which neither CRI-O nor the kubelet may start.

use crate::causes::{join, runtime};
use crate::diagnose::Case;
use crate::facts::host::first_boot::PULL_UNIT;
use crate::report::{Finding, Link};

pub(super) fn finding(case: &Case) -> Option<Finding> {
    let boot = case.host?.first_boot()?;
    if let Some(error) = boot.pull_error() {
        let summary = "is stuck in its first boot: it cannot pull the machine config daemon's image";
        let advice = "Let it reach the registry, and check the cluster's pull secret and proxy. It retries by itself.";
        let finding = case.likely(&runtime::image_pull::CAUSE, summary).on_link(Link::Registry);
        let finding = finding.saw(&case.name, format!("{PULL_UNIT}: {error}"));
        let finding = finding.symptom_of(&["@registry", "dns.", "host.disk-full", "host.clock-skew"]);
        return Some(finding.suggest(&case.name, advice, format!("journalctl -u {PULL_UNIT}")));
    }
    let unit = boot.pull.into_iter().chain([boot.apply]).find(|unit| unit.is_crashing())?;
    let finding = case.likely(&join::unfinished::CAUSE, format!("failed its first boot: {} failed", unit.name()));
    let last_error = boot.log().rfind(|line| line.to_lowercase().contains("error"));
    let finding = finding.saw(&case.name, unit.describe()).saw_if(&case.name, last_error).symptom_of(&["*"]);
    let advice = "Correct what its journal names, and boot the machine again.";
    Some(finding.suggest(&case.name, advice, format!("journalctl -u {}", unit.name())))
}
