//! Which machines a diagnosis or a dump looks at, and with which access.

mod survey;
mod workload_clusters;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use joinctl_model::facts::cloud::VmId;
use joinctl_model::facts::link_probe::NamedLink;
use joinctl_model::facts::{CloudUse, Intent};

use crate::api::{ApiVia, ClusterQuery};
pub use crate::capi::ClusterName;
use crate::capi::ManagementCluster;
use crate::collect::{CollectOptions, Collector, PeerOptions, PlatformAccess};
use crate::context::Context;
use crate::error::Error;
use crate::fleet::{Fleet, HostRef};

/// With no host named, no more kubelets than this are tried, and no more nodes are logged in to.
pub(super) const MAX_IN_DEPTH: usize = 200;

#[derive(Default)]
pub struct Scope {
    /// With none chosen, no `workload_cluster` and no `vm`: the nodes that need attention.
    pub fleet: Fleet,
    /// The Machines of this cluster. A chosen host is then a Machine's name, or a host of that cluster.
    pub workload_cluster: Option<ClusterName>,
    /// The VM of the one host.
    pub vm: Option<VmId>,
    /// More links to probe from each host.
    pub links: Vec<NamedLink>,
    pub platforms: Option<Arc<PlatformAccess>>,
    /// For the API servers of workload clusters.
    pub api_via: Option<ApiVia>,
    /// No healthy node is logged in to, to compare with.
    pub skips_peers: bool,
    /// Logins go through a jump host or a bastion, behind which a private address is the likelier one.
    pub prefers_private_addresses: bool,
    /// The operator has named the SSH user, so a platform's usual one is not tried.
    pub has_ssh_user: bool,
    /// How many hosts to work on at a time.
    pub parallel: usize,
}

impl Scope {
    pub fn is_whole_cluster(&self) -> bool {
        self.fleet.chosen.is_empty() && self.workload_cluster.is_none() && self.vm.is_none()
    }

    fn dialling_order(&self, private: &[IpAddr], public: &[IpAddr]) -> Vec<IpAddr> {
        let order = if self.prefers_private_addresses { [private, public] } else { [public, private] };
        order.iter().filter_map(|addresses| addresses.first().copied()).collect()
    }
}

/// One cluster, and the machines to look at in it.
pub(super) struct ClusterHosts {
    /// Of a workload cluster. The kubeconfig's own has none.
    pub title: Option<String>,
    pub collector: Collector,
    pub hosts: Vec<HostRef>,
}

pub(super) struct Selection {
    pub own: ClusterHosts,
    pub workloads: Vec<ClusterHosts>,
    pub management: Option<ManagementCluster>,
    pub intent: Intent,
    /// Sentences about what was looked at in Cluster API.
    pub notes: Vec<String>,
}

impl Selection {
    /// A peer's facts serve other hosts for `peers_shared_for`.
    pub async fn open(
        cx: &Context,
        scope: &Scope,
        cloud_use: CloudUse,
        peers_shared_for: Duration,
    ) -> Result<Self, Error> {
        let count = scope.fleet.chosen.len();
        if scope.vm.is_some() && count > 1 {
            return Err(Error::Invalid(format!("--vm is one host's VM, and {count} are named")));
        }
        let peers = PeerOptions {
            is_disabled: scope.skips_peers,
            known: scope.fleet.known.clone(),
            shared_for: peers_shared_for,
        };
        let options = CollectOptions {
            query: ClusterQuery::for_diagnosis(),
            peers,
            platforms: scope.platforms.clone(),
            ..CollectOptions::default()
        };
        let collector = Collector::new(cx.clone(), options);
        let intent = Intent {
            listed: scope.fleet.servers(),
            cloud_use,
            vm: scope.vm.clone(),
            vantages: scope.platforms.as_ref().map(|platforms| platforms.vantage_names()).unwrap_or_default(),
            links: scope.links.clone(),
            ..Intent::default()
        };
        let hosts = own_hosts(scope, &collector).await?;
        let own = ClusterHosts { title: None, collector, hosts };
        let mut selection = Self { own, workloads: Vec::new(), management: None, intent, notes: Vec::new() };
        if scope.is_whole_cluster() || scope.workload_cluster.is_some() {
            workload_clusters::add(scope, &mut selection).await?;
        }
        Ok(selection)
    }

    pub fn clusters(&self) -> Vec<&ClusterHosts> {
        [&self.own].into_iter().chain(&self.workloads).collect()
    }

    pub fn hosts(&self) -> Vec<(&Collector, &HostRef)> {
        let clusters = self.clusters().into_iter();
        clusters.flat_map(|cluster| cluster.hosts.iter().map(move |host| (&cluster.collector, host))).collect()
    }
}

async fn own_hosts(scope: &Scope, collector: &Collector) -> Result<Vec<HostRef>, Error> {
    if scope.workload_cluster.is_some() {
        return Ok(Vec::new());
    }
    if scope.is_whole_cluster() {
        let names = survey::needing_attention(collector).await.map_err(Error::ClusterUnreadable)?;
        let mut hosts: Vec<HostRef> = names.into_iter().map(HostRef::named).collect();
        hosts.extend(survey::stale_agents(collector).await);
        return Ok(hosts);
    }
    match (&scope.vm, &scope.platforms) {
        (Some(id), Some(platforms)) if scope.fleet.chosen.is_empty() => {
            // The diagnosis asks again, and reports any error.
            let vm = platforms.clouds.vm(id).await.unwrap_or_default();
            let name = if vm.name.is_empty() { id.short_name() } else { &vm.name };
            Ok(vec![HostRef::at(name, None, &scope.dialling_order(&vm.private, &vm.public))])
        }
        _ => Ok(scope.fleet.chosen.clone()),
    }
}
