//! Gathers facts. It decides nothing: `next_probes` says what to probe.

mod host;
mod login;
mod peers;
mod platforms;
mod probes;
mod read_host;

use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, Shared};
use joinctl_model::facts::Fact;
use joinctl_model::facts::cluster::{Cluster, Node};
use parking_lot::Mutex;
use tokio::time::Instant;

pub use self::host::HostCollector;
pub use self::peers::PeerOptions;
use self::peers::Peers;
pub use self::platforms::{AzureBastion, PlatformAccess, VantagePoint};
use crate::api::ClusterQuery;
use crate::context::Context;
use crate::fleet::HostRef;

/// How old what the hosts of a batch share may be: the cluster's facts, and a peer's.
pub const SHARED_FOR: Duration = Duration::from_secs(10);

/// It starts when it is first awaited, and can serve many hosts.
pub type ClusterRead = Shared<BoxFuture<'static, Fact<Arc<Cluster>>>>;

#[derive(Clone, Default)]
pub enum ClusterSource {
    #[default]
    Api,
    /// The API server, but for the Nodes, which are already being watched.
    WatchedNodes(Arc<dyn Fn() -> Vec<Node> + Send + Sync>),
    /// Stands for the cluster that `create` has yet to make.
    Planned(Arc<Cluster>),
}

#[derive(Clone, Default)]
pub struct CollectOptions {
    pub source: ClusterSource,
    pub query: ClusterQuery,
    /// How long to wait for an API server that is away. A diagnosis names that instead.
    pub api_timeout: Duration,
    pub peers: PeerOptions,
    pub platforms: Option<Arc<PlatformAccess>>,
}

/// What the hosts of one cluster share: its facts, and the logins on other nodes.
pub struct Collector {
    cx: Context,
    options: CollectOptions,
    peers: Peers,
    latest: Mutex<Option<(Instant, ClusterRead)>>,
}

impl Collector {
    pub fn new(cx: Context, options: CollectOptions) -> Self {
        Self { cx, options, peers: Peers::default(), latest: Mutex::default() }
    }

    pub fn context(&self) -> &Context {
        &self.cx
    }

    pub(crate) fn options(&self) -> &CollectOptions {
        &self.options
    }

    pub fn host(&self, host: &HostRef) -> HostCollector<'_> {
        HostCollector::new(self, host.clone())
    }

    /// A read that is still under way, or that began within `age`, serves again.
    pub fn recent_cluster(&self, age: Duration) -> ClusterRead {
        let latest = self.latest.lock().clone();
        match latest {
            Some((began, read)) if began.elapsed() <= age || read.peek().is_none() => read,
            _ => self.read_cluster(),
        }
    }

    /// For after a change, so that no host is given older facts.
    pub(crate) fn forget_cluster(&self) {
        self.latest.lock().take();
    }

    pub fn read_cluster(&self) -> ClusterRead {
        let watched_nodes = match &self.options.source {
            ClusterSource::Api => None,
            ClusterSource::WatchedNodes(nodes) => Some(nodes()),
            ClusterSource::Planned(cluster) => return std::future::ready(Ok(cluster.clone())).boxed().shared(),
        };
        let Context { api, progress, .. } = self.cx.clone();
        let query = self.options.query.clone();
        let timeout = self.options.api_timeout;
        let read =
            async move { api?.read_cluster_when_up(&query, watched_nodes, timeout, &*progress).await.map(Arc::new) };
        let read = read.boxed().shared();
        *self.latest.lock() = Some((Instant::now(), read.clone()));
        read
    }
}
