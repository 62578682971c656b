//! Without the right to `nodes/proxy`, as `watch` runs in a cluster, the kubelet's port is dialled directly.

use std::net::IpAddr;

use joinctl_core::context::HostContext;
use joinctl_core::diagnose::{diagnose, next_probes};
use joinctl_model::facts::Facts;
use joinctl_model::facts::cluster::Node;
use joinctl_model::facts::link_probe::{Attempt, DialFailure, Handshake, Leg, LinkProbeResult, StreamFailure};
use joinctl_model::facts::probe::{Probe, ProbeOrigin, ProbeResult};

use crate::{blockers, cluster};

#[derive(Clone, Copy)]
enum Port {
    Serves,
    RejectsTls,
    Refuses,
    Drops,
}

fn walked(address: IpAddr, port: Port) -> ProbeResult {
    let handshake = Handshake { chain: Vec::new(), trusted: Some(false), name_matches: false, in_date: true };
    let (tcp, tls) = match port {
        Port::Serves => (Ok(1), Some(Ok(handshake))),
        Port::RejectsTls => (Ok(1), Some(Err(StreamFailure::Rejected("internal error".to_owned())))),
        Port::Refuses => (Err(DialFailure::Refused), None),
        Port::Drops => (Err(DialFailure::Unanswered(3500)), None),
    };
    let attempts = vec![Attempt { address, tcp, proxy: None, tls, http: None, small_exchange: None }];
    let leg =
        Leg { url: String::new(), host: address.to_string(), port: 10250, addresses: Ok(vec![address]), attempts };
    ProbeResult::Link(LinkProbeResult { legs: vec![leg] })
}

#[cfg(test)]
fn own_node(facts: &mut Facts) -> &mut Node {
    let name = facts.target.clone();
    cluster(facts).nodes.iter_mut().flatten().find(|node| node.name == name).unwrap()
}

/// The saved facts as the API server alone gives them, to an account that may not reach kubelets through it.
fn unprivileged(name: &str) -> Facts {
    let mut facts = crate::facts(name);
    facts.ssh = None;
    facts.host = Err("SSH was not used".to_owned());
    facts.probe_results.retain(|(question, _)| matches!(question, Probe::Workload { .. }));
    let refusal = ProbeResult::Unknown("cannot get resource \"nodes/proxy\"".to_owned());
    facts.probe_results.push((Probe::Kubelet { node: facts.target.clone() }, refusal));
    facts
}

fn gone_quiet() -> Facts {
    let mut facts = unprivileged("joined");
    let now = cluster(&mut facts).now;
    own_node(&mut facts).lease_renewed = Some(now - 30);
    facts
}

/// Answers the dials that are asked for: first the node's own, then those of the controls.
#[cfg(test)]
fn dialled(mut facts: Facts, own: Port, others: Port) -> Facts {
    for port in [own, others] {
        for question in next_probes(&facts) {
            if let Probe::Link { from: ProbeOrigin::Here, link_probe: walk } = &question {
                let to: std::net::SocketAddr = walk.url.trim_start_matches("https://").parse().unwrap();
                facts.probe_results.push((question, walked(to.ip(), port)));
            }
        }
    }
    facts
}

#[test]
fn a_stopped_kubelet_is_told_from_a_dead_machine() {
    for (own, others, cause) in [
        (Port::Refuses, Port::Serves, "kubelet.stopped"),
        (Port::Drops, Port::Serves, "host.down"),
        (Port::Serves, Port::Serves, "node.not-ready"),
        // A network policy on the pod does the same to every node.
        (Port::Refuses, Port::Refuses, "node.not-ready"),
        (Port::Drops, Port::Drops, "node.not-ready"),
    ] {
        assert_eq!(blockers(&diagnose(&dialled(gone_quiet(), own, others))), [cause]);
    }
}

#[test]
fn a_node_that_reports_is_not_blamed_for_what_the_dial_meets() {
    for own in [Port::Serves, Port::Refuses, Port::Drops] {
        let facts = dialled(unprivileged("joined"), own, Port::Serves);
        assert_eq!(blockers(&diagnose(&facts)), [""; 0]);
        assert!(joinctl_core::context::kubelet_health::works_as_a_node(&HostContext::new(&facts)));
    }
}

#[test]
fn a_pending_serving_request_blocks_only_a_kubelet_that_has_no_certificate() {
    let found = |own| blockers(&diagnose(&dialled(unprivileged("serving-csr-pending"), own, Port::Serves))).join(", ");
    assert_eq!([Port::RejectsTls, Port::Serves, Port::Drops].map(found), ["identity.csr-pending", "", ""]);
}

#[test]
fn a_node_cannot_point_the_dial_at_loopback_or_a_link_local_address() {
    let dials = |address: &str| {
        let mut facts = gone_quiet();
        own_node(&mut facts).internal_ips = vec![address.parse().unwrap()];
        next_probes(&facts).iter().filter(|question| matches!(question, Probe::Link { .. })).count()
    };
    assert_eq!(["192.0.2.9", "127.0.0.1", "::ffff:127.0.0.1", "0.0.0.0", "169.254.0.9"].map(dials), [1, 0, 0, 0, 0]);
}
