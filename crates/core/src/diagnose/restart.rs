//! While an API server restarts, no kubelet can renew its Lease and no request is approved. That is no node's fault.

use std::ops::RangeInclusive;

use super::Case;
use crate::facts::cluster::Cluster;

/// kube-controller-manager renews its Lease every 2 s. It exits when the API server is away, and is back in this time.
const RESTARTING_SECONDS: RangeInclusive<i64> = 8..=90;

impl Cluster {
    /// Whether the control plane stopped working a moment ago, and may be on its way back.
    pub fn may_be_restarting(&self) -> bool {
        self.controller_renewed.is_some_and(|renewed| RESTARTING_SECONDS.contains(&self.now.saturating_sub(renewed)))
    }
}

impl Case<'_> {
    pub(crate) fn control_plane_may_be_restarting(&self) -> bool {
        self.cluster.is_some_and(Cluster::may_be_restarting)
    }
}

pub(super) fn gap(case: &Case) -> Option<(String, String)> {
    let is_late = case.live_node().is_some_and(|node| node.is_ready() && case.lease_is_stale(node));
    let reason = "kube-controller-manager has missed its renewals too, so the API server has probably just restarted";
    (is_late && case.control_plane_may_be_restarting()).then(|| ("its Lease".to_owned(), reason.to_owned()))
}
