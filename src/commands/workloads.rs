//! Turns a management cluster's Machines that have no working Node into machines to look at.

use std::time::Duration;

use anyhow::{anyhow, bail};
use futures::stream::{self, StreamExt};
use joinctl_core::capi::Workload;
use joinctl_core::facts::CloudUse;
use joinctl_core::facts::machine::Lineage;
use joinctl_reach::Target;

use super::sources::{Found, MOST_IN_DEPTH, Part, Sources, needing_attention};
use crate::collect::{Collector, Way};
use crate::fleet::Machine;
use crate::machines::Management;

pub async fn add(sources: &Sources, ssh: &Way, found: &mut Found) -> anyhow::Result<()> {
    let own = &found.own.collector;
    let cluster = own.recent_cluster(Duration::MAX).await.map_err(|reason| anyhow!(reason))?;
    let only = sources.platforms.cluster.as_ref().map(|(namespace, name)| (namespace.as_str(), name.as_str()));
    let management = match Management::read(own.api.clone().map_err(|reason| anyhow!(reason))?, only, cluster.now).await
    {
        Ok(management) => management,
        Err(error) if only.is_some() => bail!("cannot read Cluster API's objects: {error}"),
        Err(error) => {
            found.summary.push(format!("Cluster API's objects could not be read: {error}."));
            return Ok(());
        }
    };
    found.summary.extend(management.gaps.iter().cloned());
    let mut workloads = management.workloads();
    if let Some((namespace, name)) = only {
        let titles: Vec<String> = workloads.iter().map(|workload| workload.title.clone()).collect();
        workloads.retain(|workload| workload.title == format!("{namespace}/{name}"));
        if workloads.is_empty() {
            let others = if titles.is_empty() { "none".to_owned() } else { titles.join(", ") };
            bail!("there is no Cluster or HostedCluster {namespace}/{name}; that namespace has {others}");
        }
    }
    let opened = workloads.iter().map(|workload| open(sources, ssh, own, &management, workload));
    let (mut parts, unseen): (Vec<Part>, Vec<Option<String>>) = stream::iter(opened).buffered(8).unzip().await;
    let entries: usize = parts.iter().map(|part| part.chosen.len()).sum();
    if entries > MOST_IN_DEPTH {
        found.intent.cloud_use = CloudUse::Never;
        for machine in parts.iter_mut().flat_map(|part| &mut part.chosen) {
            machine.is_left_alone = Some("too many Machines need attention; name it for the full check");
        }
    }
    if !workloads.is_empty() && sources.hosts.is_empty() {
        let machines =
            workloads.iter().flat_map(|workload| &workload.lineages).filter(|lineage| lineage.machine.is_some());
        let (machines, clusters) = (machines.count(), workloads.len());
        found.summary.push(format!(
            "Workload clusters: {clusters}. Machines: {machines}. Missing, or without a working Node: {entries}."
        ));
        found.summary.extend(unseen.into_iter().flatten());
    }
    // A cluster that manages itself would show each such machine twice.
    let machines =
        parts.iter().flat_map(|part| &part.chosen).filter_map(|machine| machine.lineage.as_ref()?.machine.as_ref());
    let provided: Vec<&String> = machines.map(|machine| &machine.provider_id).filter(|id| !id.is_empty()).collect();
    found
        .own
        .chosen
        .retain(|machine| cluster.node(&machine.name).is_none_or(|node| !provided.contains(&&node.provider_id)));
    (found.workloads, found.management) = (parts, Some(management));
    Ok(())
}

/// Also returns why the workload cluster could not be read, if it could not.
async fn open(
    sources: &Sources,
    ssh: &Way,
    own: &Collector,
    management: &Management,
    workload: &Workload,
) -> (Part, Option<String>) {
    let via = sources.cluster.api_via.clone().and_then(|target| ssh.via(&target.into()));
    let mut collector =
        Collector::new(own.way.clone(), management.enter(workload, via).await, own.wanted.clone(), own.verbose);
    collector.platforms.clone_from(&own.platforms);
    collector.peers.are_left_alone = own.peers.are_left_alone;
    let unwell = needing_attention(&collector).await.map_err(|error| error.to_string());
    let cluster = if unwell.is_ok() { collector.recent_cluster(Duration::MAX).await.ok() } else { None };
    let seen = cluster.as_deref().zip(unwell.as_deref().ok());
    let is_chosen = |lineage: &&Lineage| match &sources.hosts[..] {
        [] => Workload::lacks_node(lineage, seen),
        named => named.iter().any(|target| target.host == lineage.name()),
    };
    let lineages = management.complete(workload, workload.lineages.iter().filter(is_chosen).cloned().collect()).await;
    let held_key =
        if lineages.is_empty() && sources.hosts.is_empty() { None } else { management.ssh_key(workload).await };
    let usual_user = (workload.hosted.is_some() && !sources.ssh.names_user()).then(|| "core".to_owned());
    let others = sources.hosts.iter().filter(|target| lineages.iter().all(|lineage| lineage.name() != target.host));
    let others: Vec<Machine> = others
        .map(|target| Target { user: target.user.clone().or(usual_user.clone()), ..target.clone() }.into())
        .collect();
    let machines = lineages.into_iter().map(|lineage| {
        let named = sources.hosts.iter().find(|target| target.host == lineage.name());
        let addresses = sources.in_dialling_order(lineage.addresses("InternalIP"), lineage.addresses("ExternalIP"));
        let user = named.and_then(|target| target.user.clone()).or(usual_user.clone());
        let mut machine = Machine::at(lineage.name(), user, &addresses);
        machine.target.port = named.and_then(|target| target.port);
        if !lineage.has_vm() || lineage.is_deleting() {
            machine.is_left_alone = Some("it has no running VM");
        }
        Machine { lineage: Some(lineage.into()), ..machine }
    });
    let mut chosen: Vec<Machine> = machines.chain(others).collect();
    chosen.iter_mut().for_each(|machine| machine.detour.held_key.clone_from(&held_key));
    let unseen = unwell.err().map(|reason| {
        format!("{} was not read, so its Machines' conditions stand for its Nodes: {reason}.", workload.title)
    });
    (Part { title: workload.title.clone(), collector, chosen }, unseen)
}
