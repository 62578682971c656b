//! What `watch` decides: which nodes to diagnose and when, what to publish, and what to fix. Times are Unix seconds.

pub mod approvals;
pub mod auto_fix;
mod cache;
pub mod condition;
mod node_state;
mod rate_limit;
pub mod registration;
mod tracker;

pub use self::cache::{Cache, PendingCsr, Watched};
pub use self::node_state::{NodeState, Symptoms, Transition};
pub use self::rate_limit::{Cooldowns, RateLimit};
pub use self::tracker::{Leadership, NodeSummary, Tracker};
use crate::context::liveness::FRESH_LEASE_SECONDS;

/// A Lease that is no longer fresh calls for a diagnosis. The margin is for the watch that brings the renewals.
pub const LATE_LEASE_SECONDS: i64 = FRESH_LEASE_SECONDS + 3;
