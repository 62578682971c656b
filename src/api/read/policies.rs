//! Lists the network policies of every kind that the cluster serves.

use futures::future::try_join_all;
use joinctl_core::facts::question::{Answer, Policies, Policy, PolicyScope};
use serde_json::Value;

use crate::api::{Api, ApiError, OrAbsent, escape};

const MOST_OF_A_KIND: usize = 500;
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
fn scope(resource: &str, object: &Value) -> PolicyScope {
    let specs = items(&object["specs"]).iter().chain([&object["spec"]]).chain(items(&object["spec"]["appliedTo"]));
    let selects_nodes = specs.into_iter().any(|spec| spec["nodeSelector"].is_object());
    match object["metadata"]["namespace"].as_str() {
        Some(namespace) => PolicyScope::Namespace(namespace.to_owned()),
        None if resource == "hostendpoints" || selects_nodes => PolicyScope::NodesAndPods,
        None => PolicyScope::Pods,
    }
}

impl Api {
    /// Fails if any kind cannot be listed, since one policy is enough to shut a pod in.
    pub async fn ask_policies(&self) -> Result<Answer, ApiError> {
        let discovery: Value = self.get("/apis").await?;
        let served: Vec<_> = RESOURCES
            .into_iter()
            .filter_map(|(name, resources)| {
                let group = items(&discovery["groups"]).iter().find(|group| group["name"] == name)?;
                Some((name, items(&group["versions"]), resources))
            })
            .collect();
        let lists = served.iter().flat_map(|(group, versions, resources)| {
            resources.iter().map(move |resource| self.policies(group, versions, resource))
        });
        let found = try_join_all(lists).await?.concat();
        let groups = served.iter().map(|(group, ..)| (*group).to_owned()).collect();
        Ok(Answer::Policies(Policies { groups, found }))
    }

    async fn policies(&self, group: &str, versions: &[Value], resource: &str) -> Result<Vec<Policy>, ApiError> {
        for version in versions.iter().filter_map(|version| version["version"].as_str()).take(8) {
            let path = format!("/apis/{group}/{}/{resource}?limit={MOST_OF_A_KIND}", escape(version));
            let Some(list) = self.get::<Value>(&path).await.or_absent()? else { continue };
            let mut found: Vec<Policy> = Vec::new();
            for object in items(&list["items"]) {
                let name = format!("{resource}.{group}/{}", object["metadata"]["name"].as_str().unwrap_or_default());
                let scope = scope(resource, object);
                if found.iter().all(|other| other.scope != scope) {
                    found.push(Policy { name, scope });
                }
            }
            if list["metadata"]["continue"].as_str().is_some_and(|token| !token.is_empty()) {
                let name = format!("one of over {MOST_OF_A_KIND} {resource}.{group}");
                found.push(Policy { name, scope: PolicyScope::Pods });
            }
            return Ok(found);
        }
        Ok(Vec::new())
    }
}
