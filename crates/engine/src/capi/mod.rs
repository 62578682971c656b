//! Reads Cluster API's and HyperShift's objects from a management cluster, and the credentials of its workload clusters.

mod controllers;

use std::sync::Arc;

use futures::future::FutureExt;
use futures::stream::{self, StreamExt};
use joinctl_core::platforms::capi::{self, Lists, Workload};
use joinctl_model::facts::Fact;
use joinctl_model::facts::capi::{CapiMachine, Object, Reference};
use joinctl_reach::InMemoryKey;
use k8s_openapi::api::core::v1::Secret;
use parking_lot::Mutex;
use serde_json::{Value, json};

use self::controllers::Controllers;
use crate::api::{ApiClient, ApiError, ApiVia, Discovery};

const CAPI: &str = "cluster.x-k8s.io";
const HYPERSHIFT: &str = "hypershift.openshift.io";
const MACHINES_AT_ONCE: usize = 8;

/// A Cluster or a HostedCluster.
#[derive(Clone, Debug)]
pub struct ClusterName {
    pub namespace: String,
    pub name: String,
}

impl std::str::FromStr for ClusterName {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split('/').collect::<Vec<_>>()[..] {
            [namespace, name] if !namespace.is_empty() && !name.is_empty() => {
                Ok(Self { namespace: namespace.to_owned(), name: name.to_owned() })
            }
            _ => Err("write it as NAMESPACE/NAME"),
        }
    }
}

impl std::fmt::Display for ClusterName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

pub struct ManagementCluster {
    api: Arc<ApiClient>,
    discovery: Discovery,
    lists: Lists,
    now: i64,
    controllers: Controllers,
    /// What Machines refer to, for a bundle.
    referred: Mutex<Vec<Value>>,
    /// A sentence for each kind of owner that could not be listed.
    pub gaps: Vec<String>,
}

impl ManagementCluster {
    /// With `only`, nothing outside that cluster's namespaces is read, since the user's rights may end there.
    pub async fn read(api: Arc<ApiClient>, only: Option<&ClusterName>, now: i64) -> Result<Self, ApiError> {
        let discovery = Discovery::new(api.clone());
        let namespace = only.map(|only| only.namespace.as_str());
        let (hosted_clusters, pools) = futures::try_join!(
            discovery.list(HYPERSHIFT, "HostedCluster", namespace),
            discovery.list(HYPERSHIFT, "NodePool", namespace)
        )?;
        let mut lists = Lists { hosted_clusters, pools, ..Lists::default() };
        let title = only.map(ToString::to_string);
        let hosted = lists.workloads(now).into_iter().find(|hosted| Some(&hosted.title) == title.as_ref());
        let namespace = hosted.as_ref().map(|hosted| hosted.namespace.as_str()).or(namespace);
        (lists.clusters, lists.deployments, lists.sets, lists.machines) = futures::try_join!(
            discovery.list(CAPI, "Cluster", namespace),
            discovery.list(CAPI, "MachineDeployment", namespace),
            discovery.list(CAPI, "MachineSet", namespace),
            discovery.list(CAPI, "Machine", namespace)
        )?;
        let mut gaps = Vec::new();
        let mut or_gap = |kind: &str, listed: Result<Vec<Value>, ApiError>| {
            listed.map_err(|error| gaps.push(format!("{kind}s could not be listed: {error}."))).unwrap_or_default()
        };
        lists.machine_pools = or_gap("MachinePool", discovery.list(CAPI, "MachinePool", namespace).await);
        for (group, kind) in lists.control_plane_kinds() {
            lists.control_planes.extend(or_gap(&kind, discovery.list(&group, &kind, namespace).await));
        }
        let controllers = Controllers::new(api.clone());
        Ok(Self { api, discovery, lists, now, controllers, referred: Mutex::default(), gaps })
    }

    pub fn workloads(&self) -> Vec<Workload> {
        self.lists.workloads(self.now)
    }

    async fn secret_text(&self, namespace: &str, name: &str, key: &str) -> Fact<String> {
        let secret = self.api.namespaced::<Secret>(namespace).get_opt(name).await?;
        let data = secret.ok_or(format!("there is no Secret {namespace}/{name}"))?.data.unwrap_or_default();
        let value = data.get(key).ok_or(format!("the Secret {namespace}/{name} has no {key}"))?;
        Ok(String::from_utf8_lossy(&value.0).into_owned())
    }

