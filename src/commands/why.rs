//! `joinctl why`: gather, diagnose, and with `--fix`, mend.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{anyhow, ensure};
use joinctl_core::diagnose::{diagnose, survey};
use joinctl_core::facts::CloudUse;
use joinctl_core::report::{HostReport, Report, Status};
use joinctl_reach::Target;

use super::fix;
use super::sources::{MOST_IN_DEPTH, Sources};
use crate::collect::{Collector, SHARED_FOR};
use crate::fleet::{self, Machine};
use crate::{bundle, terminal};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    sources: Sources,
    /// Show each change that would mend a blocker, ask, apply it, and look again
    #[arg(long, conflicts_with = "cluster", help_heading = None)]
    fix: bool,
    /// With --fix, do not ask
    #[arg(short, long, requires = "fix", help_heading = None)]
    yes: bool,
    /// Diagnose from a bundle that `joinctl dump` saved
    #[arg(long, value_name = "BUNDLE", conflicts_with_all = ["fix", "local", "inventory", "cluster", "vm", "vantage", "link"], help_heading = None)]
    from: Option<PathBuf>,
}

pub async fn run(args: &Args, verbose: bool) -> anyhow::Result<Report> {
    if let Some(file) = &args.from {
        return replay(file, &args.sources.hosts);
    }
    ensure!(
        !args.fix || args.yes || terminal::can_ask(),
        "--fix asks first, and there is no terminal to ask on: pass --yes"
    );
    let is_whole = args.sources.is_whole_cluster();
    ensure!(!args.fix || !is_whole, "--fix changes only hosts that are named");
    let mut found = match args.fix {
        true => args.sources.open_to_fix(verbose).await?,
        false => args.sources.open(CloudUse::OnTrouble, verbose).await?,
    };
    let cluster = if is_whole { found.own.collector.recent_cluster(Duration::MAX).await.ok() } else { None };
    let mut hosts = Vec::new();
    if args.fix {
        for (collector, machine) in found.visits() {
            hosts.push(fix::mend(&collector.visit(machine), &found.intent, args.yes).await);
        }
        return Ok(Report::new(hosts));
    }
    if let Some(cluster) = cluster.as_ref().filter(|_| found.own.chosen.len() > MOST_IN_DEPTH) {
        let nodes: HashMap<_, _> = cluster.nodes().iter().map(|node| (&node.name, node)).collect();
        let glance = |machine: Machine| survey::at_a_glance(cluster, &machine.name, nodes.get(&machine.name).copied());
        hosts.extend(found.own.chosen.drain(..).map(glance));
    }
    found.share_peers();
    let look = async |(collector, machine): &(&Collector, &Machine)| {
        diagnose(&collector.visit(machine).look(collector.recent_cluster(SHARED_FOR), &found.intent).await)
    };
    hosts.extend(fleet::each(&found.visits(), found.parallel, look).await);
    let mut report = summarised(hosts, cluster.map(|cluster| cluster.nodes().len()));
    let sentences: Vec<String> = report.summary.into_iter().chain(found.summary).collect();
    report.summary = Some(sentences.join(" ")).filter(|summary| !summary.is_empty());
    Ok(report)
}

/// `nodes` is the cluster's size, when the whole of it was asked about.
fn summarised(mut hosts: Vec<HostReport>, nodes: Option<usize>) -> Report {
    let Some(nodes) = nodes else { return Report::new(hosts) };
    hosts.retain(|host| host.status != Status::Ready || !host.findings.is_empty());
    let tried = if nodes > MOST_IN_DEPTH { "" } else { " and kubelets" };
    let summary = format!(
        "Nodes: {nodes}. Needing attention: {}, judged by conditions, Leases, CSRs, pods{tried}. Name a node for the full check.",
        hosts.len()
    );
    Report { summary: Some(summary), ..Report::new(hosts) }
}

fn replay(file: &std::path::Path, named: &[Target]) -> anyhow::Result<Report> {
    let saved = bundle::read(file)?;
    let held = saved.hosts.iter().map(|facts| facts.target.as_str()).collect::<Vec<_>>().join(", ");
    let find = |target: &Target| {
        saved
            .hosts
            .iter()
            .find(|facts| facts.target == target.host)
            .ok_or_else(|| anyhow!("the bundle has no {}; it has: {held}", target.host))
    };
    let chosen = if named.is_empty() {
        saved.hosts.iter().collect()
    } else {
        named.iter().map(find).collect::<anyhow::Result<Vec<_>>>()?
    };
    Ok(summarised(chosen.into_iter().map(diagnose).collect(), saved.cluster_size.filter(|_| named.is_empty())))
}
