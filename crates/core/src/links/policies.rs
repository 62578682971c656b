//! Whether a network policy could be why a dial on the pod network gets no answer.

use joinctl_model::facts::cluster::Cluster;
use joinctl_model::facts::probe::{Policies, PolicyScope, Probe, ProbeResult};

use crate::context::HostContext;

/// The pod networks that have kinds of policy of their own.
const ENGINES: [&str; 4] = ["calico", "canal", "cilium", "antrea"];

/// What a policy would have to select in order to stop a dial.
#[derive(Clone, Copy)]
pub enum PolicyTarget<'a> {
    PodIn(&'a str),
    Node,
}

/// Why a network policy may be blocking the connection. `None` when it is known that none does.
pub fn may_block(context: &HostContext, target: PolicyTarget) -> Option<String> {
    let cluster = context.cluster?;
    let is_pod = matches!(target, PolicyTarget::PodIn(_));
    let has_own_kinds = ENGINES.iter().any(|engine| runs(cluster, engine));
    match context.facts.result_of(&Probe::Policies) {
        Some(ProbeResult::Policies(policies)) => {
            listed(policies, target).or_else(|| unlisted(cluster, policies, target))
        }
        Some(ProbeResult::Unknown(reason)) => {
            (is_pod || has_own_kinds).then(|| format!("the network policies could not be listed: {reason}"))
        }
        _ => (has_own_kinds || (is_pod && cluster.has_network_policies))
            .then(|| "the network policies were not read".to_owned()),
    }
}

fn runs(cluster: &Cluster, engine: &str) -> bool {
    cluster.daemon_sets().iter().any(|set| set.name.contains(engine))
}

fn listed(policies: &Policies, target: PolicyTarget) -> Option<String> {
    policies.found.iter().find_map(|policy| match (&policy.scope, target) {
        (PolicyScope::Namespace(own), PolicyTarget::PodIn(namespace)) if own == namespace => {
            Some(format!("{} in {own} may block this traffic on purpose", policy.name))
        }
        (PolicyScope::Pods, PolicyTarget::PodIn(_)) | (PolicyScope::NodesAndPods, _) => {
            Some(format!("{} may block this traffic on purpose", policy.name))
        }
        _ => None,
    })
}

fn unlisted(cluster: &Cluster, policies: &Policies, target: PolicyTarget) -> Option<String> {
    let denies_by_default = cluster.config_map_entry("cilium-config", "enable-policy") == Some("always");
    if denies_by_default && matches!(target, PolicyTarget::PodIn(_)) {
        return Some("Cilium is set to deny all traffic that no network policy allows".to_owned());
    }
    let is_in_etcd =
        runs(cluster, "calico") && !policies.groups.iter().any(|group| group.ends_with("projectcalico.org"));
    is_in_etcd
        .then(|| "Calico keeps its network policies outside the API server, where joinctl cannot read them".to_owned())
}
