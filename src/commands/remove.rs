//! `joinctl remove`: drain, reset, delete.

use std::time::Duration;

use anyhow::ensure;
use joinctl_core::plan::RemoveOptions;
use joinctl_engine::ops::RunMode;
use joinctl_engine::ops::remove::{self, RemoveConfig};
use joinctl_model::report::Report;
use joinctl_reach::Target;

use super::confirm::TerminalConfirm;
use crate::flags::DryRunFlag;
use crate::flags::cluster::ClusterFlags;
use crate::flags::drain::DrainFlags;
use crate::flags::fleet::FleetFlags;
use crate::flags::ssh::SshFlags;
use crate::interrupt;
use crate::terminal::{self, Verbosity};

#[derive(clap::Args)]
pub struct Args {
    /// [user@]host[:port], an ssh_config alias, or a Node's name
    #[arg(required_unless_present = "inventory", value_name = "HOST|NODE")]
    hosts: Vec<Target>,
    /// Do not ask first. It does not agree to losing pods or data
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    dry_run: DryRunFlag,
    /// Drain and delete the Node, and leave its machine as it is
    #[arg(long)]
    skip_reset: bool,
    /// How long to wait for pods to leave
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = crate::flags::duration)]
    drain_timeout: Duration,
    #[command(flatten)]
    drain: DrainFlags,
    #[command(flatten)]
    fleet: FleetFlags,
    #[command(flatten)]
    cluster: ClusterFlags,
    #[command(flatten)]
    ssh: SshFlags,
}

pub async fn run(args: &Args, verbosity: Verbosity) -> anyhow::Result<Report> {
    let mode = args.dry_run.mode();
    let asks = !args.yes && mode == RunMode::Apply;
    ensure!(!asks || terminal::can_ask(), "remove asks first, and there is no terminal to ask on: pass --yes");
    ensure!(
        args.fleet.limit.is_some() || !args.hosts.is_empty(),
        "remove does not take a whole inventory: say which of its hosts, with --limit"
    );
    ensure!(!asks || args.fleet.parallel.is_none(), "--parallel cannot ask about each host: pass --yes");
    let mut cx = super::context(verbosity, TerminalConfirm { assumes_yes: args.yes, ..TerminalConfirm::default() });
    let fleet = args.fleet.read_nodes(&args.hosts, mode, &*cx.progress)?;
    let config = RemoveConfig {
        options: RemoveOptions { skip_reset: args.skip_reset, consent: args.drain.consent() },
        mode,
        drain_timeout: args.drain_timeout,
        // By default one at a time, so that the pods of one have somewhere to go.
        parallel: args.fleet.parallel.map_or(1, usize::from),
        known_hosts: fleet.known,
    };
    super::connect(&mut cx, &args.ssh, &args.cluster).await?;
    interrupt::cancel_on_signal(&cx.cancel)?;
    Ok(super::report(remove::remove(&cx, &fleet.chosen, &config).await?))
}
