//! `joinctl watch`: diagnoses nodes as they fail, records the cause on each, and serves metrics and pages.
//!
//! The decisions are in `joinctl_core::watch`. It logs through `tracing`.

mod approver;
mod metrics;
mod pages;
mod pools;
mod reconciler;
mod recorder;
mod reflector;
mod server;
mod shared;

use std::sync::Arc;
use std::time::Duration;

use joinctl_core::watch::Tracker;
use joinctl_core::watch::registration::{ExpectedHost, Registrations};
use joinctl_engine::fleet::Fleet;
use joinctl_engine::leader::LeaderElection;
use joinctl_engine::ops::pool::PoolConfig;
use joinctl_engine::{Context, Error};
use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, PartialObjectMeta};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use self::metrics::Metrics;
use self::pools::Pools;
pub use self::reconciler::AutoFix;
use self::reconciler::Reconciler;
use self::recorder::Recorder;
pub use self::server::PageAccess;
use self::shared::Shared;

const LEASE: &str = "joinctl-watch";

pub struct WatchConfig {
    /// How to reach the nodes. Its chosen hosts ought to have a Node.
    pub fleet: Fleet,
    /// How long one of those may be without a Node.
    pub register_timeout: Duration,
    /// Approve serving certificates for what `add` recorded.
    pub approves_csrs: bool,
    pub auto_fix: AutoFix,
    pub page_access: PageAccess,
    /// Also keep the pools at their size, autoscale them and repair them.
    pub pools: Option<PoolConfig>,
}

pub struct Controller {
    cx: Context,
    config: WatchConfig,
    shared: Arc<Shared>,
}

impl Controller {
    /// Fails if the Nodes cannot be listed.
    pub async fn new(cx: Context, config: WatchConfig) -> Result<Self, Error> {
        let api = cx.require_api()?.clone();
        if let Err(error) = api.all::<PartialObjectMeta<Node>>().list(&ListParams::default().limit(1)).await {
            return Err(Error::ClusterUnreadable(format!("cannot list the Nodes: {error}")));
        }
        let registrations = Registrations::new(expected_hosts(&config.fleet), config.register_timeout);
        let shared = Shared {
            leader: LeaderElection::new(api.clone(), LEASE).map_err(|error| Error::Other(error.into()))?,
            recorder: Recorder::new(api.clone()),
            tracker: Mutex::new(Tracker::new(registrations)),
            metrics: Metrics::new(),
            pools: Mutex::default(),
            api,
        };
        Ok(Self { cx, config, shared: Arc::new(shared) })
    }

    /// Runs until the context is cancelled. Each part has a task of its own, so that none holds up the Lease's renewal.
    pub async fn run(self, listener: TcpListener) -> Result<(), Error> {
        let Self { cx, config, shared } = self;
        let mut tasks = JoinSet::new();
        let pools = match config.pools {
            Some(config) => Some(Arc::new(Pools::new(&cx, config).await?)),
            None => None,
        };
        if let Some(pools) = pools.clone() {
            let shared = shared.clone();
            tasks.spawn(async move { pools.run(&shared).await });
        }
        tasks.spawn(reflector::run(shared.clone()));
        tasks.spawn(server::run(shared.clone(), listener, config.page_access));
        tasks.spawn(Reconciler::new(cx.clone(), shared.clone(), config.fleet, config.auto_fix).run());
        if config.approves_csrs {
            tasks.spawn(approver::run(shared.clone()));
        }
        let result = tokio::select! {
            () = shared.leader.run(&announce) => Ok(()),
            () = shared.recorder.run() => Ok(()),
            () = cx.cancel.cancelled() => Ok(()),
            // None of them returns. A process that went on without one would look healthy and do nothing.
            ended = tasks.join_next() => Err(Error::Other(anyhow::anyhow!("a part of watch has ended: {ended:?}"))),
        };
        tasks.shutdown().await;
        shared.leader.release().await;
        if let Some(pools) = pools {
            pools.stop().await;
        }
        result
    }
}

fn announce(identity: &str, is_leader: bool) {
    tracing::info!("{identity} is {} the leader", if is_leader { "now" } else { "no longer" });
}

fn expected_hosts(fleet: &Fleet) -> Vec<ExpectedHost> {
    let mut expected = Vec::new();
    for host in &fleet.chosen {
        if let Some(entry) = host.entry.as_ref().filter(|entry| entry.is_node || entry.is_control_plane) {
            expected
                .push(ExpectedHost { name: host.name.clone(), address: entry.ip.or(host.target.host.parse().ok()) });
        }
    }
    expected
}
