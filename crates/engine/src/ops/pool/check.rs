//! Finds out what can be known of a pool's template before a machine is made from it.

use std::net::IpAddr;
use std::time::Duration;

use futures::future::join_all;
use joinctl_core::pools::{Check, findings, preflight};
use joinctl_model::facts::cloud::{Vm, VmId};
use joinctl_model::facts::cluster::Cluster;
use joinctl_model::pool::{CloudTemplate, MachineSpec, Pool, PoolSpec, Quota};
use joinctl_model::report::{Finding, Severity};
use k8s_openapi::api::apps::v1::DaemonSet;

use super::hosts::check_hosts;
use super::session::{Session, cloud_finding, now};
use crate::api::needs;

const CLUSTER_MAX_AGE: Duration = Duration::from_secs(5);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(3);
const MAX_CONTROL_PLANES: usize = 3;

pub async fn check(session: &Session, pool: &Pool, spec: &PoolSpec) -> Check {
    let mut check = Check { at: now(), revision: Check::revision_of(pool, spec), ..Check::default() };
    if let Err(finding) = fill(session, &pool.name, spec, &mut check).await {
        check.obstacle = Some(*finding);
    }
    check
}

async fn fill(session: &Session, pool: &str, spec: &PoolSpec, check: &mut Check) -> Result<(), Box<Finding>> {
    let unfinished = |reason: String| Box::new(findings::unfinished(&format!("the pool {pool}"), &reason));
    if spec.autoscale.is_some() {
        let sets = session.api.all::<DaemonSet>().list_all().await;
        let sets = sets.map_err(|error| unfinished(format!("cannot list the DaemonSets: {error}")))?;
        check.daemon_sets = sets.iter().filter_map(needs::daemon_set).collect();
    }
    let Some(template) = spec.cloud() else {
        return check_hosts(spec).map_err(|fault| Box::new(findings::invalid_template(pool, &fault)));
    };
    let cloud = session.template(&template);
    let (preview, cluster) = futures::join!(cloud.preview(Duration::ZERO), session.cluster(CLUSTER_MAX_AGE));
    let preview = preview.map_err(|error| cloud_finding(&findings::cannot_grow(pool), &template, &error))?;
    let cluster = cluster.map_err(unfinished)?;
    check.account.clone_from(&preview.account);
    check.shape = Some(preview.shape.clone());
    check.quota = preview.quotas.iter().min_by_key(|quota| Quota::room(quota)).cloned();

    let trial = MachineSpec {
        pool: pool.to_owned(),
        node: spec.node.clone(),
        cloud: Some(template.clone()),
        ..MachineSpec::default()
    };
    preflight::first_boot(&cluster, pool, &trial, &preview, spec.join_timeout())?;
    let api_addresses = resolve_endpoint(&cluster).await;
    let control_planes = control_planes(session, &template, &cluster, &api_addresses).await;
    let (blockers, warnings): (Vec<_>, _) =
        preflight::network(pool, &cluster, &preview, &api_addresses, &control_planes)
            .into_iter()
            .partition(|finding| finding.severity == Severity::Blocker);
    check.warnings = warnings;
    blockers.into_iter().next().map_or(Ok(()), |finding| Err(Box::new(finding)))
}

async fn resolve_endpoint(cluster: &Cluster) -> Vec<IpAddr> {
    let lookup = tokio::net::lookup_host((cluster.endpoint_host().unwrap_or_default(), 0));
    let found = tokio::time::timeout(LOOKUP_TIMEOUT, lookup).await;
    found.into_iter().flatten().flatten().map(|socket| socket.ip()).collect()
}

/// Those that are VMs of the same cloud, and that this login can read.
async fn control_planes(
    session: &Session,
    template: &CloudTemplate,
    cluster: &Cluster,
    api_addresses: &[IpAddr],
) -> Vec<(VmId, Vm)> {
    let clouds = session.config.clouds.for_template(template);
    let dialled = cluster.nodes().iter().filter(|node| node.addresses().any(|own| api_addresses.contains(&own)));
    let ids = dialled.filter_map(|node| VmId::of_provider(&node.provider_id)).filter(|id| id.cloud == template.cloud());
    let ids: Vec<VmId> = ids.take(MAX_CONTROL_PLANES).collect();
    let vms = join_all(ids.iter().map(|id| clouds.vm(id))).await;
    ids.into_iter().zip(vms).filter_map(|(id, vm)| Some((id, vm.ok()?))).collect()
}
