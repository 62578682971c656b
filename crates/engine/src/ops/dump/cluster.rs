//! What a bundle holds of a cluster.

use std::time::Duration;

use joinctl_core::bundle::{Kind, Log};
use k8s_openapi::api::apps::v1::DaemonSet;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use kube::api::ListParams;

use super::objects;
use crate::api::{ApiClient, KUBE_SYSTEM, NODE_LEASES};
use crate::bundle::{Content, Item, ItemState, Missing};
use crate::capi::ManagementCluster;
use crate::ops::scope::ClusterHosts;

const MAX_OBJECTS: u32 = 2000;

#[derive(Clone, Copy)]
enum List {
    Nodes,
    Leases,
    Csrs,
    DaemonSets,
    SystemPods,
    Warnings,
}

const LISTS: [(&str, List); 6] = [
    ("nodes", List::Nodes),
    ("leases", List::Leases),
    ("csrs", List::Csrs),
    ("daemonsets", List::DaemonSets),
    ("kube-system-pods", List::SystemPods),
    ("warnings", List::Warnings),
];

async fn read(api: &ApiClient, list: List) -> Result<Content, Missing> {
    let first = ListParams::default().limit(MAX_OBJECTS);
    match list {
        List::Nodes => objects(Kind::Node, api.all::<Node>().list_all().await),
        List::Leases => objects(Kind::Lease, api.namespaced::<Lease>(NODE_LEASES).list_all().await),
        List::Csrs => objects(Kind::Csr, api.all::<CertificateSigningRequest>().list_all().await),
        List::DaemonSets => objects(Kind::DaemonSet, api.all::<DaemonSet>().list_all().await),
        List::SystemPods => objects(Kind::Pod, api.namespaced::<Pod>(KUBE_SYSTEM).list(&first).await),
        List::Warnings => objects(Kind::Event, api.all::<Event>().list(&first.fields("type=Warning")).await),
    }
}

fn file_name(name: &str) -> String {
    name.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_")
}

pub async fn items(ClusterHosts { title, collector, .. }: &ClusterHosts) -> Vec<Item> {
    let folder = title.as_ref().map_or_else(|| "cluster".to_owned(), |title| format!("workloads/{}", file_name(title)));
    let api = &collector.context().api;
    let cluster = collector.recent_cluster(Duration::MAX).await;
    let mut items = Vec::new();
    for (name, list) in LISTS {
        let content = match (api, &cluster) {
            (Err(reason), _) => Err(Missing(ItemState::Skipped, reason.clone())),
            (_, Err(reason)) => Err(Missing(ItemState::Failed, reason.clone())),
            (Ok(api), Ok(_)) => read(api, list).await,
        };
        items.push(Item { path: format!("{folder}/{name}.json"), content });
    }
    if let (Ok(api), Ok(cluster), Some(server)) = (api, &cluster, joinctl_core::platforms::management_server())
        && cluster.runs_management_server == Some(true)
    {
        let content =
            api.management_server_log(None).await.map(|log| Content::Log(Log::Service, log)).map_err(Missing::from);
        items.push(Item { path: format!("{folder}/{}", server.log_file), content });
    }
    items
}

pub fn management_items(management: &ManagementCluster) -> Vec<Item> {
    let objects = management.objects().into_iter().map(|(name, objects)| Item {
        path: format!("cluster-api/{name}.json"),
        content: Ok(Content::Objects(Kind::Machinery, objects)),
    });
    let logs = management.logs().into_iter().map(|(name, log)| Item {
        path: format!("cluster-api/{}.log", file_name(&name)),
        content: log.map(|log| Content::Log(Log::Service, log)).map_err(|reason| Missing(ItemState::Failed, reason)),
    });
    objects.chain(logs).collect()
}
