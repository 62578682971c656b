//! What joinctl keeps in the cluster: each tunnel, each machine's names and addresses, and approvals.

use futures::future::FutureExt;
use joinctl_core::plan::record;
use joinctl_model::facts::NodeRecord;
use joinctl_model::facts::cluster::Csr;
use joinctl_model::spec::tunnel::{RECORDS, Tunnel};
use k8s_openapi::api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestCondition};
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use kube::api::{DeleteParams, ObjectMeta, PostParams, Preconditions};
use kube::{Resource, ResourceExt};
use serde_json::json;

use super::client::REQUEST_TIMEOUT;
use super::{ApiClient, ApiError, KUBE_SYSTEM, Objects, OrAbsent, convert, managed_by_joinctl};

const MACHINE_KEY: &str = "machine";

fn config_map(name: &str, key: String, value: String) -> ConfigMap {
    ConfigMap {
        metadata: ObjectMeta { name: Some(name.to_owned()), labels: managed_by_joinctl(), ..ObjectMeta::default() },
        data: Some([(key, value)].into()),
        ..ConfigMap::default()
    }
}

impl ApiClient {
    fn records(&self) -> Objects<'_, ConfigMap> {
        self.namespaced(KUBE_SYSTEM)
    }

    pub(crate) async fn record_tunnel(&self, tunnel: &Tunnel) -> Result<(), ApiError> {
        let object = config_map(RECORDS, tunnel.id(), json!(tunnel).to_string());
        if self.records().patch(RECORDS, json!(object)).await.or_absent()?.is_none() {
            self.records().create(&object).await?;
        }
        Ok(())
    }

    pub(crate) async fn delete_tunnel_record(&self, tunnel: &Tunnel) -> Result<(), ApiError> {
        let left = self.records().patch(RECORDS, json!({"data": {tunnel.id(): null}})).await.or_absent()?;
        if let Some(empty) = left.filter(|left| left.data.as_ref().is_none_or(|data| data.is_empty())) {
            // It fails, and rightly, if another tunnel has just been recorded.
            let unchanged = Preconditions { resource_version: empty.resource_version(), uid: None };
            drop(self.records().delete_with(RECORDS, &DeleteParams::default().preconditions(unchanged)).await);
        }
        Ok(())
    }

    /// The Node owns the record, so it is deleted with the Node.
    pub(crate) async fn save_node_record(&self, record: &NodeRecord, node: &Node) -> Result<(), ApiError> {
        let name = record::name(&record.node);
        let mut object = config_map(&name, MACHINE_KEY.to_owned(), json!(record).to_string());
        object.owner_references_mut().extend(node.owner_ref(&()));
        match self.records().create(&object).await {
            Err(error) if error.is_conflict() => self.records().replace(&name, &object).await.map(drop),
            other => other.map(drop),
        }
    }

    /// A record of an earlier Node of that name does not count.
    pub async fn node_record(&self, name: &str) -> Result<Option<NodeRecord>, ApiError> {
        let (object, node) =
            futures::join!(async { self.records().get_opt(&record::name(name)).await }, self.node(name));
        let (Some(object), Some(node)) = (object?, node?) else { return Ok(None) };
        if object.owner_references().first().is_none_or(|owner| owner.uid != node.uid) {
            return Ok(None);
        }
        let text = object.data.as_ref().and_then(|data| data.get(MACHINE_KEY));
        let record = text.and_then(|text| serde_json::from_str::<NodeRecord>(text).ok());
        Ok(record.filter(|record| record.node == name))
    }

    /// Only if it is still the request that was checked: a name can be deleted and taken again.
    pub async fn approve(&self, checked: &Csr) -> Result<(), ApiError> {
        let requests = self.all::<CertificateSigningRequest>();
        let mut object = requests.get(&checked.name).await?;
        let current = convert::csr(object.clone());
        let is_same = current.request == checked.request
            && current.requester == checked.requester
            && current.usages == checked.usages
            && current.signer == checked.signer;
        let conditions = object.status.get_or_insert_default().conditions.get_or_insert_default();
        if !is_same || !conditions.is_empty() {
            return Ok(());
        }
        conditions.push(CertificateSigningRequestCondition {
            type_: "Approved".to_owned(),
            status: "True".to_owned(),
            reason: Some("JoinctlApprove".to_owned()),
            message: Some("its names and addresses are the machine's own".to_owned()),
            ..CertificateSigningRequestCondition::default()
        });
        let params = PostParams::default();
        let approve = || requests.api.replace_subresource("approval", &checked.name, &params, &object).boxed();
        self.send(REQUEST_TIMEOUT, &approve).await.map(drop)
    }
}
