//! Pods: listing and evicting them, their logs, and a command run in one.

use std::time::Duration;

use futures::future::{FutureExt, try_join_all};
use joinctl_model::facts::Fact;
use joinctl_model::facts::cluster::Pod;
use k8s_openapi::api::core::v1::Pod as PodObject;
use kube::ResourceExt;
use kube::api::{AttachParams, EvictParams, ListParams, LogParams};
use tokio::io::AsyncReadExt;

use super::client::REQUEST_TIMEOUT;
use super::objects::only_uid;
use super::{ApiClient, ApiError, OrAbsent, convert};

const LOG_TIMEOUT: Duration = Duration::from_secs(6);
const EXEC_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_REPLICAS: usize = 3;
const MAX_LOG_BYTES: i64 = 8_000_000;
const MAX_EXEC_BYTES: u64 = 64 << 10;

pub fn pods_on(node: &str) -> ListParams {
    ListParams::default().fields(&format!("spec.nodeName={node}"))
}

/// The one that kubectl would take, else the one that controllers call `manager`, else the first.
pub(super) fn main_container(pod: &PodObject) -> Option<String> {
    let names = || pod.spec.iter().flat_map(|spec| &spec.containers).map(|container| &container.name);
    let annotated = pod.annotations().get("kubectl.kubernetes.io/default-container");
    annotated.or(names().find(|name| *name == "manager")).or(names().next()).cloned()
}

fn has_log(pod: &PodObject) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    phase != Some("Pending") && pod.metadata.deletion_timestamp.is_none()
}

impl ApiClient {
    /// In all namespaces.
    pub(crate) async fn pods(&self, params: &ListParams) -> Result<Vec<Pod>, ApiError> {
        Ok(self.all::<PodObject>().list(params).await?.into_iter().map(convert::pod).collect())
    }

    /// Evicts that very pod, and never a later one of its name. One that is gone is no error.
    pub(crate) async fn evict(&self, pod: &Pod) -> Result<(), ApiError> {
        let pods = self.namespaced::<PodObject>(&pod.namespace).api;
        let params = EvictParams { delete_options: Some(only_uid(&pod.uid)), ..EvictParams::default() };
        self.send(REQUEST_TIMEOUT, &|| pods.evict(&pod.name, &params).boxed()).await.or_absent().map(drop)
    }

    pub(super) async fn pod_log(
        &self,
        namespace: &str,
        name: String,
        params: LogParams,
        limit: Duration,
    ) -> Result<String, ApiError> {
        let pods = self.namespaced::<PodObject>(namespace).api;
        self.send(limit, &|| pods.logs(&name, &params).boxed()).await
    }

    /// The logs of the pods with these labels, one after the other. `window` says how far back to go.
    pub(crate) async fn logs(&self, namespace: &str, selector: &str, window: LogParams) -> Result<String, ApiError> {
        let pods = self.namespaced::<PodObject>(namespace).list(&ListParams::default().labels(selector)).await?;
        let mut logs = Vec::new();
        for pod in pods.iter().filter(|pod| has_log(pod)).take(MAX_REPLICAS) {
            let params =
                LogParams { container: main_container(pod), limit_bytes: Some(MAX_LOG_BYTES), ..window.clone() };
            logs.push(self.pod_log(namespace, pod.name_any(), params, LOG_TIMEOUT));
        }
        Ok(try_join_all(logs).await?.concat())
    }

    /// What a POSIX sh script printed.
    pub(crate) async fn exec(&self, namespace: &str, name: &str, script: &str, arguments: Vec<String>) -> Fact<String> {
        let pods = self.namespaced::<PodObject>(namespace);
        let container = main_container(&pods.get(name).await?);
        let params = AttachParams { container, ..AttachParams::default() }.stderr(false);
        let mut command = ["sh", "-c", script, "sh"].map(str::to_owned).to_vec();
        command.extend(arguments);
        let run = async {
            let mut process = pods.api.exec(name, command, &params).await?;
            let mut output = Vec::new();
            if let Some(stdout) = process.stdout() {
                // Output that was cut short lacks its last line, which the caller looks for.
                let _ = stdout.take(MAX_EXEC_BYTES).read_to_end(&mut output).await;
            }
            Ok(match process.take_status() {
                Some(status) if output.is_empty() => status.await.and_then(|status| status.message).unwrap_or_default(),
                _ => String::from_utf8_lossy(&output).into_owned(),
            })
        };
        self.send_once(EXEC_TIMEOUT, run.boxed()).await.map_err(|error| format!("exec in the pod: {error}"))
    }
}
