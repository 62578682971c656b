//! `joinctl tunnel`.

mod flag;
mod work;

use std::net::IpAddr;
use std::sync::Arc;

use anyhow::{anyhow, bail};
use joinctl_core::diagnose::diagnose_tunnel;
use joinctl_core::facts::cluster::Cluster;
use joinctl_core::report::Report;
use joinctl_core::tunnel::Tunnel;
use joinctl_reach::Target;

pub use self::flag::ReturnProxyFlag;
use self::work::{Work, look};
use crate::access;
use crate::api::{self, Api, Wanted};
use crate::collect::{Collector, Way};
use crate::render::Done;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set a tunnel up, or mend it; safe to repeat
    Up {
        /// A machine in the nodes' network
        proxy: Target,
        /// A machine that reaches both the API server and the proxy's sshd
        #[arg(long, value_name = "HOST")]
        from: Target,
        /// The proxy's address in the nodes' network [default: that of its default route's interface]
        #[arg(long)]
        address: Option<IpAddr>,
        /// The proxy's sshd as HOST dials it [default: as this machine does]
        #[arg(long, value_name = "NAME[:PORT]")]
        proxy_sshd: Option<Target>,
        /// Print the steps, and change nothing
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        shared: Shared,
    },
    /// Check each leg of a tunnel, or of all
    Status {
        proxy: Option<Target>,
        /// The machine that dials [default: from the cluster's record]
        #[arg(long, value_name = "HOST", requires = "proxy")]
        from: Option<Target>,
        #[command(flatten)]
        shared: Shared,
    },
    /// Remove a tunnel from both of its machines
    Down {
        proxy: Target,
        /// The machine that dials [default: from the cluster's record]
        #[arg(long, value_name = "HOST")]
        from: Option<Target>,
        /// Do not ask, though nodes use it
        #[arg(short, long)]
        yes: bool,
        #[command(flatten)]
        shared: Shared,
    },
}

#[derive(clap::Args)]
pub struct Shared {
    /// The port on the proxy [default: 37140]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1024..))]
    port: Option<u16>,
    #[command(flatten)]
    cluster: api::Args,
    #[command(flatten)]
    ssh: access::Args,
}

pub async fn run(command: &Command, verbose: bool) -> anyhow::Result<(Report, Done)> {
    let (Command::Up { shared, .. } | Command::Status { shared, .. } | Command::Down { shared, .. }) = command;
    let way = Way::ssh(shared.ssh.options()?, shared.ssh.wait_for_ssh);
    let api = Arc::new(Api::connect(&shared.cluster, &way).await?);
    let collector = Collector::new(way, Ok(api.clone()), Wanted::default(), verbose);
    let cluster = collector.read_cluster().await;
    let cluster =
        cluster.map_err(|reason| anyhow!("{reason}. `joinctl why NODE` checks a tunnel's legs without it"))?;
    let work = Work { collector: &collector, api: &api, cluster: &cluster, port: shared.port };
    Ok(match command {
        Command::Up { proxy, from, address, proxy_sshd, dry_run, .. } => {
            let report = work.up(proxy, from, *address, proxy_sshd.as_ref(), *dry_run).await?;
            (Report::new(vec![report]), Done::TunnelChecked)
        }
        Command::Status { proxy, from, .. } => {
            let mut reports = Vec::new();
            for (tunnel, proxy, _) in work.find(proxy.as_ref(), from.as_ref()).await? {
                reports.push(diagnose_tunnel(&look(&collector.visit(&proxy.into()), Some(&tunnel)).await));
            }
            (Report::new(reports), Done::TunnelChecked)
        }
        Command::Down { proxy, from, yes, .. } => {
            let found = work.find(Some(proxy), from.as_ref()).await?;
            let [(tunnel, proxy, from)] = &found[..] else {
                bail!("{} has {} tunnels; say which with --port", proxy.host, found.len())
            };
            (Report::new(vec![work.down(tunnel, proxy, from, *yes).await?]), Done::TunnelRemoved)
        }
    })
}

fn recorded(cluster: &Cluster, proxy: Option<&str>, port: Option<u16>) -> Vec<Tunnel> {
    let fits = |tunnel: &Tunnel| {
        proxy.is_none_or(|proxy| tunnel.is_on(proxy)) && port.is_none_or(|port| port == tunnel.listen.port())
    };
    cluster.tunnels().into_iter().filter(fits).collect()
}
