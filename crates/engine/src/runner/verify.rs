//! Proves that a node works: a pod starts on it, and the API server can read that pod's log.

use std::time::Duration;

use futures::future::FutureExt;
use joinctl_core::plan::drain::TEST_POD;
use joinctl_model::facts::probe::KubeletReply;
use joinctl_model::formats::certs::sha256_hex;
use joinctl_model::step::StepError;
use k8s_openapi::api::core::v1::{
    Capabilities, Container, Pod, PodSecurityContext, PodSpec, ResourceRequirements, SeccompProfile, SecurityContext,
    Toleration,
};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube::api::ObjectMeta;
use tokio::time::Instant;

use super::Runner;
use super::cleanup::TempObject;
use super::wait::NotYet;
use crate::api::{KUBE_SYSTEM, convert, managed_by_joinctl};

/// A kubelet remembers for 30 s that an API server which was starting denied a request.
const KUBELET_DENIAL_CACHE: Duration = Duration::from_secs(45);

impl Runner<'_> {
    /// The log is read only with a `log_timeout`, which is how long the kubelet may fail to give it.
    pub(super) async fn verify(&self, image: &str, log_timeout: Option<Duration>) -> Result<(), StepError> {
        let api = self.api()?;
        // The same name each time, so that a pod left by a run that was killed is replaced.
        let digest: String = sha256_hex(self.plan.node.as_bytes()).chars().take(10).collect();
        let name = format!("{TEST_POD}{digest}");
        self.wait_until(|| async { Ok(api.namespaced::<Pod>(KUBE_SYSTEM).delete_now(&name).await?) }).await?;
        let create = {
            let api = api.clone();
            let pod = test_pod(&name, &self.plan.node, image, self.timeout);
            async move { api.namespaced(KUBE_SYSTEM).create(&pod).await.map(drop) }
        };
        self.create_temporary(TempObject::Pod { name: name.clone() }, create.boxed()).await?;
        self.wait_until(|| self.check_running(&name)).await?;
        if let Some(log_timeout) = log_timeout {
            let deadline = Instant::now() + log_timeout;
            self.wait_until(|| self.check_log(&name, deadline)).await?;
        }
        self.clean_up().await;
        Ok(())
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
fn test_pod(name: &str, node: &str, image: &str, timeout: Duration) -> Pod {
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
