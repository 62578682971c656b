//! Which machines of a whole cluster need a full diagnosis.

use std::collections::BTreeSet;

use joinctl_model::facts::cluster::{Cluster, CsrState, Node, Pod};
use joinctl_model::formats::{certs, time};
use joinctl_model::report::{Confidence, Finding, HostReport, Status, Unchecked};
use joinctl_model::spec::NodeName;

use crate::causes::cloud::not_initialized;
use crate::causes::node::not_ready;
use crate::context::liveness::OUT_OF_SERVICE;

const LATE_SECONDS: i64 = 22;

/// `pending` are the cluster's pods that do not run, and `silent` the nodes whose kubelet did not answer.
pub fn needing_attention(cluster: &Cluster, pending: &[Pod], silent: &[String]) -> Vec<String> {
    let is_late = |since: i64| cluster.now.saturating_sub(since) > LATE_SECONDS;
    let is_unhealthy = |node: &&Node| {
        let under_pressure = ["MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable"]
            .iter()
            .any(|kind| node.true_condition(kind).is_some());
        let is_uninitialized = node.taints.iter().any(|taint| taint.key == not_initialized::TAINT);
        let takes_no_pods = node.unschedulable || node.taints.iter().any(|taint| taint.key == OUT_OF_SERVICE);
        !node.is_ready()
            || under_pressure
            || is_uninitialized
            || takes_no_pods
            || node.lease_renewed.is_some_and(is_late)
    };
    let mut names: BTreeSet<String> =
        cluster.nodes().iter().filter(is_unhealthy).map(|node| node.name.clone()).collect();
    let is_stuck = |pod: &&Pod| {
        (!pod.has_sandbox && cluster.now.saturating_sub(pod.created) > 3)
            || pod
                .waiting
                .iter()
                .any(|waiting| ["CreateContainerError", "RunContainerError"].contains(&waiting.reason.as_str()))
            || (pod.is_node_bound() && is_late(pod.created))
    };
    names.extend(
        pending.iter().filter(is_stuck).filter(|pod| cluster.node(&pod.node).is_some()).map(|pod| pod.node.clone()),
    );
    let waiting = cluster.csrs.iter().flatten().filter(|csr| {
        csr.state == CsrState::Pending && [certs::CLIENT_SIGNER, certs::SERVING_SIGNER].contains(&csr.signer.as_str())
    });
    names.extend(waiting.filter_map(|csr| {
        let contents = csr.contents()?;
        let name: NodeName = contents.common_names.first()?.strip_prefix("system:node:")?.parse().ok()?;
        Some(name.to_string())
    }));
    names.extend(silent.iter().cloned());
    names.into_iter().collect()
}

/// What the Node's own conditions say, for when too many need attention to look at each.
pub fn at_a_glance(cluster: &Cluster, name: &str, node: Option<&Node>) -> HostReport {
    let unready = node.filter(|node| !node.is_ready()).map(|node| {
        let seen = node.condition("Ready").map_or_else(
            || "the kubelet has never reported a Ready condition".to_owned(),
            |ready| {
                format!("Ready is {} since {}: {}", ready.status, time::ago(cluster.now, ready.since), ready.message)
            },
        );
        let mut finding =
            Finding::new(&not_ready::CAUSE, Confidence::Possible, format!("the Node {name} is not working"))
                .with_evidence("cluster", seen)
                .suggest("here", "Run a full diagnosis of this node.", format!("joinctl why {name}"));
        finding.check = Some(not_ready::CAUSE.check.to_owned());
        finding
    });
    HostReport {
        host: name.to_owned(),
        node: node.map(|node| node.name.clone()),
        address: node.and_then(|node| node.addresses().next()),
        status: if unready.is_some() { Status::Broken } else { Status::Unknown },
        findings: unready.into_iter().collect(),
        unchecked: vec![Unchecked {
            what: "everything except the Node's conditions".into(),
            reason: "too many nodes need attention to diagnose each one".into(),
        }],
        ..HostReport::default()
    }
}
