//! Pools: machines that are made, scaled and repaired. The decisions are in `joinctl_core::pools`.
//!
//! [`change`] saves what an operator asks for, and runs the [`Reconciler`] until there is nothing left to do. A
//! controller runs it for good.

mod change;
mod check;
mod converge;
mod create;
mod diagnosis;
mod hosts;
mod joining;
mod leaving;
mod narrator;
mod pods;
mod reconciler;
mod report;
mod servers;
mod session;

use std::time::Duration;

use joinctl_cloud::Clouds;
use joinctl_model::loss::Consent;
use joinctl_model::pool::{Phase, PoolState, PoolSummary};

pub use self::change::{Request, change};
pub use self::create::{NewCluster, create};
pub use self::hosts::check_hosts;
pub use self::reconciler::{Reconciler, Role, Snapshot};
use super::RunMode;
use crate::context::Context;
use crate::error::Error;

/// One process at a time acts on a cluster's pools: the one that holds this Lease.
pub const LEASE: &str = "joinctl-pools";

#[derive(Clone)]
pub struct PoolConfig {
    pub clouds: Clouds,
    pub mode: RunMode,
    /// What a drain may lose, besides what the Pool allows.
    pub consent: Consent,
    /// How long a command goes on with no progress. A machine that is joining has its pool's `joinTimeout`.
    pub wait_timeout: Duration,
    /// Logins go through a jump host, behind which a private address is the likelier one.
    pub prefers_private_addresses: bool,
    /// The operator has named the SSH user, so the image's usual one is not tried.
    pub has_ssh_user: bool,
}

/// As they are stored, but for the machines that are Ready, which are counted from their Nodes.
pub async fn list(cx: &Context) -> Result<Vec<PoolSummary>, Error> {
    let api = cx.require_api()?;
    let (pools, machines) = api.pools().await.map_err(unreadable)?.unwrap_or_default();
    let nodes = reconciler::read_nodes(api, &machines).await.map_err(unreadable)?;
    let mut summaries: Vec<_> = pools.iter().map(|pool| PoolSummary::of(pool, &machines)).collect();
    for summary in &mut summaries {
        let joined = summary.machines.iter().filter(|machine| machine.phase == Phase::Ready);
        let ready =
            joined.filter_map(|machine| nodes.get(machine.node.as_ref()?)).filter(|found| found.node.is_ready());
        summary.ready = ready.count().try_into().unwrap_or(u32::MAX);
        if summary.state == PoolState::Ready && summary.ready < summary.wanted {
            summary.state = PoolState::Degraded;
        }
    }
    Ok(summaries)
}

fn unreadable(error: crate::api::ApiError) -> Error {
    Error::ClusterUnreadable(format!("cannot read the cluster's pools: {error}"))
}
