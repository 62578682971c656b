//! The short-lived pod with which `add` and `why --probe` prove a node's jobs.

use std::time::Duration;

use joinctl_model::facts::Purpose;
use joinctl_model::facts::cluster::{Node, Pod};

use super::{HostContext, container_runtime, workload};

pub const NAMESPACE: &str = "kube-system";
pub const NAME_PREFIX: &str = "joinctl-verify-";

/// An error before then may pass, and a diagnosis would not count it.
pub const FIRST_ATTEMPT: Duration = Duration::from_secs(4);
/// With no error by then, the pod's start hangs.
pub const START_TIMEOUT: Duration = Duration::from_secs(30);

pub fn is_test_pod(pod: &Pod) -> bool {
    pod.namespace == NAMESPACE && pod.name.starts_with(NAME_PREFIX)
}

/// The kubelet fails a pod that it does not admit, as when it has reached its `maxPods`.
pub fn was_refused(context: &HostContext) -> bool {
    workload::pods(context).iter().any(|pod| is_test_pod(pod) && pod.has_finished())
}

/// Whether the pod network is probed. `add` does so only once it has a pod of its own to probe from.
pub(crate) fn probes_pod_network(context: &HostContext) -> bool {
    let has_test_pod = || workload::pods(context).iter().any(|pod| is_test_pod(pod) && pod.is_running());
    match context.facts.intent.purpose {
        Purpose::Diagnose => true,
        Purpose::Add => context.facts.intent.failed_step.is_some() && has_test_pod(),
        Purpose::Remove | Purpose::Tunnel => false,
    }
}

/// A pause image that the node has or starts its sandboxes from, or else one that another node has.
pub fn image(context: &HostContext) -> Option<String> {
    let settings = container_runtime::containerd_settings(context).and_then(|settings| settings.as_ref().ok());
    let held = |node: &Node| node.pause_images.first().cloned();
    let of_sandboxes = settings.and_then(|settings| settings.pause_image.clone());
    of_sandboxes.or_else(|| held(context.live_node()?)).or_else(|| context.cluster?.nodes().iter().find_map(held))
}
