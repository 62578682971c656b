//! What a diagnosis may use besides SSH and the API server: the clouds, an Azure Bastion, and other places to probe from.

use std::sync::Arc;

use joinctl_cloud::Clouds;
use joinctl_core::context::{HostContext, vm};
use joinctl_model::facts::cloud::Cloud;
use joinctl_model::facts::link_probe::{LinkProbe, LinkProbeResult};
use joinctl_model::facts::{Fact, Facts, Intent};
use joinctl_reach::{Connector, Session, Target, probe_link, tcp_probe};
use tokio::sync::OnceCell;

use super::login::{self, Connection};
use super::{ClusterRead, HostCollector};
use crate::api::ApiClient;
use crate::clock;

#[derive(Clone)]
pub enum VantagePoint {
    Host(Target),
    Pod { namespace: String, name: String },
}

impl std::str::FromStr for VantagePoint {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name = |name: &str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "-.".contains(c))
        };
        match text.split('/').collect::<Vec<_>>()[..] {
            ["pod", namespace, name] if is_name(namespace) && is_name(name) => {
                Ok(Self::Pod { namespace: namespace.to_owned(), name: name.to_owned() })
            }
            [host] => host.parse().map(Self::Host).map_err(|error| error.to_string()),
            _ => Err("write it as [user@]host[:port], or pod/NAMESPACE/NAME".to_owned()),
        }
    }
}

impl std::fmt::Display for VantagePoint {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Host(target) => target.fmt(f),
            Self::Pod { namespace, name } => write!(f, "pod/{namespace}/{name}"),
        }
    }
}

pub struct AzureBastion {
    pub name: String,
    /// Of the VMs' sshd, for a host that names none.
    pub ssh_port: u16,
}

/// Shared by every host of a run.
pub struct PlatformAccess {
    pub(crate) clouds: Clouds,
    bastion: Option<AzureBastion>,
    connector: Arc<Connector>,
    /// The cluster of the operator's kubeconfig, where a vantage's pod is.
    api: Fact<Arc<ApiClient>>,
    vantages: Vec<(VantagePoint, OnceCell<Fact<Arc<Session>>>)>,
}

impl PlatformAccess {
    pub fn new(
        clouds: Clouds,
        bastion: Option<AzureBastion>,
        vantages: Vec<VantagePoint>,
        connector: Arc<Connector>,
        api: Fact<Arc<ApiClient>>,
    ) -> Self {
        let vantages = vantages.into_iter().map(|point| (point, OnceCell::new())).collect();
        Self { clouds, bastion, connector, api, vantages }
    }

    pub(crate) fn vantage_names(&self) -> Vec<String> {
        self.vantages.iter().map(|(point, _)| point.to_string()).collect()
    }

    fn vantage(&self, name: &str) -> Option<&(VantagePoint, OnceCell<Fact<Arc<Session>>>)> {
        self.vantages.iter().find(|(point, _)| point.to_string() == name)
    }

    /// A dial needs no root, so a login that is denied sudo will do.
    async fn log_in(&self, target: &Target) -> Fact<Arc<Session>> {
        let login = self.connector.login(target).await;
        let reason = login.attempt.failure.map(|failed| format!("SSH to it failed: {}", failed.failure));
        login.session.ok_or(reason.unwrap_or_default())
    }

    pub(super) async fn session(&self, vantage: &str) -> Fact<Arc<Session>> {
        let Some((VantagePoint::Host(target), session)) = self.vantage(vantage) else {
            return Err("there is no login there".to_owned());
        };
        session.get_or_init(|| self.log_in(target)).await.clone()
    }

    pub(super) async fn probe_link(&self, vantage: &str, probe: &LinkProbe) -> Fact<LinkProbeResult> {
        let Some((VantagePoint::Pod { namespace, name }, _)) = self.vantage(vantage) else {
            return Ok(probe_link(&*self.session(vantage).await?, probe).await);
        };
        let api = self.api.clone()?;
        tcp_probe::probe_link(probe, |script, arguments| api.exec(namespace, name, script, arguments)).await
    }
}

impl HostCollector<'_> {
    pub(crate) fn platforms(&self) -> Fact<&PlatformAccess> {
        self.collector.options.platforms.as_deref().ok_or_else(|| "this command does not check that".to_owned())
    }

    pub(super) async fn connect(&self, cluster: ClusterRead, intent: &Intent) -> Connection {
        if let Ok(platforms) = self.platforms()
            && let Some(bastion) = &platforms.bastion
            && self.host.login_obstacle.is_none()
        {
            let connection = self.connect_through_bastion(&platforms.clouds, bastion, cluster, intent).await;
            return connection.unwrap_or_else(|reason| bastion.failure(&reason));
        }
        login::connect(&self.collector.cx.transport, &self.host, cluster, &self.progress).await
    }

    async fn connect_through_bastion(
        &self,
        clouds: &Clouds,
        named: &AzureBastion,
        cluster: ClusterRead,
        intent: &Intent,
    ) -> Fact<Connection> {
        let mut facts = Facts::new(&self.host.name, clock::now(), intent.clone(), cluster.clone().await);
        facts.capi_machine = self.host.capi_machine.clone();
        let vm = vm::own_id(&HostContext::new(&facts)).filter(|vm| vm.cloud == Cloud::Azure);
        let vm = vm.ok_or("it is not known which Azure VM this is; name it with --vm")?;
        let bastion = clouds.azure().bastion(&named.name, &vm).await?;
        if !bastion.is_fit() {
            return Ok(Connection { bastion: Some(bastion), ..named.failure("it does not allow tunnels") });
        }
        self.progress.waiting("opening a tunnel through the Azure Bastion");
        let tunnel = clouds.azure().tunnel(&bastion, &vm, self.host.target.port.unwrap_or(named.ssh_port)).await?;
        let mut host = self.host.clone();
        host.overrides.socket = Some(tunnel.socket);
        let connection = login::connect(&self.collector.cx.transport, &host, cluster, &self.progress).await;
        Ok(Connection { _tunnel: Some(tunnel), ..connection })
    }
}

impl AzureBastion {
    fn failure(&self, reason: &str) -> Connection {
        Connection::not_tried(format!("the Azure Bastion {}: {reason}", self.name))
    }
}
