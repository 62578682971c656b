//! The sign of a control plane that is restarting.

use std::ops::RangeInclusive;

use super::Cluster;

/// kube-controller-manager renews its Lease every 2 s. It exits when the API server is away, and is back in this time.
const RESTARTING_SECONDS: RangeInclusive<i64> = 8..=90;

impl Cluster {
    /// Whether the control plane stopped working a moment ago, and may be on its way back.
    pub fn may_be_restarting(&self) -> bool {
        self.controller_renewed.is_some_and(|renewed| RESTARTING_SECONDS.contains(&self.now.saturating_sub(renewed)))
    }
}
