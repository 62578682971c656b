//! Proves that a node works: a pod starts on it, its log can be read, and it reaches Services, DNS and other nodes.

use std::time::Duration;

use futures::future::FutureExt;
use joinctl_core::context::test_pod;
use joinctl_core::diagnose::diagnose;
use joinctl_core::plan::join_monitor;
use joinctl_model::facts::probe::KubeletReply;
use joinctl_model::facts::{Facts, Intent};
use joinctl_model::formats::certs::sha256_hex;
use joinctl_model::step::StepError;
use k8s_openapi::api::core::v1::{
    Capabilities, Container, Pod, PodSecurityContext, PodSpec, ResourceRequirements, SeccompProfile, SecurityContext,
    Toleration,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;
use tokio::time::{Instant, sleep};

use super::Runner;
use super::cleanup::TempObject;
use super::wait::NotYet;
use crate::api::{KUBE_SYSTEM, convert, managed_by_joinctl};

/// A kubelet remembers for 30 s that an API server which was starting denied a request.
const KUBELET_DENIAL_CACHE: Duration = Duration::from_secs(45);

/// How long kube-proxy and the pod network may take to carry a new node's traffic.
const NETWORK_TIMEOUT: Duration = Duration::from_secs(45);
const PROBE_POLL_INTERVAL: Duration = Duration::from_millis(200);

impl Runner<'_> {
    /// The log and the pod network are tried only with a `log_timeout`, which is how long the kubelet may fail to give
    /// the log.
    pub(super) async fn verify(&self, image: &str, log_timeout: Option<Duration>) -> Result<(), StepError> {
        let name = self.create_test_pod("", image).await?;
        self.wait_until(|| self.check_running(&name)).await?;
        if let Some(log_timeout) = log_timeout {
            let deadline = Instant::now() + log_timeout;
            self.wait_until(|| self.check_log(&name, deadline)).await?;
            let deadline = Instant::now() + NETWORK_TIMEOUT;
            self.wait_until(|| self.check_network(deadline)).await?;
        }
        self.clean_up().await;
        Ok(())
    }

    /// Returns the node's facts from while a test pod is on it, once that pod has started or has shown that it cannot.
    pub(crate) async fn probe(&self, image: &str) -> Result<Facts, StepError> {
        let name = self.create_test_pod("-probe", image).await?;
        let pods = self.api()?.namespaced::<Pod>(KUBE_SYSTEM);
        let began = Instant::now();
        while began.elapsed() < self.timeout {
            let pod = convert::pod(pods.get(&name).await?);
            if pod.is_running() || pod.has_finished() {
                break;
            }
            if began.elapsed() > test_pod::FIRST_ATTEMPT && self.api()?.has_start_failure(&pod).await {
                break;
            }
            self.host.progress.waiting("waiting for a test pod to start");
            sleep(PROBE_POLL_INTERVAL).await;
        }
        Ok(self.host.refresh(&self.intent).await)
    }

    /// The same name each time, so that a pod left by a run that was killed is replaced.
    async fn create_test_pod(&self, suffix: &str, image: &str) -> Result<String, StepError> {
        let api = self.api()?;
        let digest: String = sha256_hex(self.plan.node.as_bytes()).chars().take(10).collect();
        let name = format!("{}{digest}{suffix}", test_pod::NAME_PREFIX);
        self.wait_until(|| async { Ok(api.namespaced::<Pod>(KUBE_SYSTEM).delete_now(&name).await?) }).await?;
        let create = {
            let api = api.clone();
            let pod = manifest(&name, &self.plan.node, image, self.timeout + NETWORK_TIMEOUT);
            async move { api.namespaced(KUBE_SYSTEM).create(&pod).await.map(drop) }
        };
        self.create_temporary(TempObject::Pod { name: name.clone() }, create.boxed()).await?;
        Ok(name)
    }

    async fn check_network(&self, deadline: Instant) -> Result<(), NotYet> {
        let intent = Intent { failed_step: Some(String::new()), ..self.intent.clone() };
        let facts = self.host.collect(self.host.collector.recent_cluster(Duration::from_secs(1)), &intent).await;
        let Some(failure) = join_monitor::network_failure(&diagnose(&facts)) else { return Ok(()) };
        if Instant::now() > deadline && !self.api()?.had_outage_since(deadline - NETWORK_TIMEOUT) {
            return Err(StepError::Failed(failure).into());
        }
        Err(NotYet::Waiting(format!("the pod network: {failure}")))
    }

    async fn check_running(&self, name: &str) -> Result<(), NotYet> {
        let object = self.api()?.namespaced::<Pod>(KUBE_SYSTEM).get(name).await?;
        let message = object.status.as_ref().and_then(|status| status.message.clone());
        let pod = convert::pod(object);
        if pod.phase == "Running" {
            return Ok(());
        }
        if pod.has_finished() {
            return Err(StepError::Failed(format!("the test pod ended: {}", message.unwrap_or(pod.phase))).into());
        }
        let state = pod.waiting.first().map_or(&pod.phase, |waiting| &waiting.reason);
        Err(NotYet::Waiting(format!("a test pod to start: {state}")))
    }

    async fn check_log(&self, name: &str, deadline: Instant) -> Result<(), NotYet> {
        let api = self.api()?;
        let reason = match api.ping_pod_log(KUBE_SYSTEM, name).await {
            Ok(KubeletReply::Answered) => return Ok(()),
            Ok(KubeletReply::Silent(_)) => "no answer".to_owned(),
            Ok(KubeletReply::Failed(error)) => error,
            Err(error) => error.to_string(),
        };
        let now = Instant::now();
        let had_outage = now.checked_sub(KUBELET_DENIAL_CACHE).is_some_and(|then| api.had_outage_since(then));
        if now > deadline && !had_outage {
            return Err(StepError::Failed(format!("the API server cannot read the test pod's log: {reason}")).into());
        }
        Err(NotYet::Waiting(format!("the kubelet: {reason}")))
    }
}

