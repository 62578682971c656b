//! The Deployments of the controllers that turn a Machine into a Node, and their logs. Each is read once.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;
use joinctl_core::platforms::capi::{self, Workload};
use joinctl_model::facts::Fact;
use joinctl_model::facts::capi::{CapiMachine, Controller, ControllerRole, Reference};
use k8s_openapi::api::apps::v1::Deployment;
use kube::ResourceExt;
use kube::api::{ListParams, LogParams};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::api::ApiClient;

const PROVIDER_LABEL: &str = "cluster.x-k8s.io/provider";
const LOG_LINES: i64 = 5000;
const OF_HOSTED_CLUSTER: [(&str, ControllerRole); 4] = [
    ("cluster-api", ControllerRole::Core),
    ("capi-provider", ControllerRole::Provider),
    ("ignition-server", ControllerRole::Ignition),
    ("machine-approver", ControllerRole::Approver),
];

type Cache<T> = Mutex<BTreeMap<String, Arc<OnceCell<Fact<Arc<T>>>>>>;

pub struct Controllers {
    api: Arc<ApiClient>,
    lists: Cache<Vec<Deployment>>,
    logs: Cache<String>,
}

async fn read_once<T>(cache: &Cache<T>, key: &str, read: impl Future<Output = Fact<T>>) -> Fact<Arc<T>> {
    let cell = cache.lock().entry(key.to_owned()).or_default().clone();
    cell.get_or_init(|| async { read.await.map(Arc::new) }).await.clone()
}

fn provider_label(deployment: &Deployment) -> Option<&str> {
    deployment.labels().get(PROVIDER_LABEL).map(String::as_str)
}

/// Among the providers whose label has this prefix, the one whose name the kind starts with, or else the only one.
fn provider<'a>(all: &'a [Deployment], prefix: &str, reference: Option<&Reference>) -> Option<&'a Deployment> {
    let kind = reference?.kind.to_lowercase();
    let name = |deployment: &'a Deployment| provider_label(deployment)?.strip_prefix(prefix);
    let mut candidates: Vec<&Deployment> = all.iter().filter(|deployment| name(deployment).is_some()).collect();
    if candidates.len() > 1 {
        candidates.retain(|deployment| name(deployment).is_some_and(|name| kind.starts_with(name)));
    }
    // Azure's provider brings a second Deployment, its service operator.
    candidates.into_iter().min_by_key(|deployment| !deployment.name_any().starts_with("cap"))
}

fn named<'a>(all: &'a [Deployment], name: &str) -> Option<&'a Deployment> {
    all.iter().find(|deployment| deployment.name_any() == name)
}

impl Controllers {
    pub fn new(api: Arc<ApiClient>) -> Self {
        Self { api, lists: Cache::default(), logs: Cache::default() }
    }

    /// Those of one namespace, or else Cluster API's providers in all.
    async fn list(&self, namespace: Option<&str>, gaps: &mut Vec<(String, String)>) -> Arc<Vec<Deployment>> {
        let read = async {
            Ok(match namespace {
                Some(namespace) => self.api.namespaced(namespace).list_all().await?,
                None => self.api.all().list(&ListParams::default().labels(PROVIDER_LABEL)).await?,
            })
        };
        let listed = read_once(&self.lists, namespace.unwrap_or_default(), read).await;
        listed.map_err(|reason| gaps.push(("the controllers".to_owned(), reason))).unwrap_or_default()
    }

    pub async fn add_to(&self, workload: &Workload, machine: &mut CapiMachine) {
        let mut found: Vec<(ControllerRole, Option<Deployment>)> = Vec::new();
        if workload.hosted.is_some() {
            let own = self.list(Some(&workload.namespace), &mut machine.gaps).await;
            let operators = self.list(Some("hypershift"), &mut machine.gaps).await;
            found.extend(OF_HOSTED_CLUSTER.map(|(name, role)| (role, named(&own, name).cloned())));
            found.push((ControllerRole::HyperShift, named(&operators, "operator").cloned()));
        } else {
            let all = self.list(None, &mut machine.gaps).await;
            let core = all.iter().find(|deployment| provider_label(deployment) == Some("cluster-api"));
            let bootstrap = machine.machine.as_ref().and_then(|object| object.bootstrap.as_ref());
            let infrastructure = machine.machine.as_ref().and_then(|object| object.infrastructure.as_ref());
            found.push((ControllerRole::Core, core.cloned()));
            found.push((ControllerRole::Bootstrap, provider(&all, "bootstrap-", bootstrap).cloned()));
            found.push((ControllerRole::Provider, provider(&all, "infrastructure-", infrastructure).cloned()));
        }
        let names = machine.names();
        let reads: Vec<_> = found
            .iter()
            .filter_map(|(role, deployment)| Some(self.describe(*role, deployment.as_ref()?, &names)))
            .collect();
        machine.controllers = join_all(reads).await;
    }

    async fn read_log(&self, namespace: &str, deployment: &Deployment) -> Fact<String> {
        let labels = deployment.spec.as_ref().and_then(|spec| spec.selector.match_labels.clone()).unwrap_or_default();
        let selector: Vec<String> = labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        if selector.is_empty() {
            return Err("its pods are not chosen by plain labels".to_owned());
        }
        let window = LogParams { tail_lines: Some(LOG_LINES), ..LogParams::default() };
        Ok(self.api.logs(namespace, &selector.join(","), window).await?)
    }

    async fn describe(&self, role: ControllerRole, deployment: &Deployment, names: &[String]) -> Controller {
        let namespace = deployment.namespace().unwrap_or_default();
        let name = format!("{namespace}/{}", deployment.name_any());
        let log = read_once(&self.logs, &name, self.read_log(&namespace, deployment)).await;
        let wanted = deployment.spec.as_ref().and_then(|spec| spec.replicas).unwrap_or(1);
        let ready = deployment.status.as_ref().and_then(|status| status.ready_replicas).unwrap_or_default();
        Controller {
            role,
            name,
            changed: capi::availability_changed(&serde_json::json!(deployment)),
            wanted: wanted.unsigned_abs().into(),
            ready: ready.unsigned_abs().into(),
            log: log.map(|log| capi::log_lines(&log, names)),
        }
    }

    pub fn logs(&self) -> Vec<(String, Fact<String>)> {
        let logs = self.logs.lock();
        logs.iter()
            .filter_map(|(name, log)| Some((name.clone(), log.get()?.clone().map(Arc::unwrap_or_clone))))
            .collect()
    }
}
