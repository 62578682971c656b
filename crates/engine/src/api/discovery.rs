//! Objects of kinds that a cluster may not have, in whichever version it serves them.

use std::collections::HashMap;
use std::sync::Arc;

use futures::future::FutureExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIGroup;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};

use super::{ApiClient, ApiError, Objects, OrAbsent};

const MAX_VERSIONS: usize = 8;

impl ApiClient {
    pub(super) fn dynamic(&self, resource: &ApiResource, namespace: Option<&str>) -> Objects<'_, DynamicObject> {
        self.objects(match namespace {
            Some(namespace) => Api::namespaced_with(self.kube.clone(), namespace, resource),
            None => Api::all_with(self.kube.clone(), resource),
        })
    }

    pub(super) async fn groups(&self) -> Result<Vec<APIGroup>, ApiError> {
        Ok(self.read(&|| self.kube.list_api_groups().boxed()).await?.groups)
    }
}

/// The preferred version first. There is none for a group that is not served.
pub(super) fn versions_of(groups: &[APIGroup], name: &str) -> Vec<String> {
    let versions = groups.iter().filter(|group| group.name == name).flat_map(|group| &group.versions);
    versions.take(MAX_VERSIONS).map(|version| version.version.clone()).collect()
}

/// It remembers what the cluster serves, so it is for one run.
pub struct Discovery {
    api: Arc<ApiClient>,
    groups: OnceCell<Vec<APIGroup>>,
    resources: Mutex<HashMap<String, Vec<ApiResource>>>,
}

impl Discovery {
    pub fn new(api: Arc<ApiClient>) -> Self {
        Self { api, groups: OnceCell::new(), resources: Mutex::default() }
    }

    async fn discover(&self, group: &str) -> Result<Vec<ApiResource>, ApiError> {
        let groups = self.groups.get_or_try_init(|| self.api.groups()).await?;
        let mut resources = Vec::new();
        for version in versions_of(groups, group) {
            let api_version = format!("{group}/{version}");
            let listed = self.api.read(&|| self.api.kube.list_api_group_resources(&api_version).boxed()).await?;
            for resource in listed.resources.iter().filter(|resource| !resource.name.contains('/')) {
                let kind = GroupVersionKind::gvk(group, &version, &resource.kind);
                resources.push(ApiResource::from_gvk_with_plural(&kind, &resource.name));
            }
        }
        Ok(resources)
    }

    /// The kind in each version that has it.
    async fn versions(&self, group: &str, kind: &str) -> Result<Vec<ApiResource>, ApiError> {
        let mut known = self.resources.lock().await;
        if !known.contains_key(group) {
            known.insert(group.to_owned(), self.discover(group).await?);
        }
        Ok(known.get(group).into_iter().flatten().filter(|resource| resource.kind == kind).cloned().collect())
    }

    /// Empty for a kind that is not served.
    pub async fn list(&self, group: &str, kind: &str, namespace: Option<&str>) -> Result<Vec<Value>, ApiError> {
        let mut found = Ok(None);
        for resource in self.versions(group, kind).await? {
            found = self.api.dynamic(&resource, namespace).list_all().await.or_absent();
            if !needs_other_version(&found) {
                break;
            }
        }
        Ok(found?.unwrap_or_default().iter().map(serde_json::to_value).collect::<Result<_, _>>()?)
    }

    pub async fn get(&self, group: &str, kind: &str, namespace: &str, name: &str) -> Result<Option<Value>, ApiError> {
        let mut found = Err(ApiError::Invalid(format!("the cluster serves no {kind} in {group}")));
        for resource in self.versions(group, kind).await? {
            found = self.api.dynamic(&resource, Some(namespace)).get_opt(name).await;
            if !needs_other_version(&found) {
                break;
            }
        }
        Ok(found?.map(serde_json::to_value).transpose()?)
    }
}

/// With its conversion webhook down, only the stored version of a kind can be read.
fn needs_other_version<T>(answer: &Result<T, ApiError>) -> bool {
    answer.as_ref().is_err_and(|error| error.code() == Some(500))
}
