//! The errors of Konnectivity, k3s and RKE2, as an API server passes them on.

use joinctl_model::facts::Facts;
use joinctl_model::facts::cluster::Pod;
use joinctl_model::facts::probe::{KubeletReply, Probe, ProbeResult};

use super::changed;

fn fail_with(facts: &mut Facts, error: &str) {
    for (question, answer) in &mut facts.probe_results {
        if matches!(question, Probe::Kubelet { .. }) {
            *answer = ProbeResult::Kubelet(KubeletReply::Failed(format!("error trying to reach service: {error}")));
        }
    }
}

fn refusal(status: &str) -> String {
    format!("proxy error from 127.0.0.1:8090 while dialing 10.0.0.4:10250, code {status}")
}

fn run_agent_elsewhere(facts: &mut Facts, owner: &str) {
    let pod = Pod {
        node: "other".to_owned(),
        phase: "Running".to_owned(),
        ready: true,
        owner: Some((owner.to_owned(), "konnectivity-agent".to_owned())),
        proxy_server: Some("tunnels.test:8132".to_owned()),
        ..Pod::default()
    };
    facts.probe_results.push((Probe::PodsOf { app: "konnectivity-agent".to_owned() }, ProbeResult::Pods(vec![pod])));
}

#[test]
fn each_error_of_konnectivity_gets_its_own_reason() {
    for (error, reason) in [
        (refusal("500: 500 Internal Server Error").as_str(), "agents run on other nodes"),
        ("No agent available", "agents run on other nodes"),
        ("EOF", "agents run on other nodes"),
        (&refusal("504: 504 Gateway Timeout"), "could not connect to the node's kubelet"),
        ("dial tcp 127.0.0.1:8090: connect: connection refused", "its own tunnel server"),
    ] {
        let (blockers, said) = changed("joined", |facts| {
            fail_with(facts, error);
            run_agent_elsewhere(facts, "ReplicaSet");
        });
        assert!(blockers == "tunnel.no-agent Likely" && said.contains(reason), "{error}: {said}");
        assert!(!said.contains("on this node too"), "{said}");
    }
    assert_eq!(changed("joined", |facts| fail_with(facts, "EOF")).0, "node.network-failing Likely");
}

#[test]
fn a_502_on_rke2_is_its_own_agents_tunnel() {
    let (blockers, said) = changed("joined", |facts| {
        fail_with(facts, &refusal("502: 502 Bad Gateway"));
        crate::cluster(facts).nodes.iter_mut().flatten().for_each(|node| node.kubelet_version += "+rke2r1");
    });
    assert!(blockers == "tunnel.no-agent Likely" && said.contains("9345") && !said.contains("Konnectivity"), "{said}");
}