    pub async fn connect(&self, workload: &Workload, via: Option<ApiVia>) -> Fact<Arc<ApiClient>> {
        let mut first_reason = None;
        for (namespace, name, key) in workload.kubeconfig_secrets() {
            match self.secret_text(&namespace, &name, key).await {
                Ok(text) => {
                    let api = ApiClient::from_secret(&text, &workload.title, via).await;
                    return api.map(Arc::new).map_err(|error| format!("the Secret {namespace}/{name}: {error:#}"));
                }
                Err(reason) => first_reason = first_reason.or(Some(reason)),
            }
        }
        Err(first_reason.unwrap_or_default())
    }

    /// HyperShift keeps the private key only if it made the pair itself.
    pub async fn ssh_key(&self, workload: &Workload) -> Option<InMemoryKey> {
        let hosted = workload.hosted.as_ref()?;
        let text = self.secret_text(&hosted.namespace, &hosted.ssh_key_name, "id_rsa").await.ok()?;
        Some(InMemoryKey {
            origin: format!("the Secret {}/{}", hosted.namespace, hosted.ssh_key_name),
            text: text.into(),
        })
    }

    async fn follow(&self, namespace: &str, reference: Option<&Reference>) -> Option<Fact<Option<Object>>> {
        let Reference { group, kind, name } = reference?;
        let found = self.discovery.get(group, kind, namespace, name).await.map_err(String::from);
        if let Ok(Some(object)) = &found {
            // A bootstrap config's spec holds files and commands, with any secret in them.
            self.referred
                .lock()
                .push(json!({"kind": kind, "metadata": object["metadata"], "status": object["status"]}));
        }
        Some(found.map(|found| found.map(|found| capi::object(kind, &found))))
    }

    async fn secret_exists(&self, namespace: &str, name: Option<&String>) -> Option<bool> {
        let secret = self.api.namespaced::<Secret>(namespace).get_opt(name?).await.ok()?;
        Some(secret.is_some())
    }

    async fn complete_one(&self, workload: &Workload, mut machine: CapiMachine) -> CapiMachine {
        if let Some(object) = machine.machine.clone() {
            let namespace = &workload.namespace;
            let bootstrap = object.bootstrap.as_ref().filter(|_| object.data_name.is_none());
            let data_secret = object.data_name.as_ref().filter(|_| !object.is_provisioned);
            (machine.bootstrap, machine.infrastructure, machine.has_data) = futures::join!(
                self.follow(namespace, bootstrap),
                self.follow(namespace, object.infrastructure.as_ref()),
                self.secret_exists(namespace, data_secret)
            );
        }
        self.controllers.add_to(workload, &mut machine).await;
        if machine.has_approver() && machine.has_vm() {
            machine.other_names = workload.names_besides(&machine);
        }
        machine
    }

    /// Adds to each what its Machine refers to, and what the controllers say of it.
    pub async fn complete(&self, workload: &Workload, machines: Vec<CapiMachine>) -> Vec<CapiMachine> {
        let reads = stream::iter(machines).map(|machine| self.complete_one(workload, machine).boxed());
        reads.buffered(MACHINES_AT_ONCE).collect().boxed().await
    }

    /// For a bundle, by file name.
    pub fn objects(&self) -> Vec<(&'static str, Vec<Value>)> {
        let Lists { hosted_clusters, pools, clusters, deployments, sets, machines, .. } = &self.lists;
        let referred = self.referred.lock();
        let lists = [
            ("hostedclusters", hosted_clusters),
            ("nodepools", pools),
            ("clusters", clusters),
            ("machinedeployments", deployments),
            ("machinesets", sets),
            ("machines", machines),
            ("referred", &referred),
        ];
        lists.into_iter().filter(|(_, list)| !list.is_empty()).map(|(name, list)| (name, list.clone())).collect()
    }

    /// For a bundle, by the Deployment's name.
    pub fn logs(&self) -> Vec<(String, Fact<String>)> {
        self.controllers.logs()
    }
}
