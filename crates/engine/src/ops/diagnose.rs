//! Says why machines are not, or would not be, working nodes. It changes nothing.

use std::collections::HashMap;
use std::time::Duration;

use futures::future::FutureExt;
use joinctl_core::diagnose::{self, survey};
use joinctl_model::facts::{CloudUse, Facts};
use joinctl_model::report::{HostReport, Report, Status};

use super::scope::{MAX_IN_DEPTH, Scope, Selection};
use crate::batch;
use crate::bundle::Saved;
use crate::collect::SHARED_FOR;
use crate::context::Context;
use crate::error::Error;

pub async fn diagnose(cx: &Context, scope: &Scope) -> Result<Report, Error> {
    cx.unless_cancelled(run(cx, scope).boxed()).await?
}

async fn run(cx: &Context, scope: &Scope) -> Result<Report, Error> {
    let mut selection = Selection::open(cx, scope, CloudUse::OnTrouble, SHARED_FOR).await?;
    let mut reports = Vec::new();
    let mut cluster_size = None;
    if scope.is_whole_cluster()
        && let Ok(cluster) = selection.own.collector.recent_cluster(Duration::MAX).await
    {
        cluster_size = Some(cluster.nodes().len());
        if selection.own.hosts.len() > MAX_IN_DEPTH {
            let nodes: HashMap<_, _> = cluster.nodes().iter().map(|node| (&node.name, node)).collect();
            for host in selection.own.hosts.drain(..) {
                reports.push(survey::at_a_glance(&cluster, &host.name, nodes.get(&host.name).copied()));
            }
        }
    }
    let hosts = selection.hosts();
    let intent = &selection.intent;
    let diagnosed = batch::run(&*cx.progress, &hosts, scope.parallel, |(collector, host)| {
        Box::pin(async move {
            diagnose::diagnose(&collector.host(host).collect(collector.recent_cluster(SHARED_FOR), intent).await)
        })
    });
    reports.extend(diagnosed.await);
    Ok(report(reports, cluster_size, selection.notes))
}

/// From a bundle: the hosts that are named, or else all of them.
pub fn replay(saved: &Saved, names: &[String]) -> Result<Report, Error> {
    if names.is_empty() {
        return Ok(report(saved.hosts.iter().map(diagnose::diagnose).collect(), saved.cluster_size, Vec::new()));
    }
    let find = |name: &String| -> Result<&Facts, Error> {
        saved.hosts.iter().find(|facts| facts.target == *name).ok_or_else(|| {
            let held: Vec<&str> = saved.hosts.iter().map(|facts| facts.target.as_str()).collect();
            Error::Invalid(format!("the bundle has no {name}; it has: {}", held.join(", ")))
        })
    };
    let reports = names.iter().map(|name| find(name).map(diagnose::diagnose));
    Ok(Report::new(reports.collect::<Result<_, _>>()?))
}

/// `cluster_size` is given when the whole cluster was asked about.
fn report(mut hosts: Vec<HostReport>, cluster_size: Option<usize>, mut notes: Vec<String>) -> Report {
    if let Some(nodes) = cluster_size {
        hosts.retain(|host| host.status != Status::Ready || !host.findings.is_empty());
        let sources = if nodes > MAX_IN_DEPTH { "CSRs and pods" } else { "CSRs, pods and kubelets" };
        let count = hosts.len();
        let summary = format!(
            "Nodes: {nodes}. Needing attention: {count}, judged by conditions, Leases, {sources}. Name a node for the full check."
        );
        notes.insert(0, summary);
    }
    Report { summary: (!notes.is_empty()).then(|| notes.join(" ")), ..Report::new(hosts) }
}
