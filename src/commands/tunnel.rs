//! `joinctl tunnel`.

use std::net::IpAddr;

use joinctl_engine::ops::tunnel::{self, TunnelConfig, TunnelSelector};
use joinctl_model::report::Report;
use joinctl_reach::Target;

use super::confirm::TerminalConfirm;
use crate::flags::DryRunFlag;
use crate::flags::cluster::ClusterFlags;
use crate::flags::ssh::SshFlags;
use crate::render::Operation;
use crate::terminal::Verbosity;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Set a tunnel up, or repair it; safe to repeat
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
        #[command(flatten)]
        dry_run: DryRunFlag,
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
        /// Do not ask, even if nodes use it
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
    cluster: ClusterFlags,
    #[command(flatten)]
    ssh: SshFlags,
}

pub async fn run(command: &Command, verbosity: Verbosity) -> anyhow::Result<(Report, Operation)> {
    let (Command::Up { shared, .. } | Command::Status { shared, .. } | Command::Down { shared, .. }) = command;
    let assumes_yes = matches!(command, Command::Down { yes: true, .. });
    let mut cx = super::context(verbosity, TerminalConfirm { assumes_yes, ..TerminalConfirm::default() });
    super::connect(&mut cx, &shared.ssh, &shared.cluster).await?;
    let port = shared.port;
    Ok(match command {
        Command::Up { proxy, from, address, proxy_sshd, dry_run, .. } => {
            let config = TunnelConfig {
                proxy: proxy.clone(),
                from: from.clone(),
                port,
                address: *address,
                sshd: proxy_sshd.clone(),
            };
            (super::report(vec![tunnel::up(&cx, &config, dry_run.mode()).await?]), Operation::CheckTunnel)
        }
        Command::Status { proxy, from, .. } => {
            let selector = TunnelSelector { proxy: proxy.clone(), from: from.clone(), port };
            (Report::new(tunnel::status(&cx, &selector).await?), Operation::CheckTunnel)
        }
        Command::Down { proxy, from, .. } => {
            let selector = TunnelSelector { proxy: Some(proxy.clone()), from: from.clone(), port };
            (super::report(vec![tunnel::down(&cx, &selector).await?]), Operation::RemoveTunnel)
        }
    })
}
