//! kube's typed `Api`, with each call sent through the client's limits.

use std::fmt::Debug;

use futures::future::FutureExt;
use k8s_openapi::NamespaceResourceScope;
use kube::api::{DeleteParams, ListParams, ObjectList, Patch, PatchParams, PostParams, Preconditions};
use kube::{Api, Resource};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::client::REQUEST_TIMEOUT;
use super::{ApiClient, ApiError, OrAbsent};

/// The objects of one kind.
pub struct Objects<'a, K> {
    client: &'a ApiClient,
    pub(super) api: Api<K>,
}

impl ApiClient {
    /// In all namespaces, for a kind that has them.
    pub fn all<K: Resource<DynamicType = ()>>(&self) -> Objects<'_, K> {
        self.objects(Api::all(self.kube.clone()))
    }

    pub fn namespaced<K>(&self, namespace: &str) -> Objects<'_, K>
    where
        K: Resource<DynamicType = (), Scope = NamespaceResourceScope>,
    {
        self.objects(Api::namespaced(self.kube.clone(), namespace))
    }

    pub(super) fn objects<K>(&self, api: Api<K>) -> Objects<'_, K> {
        Objects { client: self, api }
    }
}

impl<K> Objects<'_, K>
where
    K: Resource + Clone + Debug + Serialize + DeserializeOwned + Send + Sync,
{
    /// For kube-runtime's watcher, whose requests have no end and so take no permit.
    pub fn into_api(self) -> Api<K> {
        self.api
    }

    pub async fn get(&self, name: &str) -> Result<K, ApiError> {
        self.client.read(&|| self.api.get(name).boxed()).await
    }

    pub async fn get_opt(&self, name: &str) -> Result<Option<K>, ApiError> {
        self.get(name).await.or_absent()
    }

    pub async fn list(&self, params: &ListParams) -> Result<Vec<K>, ApiError> {
        Ok(self.list_page(params).await?.items)
    }

    pub async fn list_all(&self) -> Result<Vec<K>, ApiError> {
        self.list(&ListParams::default()).await
    }

    pub(super) async fn list_page(&self, params: &ListParams) -> Result<ObjectList<K>, ApiError> {
        self.client.read(&|| self.api.list(params).boxed()).await
    }

    pub async fn create(&self, object: &K) -> Result<K, ApiError> {
        let params = PostParams::default();
        self.client.send(REQUEST_TIMEOUT, &|| self.api.create(&params, object).boxed()).await
    }

    /// If the object has a `resourceVersion`, this fails when it has changed since.
    pub async fn replace(&self, name: &str, object: &K) -> Result<K, ApiError> {
        let params = PostParams::default();
        self.client.send(REQUEST_TIMEOUT, &|| self.api.replace(name, &params, object).boxed()).await
    }

    /// A strategic merge patch.
    pub async fn patch(&self, name: &str, patch: Value) -> Result<K, ApiError> {
        self.patch_with(name, &PatchParams::default(), &Patch::Strategic(patch)).await
    }

    pub(super) async fn patch_with(
        &self,
        name: &str,
        params: &PatchParams,
        patch: &Patch<Value>,
    ) -> Result<K, ApiError> {
        self.client.send(REQUEST_TIMEOUT, &|| self.api.patch(name, params, patch).boxed()).await
    }

    /// An object that is gone already is no error.
    pub(super) async fn delete_with(&self, name: &str, params: &DeleteParams) -> Result<(), ApiError> {
        self.client.send(REQUEST_TIMEOUT, &|| self.api.delete(name, params).boxed()).await.or_absent().map(drop)
    }

    /// Without a grace period. This is only for joinctl's own objects.
    pub async fn delete_now(&self, name: &str) -> Result<(), ApiError> {
        self.delete_with(name, &DeleteParams::default().grace_period(0)).await
    }

    /// Deletes the object that was looked at, and never a later one of its name. With no `grace_seconds`, a pod gets its own.
    pub async fn delete_by_uid(&self, name: &str, uid: &str, grace_seconds: Option<u32>) -> Result<(), ApiError> {
        let params = DeleteParams { grace_period_seconds: grace_seconds, ..only_uid(uid) };
        match self.delete_with(name, &params).await {
            Err(error) if error.is_conflict() => Ok(()),
            other => other,
        }
    }
}

pub(super) fn only_uid(uid: &str) -> DeleteParams {
    DeleteParams::default().preconditions(Preconditions { uid: Some(uid.to_owned()), resource_version: None })
}
