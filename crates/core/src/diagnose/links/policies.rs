//! Whether a network policy could be why a dial on the pod network gets no answer.

use crate::diagnose::Case;
use crate::facts::cluster::Cluster;
use crate::facts::question::{Answer, Policies, PolicyScope, Question};

/// The pod networks that have kinds of policy of their own.
const ENGINES: [&str; 4] = ["calico", "canal", "cilium", "antrea"];

/// What a policy would have to select in order to stop a dial.
#[derive(Clone, Copy)]
pub enum Subject<'a> {
    PodIn(&'a str),
    Node,
}

/// Why a policy may intend the silence. `None` when it is known that none does.
pub fn excuse(case: &Case, subject: Subject) -> Option<String> {
    let cluster = case.cluster?;
    let is_pod = matches!(subject, Subject::PodIn(_));
    let has_own_kinds = ENGINES.iter().any(|engine| runs(cluster, engine));
    match case.facts.answer(&Question::Policies) {
        Some(Answer::Policies(policies)) => listed(policies, subject).or_else(|| unlisted(cluster, policies, subject)),
        Some(Answer::Unknown(reason)) => {
            (is_pod || has_own_kinds).then(|| format!("the network policies could not be listed: {reason}"))
        }
        _ => (has_own_kinds || (is_pod && cluster.has_network_policies))
            .then(|| "the network policies were not read".to_owned()),
    }
}

fn runs(cluster: &Cluster, engine: &str) -> bool {
    cluster.daemon_sets().iter().any(|set| set.name.contains(engine))
}

fn listed(policies: &Policies, subject: Subject) -> Option<String> {
    policies.found.iter().find_map(|policy| match (&policy.scope, subject) {
        (PolicyScope::Namespace(own), Subject::PodIn(namespace)) if own == namespace => {
            Some(format!("{} in {own} may intend that", policy.name))
        }
        (PolicyScope::Pods, Subject::PodIn(_)) | (PolicyScope::NodesAndPods, _) => {
            Some(format!("{} may intend that", policy.name))
        }
        _ => None,
    })
}

fn unlisted(cluster: &Cluster, policies: &Policies, subject: Subject) -> Option<String> {
    let denies_by_default = cluster.config_map_entry("cilium-config", "enable-policy") == Some("always");
    if denies_by_default && matches!(subject, Subject::PodIn(_)) {
        return Some("Cilium is set to deny whatever no network policy allows".to_owned());
    }
    let is_in_etcd =
        runs(cluster, "calico") && !policies.groups.iter().any(|group| group.ends_with("projectcalico.org"));
    is_in_etcd.then(|| "Calico keeps its network policies outside the API server".to_owned())
}
