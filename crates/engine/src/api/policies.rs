//! Lists the network policies of every kind that the cluster serves.

use futures::future::try_join_all;
use joinctl_model::facts::probe::{Policies, Policy, PolicyScope};
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use serde_json::Value;

use super::discovery::versions_of;
use super::{ApiClient, ApiError, OrAbsent};

const MAX_OF_A_KIND: u32 = 500;
const CALICO: &[&str] = &["networkpolicies", "globalnetworkpolicies", "hostendpoints"];
const RESOURCES: [(&str, &[&str]); 6] = [
    ("networking.k8s.io", &["networkpolicies"]),
    ("policy.networking.k8s.io", &["adminnetworkpolicies", "baselineadminnetworkpolicies", "clusternetworkpolicies"]),
    ("crd.projectcalico.org", CALICO),
    ("projectcalico.org", CALICO),
    ("cilium.io", &["ciliumnetworkpolicies", "ciliumclusterwidenetworkpolicies"]),
    ("crd.antrea.io", &["networkpolicies", "clusternetworkpolicies"]),
];

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Calico's policies reach a node only through a HostEndpoint, and Cilium's and Antrea's through a `nodeSelector`.
fn scope(plural: &str, policy: &DynamicObject) -> PolicyScope {
    let spec = &policy.data["spec"];
    let mut specs = items(&policy.data["specs"]).iter().chain([spec]).chain(items(&spec["appliedTo"]));
    match policy.namespace() {
        Some(namespace) => PolicyScope::Namespace(namespace),
        None if plural == "hostendpoints" => PolicyScope::NodesAndPods,
        None if specs.any(|spec| spec["nodeSelector"].is_object()) => PolicyScope::NodesAndPods,
        None => PolicyScope::Pods,
    }
}

impl ApiClient {
    /// Fails if any kind cannot be listed, since one policy is enough to isolate a pod.
    pub(crate) async fn network_policies(&self) -> Result<Policies, ApiError> {
        let served = self.groups().await?;
        let mut groups = Vec::new();
        let mut lists = Vec::new();
        for (group, plurals) in RESOURCES {
            let versions = versions_of(&served, group);
            if !versions.is_empty() {
                groups.push(group.to_owned());
                lists.extend(plurals.iter().map(|plural| self.policies_of_kind(group, versions.clone(), plural)));
            }
        }
        Ok(Policies { groups, found: try_join_all(lists).await?.concat() })
    }

    /// The first policy with each scope.
    async fn policies_of_kind(
        &self,
        group: &str,
        versions: Vec<String>,
        plural: &str,
    ) -> Result<Vec<Policy>, ApiError> {
        let params = ListParams::default().limit(MAX_OF_A_KIND);
        for version in versions {
            // A listing needs no kind.
            let resource = ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, &version, ""), plural);
            let Some(page) = self.dynamic(&resource, None).list_page(&params).await.or_absent()? else { continue };
            let mut found: Vec<Policy> = Vec::new();
            for policy in &page.items {
                let scope = scope(plural, policy);
                if found.iter().all(|other| other.scope != scope) {
                    found.push(Policy { name: format!("{plural}.{group}/{}", policy.name_any()), scope });
                }
            }
            if page.metadata.continue_.is_some_and(|token| !token.is_empty()) {
                let name = format!("one of over {MAX_OF_A_KIND} {plural}.{group}");
                found.push(Policy { name, scope: PolicyScope::Pods });
            }
            return Ok(found);
        }
        Ok(Vec::new())
    }
}
