//! The probes of one node that go through the API server.

use futures::future::join_all;
use joinctl_model::facts::cluster::{Event, Pod, PodUsage};
use joinctl_model::facts::probe::KubeletReply;
use joinctl_reach::DIAL_TIMEOUT;
use k8s_openapi::api::core::v1::Event as EventObject;
use kube::api::{ListParams, LogParams};
use serde_json::Value;

use super::{ApiClient, ApiError, Objects, convert, pods_on};

const MAX_STUCK_PODS: usize = 10;

/// For anything that the API server fetches from a kubelet.
fn kubelet_reply(answer: Result<String, ApiError>) -> Result<KubeletReply, ApiError> {
    match answer {
        Ok(_) => Ok(KubeletReply::Answered),
        Err(ApiError::Timeout(waited)) => Ok(KubeletReply::Silent(waited.as_millis() as u64)),
        Err(ApiError::Status { code: 500.., message }) => Ok(KubeletReply::Failed(message)),
        Err(error) => Err(error),
    }
}

async fn events(objects: Objects<'_, EventObject>, selector: String) -> Vec<Event> {
    let listed = objects.list(&ListParams::default().fields(&selector)).await;
    listed.unwrap_or_default().into_iter().map(convert::event).collect()
}

impl ApiClient {
    pub(crate) async fn ping_kubelet(&self, node: &str) -> Result<KubeletReply, ApiError> {
        kubelet_reply(self.kubelet_text(node, "/healthz/ping", DIAL_TIMEOUT).await)
    }

    pub(crate) async fn ping_pod_log(&self, namespace: &str, name: &str) -> Result<KubeletReply, ApiError> {
        kubelet_reply(self.pod_log(namespace, name.to_owned(), LogParams::default(), DIAL_TIMEOUT).await)
    }

    /// A node's pods, with its own Events and the warnings of the pods that have no sandbox.
    pub(crate) async fn workload(&self, node: &str) -> Result<(Vec<Pod>, Vec<Event>), ApiError> {
        let on_node = pods_on(node);
        let of_node = events(self.all(), format!("involvedObject.kind=Node,involvedObject.name={node}"));
        let (pods, mut found) = futures::join!(self.pods(&on_node), of_node);
        let pods = pods?;
        let mut warnings = Vec::new();
        for pod in pods.iter().filter(|pod| !pod.has_sandbox && !pod.has_finished()).take(MAX_STUCK_PODS) {
            let selector = format!("type=Warning,involvedObject.uid={}", pod.uid);
            warnings.push(events(self.namespaced(&pod.namespace), selector));
        }
        found.extend(join_all(warnings).await.concat());
        Ok((pods, found))
    }

    pub async fn pod_usage(&self, node: &str) -> Result<Vec<PodUsage>, ApiError> {
        let text = self.kubelet_text(node, "/stats/summary?only_cpu_and_memory=true", DIAL_TIMEOUT).await?;
        let summary: Value = serde_json::from_str(&text)?;
        let usage = summary["pods"].as_array().into_iter().flatten().filter_map(|pod| {
            Some(PodUsage {
                pod: format!("{}/{}", pod["podRef"]["namespace"].as_str()?, pod["podRef"]["name"].as_str()?),
                millicores: pod["cpu"]["usageNanoCores"].as_u64()? / 1_000_000,
                memory_bytes: pod["memory"]["workingSetBytes"].as_u64().unwrap_or_default(),
            })
        });
        Ok(usage.collect())
    }

    /// The cluster's DNS pods, which every pod must be able to reach, or else any that run.
    pub(crate) async fn pods_to_dial(&self) -> Result<Vec<Pod>, ApiError> {
        let dns = self.pods(&ListParams::default().labels("k8s-app=kube-dns").limit(10)).await?;
        if !dns.is_empty() {
            return Ok(dns);
        }
        self.pods(&ListParams::default().fields("status.phase=Running,spec.hostNetwork=false").limit(20)).await
    }

    /// By their `app` or `k8s-app` label.
    pub(crate) async fn pods_of_app(&self, app: &str) -> Result<Vec<Pod>, ApiError> {
        let [first, second] = ["k8s-app", "app"].map(|label| ListParams::default().labels(&format!("{label}={app}")));
        let (mut pods, more) = futures::try_join!(self.pods(&first), self.pods(&second))?;
        pods.extend(more);
        pods.sort_by(|one, other| one.uid.cmp(&other.uid));
        pods.dedup_by(|one, other| one.uid == other.uid);
        Ok(pods)
    }
}
