//! Reads Cluster API's and HyperShift's objects from a management cluster, and finds the ways into its workload clusters.

mod controllers;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use futures::stream::{self, StreamExt};
use joinctl_core::capi::{self, Lists, Workload};
use joinctl_core::facts::Fact;
use joinctl_core::facts::machine::{Lineage, Object, Reference};
use joinctl_reach::HeldKey;
use k8s_openapi::api::core::v1::Secret;
use serde_json::Value;

use self::controllers::Controllers;
use crate::api::{Api, ApiError, OrAbsent, Via, escape};

const CAPI: &str = "cluster.x-k8s.io";
const HYPERSHIFT: &str = "hypershift.openshift.io";

pub struct Management {
    api: Arc<Api>,
    lists: Lists,
    now: i64,
    controllers: Controllers,
    /// What Machines refer to, for a bundle.
    referred: RefCell<Vec<Value>>,
    /// A sentence for each kind of owner that could not be listed.
    pub gaps: Vec<String>,
}

impl Management {
    /// `only` is a namespace and a name, for a user whose rights end there.
    pub async fn read(api: Arc<Api>, only: Option<(&str, &str)>, now: i64) -> Result<Self, ApiError> {
        let within = only.map(|(namespace, _)| namespace);
        let (hosted_clusters, pools) = futures::try_join!(
            api.all_of(HYPERSHIFT, "HostedCluster", within),
            api.all_of(HYPERSHIFT, "NodePool", within)
        )?;
        let mut lists = Lists { hosted_clusters, pools, ..Lists::default() };
        let is_named =
            |hosted: &Workload| only.is_some_and(|(namespace, name)| hosted.title == format!("{namespace}/{name}"));
        let hosted = lists.workloads(now).into_iter().find(is_named);
        let within = hosted.as_ref().map(|hosted| hosted.namespace.as_str()).or(within);
        let all = |kind| api.all_of(CAPI, kind, within);
        (lists.clusters, lists.deployments, lists.sets, lists.machines) =
            futures::try_join!(all("Cluster"), all("MachineDeployment"), all("MachineSet"), all("Machine"))?;
        let mut gaps = Vec::new();
        let mut optional = async |group: &str, kind: &str| {
            let found = api.all_of(group, kind, within).await;
            found.map_err(|error| gaps.push(format!("{kind}s could not be listed: {error}."))).unwrap_or_default()
        };
        lists.machine_pools = optional(CAPI, "MachinePool").await;
        for (group, kind) in lists.control_plane_kinds() {
            lists.control_planes.extend(optional(&group, &kind).await);
        }
        Ok(Self { controllers: Controllers::new(api.clone()), api, lists, now, referred: RefCell::default(), gaps })
    }

    pub fn workloads(&self) -> Vec<Workload> {
        self.lists.workloads(self.now)
    }

    async fn secret(&self, namespace: &str, name: &str) -> Result<Option<BTreeMap<String, Vec<u8>>>, ApiError> {
        let path = format!("/api/v1/namespaces/{}/secrets/{}", escape(namespace), escape(name));
        let found = self.api.get::<Secret>(&path).await.or_absent()?;
        Ok(found.map(|secret| secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect()))
    }

    async fn secret_text(&self, namespace: &str, name: &str, key: &str) -> Fact<String> {
        let data = self.secret(namespace, name).await.map_err(|error| error.message)?;
        let bytes = data.ok_or(format!("there is no Secret {namespace}/{name}"))?.remove(key);
        Ok(String::from_utf8_lossy(&bytes.ok_or(format!("the Secret {namespace}/{name} has no {key}"))?).into_owned())
    }

    pub async fn enter(&self, workload: &Workload, via: Option<Via>) -> Fact<Arc<Api>> {
        let mut reasons = Vec::new();
        for (namespace, name, key) in workload.kubeconfig_secrets() {
            match self.secret_text(&namespace, &name, key).await {
                Ok(text) => {
                    let api = Api::of_workload(&text, &workload.title, via).await;
                    return api.map(Arc::new).map_err(|error| format!("the Secret {namespace}/{name}: {error:#}"));
                }
                Err(reason) => reasons.push(reason),
            }
        }
        Err(reasons.into_iter().next().unwrap_or_default())
    }

    /// HyperShift keeps the private key only if it made the pair itself.
    pub async fn ssh_key(&self, workload: &Workload) -> Option<HeldKey> {
        let hosted = workload.hosted.as_ref()?;
        let text = self.secret_text(&hosted.namespace, &hosted.ssh_key_name, "id_rsa").await.ok()?;
        Some(HeldKey { origin: format!("the Secret {}/{}", hosted.namespace, hosted.ssh_key_name), text: text.into() })
    }

    async fn referred(&self, namespace: &str, reference: Option<&Reference>) -> Option<Fact<Option<Object>>> {
        let Reference { group, kind, name } = reference?;
        let found = self.api.one_of(group, kind, namespace, name).await.map_err(|error| error.message);
        // A bootstrap config's spec holds files and commands, with any secret in them.
        let kept =
            |found: &Value| serde_json::json!({"kind": kind, "metadata": found["metadata"], "status": found["status"]});
        self.referred.borrow_mut().extend(found.iter().flatten().map(kept));
        Some(found.map(|found| found.map(|found| capi::object(kind, &found))))
    }

    /// Adds to each what its Machine refers to, and what the controllers say of it.
    pub async fn complete(&self, workload: &Workload, lineages: Vec<Lineage>) -> Vec<Lineage> {
        let one = async |mut lineage: Lineage| {
            if let Some(machine) = lineage.machine.clone() {
                let data = async {
                    let name = machine.data_name.as_ref().filter(|_| !machine.is_provisioned)?;
                    self.secret(&workload.namespace, name).await.ok().map(|data| data.is_some())
                };
                (lineage.bootstrap, lineage.infrastructure, lineage.has_data) = futures::join!(
                    self.referred(
                        &workload.namespace,
                        machine.bootstrap.as_ref().filter(|_| machine.data_name.is_none())
                    ),
                    self.referred(&workload.namespace, machine.infrastructure.as_ref()),
                    data
                );
            }
            self.controllers.add_to(workload, &mut lineage).await;
            if lineage.has_approver() && lineage.has_vm() {
                lineage.other_names = workload.names_besides(&lineage);
            }
            lineage
        };
        stream::iter(lineages).map(one).buffered(8).collect().await
    }

    /// For a bundle, by file name.
    pub fn objects(&self) -> Vec<(&'static str, Vec<Value>)> {
        let Lists { hosted_clusters, pools, clusters, deployments, sets, machines, .. } = &self.lists;
        let lists = [
            ("hostedclusters", hosted_clusters),
            ("nodepools", pools),
            ("clusters", clusters),
            ("machinedeployments", deployments),
            ("machinesets", sets),
            ("machines", machines),
            ("referred", &self.referred.borrow()),
        ];
        lists.into_iter().filter(|(_, list)| !list.is_empty()).map(|(name, list)| (name, list.clone())).collect()
    }

    /// For a bundle, by the Deployment's name.
    pub fn logs(&self) -> Vec<(String, Fact<String>)> {
        self.controllers.logs()
    }
}
