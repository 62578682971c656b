//! `joinctl remove`: drain, reset, delete.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use joinctl_core::facts::{Intent, Purpose};
use joinctl_core::plan::{self, Removal};
use joinctl_core::report::{HostReport, Report, StepState};
use joinctl_reach::Target;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep};

use super::stopped_short;
use crate::api::{self, Api, Wanted, rights};
use crate::collect::{Collector, Visit, Way};
use crate::runner::Runner;
use crate::{access, fleet, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// [user@]host[:port], an ssh_config alias, or a Node's name
    #[arg(required_unless_present = "inventory", value_name = "HOST|NODE")]
    hosts: Vec<Target>,
    /// Do not ask first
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
    let mut fleet = args.fleet.read(&args.hosts)?;
    fleet.keep_nodes()?;
    let way = Way::ssh(args.ssh.options()?, args.ssh.wait_for_ssh);
    let wanted = Wanted { rights: [rights::TO_DELETE, rights::TO_DRAIN].concat(), ..Wanted::default() };
    let api = Api::connect(&args.cluster, &way).await?;
    let mut collector = Collector::new(way, Ok(Arc::new(api)), wanted, verbose);
    collector.peers.known = fleet.known;
    let (lost, etcd_turn) = (RefCell::new(None), Mutex::new(()));
    // By default one at a time, so that the pods of one have somewhere to go.
    let hosts = fleet::each(&fleet.chosen, args.fleet.parallel.map_or(1, usize::from), async |machine| {
        remove(args, &collector.visit(machine), &etcd_turn).await.unwrap_or_else(|error| {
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

async fn remove(args: &Args, visit: &Visit<'_>, etcd_turn: &Mutex<()>) -> anyhow::Result<HostReport> {
    let (host, mut turn) = (&visit.machine.name, None);
    let started = Instant::now();
    let (facts, context, plan, report, losses) = loop {
        let looked_at = Instant::now();
        let facts = visit.look_again(&Intent { purpose: Purpose::Remove, ..Intent::default() }).await;
        let context = facts.cluster.as_ref().map_err(|reason| anyhow!("{reason}"))?.context.clone();
        match plan::remove(&facts, args.skip_reset) {
            Removal::Wait(patience, _) if looked_at < started + patience => {
                visit.progress.waiting("it cannot be reached; waiting to see whether its kubelet is still in touch")
            }
            Removal::Refuse(report) | Removal::Wait(_, report) => return Ok(report),
            // Quorum is judged only while no other member is leaving.
            Removal::Proceed(plan, ..) if turn.is_none() && plan.steps().any(|step| step.name == "etcd-leave") => {
                turn = Some(etcd_turn.lock().await);
                continue;
            }
            Removal::Proceed(plan, report, losses) => break (facts, context, plan, report, losses),
        }
        sleep(Duration::from_secs(2)).await;
    };
    if args.dry_run || plan.is_empty() {
        return Ok(HostReport {
            steps: plan.steps().map(|step| step.report(StepState::Planned)).collect(),
            notes: losses,
            ..report
        });
    }
    if !args.yes {
        let lines = plan.steps().map(|step| step.title.clone()).chain(losses.iter().map(|loss| format!("! {loss}")));
        let question = format!(
            "{}Remove {} from {context}?",
            lines.map(|line| format!("  {line}\n")).collect::<String>(),
            plan.node
        );
        if !terminal::confirm(question).await {
            return Ok(stopped_short(host, &[], "the answer was no"));
        }
    }
    let runner = match Runner::begin(visit, &facts, &plan, args.drain_timeout).await {
        Ok(Some(runner)) => runner,
        Ok(None) => return Ok(stopped_short(host, &[], "another run of joinctl is at work on it")),
        Err(failure) => return Ok(stopped_short(host, &[], &failure.to_string())),
    };
    let outcome = runner.apply().await;
    let (steps, _) = runner.finish(outcome.is_ok()).await;
    Ok(match outcome {
        Ok(()) => HostReport { steps, ..report },
        Err(failure) => {
            let notes = vec![format!("It stays cordoned. To keep it after all: kubectl uncordon {}", plan.node)];
            HostReport {
                node: report.node,
                notes,
                steps: steps.clone(),
                ..stopped_short(host, &steps, &failure.to_string())
            }
        }
    })
}
