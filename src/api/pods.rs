//! What is inside pods: their logs, and a command run in one.

use std::time::Duration;

use futures::future::try_join_all;
use joinctl_core::facts::question::Answer;
use joinctl_core::rancher;
use k8s_openapi::api::core::v1::Pod;
use kube::api::AttachParams;
use serde_json::Value;
use tokio::io::AsyncReadExt;

use super::{Api, ApiError, escape, pod_path};

const LOG_TIME: Duration = Duration::from_secs(6);
const EXEC_TIME: Duration = Duration::from_secs(15);
const MOST_REPLICAS: usize = 3;

/// The one that kubectl would take, else the one that controllers call `manager`, else the first.
fn main_container(pod: &Value) -> &str {
    let names = || pod["spec"]["containers"].as_array().into_iter().flatten().filter_map(|one| one["name"].as_str());
    let noted = pod["metadata"]["annotations"]["kubectl.kubernetes.io/default-container"].as_str();
    noted.or(names().find(|name| *name == "manager")).or(names().next()).unwrap_or_default()
}

impl Api {
    /// The recent log of each pod with these labels.
    pub async fn logs(&self, namespace: &str, selector: &str, window: &str) -> Result<String, ApiError> {
        let list = format!("/api/v1/namespaces/{}/pods?labelSelector={}", escape(namespace), escape(selector));
        let mut pods: Vec<Value> = self.list(&list).await?;
        pods.retain(|pod| pod["status"]["phase"] != "Pending" && pod["metadata"]["deletionTimestamp"].is_null());
        let logs = pods.iter().take(MOST_REPLICAS).map(async |pod| {
            let path = pod_path(namespace, pod["metadata"]["name"].as_str().unwrap_or_default());
            self.text(
                &format!("{path}/log?container={}&{window}&limitBytes=8000000", escape(main_container(pod))),
                LOG_TIME,
            )
            .await
        });
        Ok(try_join_all(logs).await?.concat())
    }

    pub async fn rancher_log(&self, window: &str) -> Result<String, ApiError> {
        self.logs("cattle-system", "app=rancher", window).await
    }

    /// An agent that is turned away tries again within seconds.
    pub async fn rancher_refusals(&self) -> Result<String, ApiError> {
        let log = self.rancher_log("sinceSeconds=120&tailLines=20000").await?;
        let refusals: Vec<&str> = log.lines().rev().filter(|line| rancher::is_refusal(line)).take(500).collect();
        Ok(refusals.into_iter().rev().map(|line| format!("{line}\n")).collect())
    }

    pub async fn ask_pods_of(&self, app: &str) -> Result<Answer, ApiError> {
        let labelled = async |label: &str| self.pods(&format!("labelSelector={label}={}", escape(app))).await;
        let (mut pods, more) = futures::try_join!(labelled("k8s-app"), labelled("app"))?;
        pods.extend(more);
        pods.sort_by(|one, other| one.uid.cmp(&other.uid));
        pods.dedup_by(|one, other| one.uid == other.uid);
        Ok(Answer::Pods(pods))
    }

    /// What a POSIX sh script printed.
    pub async fn exec(
        &self,
        namespace: &str,
        name: &str,
        script: &str,
        arguments: &[String],
    ) -> Result<String, ApiError> {
        let pod: Value = self.get(&pod_path(namespace, name)).await?;
        let settings = AttachParams::default().container(main_container(&pod)).stderr(false);
        let command = ["sh", "-c", script, "sh"].into_iter().chain(arguments.iter().map(String::as_str));
        let run = async {
            let mut process =
                kube::Api::<Pod>::namespaced(self.client.clone(), namespace).exec(name, command, &settings).await?;
            let mut printed = Vec::new();
            if let Some(stdout) = process.stdout() {
                // Output that was cut short lacks its last line, which the caller looks for.
                let _ = stdout.take(1 << 16).read_to_end(&mut printed).await;
            }
            Ok(match process.take_status().filter(|_| printed.is_empty()) {
                Some(status) => status.await.and_then(|status| status.message).unwrap_or_default(),
                None => String::from_utf8_lossy(&printed).into_owned(),
            })
        };
        self.bounded(EXEC_TIME, run)
            .await
            .map_err(|error| ApiError { message: format!("exec in the pod: {error}"), ..error })
    }
}
