//! Reads the cluster's facts, all at once. A part that cannot be read is recorded with the reason.

mod policies;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use futures::future::join_all;
use joinctl_core::cloud::{self, HeldLease};
use joinctl_core::facts::Fact;
use joinctl_core::facts::cluster::{Cluster, Csr, Node};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use serde_json::Value;

use super::rights::Right;
use super::{Api, ApiError, CSRS, OrAbsent, convert};
use crate::clock;

const FIRST_ANSWER: Duration = Duration::from_secs(4);
const STORE_ANSWER: Duration = Duration::from_secs(5);
const SERVICE: &str = "/api/v1/namespaces/default/services/kubernetes";
const CONFIG_MAPS: [(&str, &str); 7] = [
    ("kube-public", "cluster-info"),
    ("kube-public", "kube-root-ca.crt"),
    ("kube-system", "kubeadm-config"),
    ("kube-system", "kubelet-config"),
    ("kube-system", "kube-proxy"),
    ("kube-system", "cilium-config"),
    ("kube-system", joinctl_core::tunnel::RECORDS),
];

#[derive(Clone, Default)]
pub struct Wanted {
    /// What the command will need to do.
    pub rights: Vec<Right>,
    /// It will also approve a serving certificate, if this cluster's kubelets ask for one.
    pub approves: bool,
    /// Also what only a diagnosis looks at.
    pub everything: bool,
}

#[derive(Default)]
struct ForDiagnosis {
    /// Those of kube-system that are not scaled to 0, as `namespace/name`.
    deployments: Vec<String>,
    leases: Vec<HeldLease>,
    /// Known to have none of Kubernetes' own kind.
    lacks_network_policies: bool,
    runs_rancher: bool,
}

fn held(lease: &Lease, now: i64) -> Option<HeldLease> {
    let duration = i64::from(lease.spec.as_ref()?.lease_duration_seconds?);
    convert::renewal(lease).filter(|renewal| now.saturating_sub(renewal.time) <= duration)?;
    Some(HeldLease { namespace: lease.metadata.namespace.clone()?, name: lease.metadata.name.clone()? })
}

fn fact<T>(result: Result<T, ApiError>) -> Fact<T> {
    result.map_err(|error| error.message)
}

impl Api {
    /// Fails only when the API server cannot be used at all. Without etcd it hangs, which a diagnosis does not sit out.
    pub async fn read(&self, wanted: &Wanted, nodes: Option<Vec<Node>>) -> Fact<Cluster> {
        let hangs = async {
            wanted.everything && self.text(SERVICE, STORE_ANSWER).await.is_err_and(|error| error.is_silence())
        };
        tokio::select! {
            biased;
            cluster = self.read_all(wanted, nodes) => cluster,
            true = hangs => Err(format!("the API server {} gives its version, and in {STORE_ANSWER:?} nothing from its store", self.server)),
        }
    }

    async fn read_all(&self, wanted: &Wanted, nodes: Option<Vec<Node>>) -> Fact<Cluster> {
        let (version, clock_offset) = self.version().await.map_err(|error| match error.code {
            Some(401) => format!(
                "the API server {} does not accept the credentials of the context {}",
                self.server, self.context
            ),
            _ => format!("cannot reach the API server {} of the context {}: {error}", self.server, self.context),
        })?;
        let config_map = |(namespace, name): (&'static str, &'static str)| async move {
            let found =
                self.get::<ConfigMap>(&format!("/api/v1/namespaces/{namespace}/configmaps/{name}")).await.or_absent();
            (name.to_owned(), fact(found).map(|found| found.map(|map| map.data.unwrap_or_default())))
        };
        let (
            config_maps,
            nodes,
            csrs,
            tokens,
            daemon_sets,
            controller,
            (service, api_addresses),
            operator_lacks,
            bootstrap_lacks,
            diagnosis,
        ) = futures::join!(
            join_all(CONFIG_MAPS.map(config_map)),
            async { if let Some(nodes) = nodes { Ok(nodes) } else { self.nodes().await } },
            self.csrs(),
            self.tokens(),
            self.list("/apis/apps/v1/daemonsets"),
            self.get::<Lease>("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-controller-manager"),
            self.service(),
            self.operator_lacks(&wanted.rights),
            self.bootstrap_lacks(),
            async { if wanted.everything { self.for_diagnosis(clock_offset).await } else { ForDiagnosis::default() } },
        );
        let daemon_sets = fact(daemon_sets).map(|sets| sets.into_iter().map(convert::daemon_set).collect::<Vec<_>>());
        let running = daemon_sets.iter().flatten().filter(|set| set.desired > 0);
        let workloads = running.map(|set| format!("{}/{}", set.namespace, set.name)).chain(diagnosis.deployments);
        Ok(Cluster {
            context: self.context.clone(),
            server: self.server.clone(),
            server_ca: self.server_ca.clone(),
            version,
            clock_offset,
            now: clock::now().saturating_add(clock_offset),
            config_maps: config_maps.into_iter().collect(),
            nodes: fact(nodes),
            csrs: fact(csrs),
            tokens: fact(tokens),
            cloud_controllers: cloud::controllers(workloads, &diagnosis.leases),
            daemon_sets,
            controller_renewed: controller.ok().as_ref().and_then(convert::renewal).map(|renewal| renewal.time),
            has_network_policies: !diagnosis.lacks_network_policies,
            runs_rancher: diagnosis.runs_rancher,
            service,
            api_addresses,
            operator_lacks,
            bootstrap_lacks: fact(bootstrap_lacks),
            is_planned: false,
        })
    }

