//! Server-side apply, for objects of any kind.

use futures::future::FutureExt;
use kube::api::{DynamicObject, GroupVersionKind, Patch, PatchParams};
use kube::discovery::{self, Scope};
use serde_json::Value;

use super::{ApiClient, ApiError};

impl ApiClient {
    /// A kind that the server does not know gives 404, as one does for a moment after its definition is made.
    pub(crate) async fn apply(&self, object: &Value) -> Result<(), ApiError> {
        let api_version = object["apiVersion"].as_str().unwrap_or_default();
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        let kind = GroupVersionKind::gvk(group, version, object["kind"].as_str().unwrap_or_default());
        let (resource, capabilities) = self.read(&|| discovery::pinned_kind(&self.kube, &kind).boxed()).await?;
        let namespace = match capabilities.scope {
            Scope::Cluster => None,
            Scope::Namespaced => Some(object["metadata"]["namespace"].as_str().unwrap_or("default")),
        };
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let params = PatchParams::apply("joinctl").force();
        let applied: Result<DynamicObject, _> =
            self.dynamic(&resource, namespace).patch_with(name, &params, &Patch::Apply(object.clone())).await;
        applied.map(drop)
    }
}
