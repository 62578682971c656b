//! `joinctl add`: join hosts, or bring them up to date.

mod pipeline;
mod roll_back;
mod roll_out;

use std::sync::Arc;

use anyhow::{anyhow, ensure};
use joinctl_core::plan::request::{Request, Role};
use joinctl_core::report::{HostReport, Report, Status, StepState};
use joinctl_reach::Target;

pub(super) use self::pipeline::{Job, Pipeline};
use super::drain_flags::DrainFlags;
use super::egress_flags::EgressFlags;
use super::node_flags::NodeFlags;
use super::tunnel::ReturnProxyFlag;
use crate::api::{self, Api, Wanted, rights};
use crate::collect::{Collector, Way};
use crate::fleet::{self, Fleet};
use crate::supply::Supply;
use crate::{access, terminal};

#[derive(clap::Args)]
pub struct Args {
    /// [user@]host[:port], an ssh_config alias, or a Node's name
    #[arg(required_unless_present = "inventory", value_name = "HOST")]
    hosts: Vec<Target>,
    /// What to make of them [default: worker, or what the inventory's groups say]
    #[arg(long, value_enum)]
    role: Option<RoleFlag>,
    /// Drain and upgrade the nodes that are behind the control plane
    #[arg(long)]
    upgrade: bool,
    /// How many workers an upgrade takes out at a time
    #[arg(long, value_name = "N", default_value_t = 1, requires = "upgrade", value_parser = clap::value_parser!(u16).range(1..))]
    max_unavailable: u16,
    /// With --upgrade, do not ask before draining. It does not agree to losing pods or data
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    return_proxy: ReturnProxyFlag,
    #[command(flatten)]
    joining: Joining,
    #[command(flatten)]
    drain: DrainFlags,
    #[command(flatten)]
    cluster: api::Args,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RoleFlag {
    Worker,
    ControlPlane,
}

/// The flags that `create` takes too.
#[derive(clap::Args)]
pub struct Joining {
    /// Print the steps, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Stop at Ready, without proving that a pod starts and that the API server reaches the kubelet
    #[arg(long)]
    no_verify: bool,
    #[command(flatten)]
    pub fleet: fleet::Args,
    #[command(flatten)]
    pub node: NodeFlags,
    #[command(flatten)]
    egress: EgressFlags,
    /// Fetch packages and images here, and hand them to the hosts through SSH
    #[arg(long, conflicts_with = "http_proxy", help_heading = "Hosts without the internet")]
    offline: bool,
    #[command(flatten)]
    pub ssh: access::Args,
}

impl Joining {
    /// The hosts, and what the flags ask of each.
    pub fn read(&self, hosts: &[Target]) -> anyhow::Result<(Fleet, Request)> {
        let mut fleet = if self.dry_run { self.fleet.read_only(hosts)? } else { self.fleet.read(hosts)? };
        fleet.keep_nodes()?;
        let request = Request { egress: self.egress.egress(self.offline)?, ..self.node.request(!self.no_verify) };
        let count = fleet.chosen.len();
        ensure!(count == 1 || request.node_name.is_none(), "--node-name names one node, and there are {count} hosts");
        Ok((fleet, request))
    }
}

pub async fn run(args: &Args, verbose: bool) -> anyhow::Result<Report> {
    let Args { joining, .. } = args;
    ensure!(
        !args.upgrade || args.yes || joining.dry_run || terminal::can_ask(),
        "--upgrade asks before it drains, and there is no terminal to ask on: pass --yes"
    );
    let (fleet, flags) = joining.read(&args.hosts)?;
    let flags = Request { upgrade: args.upgrade, consent: args.drain.consent(), ..flags };
    let role = args.role.map(|role| if matches!(role, RoleFlag::Worker) { Role::Worker } else { Role::ControlPlane });
    let jobs = fleet
        .chosen
        .iter()
        .map(|machine| Ok(Job { machine: machine.clone(), request: machine.request(&flags, role)? }));
    let mut jobs = jobs.collect::<anyhow::Result<Vec<_>>>()?;

    let sets_labels = jobs.iter().any(|job| !job.request.labels.is_empty() || !job.request.taints.is_empty());
    let mut needed = [&rights::TO_MAKE_TOKENS[..], &rights::TO_JOIN].concat();
    needed.extend(rights::TO_VERIFY.iter().filter(|_| flags.verify));
    needed.extend(rights::TO_LABEL.iter().filter(|_| sets_labels && !args.upgrade));
    needed.extend(rights::TO_DRAIN.iter().filter(|_| args.upgrade));
    let way = Way::ssh(joining.ssh.options()?, joining.ssh.wait_for_ssh);
    let wanted = Wanted { rights: needed, approves: true, everything: false };
    let api = Api::connect(&args.cluster, &way).await?;
    let mut collector = Collector::new(way, Ok(Arc::new(api)), wanted, verbose);
    (collector.supply, collector.peers.known) = (Supply::new(&flags.egress)?, fleet.known);
    collector.api_timeout = joining.node.wait_timeout;

    let cluster = collector.read_cluster();
    if args.return_proxy.is_given() {
        let tunnel = args.return_proxy.tunnel(&*cluster.clone().await.map_err(|reason| anyhow!(reason))?).await?;
        jobs.iter_mut().for_each(|job| job.request.return_proxy.clone_from(&tunnel));
    }
    let pipeline = Pipeline::new(&collector, joining)?;
    let hosts = async { Ok(add_all(&pipeline, &jobs, fleet.parallel).await) };
    // Nothing has been changed by the time that the cluster turns out to be out of reach.
    let (mut hosts, _) = futures::try_join!(hosts, cluster).map_err(|reason| anyhow!(reason))?;
    if args.upgrade && !joining.dry_run {
        roll_out::run(args, &pipeline, &jobs, &mut hosts, fleet.parallel).await;
    }
    Ok(Report::new(hosts))
}

/// A firewall is opened to the nodes that exist, so those that joined side by side are then opened to each other.
pub(super) async fn add_all(pipeline: &Pipeline<'_>, jobs: &[Job], parallel: usize) -> Vec<HostReport> {
    let mut reports = fleet::each(jobs, parallel, async |job| pipeline.add(job, false).await).await;
    let did = |report: &HostReport, name: &str| {
        report.status == Status::Ready
            && report.steps.iter().any(|step| step.name == name && step.state == StepState::Done)
    };
    if reports.iter().filter(|report| did(report, "join")).count() > 1 {
        let (walled, reports): (Vec<_>, Vec<_>) =
            jobs.iter().zip(&mut reports).filter(|(_, report)| did(report, "firewall")).unzip();
        if !walled.is_empty() {
            pipeline.collector.forget_cluster();
        }
        for (report, again) in
            reports.into_iter().zip(fleet::each(&walled, parallel, async |job| pipeline.add(job, false).await).await)
        {
            *report =
                HostReport { steps: [&report.steps[..], &again.steps].concat(), notes: report.notes.clone(), ..again };
        }
    }
    reports
}
