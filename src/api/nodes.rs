//! Nodes as the steps of a removal read them.

use joinctl_core::facts::cluster::Node;
use k8s_openapi::api::coordination::v1::Lease;

use super::{Api, ApiError, OrAbsent, convert, escape};

impl Api {
    /// Without their Leases.
    pub async fn all_nodes(&self) -> Result<Vec<Node>, ApiError> {
        Ok(self.list("/api/v1/nodes").await?.into_iter().map(convert::node).collect())
    }

    pub async fn node_with_lease(&self, name: &str) -> Result<Option<Node>, ApiError> {
        let path = format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{}", escape(name));
        let renewal = self.get::<Lease>(&path).await.or_absent()?.as_ref().and_then(convert::renewal);
        Ok(self.node(name).await?.map(|node| convert::with_lease(node, renewal)))
    }
}
