//! `joinctl watch`: diagnoses nodes as they fail.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};

use crate::api::{self, Api, Wanted};
use crate::collect::{Collector, Way};
use crate::watcher::{Settings, Watcher};
use crate::{access, fleet, interrupt, terminal};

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
    /// How to reach the nodes, and which hosts ought to register; may be repeated
    #[arg(short, long, value_name = "FILE", allow_hyphen_values = true)]
    inventory: Vec<PathBuf>,
    #[command(flatten)]
    vault: fleet::vault::Args,
    /// How long a host of the inventory may be without a Node
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = crate::clock::duration)]
    register_timeout: Duration,
    /// Use only the API server, though there is a key
    #[arg(long)]
    no_ssh: bool,
    #[command(flatten)]
    cluster: api::Args,
    #[command(flatten)]
    ssh: access::Args,
}

pub async fn run(args: &Args, verbose: bool) -> anyhow::Result<()> {
    let listed = fleet::Args { inventory: args.inventory.clone(), vault: args.vault.clone(), ..fleet::Args::default() };
    let fleet = if args.fix.is_some() { listed.read(&[])? } else { listed.read_only(&[])? };
    let ssh = Way::ssh(args.ssh.unattended_options()?, None);
    let api = Arc::new(Api::connect(&args.cluster, &ssh).await?);
    api.get::<serde_json::Value>("/api/v1/nodes?limit=1")
        .await
        .map_err(|error| anyhow!("cannot list the Nodes: {error}"))?;
    let has_key = args.ssh.has_credentials() || fleet.known.iter().any(|machine| !machine.detour.keys.is_empty());
    let uses_ssh = has_key && !args.no_ssh;
    let wanted = Wanted { everything: true, ..Wanted::default() };
    let mut collector = Collector::new(if uses_ssh { ssh } else { Way::Nowhere }, Ok(api.clone()), wanted, verbose);
    collector.peers.known.clone_from(&fleet.known);
    let listener = tokio::net::TcpListener::bind(args.listen)
        .await
        .with_context(|| format!("cannot listen on {}", args.listen))?;
    let means = if uses_ssh { "with SSH" } else { "from the API server alone" };
    terminal::say(format!("Watching {means}. {}", where_pages_are(args, listener.local_addr()?)));
    let settings = Settings {
        approves: args.approve_csrs,
        fixes: args.fix.is_some(),
        has_public_pages: args.public_pages,
        register_timeout: args.register_timeout,
        fleet,
    };
    Watcher::new(collector, api, settings)?.run(listener, interrupt::listen()?).await;
    Ok(())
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
