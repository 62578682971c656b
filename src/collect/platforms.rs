//! What a diagnosis may use besides SSH and the API server: the clouds, an Azure Bastion, and other places to look from.

use std::collections::HashMap;
use std::sync::Arc;

use joinctl_core::diagnose::Case;
use joinctl_core::facts::cloud::Cloud;
use joinctl_core::facts::probe::{Walk, Walked};
use joinctl_core::facts::{Fact, Facts, Intent};
use joinctl_reach::{Connector, Session, Target, knock, walk};
use tokio::sync::OnceCell;

use super::{ClusterRead, Reached, Visit, login};
use crate::api::Api;
use crate::clock::now;
use crate::cloud::Clouds;

#[derive(Clone)]
pub enum Spot {
    Host(Target),
    Pod { namespace: String, name: String },
}

impl std::str::FromStr for Spot {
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

impl std::fmt::Display for Spot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Host(target) => target.fmt(f),
            Self::Pod { namespace, name } => write!(f, "pod/{namespace}/{name}"),
        }
    }
}

type Login = OnceCell<Fact<Arc<Session>>>;

/// Shared by every host of a run.
pub struct Platforms {
    pub clouds: Clouds,
    /// The Bastion's name, and the port of the VMs' sshd.
    pub bastion: Option<(String, u16)>,
    pub connector: Arc<Connector>,
    /// The cluster of the operator's kubeconfig, where a vantage's pod is.
    pub api: Fact<Arc<Api>>,
    pub vantages: HashMap<String, (Spot, Login)>,
}

impl Platforms {
    /// A dial needs no root, so a login that is denied sudo will do.
    pub async fn session(&self, vantage: &str) -> Fact<Arc<Session>> {
        let Some((Spot::Host(target), session)) = self.vantages.get(vantage) else {
            return Err("there is no login there".to_owned());
        };
        let log_in = async || {
            let login = self.connector.login(target).await;
            login.session.ok_or_else(|| {
                login.attempt.failure.map(|at| format!("SSH to it failed: {}", at.failure)).unwrap_or_default()
            })
        };
        session.get_or_init(log_in).await.clone()
    }

    pub async fn walk(&self, vantage: &str, asked: &Walk) -> Fact<Walked> {
        let Some((Spot::Pod { namespace, name }, _)) = self.vantages.get(vantage) else {
            return Ok(walk(&*self.session(vantage).await?, asked).await);
        };
        let api = self.api.clone()?;
        knock::walk(asked, async |script, arguments| {
            api.exec(namespace, name, script, arguments).await.map_err(|error| error.message)
        })
        .await
    }
}

impl Visit<'_> {
    pub(super) fn platforms(&self) -> Fact<&Platforms> {
        self.collector.platforms.as_deref().ok_or_else(|| "this command does not look there".to_owned())
    }

    pub(super) async fn reach(&self, cluster: ClusterRead, intent: &Intent) -> Reached {
        let (way, mut machine) = (&self.collector.way, self.machine.clone());
        let platforms = self.platforms().ok().filter(|_| machine.is_left_alone.is_none());
        let Some((azure, (name, port))) =
            platforms.and_then(|platforms| Some((&platforms.clouds.azure, platforms.bastion.as_ref()?)))
        else {
            return login::reach(way, &machine, cluster, &self.progress).await;
        };
        let blocked = |reason: String| Reached {
            obstacle: Some(format!("the Azure Bastion {name}: {reason}")),
            ..Reached::default()
        };
        let mut so_far = Facts::new(&machine.name, now(), intent.clone(), cluster.clone().await);
        so_far.lineage = machine.lineage.clone();
        let vm = Case::new(&so_far).vm_id();
        let Some(vm) = vm.filter(|vm| vm.cloud == Cloud::Azure) else {
            return blocked("it is not known which Azure VM this is; name it with --vm".to_owned());
        };
        let bastion = match azure.bastion(name, &vm).await {
            Ok(bastion) if bastion.is_fit() => bastion,
            Ok(bastion) => return Reached { bastion: Some(bastion), ..blocked("it opens no tunnels".to_owned()) },
            Err(reason) => return blocked(reason),
        };
        self.progress.waiting("opening a tunnel through the Azure Bastion");
        match azure.tunnel(&bastion, &vm, machine.target.port.unwrap_or(*port)).await {
            Ok(tunnel) => {
                machine.detour.socket = Some(tunnel.socket);
                Reached { _tunnel: Some(tunnel), ..login::reach(way, &machine, cluster, &self.progress).await }
            }
            Err(reason) => blocked(reason),
        }
    }
}
