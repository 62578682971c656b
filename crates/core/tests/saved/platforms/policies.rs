//! Silence on the pod network is a blocker only where no network policy can intend it.

use joinctl_core::diagnose::next_probes;
use joinctl_model::facts::Facts;
use joinctl_model::facts::cluster::{DaemonSet, Pod};
use joinctl_model::facts::link_probe::{DialFailure, LinkProbe};
use joinctl_model::facts::probe::{Policies, Policy, PolicyScope, Probe, ProbeOrigin, ProbeResult};

use super::changed;

/// There is no login on a peer, so a DNS pod is dialled, and it is silent.
#[cfg(test)]
fn dial_a_dns_pod(facts: &mut Facts) {
    let is_overlay =
        |question: &Probe| matches!(question, Probe::Link { link_probe: walk, .. } if walk.url.contains("//10.244."));
    let silence = facts.probe_results.iter().find(|(question, _)| is_overlay(question)).unwrap().1.clone();
    let pod = Pod {
        namespace: "kube-system".to_owned(),
        name: "coredns-1".to_owned(),
        node: "cp1".to_owned(),
        ready: true,
        ip: "10.244.10.2".parse().ok(),
        ..Pod::default()
    };
    for (question, answer) in &mut facts.probe_results {
        match question {
            Probe::Peer { .. } => *answer = ProbeResult::Unknown("no login".to_owned()),
            Probe::FarPods => *answer = ProbeResult::Pods(vec![pod.clone()]),
            Probe::PodDial { .. } => *answer = ProbeResult::Dialled(Ok(())),
            _ => {}
        }
    }
    facts.probe_results.push((
        Probe::Link { from: ProbeOrigin::Host, link_probe: LinkProbe::plain("tcp://10.244.10.2:53".to_owned()) },
        silence,
    ));
}

fn silence_the_service(facts: &mut Facts) {
    for (question, answer) in &mut facts.probe_results {
        if matches!(question, Probe::PodDial { .. }) {
            *answer = ProbeResult::Dialled(Err(DialFailure::Unanswered(3500)));
        }
    }
}

fn listing(scopes: &[PolicyScope]) -> ProbeResult {
    let policy = |scope: &PolicyScope| Policy { name: "policies.test/deny".to_owned(), scope: scope.clone() };
    ProbeResult::Policies(Policies { groups: Vec::new(), found: scopes.iter().map(policy).collect() })
}

#[test]
fn a_policy_excuses_only_the_pods_that_it_can_select() {
    let within = |namespace: &str| PolicyScope::Namespace(namespace.to_owned());
    type Dial = fn(&mut Facts);
    let links: [(&str, Dial, &str, &str); 2] = [
        ("overlay-security-group", dial_a_dns_pod, "kube-system", "net.filtered Likely"),
        ("cluster-agent-turned-away", silence_the_service, "cattle-system", "node.network-failing Likely"),
    ];
    for (name, dial, namespace, blocker) in links {
        let with = |answer: ProbeResult| {
            changed(name, |facts| {
                dial(facts);
                assert!(next_probes(facts).contains(&Probe::Policies), "{name}");
                facts.probe_results.push((Probe::Policies, answer));
            })
        };
        assert_eq!(with(listing(&[])).0, blocker, "{name}");
        assert_eq!(with(listing(&[within("elsewhere")])).0, blocker, "{name}");
        for (answer, reason) in [
            (listing(&[within(namespace)]), "policies.test/deny"),
            (listing(&[PolicyScope::Pods]), "policies.test/deny"),
            (ProbeResult::Unknown("forbidden".to_owned()), "could not be listed: forbidden"),
        ] {
            let (blockers, said) = with(answer);
            assert!(blockers.is_empty() && said.contains(reason), "{name}: {said}");
        }
    }
}

#[test]
fn a_silent_node_is_excused_only_by_a_policy_for_nodes() {
    let with = |scope: PolicyScope| {
        changed("overlay-security-group", |facts| facts.probe_results.push((Probe::Policies, listing(&[scope])))).0
    };
    assert_eq!(with(PolicyScope::Pods), "net.filtered Likely");
    assert_eq!(with(PolicyScope::NodesAndPods), "");
}

#[test]
fn calicos_policies_are_unknown_in_an_old_bundle_and_in_etcd() {
    for answer in [None, Some(listing(&[]))] {
        let (blockers, said) = changed("cluster-agent-turned-away", |facts| {
            silence_the_service(facts);
            facts.probe_results.extend(answer.map(|answer| (Probe::Policies, answer)));
            let calico = DaemonSet { name: "calico-node".to_owned(), ..DaemonSet::default() };
            crate::cluster(facts).daemon_sets.as_mut().unwrap().push(calico);
        });
        assert!(blockers.is_empty() && said.contains("network policies"), "{said}");
    }
}
