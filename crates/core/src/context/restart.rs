//! While an API server restarts, no kubelet can renew its Lease and no request is approved. That is no node's fault.

use joinctl_model::facts::cluster::Cluster;
use joinctl_model::formats::time;

use super::HostContext;

pub(crate) fn is_suspected(context: &HostContext) -> bool {
    context.cluster.is_some_and(Cluster::may_be_restarting)
}

pub(crate) fn gap(context: &HostContext) -> Option<(String, String)> {
    let is_late = context.live_node().is_some_and(|node| node.is_ready() && context.lease_is_stale(node));
    let reason =
        "kube-controller-manager has also missed its Lease renewals, so the API server has probably just restarted";
    (is_late && is_suspected(context)).then(|| ("its Lease".to_owned(), reason.to_owned()))
}

/// Evidence that kube-controller-manager, which signs and approves, has stopped.
pub fn controller_silence(context: &HostContext) -> Option<String> {
    let renewed = context.cluster?.controller_renewed.filter(|renewed| context.age(*renewed) > 15)?;
    Some(format!("kube-controller-manager last renewed its Lease {}", time::ago(context.now(), renewed)))
}
