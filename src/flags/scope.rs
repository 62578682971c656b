//! What `why` and `dump` look at, and with which access.

use std::sync::Arc;

use anyhow::anyhow;
use joinctl_engine::api::ApiClient;
use joinctl_engine::fleet::{Access, HostRef};
use joinctl_engine::ops::scope::Scope;
use joinctl_engine::{Context, Transport};
use joinctl_model::facts::Fact;
use joinctl_reach::{Connector, Target};

use super::cluster::ClusterFlags;
use super::fleet::FleetFlags;
use super::platforms::PlatformFlags;
use super::ssh::SshFlags;

#[derive(clap::Args)]
pub struct ScopeFlags {
    /// [user@]host[:port], an ssh_config alias, or a Node's name [default: the nodes that need attention]
    #[arg(value_name = "HOST|NODE")]
    pub hosts: Vec<Target>,
    /// Look at the machine that joinctl runs on
    #[arg(long, conflicts_with_all = ["hosts", "no_ssh", "inventory"])]
    local: bool,
    /// Use only the API server
    #[arg(long)]
    no_ssh: bool,
    /// Do not log in to a healthy node to compare with
    #[arg(long)]
    no_peers: bool,
    #[command(flatten)]
    fleet: FleetFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    ssh: SshFlags,
    #[command(flatten)]
    platforms: PlatformFlags,
}

impl ScopeFlags {
    pub fn is_whole_cluster(&self) -> bool {
        let is_chosen = self.platforms.cluster.is_some() || self.platforms.vm.is_some();
        self.hosts.is_empty() && self.fleet.inventory.is_empty() && !self.local && !is_chosen
    }

    /// Gives `cx` its transport and its cluster.
    pub async fn open(&self, cx: &mut Context, access: Access) -> anyhow::Result<Scope> {
        let mut fleet = self.fleet.read(&self.hosts, access, &*cx.progress)?;
        let names_hosts = !fleet.chosen.is_empty() || self.platforms.vm.is_some();
        let options = if names_hosts { self.ssh.options()? } else { self.ssh.unattended_options()? };
        let connector = Arc::new(Connector::new(options));
        let ssh = Transport::Ssh { connector: connector.clone(), boot_timeout: self.ssh.wait_for_ssh };
        let clouds = self.platforms.clouds()?;
        cx.api = self.connect(&ssh).await?;
        let api_via = self.cluster.via(&ssh);
        cx.transport = if self.no_ssh { Transport::None } else { ssh };
        if self.local {
            let name = std::fs::read_to_string("/proc/sys/kernel/hostname");
            let name = name.map_err(|_| anyhow!("--local works only on Linux"))?;
            fleet.chosen = vec![HostRef::named(name.trim().to_owned())];
            cx.transport = Transport::Local;
        }
        Ok(Scope {
            fleet,
            workload_cluster: self.platforms.cluster.clone(),
            vm: self.platforms.vm.clone(),
            links: self.platforms.link.clone(),
            platforms: Some(Arc::new(self.platforms.access(clouds, connector, cx.api.clone(), self.ssh.port()))),
            api_via,
            skips_peers: self.no_peers,
            prefers_private_addresses: self.ssh.jumps() || self.platforms.azure_bastion.is_some(),
            has_ssh_user: self.ssh.names_user(),
            parallel: self.fleet.parallel(),
        })
    }

    /// A host that is read directly can be diagnosed without the cluster, unless the user has named one.
    async fn connect(&self, ssh: &Transport) -> anyhow::Result<Fact<Arc<ApiClient>>> {
        let logs_in = !self.no_ssh && !self.is_whole_cluster();
        let reads_host = self.platforms.cluster.is_none() && (logs_in || self.platforms.vm.is_some());
        if !reads_host || self.cluster.is_named() {
            return Ok(Ok(self.cluster.connect(ssh).await?));
        }
        if !self.cluster.has_kubeconfig() {
            return Ok(Err("there is no kubeconfig".to_owned()));
        }
        Ok(self.cluster.connect(ssh).await.map_err(|error| format!("{error:#}")))
    }
}
