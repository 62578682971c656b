//! Turns a management cluster's Machines that have no working Node into hosts to look at.

use std::time::Duration;

use futures::future::FutureExt;
use futures::stream::{self, StreamExt};
use joinctl_core::platforms::capi::Workload;
use joinctl_model::facts::CloudUse;
use joinctl_model::facts::capi::CapiMachine;
use joinctl_reach::Target;

use super::{ClusterHosts, MAX_IN_DEPTH, Scope, Selection, survey};
use crate::capi::{ClusterName, ManagementCluster};
use crate::collect::Collector;
use crate::context::Context;
use crate::error::Error;
use crate::fleet::HostRef;

const CLUSTERS_AT_ONCE: usize = 8;
/// The user of the images that HyperShift boots.
const HOSTED_USER: &str = "core";

pub async fn add(scope: &Scope, selection: &mut Selection) -> Result<(), Error> {
    let own = &selection.own.collector;
    let cluster = own.recent_cluster(Duration::MAX).await.map_err(Error::ClusterUnreadable)?;
    let only = scope.workload_cluster.as_ref();
    let management = match ManagementCluster::read(own.context().require_api()?.clone(), only, cluster.now).await {
        Ok(management) => management,
        Err(error) if only.is_some() => {
            return Err(Error::ClusterUnreadable(format!("cannot read Cluster API's objects: {error}")));
        }
        Err(error) => {
            selection.notes.push(format!("Cluster API's objects could not be read: {error}."));
            return Ok(());
        }
    };
    selection.notes.extend(management.gaps.iter().cloned());
    let workloads = chosen(management.workloads(), only)?;
    let opening: Vec<_> = workloads.iter().map(|workload| open(scope, own, &management, workload).boxed()).collect();
    let (mut clusters, gaps): (Vec<ClusterHosts>, Vec<Option<String>>) =
        stream::iter(opening).buffered(CLUSTERS_AT_ONCE).unzip().boxed().await;

    let count: usize = clusters.iter().map(|cluster| cluster.hosts.len()).sum();
    if count > MAX_IN_DEPTH {
        selection.intent.cloud_use = CloudUse::Never;
        for host in clusters.iter_mut().flat_map(|cluster| &mut cluster.hosts) {
            host.login_obstacle = Some("too many Machines need attention; name it for the full check");
        }
    }
    if !workloads.is_empty() && scope.fleet.chosen.is_empty() {
        let machines = workloads.iter().flat_map(|workload| &workload.capi_machines);
        selection.notes.push(format!(
            "Workload clusters: {}. Machines: {}. Missing, or without a working Node: {count}.",
            workloads.len(),
            machines.filter(|machine| machine.machine.is_some()).count()
        ));
        selection.notes.extend(gaps.into_iter().flatten());
    }
    // A cluster that manages itself would show each such machine twice.
    let hosts = clusters.iter().flat_map(|cluster| &cluster.hosts);
    let objects = hosts.filter_map(|host| host.capi_machine.as_ref()?.machine.as_ref());
    let provider_ids: Vec<&String> = objects.map(|object| &object.provider_id).filter(|id| !id.is_empty()).collect();
    selection
        .own
        .hosts
        .retain(|host| cluster.node(&host.name).is_none_or(|node| !provider_ids.contains(&&node.provider_id)));
    selection.workloads = clusters;
    selection.management = Some(management);
    Ok(())
}

fn chosen(mut workloads: Vec<Workload>, only: Option<&ClusterName>) -> Result<Vec<Workload>, Error> {
    let Some(only) = only else { return Ok(workloads) };
    let titles: Vec<String> = workloads.iter().map(|workload| workload.title.clone()).collect();
    workloads.retain(|workload| workload.title == only.to_string());
    if workloads.is_empty() {
        let others = if titles.is_empty() { "none".to_owned() } else { titles.join(", ") };
        return Err(Error::Invalid(format!(
            "there is no Cluster or HostedCluster {only}; that namespace has {others}"
        )));
    }
    Ok(workloads)
}

/// Also returns why the workload cluster could not be read, if it could not.
async fn open(
    scope: &Scope,
    own: &Collector,
    management: &ManagementCluster,
    workload: &Workload,
) -> (ClusterHosts, Option<String>) {
    let api = management.connect(workload, scope.api_via.clone()).await;
    let mut options = own.options().clone();
    // The inventory is of the kubeconfig's own cluster.
    options.peers.known.clear();
    let collector = Collector::new(Context { api, ..own.context().clone() }, options);
    let unhealthy = survey::needing_attention(&collector).await;
    let cluster = if unhealthy.is_ok() { collector.recent_cluster(Duration::MAX).await.ok() } else { None };

    let named = &scope.fleet.chosen;
    let mut machines = workload.capi_machines.clone();
    if named.is_empty() {
        machines.retain(|machine| Workload::lacks_node(machine, cluster.as_deref().zip(unhealthy.as_deref().ok())));
    } else {
        machines.retain(|machine| named.iter().any(|host| host.name == machine.name()));
    }
    let machines = management.complete(workload, machines).await;
    let in_memory_key = if machines.is_empty() && named.is_empty() { None } else { management.ssh_key(workload).await };
    let mut hosts = hosts(scope, workload, machines);
    hosts.iter_mut().for_each(|host| host.overrides.in_memory_key.clone_from(&in_memory_key));
    let title = &workload.title;
    let gap = unhealthy
        .err()
        .map(|reason| format!("{title} was not read, so its Machines' conditions stand for its Nodes: {reason}."));
    (ClusterHosts { title: Some(title.clone()), collector, hosts }, gap)
}

/// The Machines, and then the named hosts that are not Machines.
fn hosts(scope: &Scope, workload: &Workload, machines: Vec<CapiMachine>) -> Vec<HostRef> {
    let usual_user = (workload.hosted.is_some() && !scope.has_ssh_user).then(|| HOSTED_USER.to_owned());
    let mut others: Vec<Target> = scope.fleet.chosen.iter().map(|host| host.target.clone()).collect();
    let mut hosts = Vec::new();
    for machine in machines {
        let named = others.iter().find(|target| target.host == machine.name());
        let user = named.and_then(|target| target.user.clone()).or(usual_user.clone());
        let addresses = scope.dialling_order(&machine.addresses("InternalIP"), &machine.addresses("ExternalIP"));
        let mut host = HostRef::at(machine.name(), user, &addresses);
        host.target.port = named.and_then(|target| target.port);
        if !machine.has_vm() || machine.is_deleting() {
            host.login_obstacle = Some("it has no running VM");
        }
        others.retain(|target| target.host != machine.name());
        hosts.push(HostRef { capi_machine: Some(machine.into()), ..host });
    }
    hosts.extend(others.into_iter().map(|target| Target { user: target.user.or(usual_user.clone()), ..target }.into()));
    hosts
}
