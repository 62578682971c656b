//! What a drain may lose and when it ends, who may leave a control plane, and which firewall rules a reset takes.

use std::io::Write;
use std::process::{Command, Stdio};

use joinctl_core::plan::departure::{self, REMOVING};
use joinctl_core::plan::drain::{self, Next};
use joinctl_model::facts::cluster::{Condition, Node, Pod};
use joinctl_model::loss::Consent;
use joinctl_model::step::{Drain, PodTermination};

fn pod(name: &str, owner: Option<&str>) -> Pod {
    Pod {
        namespace: "default".into(),
        name: name.into(),
        uid: format!("uid-{name}"),
        phase: "Running".into(),
        owner: owner.map(|kind| (kind.to_owned(), name.to_owned())),
        ..Pod::default()
    }
}

fn with_data(pod: Pod) -> Pod {
    Pod { has_empty_dir: true, ..pod }
}

fn node(ready: &str) -> Node {
    let conditions = vec![Condition { kind: "Ready".into(), status: ready.into(), ..Condition::default() }];
    Node { name: "n1".into(), uid: "first".into(), lease_renewed: Some(100), conditions, ..Node::default() }
}

fn next(ending: PodTermination, consent: &Consent, node: &Node, pods: &[Pod]) -> String {
    match drain::next(&Drain { node_uid: "first".into(), ending, consent: consent.clone() }, node, pods) {
        Next::Done => "done".to_owned(),
        Next::Evict(pods) => format!("evict {}", pods.len()),
        Next::Wait(_) => "wait".to_owned(),
        Next::Stop(_) => "stop".to_owned(),
    }
}

#[test]
fn the_losses_are_those_that_kubectl_refuses() {
    let pods = [
        with_data(pod("bare", None)),
        with_data(pod("cache", Some("ReplicaSet"))),
        pod("web", Some("ReplicaSet")),
        with_data(pod("agent", Some("DaemonSet"))),
        with_data(pod("static", Some("Node"))),
        Pod { phase: "Succeeded".into(), ..with_data(pod("finished", None)) },
        Pod { namespace: "kube-system".into(), ..pod("joinctl-verify-0123", None) },
    ];
    let losses: Vec<String> = drain::losses(&pods).iter().map(ToString::to_string).collect();
    let expected = [
        "pod default/bare has no controller, and will not come back",
        "pod default/bare loses its emptyDir data",
        "pod default/cache loses its emptyDir data",
    ];
    assert_eq!(losses, expected);
}

#[test]
fn each_kind_of_loss_needs_its_own_flag_and_an_answer_covers_only_what_was_listed() {
    let pods = [with_data(pod("bare", None))];
    let with = |consent: Consent, pods: &[Pod]| next(PodTermination::Kubelet, &consent, &node("True"), pods);
    assert_eq!(with(Consent::default(), &pods), "stop");
    assert_eq!(with(Consent { unmanaged_pods: true, ..Consent::default() }, &pods), "stop");
    assert_eq!(with(Consent { empty_dirs: true, ..Consent::default() }, &pods), "stop");
    assert_eq!(with(Consent { unmanaged_pods: true, empty_dirs: true, listed: Vec::new() }, &pods), "evict 1");

    let answered = Consent { listed: drain::losses(&pods), ..Consent::default() };
    assert_eq!(with(answered.clone(), &pods), "evict 1");
    assert_eq!(with(answered, &[Pod { uid: "made again".into(), ..pods[0].clone() }]), "stop");
}

#[test]
fn only_the_pods_of_a_machine_that_is_off_skip_eviction() {
    let running = [pod("db", Some("StatefulSet"))];
    let evicted = [Pod { deleting: true, ..running[0].clone() }];
    let off = PodTermination::PowerOff { lease_renewed: Some(100) };
    let outcomes = [PodTermination::Kubelet, PodTermination::Reset, off]
        .map(|ending| [&running, &evicted].map(|pods| next(ending, &Consent::default(), &node("Unknown"), pods)));
    assert_eq!(outcomes, [["evict 1", "wait"], ["evict 1", "done"], ["done", "done"]]);
}

