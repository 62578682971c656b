//! How far one machine's chain has come, and what its objects and controllers say about it.

use super::{CapiMachine, Condition, Controller, ControllerRole, Object};

/// As long as a MachineHealthCheck gives a machine to become a node, by default and as HyperShift writes it.
const STARTUP_SECONDS: i64 = 600;
const HOSTED_STARTUP_SECONDS: i64 = 1200;
const RESTART_SECONDS: i64 = 180;

impl Condition {
    /// A provider's word that the VM ran its bootstrap, or has not.
    pub fn is_about_bootstrap(&self) -> bool {
        self.kind.starts_with("Bootstrap") && self.kind.ends_with("Succeeded")
    }

    /// Not merely waiting.
    pub fn is_failure(&self) -> bool {
        let is_bad = ["Failed", "Failure", "Error", "Missing", "Invalid", "NotFound"]
            .iter()
            .any(|word| self.reason.contains(word));
        self.status == "False"
            && (self.severity == "Error" || is_bad || (self.kind.starts_with("Valid") && self.kind != "Validated"))
    }

    pub fn describe(&self, object: &Object) -> String {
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
    pub fn complaints(&self, picks: impl Fn(&Condition) -> bool) -> Vec<String> {
        let mut output: Vec<String> =
            self.failure.iter().map(|failure| format!("{}: {failure}", self.title())).collect();
        let mut conditions: Vec<&Condition> = self.conditions.iter().filter(|condition| picks(condition)).collect();
        // Ready only sums up the others.
        conditions.sort_by_key(|condition| condition.kind == "Ready");
        for condition in conditions {
            if condition.message.is_empty() || !output.iter().any(|text| text.contains(&condition.message)) {
                output.push(condition.describe(self));
            }
        }
        output.truncate(3);
        output
    }
}

impl Controller {
    pub fn is_stopped(&self) -> bool {
        self.ready == 0
    }
}

impl CapiMachine {
    pub fn age(&self) -> i64 {
        let object = self.machine.as_ref().map(|machine| &machine.object).or(self.owners.last());
        self.now.saturating_sub(object.map_or(0, |object| object.first_seen))
    }

    pub fn startup_timeout(&self) -> i64 {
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

    pub fn controller(&self, role: ControllerRole) -> Option<&Controller> {
        self.controllers.iter().find(|controller| controller.role == role)
    }

    pub fn stopped(&self, role: ControllerRole) -> Option<&Controller> {
        // A new cluster's controllers start along with its first Machines.
        let is_starting = |controller: &Controller| {
            self.is_young() && controller.wanted > 0 && self.now.saturating_sub(controller.changed) < RESTART_SECONDS
        };
        self.controller(role).filter(|controller| controller.is_stopped() && !is_starting(controller))
    }

    pub fn paused(&self) -> Option<&Object> {
        let machine = self.machine.as_ref().map(|machine| &machine.object);
        self.cluster.iter().chain(machine.or(self.owners.last())).find(|object| object.is_paused)
    }

    pub fn has_approver(&self) -> bool {
        self.hosted.is_some() || self.controller(ControllerRole::Approver).is_some()
    }
}