/// On the pod network, and within the restricted Pod Security standard.
fn manifest(name: &str, node: &str, image: &str, timeout: Duration) -> Pod {
    let resources = |cpu: &str, memory: &str| {
        Some(
            [("cpu", cpu), ("memory", memory)]
                .map(|(name, amount)| (name.to_owned(), Quantity(amount.to_owned())))
                .into(),
        )
    };
    let container = Container {
        name: "pause".to_owned(),
        image: Some(image.to_owned()),
        image_pull_policy: Some("IfNotPresent".to_owned()),
        resources: Some(ResourceRequirements {
            requests: resources("1m", "8Mi"),
            limits: resources("1", "64Mi"),
            claims: None,
        }),
        security_context: Some(SecurityContext {
            allow_privilege_escalation: Some(false),
            capabilities: Some(Capabilities { drop: Some(vec!["ALL".to_owned()]), add: None }),
            ..SecurityContext::default()
        }),
        ..Container::default()
    };
    let spec = PodSpec {
        node_name: Some(node.to_owned()),
        tolerations: Some(vec![Toleration { operator: Some("Exists".to_owned()), ..Toleration::default() }]),
        restart_policy: Some("Never".to_owned()),
        active_deadline_seconds: Some(60_i64.saturating_add_unsigned(timeout.as_secs())),
        termination_grace_period_seconds: Some(0),
        automount_service_account_token: Some(false),
        enable_service_links: Some(false),
        security_context: Some(PodSecurityContext {
            run_as_non_root: Some(true),
            run_as_user: Some(65535),
            seccomp_profile: Some(SeccompProfile { type_: "RuntimeDefault".to_owned(), localhost_profile: None }),
            ..PodSecurityContext::default()
        }),
        containers: vec![container],
        ..PodSpec::default()
    };
    let metadata = ObjectMeta { name: Some(name.to_owned()), labels: managed_by_joinctl(), ..ObjectMeta::default() };
    Pod { metadata, spec: Some(spec), status: None }
}
