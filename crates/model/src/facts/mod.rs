//! What collectors record, and all that diagnosis and planning may look at.

pub mod capi;
pub mod cloud;
pub mod cluster;
pub mod cni;
pub mod host;
pub mod inspection;
pub mod link_probe;
mod node_record;
pub mod probe;
pub mod ssh;

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::capi::CapiMachine;
use self::cloud::{Bastion, VmId};
use self::cluster::Cluster;
use self::host::Host;
use self::link_probe::NamedLink;
pub use self::node_record::NodeRecord;
use self::probe::{Probe, ProbeResult};
use self::ssh::SshAttempt;
use crate::spec::AddRequest;

/// Known, or unknown with a reason. Unknown never counts as healthy.
pub type Fact<T> = Result<T, String>;

/// Everything known about one machine.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Facts {
    /// The machine as the user named it, without user and port.
    pub target: String,
    /// The operator's clock when the host was read, in Unix seconds.
    pub now: i64,
    pub intent: Intent,
    /// `None` when SSH was not tried.
    pub ssh: Option<SshAttempt>,
    pub host: Fact<Host>,
    pub cluster: Fact<Arc<Cluster>>,
    #[serde(rename = "answers")]
    pub probe_results: Vec<(Probe, ProbeResult)>,
    /// For a Machine of Cluster API, or for what should have made one.
    #[serde(rename = "lineage", default, skip_serializing_if = "Option::is_none")]
    pub capi_machine: Option<Arc<CapiMachine>>,
    /// With `--azure-bastion`, when it opens no tunnels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bastion: Option<Bastion>,
    /// The login is still under way, so that nothing follows yet from the host being unknown.
    #[serde(skip)]
    pub is_host_pending: bool,
}

impl Facts {
    pub fn new(target: &str, now: i64, intent: Intent, cluster: Fact<Arc<Cluster>>) -> Self {
        let host = Err("SSH was not used".to_owned());
        Self {
            target: target.to_owned(),
            now,
            intent,
            ssh: None,
            host,
            cluster,
            probe_results: Vec::new(),
            capi_machine: None,
            bastion: None,
            is_host_pending: false,
        }
    }

    pub fn result_of(&self, probe: &Probe) -> Option<&ProbeResult> {
        self.probe_results.iter().find(|(asked, _)| asked.same_as(probe)).map(|(_, result)| result)
    }
}

/// What the command is doing, as far as that changes what is asked and what counts as a fault.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Intent {
    pub purpose: Purpose,
    /// `--node-name`.
    pub node_name: Option<String>,
    /// The output of a step that has just failed.
    pub failed_step: Option<String>,
    /// What an inventory says, which is all there is before the API server runs: its control planes and etcd members.
    #[serde(default)]
    pub listed: Vec<InventoryHost>,
    /// `--vm`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub vm: Option<VmId>,
    #[serde(default)]
    pub cloud_use: CloudUse,
    /// `--vantage`, as it was typed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub vantages: Vec<String>,
    /// `--link`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub links: Vec<NamedLink>,
    /// What `add` was asked for.
    #[serde(skip)]
    pub request: AddRequest,
}

impl Intent {
    pub fn to_add(request: AddRequest) -> Self {
        let node_name = request.spec.name.as_ref().map(ToString::to_string);
        Self { purpose: Purpose::Add, node_name, request, ..Self::default() }
    }
}

/// When a cloud is asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CloudUse {
    #[default]
    Never,
    OnTrouble,
    Always,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct InventoryHost {
    pub name: String,
    /// Its address in the cluster's network.
    pub address: Option<IpAddr>,
    pub is_etcd: bool,
    pub is_control_plane: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Purpose {
    /// Look at everything, from other nodes too.
    #[default]
    Diagnose,
    /// Look at what a join needs, and for a worker log in to no other node.
    Add,
    /// Find out only which Node this is, and whether it lives.
    Remove,
    /// Look only at the legs of a tunnel, from its proxy.
    Tunnel,
}
