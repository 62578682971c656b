//! The flag with which a node uses a tunnel.

use std::net::{IpAddr, SocketAddr};

use anyhow::Context;
use joinctl_core::facts::cluster::Cluster;
use joinctl_core::tunnel::{Tunnel, USUAL_PORT};
use joinctl_reach::{Local, Target, Vantage};

use super::recorded;

#[derive(clap::Args)]
pub struct ReturnProxyFlag {
    /// Reach the API server through the tunnel on this proxy [default port: 37140]
    #[arg(long, value_name = "PROXY[:PORT]", help_heading = None)]
    return_proxy: Option<Target>,
}

impl ReturnProxyFlag {
    pub fn is_given(&self) -> bool {
        self.return_proxy.is_some()
    }

    /// One that the cluster has no record of is taken at its word.
    pub async fn tunnel(&self, cluster: &Cluster) -> anyhow::Result<Option<Tunnel>> {
        let Some(Target { host, port, .. }) = &self.return_proxy else { return Ok(None) };
        if let Some(known) =
            recorded(cluster, Some(host), *port).into_iter().min_by_key(|tunnel| tunnel.listen.port() != USUAL_PORT)
        {
            return Ok(Some(known));
        }
        let address =
            Local.resolve(host).await.ok().and_then(|addresses| addresses.into_iter().min_by_key(IpAddr::is_ipv6));
        let address = address.with_context(|| {
            format!(
                "the cluster has no record of a tunnel on {host}, and the name does not resolve here; give its address"
            )
        })?;
        Ok(Some(Tunnel { listen: SocketAddr::new(address, port.unwrap_or(USUAL_PORT)), ends: None }))
    }
}
