//! How far one machine's chain has come, and what its objects and controllers say about it.

use crate::diagnose::{Case, duration};
use crate::facts::machine::{Condition, Controller, Lineage, Machine, Object, Role};
use crate::report::Finding;

/// As long as a MachineHealthCheck gives a machine to become a node, by default and as HyperShift writes it.
const STARTUP_SECONDS: i64 = 600;
const HOSTED_STARTUP_SECONDS: i64 = 1200;
const RESTART_SECONDS: i64 = 180;
const MOST_QUOTED: usize = 2;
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
    lines.into_iter().take(MOST_QUOTED).rev().map(|line| line.chars().take(2000).collect()).collect()
}

impl Condition {
    /// A provider's word that the VM ran its bootstrap, or has not.
    pub(crate) fn is_about_bootstrap(&self) -> bool {
        self.kind.starts_with("Bootstrap") && self.kind.ends_with("Succeeded")
    }

    /// Not merely waiting.
    pub(crate) fn is_failure(&self) -> bool {
        let is_bad = ["Failed", "Failure", "Error", "Missing", "Invalid", "NotFound"]
            .iter()
            .any(|word| self.reason.contains(word));
        self.status == "False"
            && (self.severity == "Error" || is_bad || (self.kind.starts_with("Valid") && self.kind != "Validated"))
    }

    pub(crate) fn describe(&self, object: &Object) -> String {
        let parts = [&self.reason, &self.message].into_iter().filter(|part| !part.is_empty());
        format!(
            "{}: {} is {}",
            object.title(),
            self.kind,
            parts.fold(self.status.clone(), |text, part| format!("{text}: {part}"))
        )
    }
}

impl Object {
    /// Its failure message, and the conditions that `picks`, without repeats.
    pub(crate) fn complaints(&self, picks: impl Fn(&Condition) -> bool) -> Vec<String> {
        let mut said: Vec<String> = self.failure.iter().map(|failure| format!("{}: {failure}", self.title())).collect();
        let mut conditions: Vec<&Condition> = self.conditions.iter().filter(|condition| picks(condition)).collect();
        // Ready only sums up the others.
        conditions.sort_by_key(|condition| condition.kind == "Ready");
        for condition in conditions {
            if condition.message.is_empty() || !said.iter().any(|text| text.contains(&condition.message)) {
                said.push(condition.describe(self));
            }
        }
        said.truncate(3);
        said
    }
}

impl Controller {
    pub(crate) fn is_stopped(&self) -> bool {
        self.ready == 0
    }
}

impl Lineage {
    pub fn age(&self) -> i64 {
        let object = self.machine.as_ref().map(|machine| &machine.object).or(self.owners.last());
        self.now.saturating_sub(object.map_or(0, |object| object.first_seen))
    }

    fn startup_timeout(&self) -> i64 {
        self.startup_seconds.unwrap_or(if self.hosted.is_some() { HOSTED_STARTUP_SECONDS } else { STARTUP_SECONDS })
    }

    pub fn is_young(&self) -> bool {
        self.age() < self.startup_timeout()
    }

    pub fn is_deleting(&self) -> bool {
        self.machine.iter().map(|machine| &machine.object).chain(&self.cluster).any(|object| object.is_deleting)
    }

    /// Some providers call a machine ready only once its bootstrap has succeeded.
    pub fn has_vm(&self) -> bool {
        let runs = |object: &Object| {
            ["VMRunning", "InstanceReady", "VMProvisioned", "ContainerProvisioned"]
                .iter()
                .any(|kind| object.holds(kind) == Some(true))
                || ["succeeded", "running", "active"].contains(&object.state.to_lowercase().as_str())
        };
        self.machine.as_ref().is_some_and(|machine| machine.is_provisioned || machine.node.is_some())
            || self.infrastructure().is_some_and(runs)
    }

    /// What its Node, or a line of a log, could call it.
    pub fn names(&self) -> Vec<String> {
        let Some(machine) = &self.machine else { return self.owners.iter().map(|owner| owner.name.clone()).collect() };
        let listed =
            machine.object.addresses.iter().filter(|(kind, _)| !kind.ends_with("IP")).map(|(_, name)| name.as_str());
        let referred = machine.infrastructure.iter().chain(&machine.bootstrap).map(|reference| reference.name.as_str());
        let names =
            [machine.object.name.as_str()].into_iter().chain(listed).chain(referred).chain(machine.node.as_deref());
        names.map(|name| name.trim_end_matches('.').to_lowercase()).collect()
    }

