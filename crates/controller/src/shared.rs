//! What the controller's tasks share.

use std::sync::Arc;

use joinctl_core::watch::Tracker;
use joinctl_engine::api::ApiClient;
use joinctl_engine::leader::LeaderElection;
use joinctl_model::pool::PoolSummary;
use parking_lot::Mutex;

use crate::metrics::Metrics;
use crate::recorder::Recorder;

pub struct Shared {
    pub api: Arc<ApiClient>,
    pub tracker: Mutex<Tracker>,
    pub leader: LeaderElection,
    pub recorder: Recorder,
    pub metrics: Metrics,
    /// As of the last pass over them.
    pub pools: Mutex<Vec<PoolSummary>>,
}
