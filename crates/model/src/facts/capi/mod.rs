//! Cluster API's chain for one machine, from the pool that asks for it to the VM. Times are Unix seconds.

mod status;

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::Fact;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CapiMachine {
    /// When it was read, by the management cluster's clock.
    pub now: i64,
    pub cluster: Option<Object>,
    pub hosted: Option<Hosted>,
    /// Of NodePool, MachineDeployment and MachineSet, those that exist, from the top down; or a MachinePool or control plane.
    pub owners: Vec<Object>,
    /// `None` when the last of `owners` has too few.
    pub machine: Option<MachineObject>,
    /// What the Machine refers to; `Ok(None)` for an object that does not exist.
    pub bootstrap: Option<Fact<Option<Object>>>,
    pub infrastructure: Option<Fact<Option<Object>>>,
    /// Whether the Secret with its bootstrap data exists.
    pub has_data: Option<bool>,
    pub controllers: Vec<Controller>,
    /// Every name of the cluster's other Machines, in lower case, where an approver judges by those.
    pub other_names: Vec<String>,
    /// HyperShift's Ignition server, as `host[:port]`.
    pub ignition: Option<String>,
    /// How long it may take to become a node, where an annotation of HyperShift's says so.
    pub startup_seconds: Option<i64>,
    /// What could not be read, and why.
    pub gaps: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Object {
    pub kind: String,
    pub namespace: String,
    pub name: String,
    pub created: i64,
    /// Its earliest trace. A restore from a backup makes an old object anew.
    pub first_seen: i64,
    pub is_deleting: bool,
    pub is_paused: bool,
    pub replicas: usize,
    /// How many Machines it has, through any owners between.
    pub machines: usize,
    /// `phase`, or an infrastructure machine's state.
    pub state: String,
    /// `failureReason` and `failureMessage`.
    pub failure: Option<String>,
    pub conditions: Vec<Condition>,
    /// An infrastructure machine has it before its Machine does.
    pub provider_id: String,
    /// Each with its type.
    pub addresses: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Condition {
    pub kind: String,
    pub status: String,
    pub severity: String,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct MachineObject {
    pub object: Object,
    pub provider_id: String,
    /// `nodeRef`.
    pub node: Option<String>,
    pub is_control_plane: bool,
    pub is_provisioned: bool,
    /// It is a MachinePool's, and so has no bootstrap data of its own.
    pub is_pooled: bool,
    pub data_name: Option<String>,
    pub bootstrap: Option<Reference>,
    pub infrastructure: Option<Reference>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Reference {
    pub group: String,
    pub kind: String,
    pub name: String,
}

/// A HostedCluster, by the Secrets that it names.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Hosted {
    pub namespace: String,
    pub name: String,
    pub kubeconfig_name: String,
    pub ssh_key_name: String,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Controller {
    pub role: ControllerRole,
    /// Its Deployment, as `namespace/name`.
    pub name: String,
    pub wanted: u64,
    pub ready: u64,
    /// When it last became available, or ceased to be.
    pub changed: i64,
    /// The lines that bear on this machine.
    pub log: Fact<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ControllerRole {
    HyperShift,
    Core,
    Bootstrap,
    Provider,
    Ignition,
    Approver,
}

impl Object {
    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    pub fn holds(&self, kind: &str) -> Option<bool> {
        self.condition(kind).and_then(|condition| condition.status.to_lowercase().parse().ok())
    }

    pub fn title(&self) -> String {
        format!("{} {}", self.kind, self.name)
    }
}

impl CapiMachine {
    pub fn name(&self) -> &str {
        let object = self.machine.as_ref().map(|machine| &machine.object).or(self.owners.first());
        object.map_or("", |object| &object.name)
    }

    pub fn infrastructure(&self) -> Option<&Object> {
        self.infrastructure.as_ref()?.as_ref().ok()?.as_ref()
    }

    /// A Machine is given it only once its provider is done.
    pub fn provider_id(&self) -> Option<&str> {
        let own = self.machine.iter().map(|machine| machine.provider_id.as_str());
        own.chain(self.infrastructure().map(|object| object.provider_id.as_str())).find(|id| !id.is_empty())
    }

    /// A Machine is given its addresses only once its provider is done.
    pub fn addresses(&self, kind: &str) -> Vec<IpAddr> {
        let objects = self.machine.iter().map(|machine| &machine.object).chain(self.infrastructure());
        let listed = objects.flat_map(|object| &object.addresses).filter(|(own, _)| own == kind);
        listed.filter_map(|(_, address)| address.parse().ok()).collect()
    }
}
