//! `joinctl remove`: drain, reset, delete.

mod pipeline;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use joinctl_core::report::Report;
use joinctl_reach::Target;
use tokio::sync::Mutex;

use self::pipeline::Pipeline;
use super::drain_flags::DrainFlags;
use super::stopped_short;
use crate::api::{self, Api, Wanted, rights};
use crate::collect::{Collector, Way};
use crate::{access, fleet, interrupt, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// [user@]host[:port], an ssh_config alias, or a Node's name
    #[arg(required_unless_present = "inventory", value_name = "HOST|NODE")]
    hosts: Vec<Target>,
    /// Do not ask first. It does not agree to losing pods or data
    #[arg(short, long)]
    yes: bool,
    /// Print the steps, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Drain and delete the Node, and leave its machine as it is
    #[arg(long)]
    skip_reset: bool,
    /// How long to wait for pods to leave
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = crate::clock::duration)]
    drain_timeout: Duration,
    #[command(flatten)]
    drain: DrainFlags,
    #[command(flatten)]
    fleet: fleet::Args,
    #[command(flatten)]
    cluster: api::Args,
    #[command(flatten)]
    ssh: access::Args,
}

pub async fn run(args: &Args, verbose: bool) -> anyhow::Result<Report> {
    ensure!(
        args.yes || args.dry_run || terminal::can_ask(),
        "remove asks first, and there is no terminal to ask on: pass --yes"
    );
    ensure!(
        args.fleet.limit.is_some() || !args.hosts.is_empty(),
        "remove does not take a whole inventory: say which of its hosts, with --limit"
    );
    ensure!(
        args.fleet.parallel.is_none() || args.yes || args.dry_run,
        "--parallel cannot ask about each host: pass --yes"
    );
    let mut fleet = if args.dry_run { args.fleet.read_only(&args.hosts)? } else { args.fleet.read(&args.hosts)? };
    fleet.keep_nodes()?;
    let way = Way::ssh(args.ssh.options()?, args.ssh.wait_for_ssh);
    let wanted = Wanted { rights: [rights::TO_DELETE, rights::TO_DRAIN].concat(), ..Wanted::default() };
    let api = Api::connect(&args.cluster, &way).await?;
    let mut collector = Collector::new(way, Ok(Arc::new(api)), wanted, verbose);
    collector.peers.known = fleet.known;
    collector.api_timeout = args.drain_timeout;
    let lost = RefCell::new(None);
    let control_plane_turn = Mutex::new(());
    let interrupt = interrupt::listen()?;
    // By default one at a time, so that the pods of one have somewhere to go.
    let hosts = fleet::each(&fleet.chosen, args.fleet.parallel.map_or(1, usize::from), async |machine| {
        let visit = collector.visit(machine);
        Pipeline::new(args, &visit, interrupt.clone(), &control_plane_turn).run().await.unwrap_or_else(|error| {
            let report = stopped_short(&machine.name, &[], &error.to_string());
            lost.replace(Some(error));
            report
        })
    });
    let hosts = hosts.await;
    match lost.into_inner() {
        Some(error) if hosts.iter().all(|host| host.steps.is_empty()) => Err(error),
        _ => Ok(Report::new(hosts)),
    }
}
