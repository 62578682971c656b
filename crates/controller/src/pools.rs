//! `watch --pools`: runs the pools' reconciler for good, under a Lease of its own, which the commands take too.

use joinctl_core::watch::Cooldowns;
use joinctl_engine::leader::LeaderElection;
use joinctl_engine::ops::pool::{LEASE, PoolConfig, Reconciler, Role};
use joinctl_engine::{Context, Error, clock};
use joinctl_model::pool::PoolSummary;
use tokio::sync::Mutex;

use crate::shared::Shared;

const REPEAT_WARNING_SECONDS: i64 = 300;

pub struct Pools {
    leader: LeaderElection,
    reconciler: Mutex<Reconciler>,
}

impl Pools {
    pub async fn new(cx: &Context, config: PoolConfig) -> Result<Self, Error> {
        let leader =
            LeaderElection::new(cx.require_api()?.clone(), LEASE).map_err(|error| Error::Other(error.into()))?;
        Ok(Self { leader, reconciler: Mutex::new(Reconciler::new(cx, config, Role::Controller).await?) })
    }

    pub async fn run(&self, shared: &Shared) {
        let announce = |identity: &str, is_leader: bool| {
            tracing::info!("{identity} {} the pools", if is_leader { "now works on" } else { "no longer works on" });
        };
        tokio::join!(self.leader.run(&announce), self.reconcile(shared));
    }

    async fn reconcile(&self, shared: &Shared) {
        let mut reconciler = self.reconciler.lock().await;
        let mut warnings = Cooldowns::new(REPEAT_WARNING_SECONDS);
        loop {
            match reconciler.pass(&|| self.leader.is_leader()).await {
                Ok(snapshot) => {
                    let summaries = snapshot.pools.iter().map(|pool| PoolSummary::of(pool, &snapshot.machines));
                    *shared.pools.lock() = summaries.collect();
                }
                Err(error) if warnings.try_acquire(error.to_string(), clock::now()) => {
                    tracing::warn!("cannot work on the pools: {error}");
                }
                Err(_) => {}
            }
            reconciler.wait().await;
        }
    }

    /// For after [`Self::run`] has been dropped.
    pub async fn stop(&self) {
        self.reconciler.lock().await.stop().await;
        self.leader.release().await;
    }
}
