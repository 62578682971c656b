//! Who may do what: checked before anything depends on it, and granted again to bootstrap tokens.

use futures::future::join_all;
use joinctl_model::facts::cluster::{BOOTSTRAP_GROUP, BootstrapRight};
use k8s_openapi::api::authorization::v1::{
    ResourceAttributes, SelfSubjectAccessReview, SelfSubjectAccessReviewSpec, SubjectAccessReview,
    SubjectAccessReviewSpec,
};
use k8s_openapi::api::rbac::v1 as rbac;
use kube::api::ObjectMeta;

use super::{ApiClient, ApiError, KUBE_SYSTEM};

/// A verb, a resource as `resource[/subresource][.group]`, a namespace and a name.
#[derive(Clone, Copy)]
pub struct Right(&'static str, &'static str, &'static str, &'static str);

const RBAC: &str = "rbac.authorization.k8s.io";
const CSRS: &str = "certificatesigningrequests.certificates.k8s.io";

pub const TO_MAKE_TOKENS: [Right; 3] = [
    Right("create", "secrets", KUBE_SYSTEM, ""),
    Right("get", "configmaps", KUBE_SYSTEM, "kubeadm-config"),
    Right("get", "configmaps", KUBE_SYSTEM, "kubelet-config"),
];
pub const TO_JOIN: [Right; 3] =
    [Right("delete", "secrets", KUBE_SYSTEM, ""), Right("list", "nodes", "", ""), Right("get", "nodes", "", "")];
pub const TO_LABEL: [Right; 1] = [Right("patch", "nodes", "", "")];
pub const TO_DRAIN: [Right; 3] =
    [Right("patch", "nodes", "", ""), Right("list", "pods", "", ""), Right("create", "pods/eviction", "", "")];
pub const TO_VERIFY: [Right; 4] = [
    Right("create", "pods", KUBE_SYSTEM, ""),
    Right("get", "pods", KUBE_SYSTEM, ""),
    Right("delete", "pods", KUBE_SYSTEM, ""),
    Right("get", "pods/log", KUBE_SYSTEM, ""),
];
pub const TO_APPROVE: [Right; 3] = [
    Right("list", CSRS, "", ""),
    Right("update", "certificatesigningrequests/approval.certificates.k8s.io", "", ""),
    Right("approve", "signers.certificates.k8s.io", "", joinctl_model::formats::certs::SERVING_SIGNER),
];
pub const TO_DELETE: [Right; 3] =
    [Right("list", "nodes", "", ""), Right("delete", "nodes", "", ""), Right("delete", "pods", "", "")];

pub const TO_RUN_POOLS: [Right; 2] =
    [Right("get", "secrets", KUBE_SYSTEM, ""), Right("get", "namespaces", "", KUBE_SYSTEM)];

const OF_TOKENS: [(BootstrapRight, Right); 4] = [
    (BootstrapRight::FileCsr, Right("create", CSRS, "", "")),
    (
        BootstrapRight::AutoApproval,
        Right("create", "certificatesigningrequests/nodeclient.certificates.k8s.io", "", ""),
    ),
    (BootstrapRight::ReadConfig, Right("get", "configmaps", KUBE_SYSTEM, "kubeadm-config")),
    (BootstrapRight::GetNodes, Right("get", "nodes", "", "")),
];

impl Right {
    fn attributes(self) -> ResourceAttributes {
        let Self(verb, resource, namespace, name) = self;
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
        ResourceAttributes {
            verb: Some(verb.to_owned()),
            group: Some(group.to_owned()),
            resource: Some(resource.to_owned()),
            subresource: Some(subresource.to_owned()),
            namespace: Some(namespace.to_owned()),
            name: Some(name.to_owned()),
            ..ResourceAttributes::default()
        }
    }

    fn describe(self) -> String {
        let Self(verb, resource, namespace, name) = self;
        let words = [verb, resource, name, if namespace.is_empty() { "" } else { "in" }, namespace];
        words.into_iter().filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
    }
}

#[derive(Clone, Copy)]
enum Subject {
    Operator,
    BootstrapToken,
}

impl ApiClient {
    /// A review is not stored, so this changes nothing.
    async fn review(&self, subject: Subject, right: Right) -> Result<bool, ApiError> {
        let resource_attributes = Some(right.attributes());
        let status = match subject {
            Subject::Operator => {
                let spec = SelfSubjectAccessReviewSpec { resource_attributes, ..Default::default() };
                self.all().create(&SelfSubjectAccessReview { spec, ..Default::default() }).await?.status
            }
            Subject::BootstrapToken => {
                let groups = [BOOTSTRAP_GROUP, "system:bootstrappers", "system:authenticated"];
                let spec = SubjectAccessReviewSpec {
                    user: Some("system:bootstrap:000000".to_owned()),
                    groups: Some(groups.map(str::to_owned).into()),
                    resource_attributes,
                    ..Default::default()
                };
                self.all().create(&SubjectAccessReview { spec, ..Default::default() }).await?.status
            }
        };
        Ok(status.is_some_and(|status| status.allowed))
    }

    /// A server that is starting denies everything, so a denial is checked again once it is ready.
    async fn is_denied(&self, subject: Subject, right: Right) -> Result<bool, ApiError> {
        if self.review(subject, right).await? {
            return Ok(false);
        }
        self.wait_until_started().await?;
        Ok(!self.review(subject, right).await?)
    }

    /// A review that fails refuses nothing: the call itself will say.
    pub(super) async fn operator_lacks(&self, rights: &[Right]) -> Vec<String> {
        let reviews: Vec<_> = rights.iter().map(|right| self.is_denied(Subject::Operator, *right)).collect();
        let answers = join_all(reviews).await;
        let denied = rights.iter().zip(answers).filter(|(_, is_denied)| matches!(is_denied, Ok(true)));
        denied.map(|(right, _)| right.describe()).collect()
    }

    pub(super) async fn bootstrap_lacks(&self) -> Result<Vec<BootstrapRight>, ApiError> {
        let answers = join_all(OF_TOKENS.map(|(_, right)| self.is_denied(Subject::BootstrapToken, right))).await;
        let mut lacks = Vec::new();
        for ((right, _), is_denied) in OF_TOKENS.into_iter().zip(answers) {
            if is_denied? {
                lacks.push(right);
            }
        }
        Ok(lacks)
    }

    /// Adds the tokens' group to kubeadm's binding, or makes the binding again.
    pub(crate) async fn grant_to_tokens(&self, right: BootstrapRight) -> Result<(), ApiError> {
        let Some((name, role)) = right.binding() else { return Ok(()) };
        let group = rbac::Subject {
            api_group: Some(RBAC.to_owned()),
            kind: "Group".to_owned(),
            name: BOOTSTRAP_GROUP.to_owned(),
            namespace: None,
        };
        let bindings = self.all::<rbac::ClusterRoleBinding>();
        if let Some(binding) = bindings.get_opt(name).await? {
            let mut subjects = binding.subjects.unwrap_or_default();
            subjects.retain(|subject| *subject != group);
            subjects.push(group);
            return bindings.patch(name, serde_json::json!({"subjects": subjects})).await.map(drop);
        }
        let binding = rbac::ClusterRoleBinding {
            metadata: ObjectMeta { name: Some(name.to_owned()), ..ObjectMeta::default() },
            role_ref: rbac::RoleRef {
                api_group: RBAC.to_owned(),
                kind: "ClusterRole".to_owned(),
                name: role.to_owned(),
            },
            subjects: Some(vec![group]),
        };
        bindings.create(&binding).await.map(drop)
    }
}
