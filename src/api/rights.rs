//! Asks the API server who may do what, before anything depends on it.

use futures::future::join_all;
use http::Method;
use joinctl_core::facts::cluster::{BOOTSTRAP_GROUP, BootstrapRight};
use serde_json::{Value, json};

use super::{Api, ApiError};

/// A verb, a resource as `resource[/subresource][.group]`, a namespace and a name.
#[derive(Clone, Copy)]
pub struct Right(&'static str, &'static str, &'static str, &'static str);

const SYSTEM: &str = "kube-system";
const CSRS: &str = "certificatesigningrequests.certificates.k8s.io";

pub const TO_MAKE_TOKENS: [Right; 3] = [
    Right("create", "secrets", SYSTEM, ""),
    Right("get", "configmaps", SYSTEM, "kubeadm-config"),
    Right("get", "configmaps", SYSTEM, "kubelet-config"),
];
pub const TO_JOIN: [Right; 3] =
    [Right("delete", "secrets", SYSTEM, ""), Right("list", "nodes", "", ""), Right("get", "nodes", "", "")];
pub const TO_LABEL: [Right; 1] = [Right("patch", "nodes", "", "")];
pub const TO_DRAIN: [Right; 3] =
    [Right("patch", "nodes", "", ""), Right("list", "pods", "", ""), Right("create", "pods/eviction", "", "")];
pub const TO_VERIFY: [Right; 4] = [
    Right("create", "pods", SYSTEM, ""),
    Right("get", "pods", SYSTEM, ""),
    Right("delete", "pods", SYSTEM, ""),
    Right("get", "pods/log", SYSTEM, ""),
];
pub const TO_APPROVE: [Right; 3] = [
    Right("list", CSRS, "", ""),
    Right("update", "certificatesigningrequests/approval.certificates.k8s.io", "", ""),
    Right("approve", "signers.certificates.k8s.io", "", joinctl_core::certs::SERVING_SIGNER),
];
pub const TO_DELETE: [Right; 3] =
    [Right("list", "nodes", "", ""), Right("delete", "nodes", "", ""), Right("delete", "pods", "", "")];

const OF_TOKENS: [(BootstrapRight, Right); 4] = [
    (BootstrapRight::FileCsr, Right("create", CSRS, "", "")),
    (
        BootstrapRight::AutoApproval,
        Right("create", "certificatesigningrequests/nodeclient.certificates.k8s.io", "", ""),
    ),
    (BootstrapRight::ReadConfig, Right("get", "configmaps", SYSTEM, "kubeadm-config")),
    (BootstrapRight::GetNodes, Right("get", "nodes", "", "")),
];

impl Right {
    fn attributes(self) -> Value {
        let Self(verb, resource, namespace, name) = self;
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        json!({"verb": verb, "group": group, "resource": resource, "subresource": subresource, "namespace": namespace, "name": name})
    }

    fn describe(self) -> String {
        let Self(verb, resource, namespace, name) = self;
        let words = [verb, resource, name, if namespace.is_empty() { "" } else { "in" }, namespace];
        words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }
}

impl Api {
    /// A review is not stored, so this changes nothing.
    async fn review(&self, kind: &str, spec: Value) -> Result<bool, ApiError> {
        let path = format!("/apis/authorization.k8s.io/v1/{}s", kind.to_lowercase());
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec});
        let ask = || async { Ok(self.send(Method::POST, &path, &review).await?["status"]["allowed"] == true) };
        self.past_startup(ask, |answer| matches!(answer, Ok(false))).await
    }

    /// A review that fails refuses nothing: the call itself will say.
    pub async fn operator_lacks(&self, rights: &[Right]) -> Vec<String> {
        let reviews =
            join_all(rights.iter().map(|right| {
                self.review("SelfSubjectAccessReview", json!({"resourceAttributes": right.attributes()}))
            }))
            .await;
        rights
            .iter()
            .zip(reviews)
            .filter(|(_, allowed)| matches!(allowed, Ok(false)))
            .map(|(right, _)| right.describe())
            .collect()
    }

    pub(super) async fn bootstrap_lacks(&self) -> Result<Vec<BootstrapRight>, ApiError> {
        let reviews = OF_TOKENS.map(|(what, right)| async move {
            let groups = [BOOTSTRAP_GROUP, "system:bootstrappers", "system:authenticated"];
            let spec =
                json!({"user": "system:bootstrap:000000", "groups": groups, "resourceAttributes": right.attributes()});
            Ok((!self.review("SubjectAccessReview", spec).await?).then_some(what))
        });
        join_all(reviews).await.into_iter().filter_map(Result::transpose).collect()
    }
}
