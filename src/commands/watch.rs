//! `joinctl watch`: diagnoses nodes as they fail.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use joinctl_controller::{AutoFix, Controller, PageAccess, WatchConfig};
use joinctl_engine::Transport;
use joinctl_engine::fleet::Access;
use tokio::net::TcpListener;

use super::confirm::TerminalConfirm;
use crate::flags::cluster::ClusterFlags;
use crate::flags::fleet::{FleetFlags, VaultFlags};
use crate::flags::pool::CloudLoginFlags;
use crate::flags::ssh::SshFlags;
use crate::interrupt;
use crate::terminal::Verbosity;

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve /metrics and /healthz, and to this machine alone the fleet page and the reports
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:9464")]
    listen: SocketAddr,
    /// Serve the fleet page and the reports to everyone who can reach --listen, with no authentication
    #[arg(long)]
    public_pages: bool,
    /// Approve serving certificates for the names and addresses that `add` recorded
    #[arg(long)]
    approve_csrs: bool,
    /// Apply the fixes of this grade [default: none]
    #[arg(long, value_name = "GRADE", value_parser = ["safe"])]
    fix: Option<String>,
    /// Also keep the pools at their size, autoscale them and repair them
    #[arg(long)]
    pools: bool,
    #[command(flatten)]
    cloud_login: CloudLoginFlags,
    /// How to reach the nodes, and which hosts ought to register; may be repeated
    #[arg(short, long, value_name = "FILE", allow_hyphen_values = true)]
    inventory: Vec<PathBuf>,
    #[command(flatten)]
    vault: VaultFlags,
    /// How long a host of the inventory may be without a Node
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = crate::flags::duration)]
    register_timeout: Duration,
    /// Use only the API server, even if there is an SSH key
    #[arg(long)]
    no_ssh: bool,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    ssh: SshFlags,
}

pub async fn run(args: &Args, verbosity: Verbosity) -> anyhow::Result<()> {
    let mut cx = super::context(verbosity, TerminalConfirm::default());
    let (auto_fix, access) =
        if args.fix.is_some() { (AutoFix::Safe, Access::Change) } else { (AutoFix::None, Access::Read) };
    let flags = FleetFlags { inventory: args.inventory.clone(), vault: args.vault.clone(), ..FleetFlags::default() };
    let fleet = flags.read(&[], access, &*cx.progress)?;
    let ssh = Transport::ssh(args.ssh.unattended_options()?, None);
    cx.api = Ok(args.cluster.connect(&ssh).await?);
    let has_key = args.ssh.has_credentials() || fleet.known.iter().any(|host| !host.overrides.keys.is_empty());
    let uses_ssh = has_key && !args.no_ssh;
    if uses_ssh {
        cx.transport = ssh;
    }
    let config = WatchConfig {
        fleet,
        pools: args.pools.then(|| args.cloud_login.pool_config(&args.ssh)).transpose()?,
        register_timeout: args.register_timeout,
        approves_csrs: args.approve_csrs,
        auto_fix,
        page_access: if args.public_pages { PageAccess::Public } else { PageAccess::Local },
    };
    let controller = Controller::new(cx.clone(), config).await?;
    let listener = TcpListener::bind(args.listen).await.with_context(|| format!("cannot listen on {}", args.listen))?;
    let means = if uses_ssh { "with SSH" } else { "from the API server alone" };
    tracing::info!("Watching {means}. {}", where_pages_are(args, listener.local_addr()?));
    interrupt::cancel_on_signal(&cx.cancel)?;
    Ok(controller.run(listener).await?)
}

fn where_pages_are(args: &Args, address: SocketAddr) -> String {
    match address.ip() {
        ip if args.public_pages || ip.is_loopback() => format!("The fleet page is at http://{address}/"),
        ip if ip.is_unspecified() => format!(
            "The fleet page is at http://localhost:{}/; other machines get only /metrics and /healthz",
            address.port()
        ),
        _ => format!("{address} serves only /metrics and /healthz; the pages need loopback or --public-pages"),
    }
}