    /// The version, and the server's clock less ours.
    pub(super) async fn version(&self) -> Result<(String, i64), ApiError> {
        let mut request = http::Request::new(kube::client::Body::empty());
        *request.uri_mut() = http::Uri::from_static("/version");
        let exchange = async {
            let (head, body) = self.client.send(request).await?.into_parts();
            Ok((head, body.collect_bytes().await?))
        };
        let (head, body) = self.bounded(FIRST_ANSWER, exchange).await?;
        let date = head.headers.get("date").and_then(|date| httpdate::parse_http_date(date.to_str().ok()?).ok());
        // The header has whole seconds.
        let offset =
            date.map(|date| clock::seconds(date) - clock::now()).filter(|offset| offset.abs() > 1).unwrap_or_default();
        let version =
            serde_json::from_slice::<Value>(&body).ok().and_then(|info| Some(info["gitVersion"].as_str()?.to_owned()));
        let code = head.status.as_u16();
        version
            .map(|version| (version, offset))
            .ok_or(ApiError { code: Some(code), message: format!("it answers HTTP {code}, and no Kubernetes version") })
    }

    async fn nodes(&self) -> Result<Vec<Node>, ApiError> {
        let (nodes, leases) = futures::join!(
            self.list("/api/v1/nodes"),
            self.list::<Lease>("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases")
        );
        let renewals: BTreeMap<_, _> = leases
            .iter()
            .flatten()
            .filter_map(|lease| Some((lease.metadata.name.as_deref()?, convert::renewal(lease)?)))
            .collect();
        let with_lease = |node: Node| {
            let renewal = renewals.get(node.name.as_str()).copied();
            convert::with_lease(node, renewal)
        };
        Ok(nodes?.into_iter().map(convert::node).map(with_lease).collect())
    }

    pub async fn node(&self, name: &str) -> Result<Option<Node>, ApiError> {
        Ok(self.get(&super::node_path(name)).await.or_absent()?.map(convert::node))
    }

    pub async fn csrs(&self) -> Result<Vec<Csr>, ApiError> {
        Ok(self.list(CSRS).await?.into_iter().map(convert::csr).collect())
    }

    async fn service(&self) -> (Option<SocketAddr>, Vec<SocketAddr>) {
        let (service, slice) = futures::join!(
            self.get::<Service>(SERVICE),
            self.get::<EndpointSlice>("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes")
        );
        let socket = |address: &str, port: i32| Some(SocketAddr::new(address.parse().ok()?, port.try_into().ok()?));
        let front = service
            .ok()
            .and_then(|service| service.spec)
            .and_then(|spec| socket(&spec.cluster_ip?, spec.ports?.first()?.port));
        let behind = slice.ok().and_then(|slice| {
            let port = slice.ports?.first()?.port?;
            Some(
                slice
                    .endpoints
                    .iter()
                    .flat_map(|endpoint| &endpoint.addresses)
                    .filter_map(|address| socket(address, port))
                    .collect(),
            )
        });
        (front, behind.unwrap_or_default())
    }

    async fn for_diagnosis(&self, clock_offset: i64) -> ForDiagnosis {
        let (rancher, deployments, leases, policies) = futures::join!(
            self.get::<Value>("/apis/apps/v1/namespaces/cattle-system/deployments/rancher"),
            self.list::<Value>("/apis/apps/v1/namespaces/kube-system/deployments"),
            self.list::<Lease>("/apis/coordination.k8s.io/v1/leases?fieldSelector=metadata.namespace!=kube-node-lease"),
            self.list::<Value>("/apis/networking.k8s.io/v1/networkpolicies?limit=1")
        );
        let running = deployments.iter().flatten().filter(|deployment| deployment["spec"]["replicas"] != 0);
        let now = clock::now().saturating_add(clock_offset);
        ForDiagnosis {
            deployments: running
                .filter_map(|deployment| Some(format!("kube-system/{}", deployment["metadata"]["name"].as_str()?)))
                .collect(),
            leases: leases.iter().flatten().filter_map(|lease| held(lease, now)).collect(),
            lacks_network_policies: policies.is_ok_and(|found| found.is_empty()),
            runs_rancher: rancher.is_ok(),
        }
    }
}