#[test]
fn a_drain_stops_when_the_machine_returns_or_the_node_is_another() {
    let off = PodTermination::PowerOff { lease_renewed: Some(100) };
    let changed = [
        node("True"),
        Node { lease_renewed: Some(200), ..node("Unknown") },
        Node { uid: "second".into(), ..node("Unknown") },
    ];
    for node in changed {
        assert_eq!(next(off, &Consent::default(), &node, &[]), "stop");
    }
}

#[test]
fn a_control_plane_does_not_leave_beside_another() {
    let control_plane = |name: &str| Node {
        name: name.into(),
        uid: name.into(),
        labels: [("node-role.kubernetes.io/control-plane".to_owned(), String::new())].into(),
        ..Node::default()
    };
    let [own, other] = ["cp1", "cp2"].map(control_plane);
    let departure = departure::of(&own, &[own.clone(), other.clone()]);
    let kept = Node { annotations: [(REMOVING.to_owned(), "true".to_owned())].into(), ..other.clone() };
    let leaving = Node { unschedulable: true, ..kept.clone() };
    assert_eq!(departure::obstacle(&departure, &[own.clone(), other]), None);
    assert_eq!(departure::obstacle(&departure, &[own.clone(), kept]), None);
    assert!(departure::obstacle(&departure, &[own.clone(), leaving]).unwrap().contains("cp2 is being removed"));
    assert!(departure::obstacle(&departure, &[own]).unwrap().contains("cp2 was removed"));
}

#[cfg(test)]
fn rule_changes(saved: &str) -> String {
    let script = concat!(include_str!("../../src/steps/reset_rules.sh"), "kubernetes_rule_removals");
    let mut awk = Command::new("sh").args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    awk.stdin.take().unwrap().write_all(saved.as_bytes()).unwrap();
    let output = awk.wait_with_output().unwrap();
    assert!(output.status.success());
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn a_reset_takes_the_chains_of_kubernetes_and_no_rule_that_only_resembles_them() {
    let saved = r#"*filter
:INPUT ACCEPT [0:0]
:MYKUBE-ADMIN - [0:0]
:KUBE-ADMIN - [0:0]
:KUBE-SVC-OFFICE - [0:0]
:KUBE-FIREWALL - [0:0]
:KUBE-SERVICES - [0:0]
:KUBE-SVC-NPX46M4PTMTKRN6Y - [0:0]
:cali-INPUT - [0:0]
:cali-office - [0:0]
-A INPUT -m comment --comment "cali:Cz_u1IQiXIMmKD4c" -j cali-INPUT
-A INPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-A INPUT -p tcp -m tcp --dport 9999 -j MYKUBE-ADMIN
-A INPUT -s 203.0.113.2/32 -m comment --comment "block cali-office, not -j KUBE-SERVICES" -j DROP
-A INPUT -j LOG --log-prefix "KUBE-API "
-A INPUT -j cali-office
-A MYKUBE-ADMIN -j KUBE-FIREWALL
-A KUBE-SERVICES -j KUBE-SVC-NPX46M4PTMTKRN6Y
-A cali-INPUT -m comment --comment "cali:FewJpBykm9iJ-YNH" -j ACCEPT
-A cali-office -j DROP
COMMIT
"#;
    let expected = r#"*filter
:KUBE-FIREWALL - [0:0]
:KUBE-SERVICES - [0:0]
:KUBE-SVC-NPX46M4PTMTKRN6Y - [0:0]
:cali-INPUT - [0:0]
-D INPUT -m comment --comment "cali:Cz_u1IQiXIMmKD4c" -j cali-INPUT
-D INPUT -m comment --comment "kubernetes service portals" -j KUBE-SERVICES
-X KUBE-SERVICES
-X KUBE-SVC-NPX46M4PTMTKRN6Y
-X cali-INPUT
COMMIT
"#;
    assert_eq!(rule_changes(saved), expected);
    for others in
        [include_str!("../data/firewall/stock-docker.iptables"), include_str!("../data/firewall/ufw.iptables")]
    {
        assert_eq!(rule_changes(others), "");
    }
}
