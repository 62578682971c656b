//! What a management cluster's objects and controllers add to a finding.

use joinctl_model::facts::capi::{CapiMachine, Controller, ControllerRole};
use joinctl_model::formats::time::duration;
use joinctl_model::report::Finding;
use joinctl_model::shell;

const MAX_QUOTED: usize = 2;
const MANAGEMENT: &str = "management";

/// The last lines that name one of `names`, errors first; else the last error that names no other object.
pub fn log_lines(log: &str, names: &[String]) -> Vec<String> {
    let is_error = |line: &&str| {
        let lower = line.to_lowercase();
        line.starts_with(['E', 'F'])
            || ["error", "failed", "panic", "unable", "forbidden"].iter().any(|word| lower.contains(word))
    };
    let is_part = |c: char| c.is_alphanumeric() || c == '-';
    let names_one = |line: &&str| {
        line.split(|c| !is_part(c) && c != '.')
            .any(|word| names.iter().any(|name| word.trim_end_matches('.').eq_ignore_ascii_case(name)))
    };
    let own: Vec<&str> = log.lines().rev().filter(names_one).collect();
    let is_general = |line: &&str| !["reconcileID", "csr-"].iter().any(|mark| line.contains(mark));
    let choices = [
        own.iter().copied().filter(is_error).collect(),
        own,
        log.lines().rev().filter(is_error).filter(is_general).take(1).collect(),
    ];
    let lines: Vec<&str> = choices.into_iter().find(|lines| !lines.is_empty()).unwrap_or_default();
    lines.into_iter().take(MAX_QUOTED).rev().map(|line| line.chars().take(2000).collect()).collect()
}

pub(crate) trait CapiEvidence {
    fn with_management_evidence(self, lines: impl IntoIterator<Item = String>) -> Self;

    /// The state and the log of the controller that owns a step, and what to do if it does not run.
    fn with_controller(self, capi_machine: &CapiMachine, role: ControllerRole) -> Self;
}

impl CapiEvidence for Finding {
    fn with_management_evidence(self, lines: impl IntoIterator<Item = String>) -> Self {
        lines.into_iter().fold(self, |finding, line| finding.with_evidence(MANAGEMENT, line))
    }

    fn with_controller(self, capi_machine: &CapiMachine, role: ControllerRole) -> Self {
        let Some(controller) = capi_machine.controller(role) else { return self };
        let Controller { name, wanted, ready, .. } = controller;
        let state = controller.is_stopped().then(|| match wanted {
            0 => format!("the Deployment {name} is scaled to 0"),
            _ => format!("the Deployment {name} has {ready} of {wanted} pods ready"),
        });
        let finding = controller
            .log
            .iter()
            .flatten()
            .fold(self.with_management_evidence(state), |finding, line| finding.with_evidence(name, line));
        let (namespace, name) = name.split_once('/').unwrap_or_default();
        let kubectl = |words: &[&str]| shell::words(["kubectl", "-n", namespace].iter().chain(words));
        match (wanted, ready) {
            (0, _) => finding.suggest(
                "the management cluster",
                "Scale the controller up, unless it was scaled down on purpose.",
                kubectl(&["scale", "deployment", name, "--replicas", "1"]),
            ),
            (_, 0) => finding.suggest(
                "the management cluster",
                "Find out why the controller's pod is not ready.",
                kubectl(&["describe", "deployment", name]),
            ),
            _ => finding,
        }
    }
}

pub(crate) fn notes(capi_machine: &CapiMachine) -> Option<String> {
    match capi_machine.is_deleting() {
        true => Some("This Cluster API object is being deleted.".to_owned()),
        false => capi_machine.is_young().then(|| {
            format!(
                "This Cluster API object is {} old, and its startup timeout is {}.",
                duration(capi_machine.age().max(0)),
                duration(capi_machine.startup_timeout())
            )
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_log_is_quoted_only_where_it_is_about_this_machine_or_about_none() {
        let log = "E1 failed to list\nE2 reconcileID=1 name=\"w-1\" quota\nI3 saw ns/w-1.\nE4 reconcileID=2 name=\"w-10\" quota\nI5 saw w-2";
        let quoted = |name: &str| log_lines(log, &[name.to_owned()]).join("|");
        assert_eq!(quoted("w-1"), "E2 reconcileID=1 name=\"w-1\" quota");
        assert_eq!(quoted("w-2"), "I5 saw w-2");
        assert_eq!(quoted("w-3"), "E1 failed to list");
    }
}