    pub(crate) fn controller(&self, role: Role) -> Option<&Controller> {
        self.controllers.iter().find(|controller| controller.role == role)
    }

    pub(crate) fn stopped(&self, role: Role) -> Option<&Controller> {
        // A new cluster's controllers start along with its first Machines.
        let is_starting = |controller: &Controller| {
            self.is_young() && controller.wanted > 0 && self.now.saturating_sub(controller.changed) < RESTART_SECONDS
        };
        self.controller(role).filter(|controller| controller.is_stopped() && !is_starting(controller))
    }

    pub(crate) fn paused(&self) -> Option<&Object> {
        let machine = self.machine.as_ref().map(|machine| &machine.object);
        self.cluster.iter().chain(machine.or(self.owners.last())).find(|object| object.is_paused)
    }

    pub(crate) fn notes(&self) -> Option<String> {
        match self.is_deleting() {
            true => Some("It is being deleted.".to_owned()),
            false => self.is_young().then(|| {
                format!(
                    "It is {} old, and has {} to start.",
                    duration(self.age().max(0)),
                    duration(self.startup_timeout())
                )
            }),
        }
    }
}

impl<'a> Case<'a> {
    pub(crate) fn lineage(&self) -> Option<&'a Lineage> {
        self.facts.lineage.as_deref()
    }

    pub(crate) fn cluster_api_machine(&self) -> Option<&'a Machine> {
        self.lineage()?.machine.as_ref()
    }

    /// A Machine whose VM runs, and that has never had a Node.
    pub(crate) fn unjoined_machine(&self) -> Option<(&'a Lineage, &'a Machine)> {
        let lineage = self.lineage().filter(|lineage| lineage.has_vm() && !lineage.is_deleting())?;
        Some((lineage, lineage.machine.as_ref().filter(|machine| machine.node.is_none())?))
    }
}

impl Finding {
    pub(crate) fn saw_in_management(self, lines: impl IntoIterator<Item = String>) -> Self {
        lines.into_iter().fold(self, |finding, line| finding.saw(MANAGEMENT, line))
    }

    /// The state and the log of the controller that owns a step, and what to do if it does not run.
    pub(crate) fn with_controller(self, lineage: &Lineage, role: Role) -> Self {
        let Some(controller) = lineage.controller(role) else { return self };
        let Controller { name, wanted, ready, .. } = controller;
        let state = controller.is_stopped().then(|| match wanted {
            0 => format!("the Deployment {name} is scaled to 0"),
            _ => format!("the Deployment {name} has {ready} of {wanted} pods ready"),
        });
        let finding = controller
            .log
            .iter()
            .flatten()
            .fold(self.saw_in_management(state), |finding, line| finding.saw(name, line));
        let (namespace, name) = name.split_once('/').unwrap_or_default();
        let kubectl = |words: &[&str]| crate::shell::words(["kubectl", "-n", namespace].iter().chain(words));
        match (wanted, ready) {
            (0, _) => finding.suggest(
                "the management cluster",
                "Start it, unless it was scaled down on purpose.",
                kubectl(&["scale", "deployment", name, "--replicas", "1"]),
            ),
            (_, 0) => finding.suggest(
                "the management cluster",
                "Find out why its pod is not ready.",
                kubectl(&["describe", "deployment", name]),
            ),
            _ => finding,
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_log_is_quoted_only_where_it_is_about_this_machine_or_about_none() {
        let log = "E1 failed to list\nE2 reconcileID=1 name=\"w-1\" quota\nI3 saw ns/w-1.\nE4 reconcileID=2 name=\"w-10\" quota\nI5 saw w-2";
        let quoted = |name: &str| super::log_lines(log, &[name.to_owned()]).join("|");
        assert_eq!(quoted("w-1"), "E2 reconcileID=1 name=\"w-1\" quota");
        assert_eq!(quoted("w-2"), "I5 saw w-2");
        assert_eq!(quoted("w-3"), "E1 failed to list");
    }
}
