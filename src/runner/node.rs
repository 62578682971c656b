//! The steps that bring a Node up, and prove it, through the API server.

use std::cell::Cell;
use std::time::Duration;

use http::Method;
use joinctl_core::certs::{Machine, sha256_hex};
use joinctl_core::facts::cluster::{BOOTSTRAP_GROUP, BootstrapRight, CsrState, Node, Taint};
use joinctl_core::facts::question::KubeletReply;
use joinctl_core::plan::drain::TEST_POD;
use joinctl_core::version::Version;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::{Failure, Runner, patiently};
use crate::api::{self, OrAbsent, node_path};

const NEW_KIND_PATIENCE: Duration = Duration::from_secs(30);
const DENIAL_MEMORY: Duration = Duration::from_secs(45);

impl Runner<'_> {
    pub(super) async fn mark_not_ready(&self) -> Result<(), Failure> {
        let condition = json!({"type": "Ready", "status": "Unknown", "reason": "Rejoining", "message": "joinctl is joining this machine again"});
        let patch = json!({"status": {"conditions": [condition]}});
        self.api()?.send(Method::PATCH, &format!("{}/status", node_path(&self.plan.node)), &patch).await.or_absent()?;
        Ok(())
    }

    pub(super) async fn label(&self, labels: &[(String, String)], taints: &[Taint]) -> Result<(), Failure> {
        let (api, path) = (self.api()?, node_path(&self.plan.node));
        let labels: serde_json::Map<_, _> = labels.iter().map(|(key, value)| (key.clone(), json!(value))).collect();
        self.until(async || {
            let node = match patiently(api.get::<Value>(&path).await.or_absent())? {
                Ok(Some(node)) => node,
                other => return Ok(Err(other.err().unwrap_or_else(|| "the Node to register".to_owned()))),
            };
            let mut patch = json!({"metadata": {"labels": labels}});
            if !taints.is_empty() {
                // The list is replaced whole, so the patch must fail if a controller changed it meanwhile.
                let is_replaced =
                    |old: &&Value| taints.iter().any(|new| old["key"] == new.key && old["effect"] == new.effect);
                let kept =
                    node["spec"]["taints"].as_array().into_iter().flatten().filter(|old| !is_replaced(old)).cloned();
                patch["spec"] =
                    json!({"taints": kept.chain(taints.iter().map(|taint| json!(taint))).collect::<Vec<_>>()});
                patch["metadata"]["resourceVersion"] = node["metadata"]["resourceVersion"].clone();
            }
            patiently(api.send(Method::PATCH, &path, &patch).await.map(drop))
        })
        .await
    }

    /// `judge` gives the reason to wait on.
    async fn await_node(&self, judge: impl Fn(&Node) -> Result<(), String>) -> Result<(), Failure> {
        let (api, name) = (self.api()?, &self.plan.node);
        let (news, is_first) = (Mutex::new(api.node_news()), Cell::new(true));
        self.until(async || {
            if !is_first.replace(false) {
                news.lock().await.wait_for(|node| node.name == *name && judge(node).is_ok()).await;
            }
            Ok(patiently(api.node(name).await)?.and_then(|node| judge(&node.ok_or("the Node to register")?)))
        })
        .await
    }

    pub(super) async fn await_ready(&self) -> Result<(), Failure> {
        self.await_node(|node| {
            let reason = node.condition("Ready").map_or("it has not reported yet", |ready| &ready.message);
            if node.is_ready() { Ok(()) } else { Err(format!("the Node to be Ready: {reason}")) }
        })
        .await
    }

    pub(super) async fn await_kubelet(&self, version: Version) -> Result<(), Failure> {
        self.await_node(|node| match Version::find_in(&node.kubelet_version) == Some(version) {
            true => Ok(()),
            false => Err(format!("the kubelet to report {version}, not {}", node.kubelet_version)),
        })
        .await
    }

    pub(super) async fn apply_objects(&self, objects: &[Value]) -> Result<(), Failure> {
        let began = Instant::now();
        let mut has_operator = false;
        for object in objects {
            // An operator such as Calico's defines its kinds itself, once its image is pulled.
            has_operator |= object["kind"] == "Deployment";
            let name = format!("{} {}", object["kind"], object["metadata"]["name"]);
            self.until(async || match self.api()?.apply(object).await {
                Err(error) if error.code == Some(404) && (has_operator || began.elapsed() < NEW_KIND_PATIENCE) => {
                    Ok(Err(format!("{name}: {error}")))
                }
                other => patiently(other).map_err(|failure| Failure::Failed(format!("{name}: {failure}"))),
            })
            .await?;
        }
        Ok(())
    }

    pub(super) async fn approve_serving(&self, machine: &Machine) -> Result<(), Failure> {
        let api = self.api()?;
        // The kubelet asks once it has registered, and an older request is a former kubelet's.
        let began = crate::clock::now().saturating_add(self.clock_offset)
            - self.waiting_since().map_or(0, |since| since.elapsed().as_secs() as i64)
            - 1;
        let has_joined = self.reports.borrow().iter().any(|report| report.name == "join");
        self.until(async || {
            let csrs = match patiently(api.csrs().await)? {
                Ok(csrs) => csrs,
                Err(reason) => return Ok(Err(reason)),
            };
            let mut reason = "the kubelet to ask for a serving certificate".to_owned();
            let mut is_done = false;
            for csr in csrs.iter().filter(|csr| machine.has_filed(csr) && (!has_joined || csr.created >= began)) {
                match (csr.state, machine.objection(csr)) {
                    (CsrState::Pending, None) => api.approve(csr).await?,
                    (CsrState::Approved | CsrState::Issued, None) if csr.created >= began => {}
                    (CsrState::Pending, Some(objection)) => {
                        reason = format!("a request that can be approved: {} is not, since {objection}", csr.name);
                        continue;
                    }
                    _ => continue,
                }
                is_done = true;
            }
            Ok(if is_done { Ok(()) } else { Err(reason) })
        })
        .await
    }

    async fn registered(&self) -> Result<Value, Failure> {
        let path = node_path(&self.plan.node);
        self.until(async || {
            Ok(patiently(self.api()?.get(&path).await.or_absent())?
                .and_then(|node| node.ok_or("the Node to register".to_owned())))
        })
        .await
    }

    pub(super) async fn annotate(&self, key: &str, value: &str) -> Result<(), Failure> {
        self.registered().await?;
        Ok(self
            .api()?
            .send(Method::PATCH, &node_path(&self.plan.node), &json!({"metadata": {"annotations": {key: value}}}))
            .await
            .map(drop)?)
    }

    /// The node works without it, so a lack of rights fails nothing.
    pub(super) async fn record(&self, machine: &Machine) -> Result<(), Failure> {
        match self.api()?.record_machine(machine, &self.registered().await?).await {
            Err(error) if error.may_pass() => return Err(error.into()),
            Err(error) => self
                .progress
                .announce(format!("not recorded, so `watch --approve-csrs` will leave its requests pending: {error}")),
            Ok(_) => {}
        }
        Ok(())
    }

    pub(super) async fn verify(&self, image: &str, reads_log: bool, patience: Duration) -> Result<(), Failure> {
        let (api, node) = (self.api()?, &self.plan.node);
        // The same name each time, so that a pod left by a run that was killed is replaced.
        let name = format!("{TEST_POD}{}", sha256_hex(node.as_bytes()).chars().take(10).collect::<String>());
        let path = api::pod_path("kube-system", &name);
        self.until(async || patiently(api.delete(&path).await)).await?;
        let (creator, pod) = (api.clone(), test_pod(&name, node, image, self.wait));
        self.create_litter(path.clone(), async move {
            creator.send(Method::POST, "/api/v1/namespaces/kube-system/pods", &pod).await.map(drop)
        })
        .await?;
        self.until(async || match patiently(api.pod(&path).await)? {
            Ok(pod) if pod.phase == "Running" => Ok(Ok(())),
            Ok(pod) if pod.has_finished() => Err(Failure::Failed(format!(
                "the test pod ended: {}",
                api.get::<Value>(&path).await?["status"]["message"]
            ))),
            Ok(pod) => Ok(Err(format!(
                "a test pod to start: {}",
                pod.waiting.first().map_or(&pod.phase, |waiting| &waiting.reason)
            ))),
            Err(reason) => Ok(Err(reason)),
        })
        .await?;
        if !reads_log {
            self.sweep().await;
            return Ok(());
        }
        let start = Instant::now();
        self.until(async || {
            let reason = match api.through_kubelet(&format!("{path}/log")).await {
                Ok(KubeletReply::Answered) => return Ok(Ok(())),
                Ok(KubeletReply::Silent(_)) => "no answer".to_owned(),
                Ok(KubeletReply::Failed(error)) => error,
                Err(error) => error.message,
            };
            // A kubelet remembers for 30 s that an API server which was starting denied the request.
            let was_away = Instant::now().checked_sub(DENIAL_MEMORY).is_some_and(|then| api.was_away_since(then));
            let is_final = start.elapsed() > patience && !was_away;
            if is_final {
                Err(Failure::Failed(format!("the API server cannot read the test pod's log: {reason}")))
            } else {
                Ok(Err(format!("the kubelet: {reason}")))
            }
        })
        .await?;
        self.sweep().await;
        Ok(())
    }

    /// Adds the group to kubeadm's binding, or makes the binding again.
    pub(super) async fn grant(&self, right: BootstrapRight) -> Result<(), Failure> {
        let Some((name, role)) = right.binding() else { return Ok(()) };
        let (api, bindings, rbac) =
            (self.api()?, "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", "rbac.authorization.k8s.io");
        let (path, group) =
            (format!("{bindings}/{name}"), json!({"apiGroup": rbac, "kind": "Group", "name": BOOTSTRAP_GROUP}));
        match api.get::<Value>(&path).await.or_absent()? {
            Some(binding) => {
                let others = binding["subjects"].as_array().into_iter().flatten().filter(|subject| **subject != group);
                api.send(Method::PATCH, &path, &json!({"subjects": others.chain([&group]).collect::<Vec<_>>()})).await?
            }
            None => {
                let binding = json!({"metadata": {"name": name}, "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": role}, "subjects": [group]});
                api.send(Method::POST, bindings, &binding).await?
            }
        };
        Ok(())
    }
}

/// On the pod network, and within the restricted Pod Security standard.
fn test_pod(name: &str, node: &str, image: &str, wait: Duration) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "labels": {"app.kubernetes.io/managed-by": "joinctl"}},
        "spec": {
            "nodeName": node,
            "tolerations": [{"operator": "Exists"}],
            "restartPolicy": "Never",
            "activeDeadlineSeconds": wait.as_secs() + 60,
            "terminationGracePeriodSeconds": 0,
            "automountServiceAccountToken": false,
            "enableServiceLinks": false,
            "securityContext": {"runAsNonRoot": true, "runAsUser": 65535, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [{
                "name": "pause",
                "image": image,
                "imagePullPolicy": "IfNotPresent",
                "resources": {"requests": {"cpu": "1m", "memory": "8Mi"}, "limits": {"cpu": "1", "memory": "64Mi"}},
                "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            }],
        },
    })
}
