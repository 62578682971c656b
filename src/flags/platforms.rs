//! The flags of `why` and `dump` for machines that some other system joins.

use std::sync::Arc;

use anyhow::ensure;
use joinctl_cloud::Clouds;
use joinctl_engine::api::ApiClient;
use joinctl_engine::collect::{AzureBastion, PlatformAccess, VantagePoint};
use joinctl_engine::ops::scope::ClusterName;
use joinctl_model::facts::Fact;
use joinctl_model::facts::cloud::VmId;
use joinctl_model::facts::link_probe::NamedLink;
use joinctl_reach::Connector;

use super::pool::CloudLoginFlags;

const MAX_LINKS: usize = 16;
const MAX_VANTAGES: usize = 4;

#[derive(clap::Args)]
#[command(next_help_heading = "Other platforms")]
pub struct PlatformFlags {
    /// The Machines of this Cluster or HostedCluster; a HOST is then a Machine's name, or a host of that cluster
    #[arg(long, value_name = "NAMESPACE/NAME", conflicts_with_all = ["local", "inventory"])]
    pub cluster: Option<ClusterName>,
    /// The host's VM: a provider ID, an Azure resource ID, an EC2 instance ID, an OpenStack server ID, or openstack:NAME
    #[arg(long, value_name = "ID", conflicts_with = "cluster")]
    pub vm: Option<VmId>,
    #[command(flatten)]
    login: CloudLoginFlags,
    /// Reach Azure VMs through this Bastion: NAME, GROUP/NAME or its resource ID
    #[arg(long, value_name = "NAME", conflicts_with_all = ["jump", "no_ssh", "local"])]
    pub azure_bastion: Option<String>,
    /// Probe the way to the host from this SSH host, or from pod/NAMESPACE/NAME, too; may be repeated
    #[arg(long, value_name = "PLACE")]
    vantage: Vec<VantagePoint>,
    /// Probe one more link from the host, to HOST:PORT or to a URL, and report it under NAME; may be repeated
    #[arg(long, value_name = "NAME=HOST:PORT")]
    pub link: Vec<NamedLink>,
}

impl PlatformFlags {
    /// Fails on any fault in these flags.
    pub fn clouds(&self) -> anyhow::Result<Clouds> {
        ensure!(
            self.link.len() <= MAX_LINKS && self.vantage.len() <= MAX_VANTAGES,
            "at most {MAX_LINKS} links and {MAX_VANTAGES} vantages can be given"
        );
        self.login.clouds()
    }

    pub fn access(
        &self,
        clouds: Clouds,
        connector: Arc<Connector>,
        api: Fact<Arc<ApiClient>>,
        ssh_port: u16,
    ) -> PlatformAccess {
        let bastion = self.azure_bastion.clone().map(|name| AzureBastion { name, ssh_port });
        PlatformAccess::new(clouds, bastion, self.vantage.clone(), connector, api)
    }
}
