//! Pools: the two custom resources, and what the clouds and the cluster say of their machines.

mod file;
mod machine;
mod pod;
mod server;
mod spec;
mod summary;
mod template;
mod values;

use serde::{Deserialize, Serialize};

pub use self::file::{PoolDocument, documents, read_spec};
pub use self::machine::{MachineSpec, MachineStatus, Phase, PoolMachine, Retirement};
pub use self::pod::{HostPort, NodeTerm, Operator, PodNeeds, PoolNode, Requirement, Resources, Toleration};
pub use self::server::{Launch, Owner, Preview, Quota, Routes, Server, ServerState, Shape};
pub use self::spec::{Autoscale, DrainPolicy, MAX_MACHINES, NodeTemplate, PoolSpec, Repair, Size};
pub use self::summary::{MachineSummary, PoolSummary};
pub use self::template::{AwsTemplate, AzureTemplate, BootVolume, CloudTemplate, OpenStackTemplate};
pub use self::values::{Period, PoolName, Text, Time};
use crate::loss::Loss;

pub const GROUP: &str = "joinctl.dev";
pub const VERSION: &str = "v1alpha1";
pub const API_VERSION: &str = "joinctl.dev/v1alpha1";
/// On a pool's Nodes and records.
pub const POOL_LABEL: &str = "joinctl.dev/pool";

#[derive(Clone, Debug)]
pub struct Pool {
    pub name: String,
    pub uid: String,
    pub is_deleting: bool,
    /// An error for a spec that was stored without joinctl's checks.
    pub spec: Result<PoolSpec, String>,
    /// It changes each time that an operator applies or scales the pool, which forgives earlier failures.
    pub attempt: String,
    /// What an operator was shown, and agreed to lose.
    pub agreed_losses: Vec<Loss>,
    pub status: PoolStatus,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PoolStatus {
    pub wanted: u32,
    /// The machines that are in service, or on their way there.
    pub replicas: u32,
    pub ready: u32,
    pub state: PoolState,
    /// The name of the cause that holds the pool up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// The attempt and template for which `isPaused` and `unhelped` hold.
    pub revision: String,
    pub is_paused: bool,
    /// Pods, by their controller's UID or their own, that did not land on a machine that was made for them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unhelped: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PoolState {
    /// Nothing has worked on it yet.
    #[default]
    New,
    Ready,
    Changing,
    /// It is at its size, and some machines do not work.
    Degraded,
    /// It cannot go on until something outside it changes.
    Blocked,
    Paused,
    Deleting,
}

impl std::fmt::Display for PoolState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Debug::fmt(self, f)
    }
}
