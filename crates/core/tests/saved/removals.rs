//! When a machine counts as running, off or unknown, and what `remove` makes of that.

use joinctl_core::context::HostContext;
use joinctl_core::context::liveness::{Liveness, OUT_OF_SERVICE};
use joinctl_core::diagnose::diagnose;
use joinctl_core::plan::{self, Removal, RemovalPlan, RemoveOptions};
use joinctl_model::facts::cluster::{Node, Pod, Taint};
use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::probe::{KubeletReply, Probe, ProbeResult};
use joinctl_model::facts::ssh::{SshFailure, SudoProblem};
use joinctl_model::facts::{Facts, Purpose};
use joinctl_model::step::{self, Action, PodTermination};

use crate::{blockers, cluster};

const TUNNEL_ERROR: &str = "proxy error from 127.0.0.1:9345 while dialing 10.0.0.5:10250, code 502: 502 Bad Gateway";

#[cfg(test)]
fn node(facts: &mut Facts) -> &mut Node {
    let name = facts.target.clone();
    cluster(facts).nodes.iter_mut().flatten().find(|node| node.name == name).unwrap()
}

#[cfg(test)]
pub fn set_heartbeat(facts: &mut Facts, ready: &str, lease_age: Option<i64>) {
    let now = cluster(facts).now;
    let node = node(facts);
    node.lease_renewed = lease_age.map(|age| now - age);
    node.is_lease_timed_by_server = true;
    ready.clone_into(&mut node.conditions.iter_mut().find(|condition| condition.kind == "Ready").unwrap().status);
}

/// Neither SSH nor the API server gets an answer.
fn unplugged(ready: &str, lease_age: Option<i64>) -> Facts {
    let mut facts = crate::facts("cable-pulled");
    set_heartbeat(&mut facts, ready, lease_age);
    set_pods(&mut facts, vec![stateful_pod()]);
    facts
}

fn stateful_pod() -> Pod {
    let owner = Some(("StatefulSet".to_owned(), "db".to_owned()));
    Pod { namespace: "default".into(), name: "db-0".into(), phase: "Running".into(), owner, ..Pod::default() }
}

fn set_answer(facts: &mut Facts, question: Probe, answer: ProbeResult) {
    facts.probe_results.retain(|(asked, _)| *asked != question);
    facts.probe_results.push((question, answer));
}

fn set_pods(facts: &mut Facts, pods: Vec<Pod>) {
    let question = Probe::Workload { node: facts.target.clone() };
    set_answer(facts, question, ProbeResult::Workload { pods, events: Vec::new() });
}

fn set_kubelet(facts: &mut Facts, answer: ProbeResult) {
    set_answer(facts, Probe::Kubelet { node: facts.target.clone() }, answer);
}

#[cfg(test)]
fn set_ssh(facts: &mut Facts, failure: SshFailure) {
    facts.ssh.as_mut().unwrap().failure.as_mut().unwrap().failure = failure;
}

fn liveness(facts: &mut Facts) -> &'static str {
    let node = node(facts).clone();
    match joinctl_core::context::liveness::of(&HostContext::new(facts), &node) {
        Liveness::Running(_) => "running",
        Liveness::Off(_) => "off",
        Liveness::Unknown(_) => "unknown",
    }
}

fn removal(facts: &Facts, options: &RemoveOptions) -> Removal {
    let mut facts = facts.clone();
    facts.intent.purpose = Purpose::Remove;
    plan::remove(&facts, options)
}

#[cfg(test)]
fn proceeds(facts: &Facts) -> RemovalPlan {
    match removal(facts, &RemoveOptions::default()) {
        Removal::Proceed(removing) => *removing,
        Removal::Refuse(report) | Removal::Undecided { refusal: report, .. } | Removal::Busy(report) => {
            panic!("{report:#?}")
        }
    }
}

#[cfg(test)]
fn ending(removing: &RemovalPlan) -> PodTermination {
    let ending = |step: &step::Step| if let Action::Evict(drain) = &step.action { Some(drain.ending) } else { None };
    removing.plan.steps().find_map(ending).unwrap()
}

#[cfg(test)]
fn refusal(facts: &Facts, options: &RemoveOptions) -> String {
    let Removal::Refuse(report) = removal(facts, options) else { panic!("it was not refused") };
    report.findings.last().unwrap().summary.clone()
}

fn skip_reset() -> RemoveOptions {
    RemoveOptions { skip_reset: true, ..RemoveOptions::default() }
}

#[test]
fn silence_everywhere_and_a_kubelet_that_stopped_reporting_mean_off() {
    for lease_age in [Some(60), None] {
        let mut facts = unplugged("Unknown", lease_age);
        assert_eq!(liveness(&mut facts), "off");
        assert!(matches!(ending(&proceeds(&facts)), PodTermination::PowerOff { .. }));
    }
}

#[test]
fn a_machine_that_has_just_gone_silent_is_waited_for() {
    for (lease_age, state, seconds) in [(Some(3), "running", 18), (Some(20), "unknown", 70), (None, "unknown", 70)] {
        let mut facts = unplugged("True", lease_age);
        assert_eq!(liveness(&mut facts), state);
        let Removal::Undecided { timeout, .. } = removal(&facts, &RemoveOptions::default()) else { panic!() };
        assert_eq!(timeout.as_secs(), seconds);
    }
}

#[test]
fn any_answer_over_ssh_means_running_for_remove_and_for_why() {
    let answers = [
        SshFailure::LoginRefused { tried: Vec::new(), skipped: Vec::new(), server_allows: Vec::new() },
        SshFailure::HostKeyUnknown { name: String::new(), key: String::new() },
        SshFailure::SudoDenied { why: SudoProblem::NotAllowed, output: String::new() },
        SshFailure::ClosedEarly { output: String::new() },
        SshFailure::NoGreeting,
        SshFailure::Dial(DialFailure::Refused),
    ];
    for failure in answers {
        let mut facts = unplugged("Unknown", Some(600));
        set_ssh(&mut facts, failure.clone());
        assert_eq!(liveness(&mut facts), "running", "{failure}");
        for options in [RemoveOptions::default(), skip_reset()] {
            assert!(refusal(&facts, &options).contains("is running, but joinctl cannot stop its pods"), "{failure}");
        }
        assert!(!blockers(&diagnose(&facts)).contains(&"host.down"), "{failure}");
    }
}

#[test]
fn a_refused_kubelet_port_or_a_fresh_lease_of_a_node_that_is_not_ready_means_running() {
    let mut refused = unplugged("Unknown", Some(600));
    let error = "error trying to reach service: dial tcp 10.0.0.5:10250: connect: connection refused";
    set_kubelet(&mut refused, ProbeResult::Kubelet(KubeletReply::Failed(error.to_owned())));
    for mut facts in [refused, unplugged("False", Some(2))] {
        assert_eq!(liveness(&mut facts), "running");
        assert!(!matches!(removal(&facts, &RemoveOptions::default()), Removal::Proceed(_)));
    }
}

#[test]
fn a_machine_that_could_not_be_asked_is_unknown_until_the_operator_says_that_it_is_off() {
    let tunnel = ProbeResult::Kubelet(KubeletReply::Failed(TUNNEL_ERROR.to_owned()));
    for kubelet in
        [ProbeResult::Unknown("forbidden".to_owned()), tunnel, ProbeResult::Kubelet(KubeletReply::Silent(3500))]
    {
        let mut facts = unplugged("Unknown", Some(600));
        set_ssh(&mut facts, SshFailure::Dial(DialFailure::NameUnknown));
        set_kubelet(&mut facts, kubelet);
        assert_eq!(liveness(&mut facts), "unknown");
        assert!(refusal(&facts, &skip_reset()).contains("may still be running"));

        node(&mut facts).taints.push(Taint { key: OUT_OF_SERVICE.to_owned(), ..Taint::default() });
        assert_eq!(liveness(&mut facts), "off");
    }
}

#[test]
fn a_tunnel_whose_own_server_is_down_does_not_show_that_a_machine_is_off() {
    let mut facts = unplugged("Unknown", Some(600));
    let error = "dial unix /etc/kubernetes/konnectivity-server.socket: connect: connection refused";
    set_kubelet(&mut facts, ProbeResult::Kubelet(KubeletReply::Failed(error.to_owned())));
    assert_eq!(liveness(&mut facts), "unknown");
}

#[test]
fn a_tunnel_with_no_way_to_a_silent_node_is_a_likely_host_down() {
    let mut facts = unplugged("Unknown", Some(600));
    facts.ssh = None;
    set_kubelet(&mut facts, ProbeResult::Kubelet(KubeletReply::Failed(TUNNEL_ERROR.to_owned())));
    assert_eq!(blockers(&diagnose(&facts)), ["host.down"]);
}

#[test]
fn what_answers_at_an_address_that_a_later_node_took_is_not_the_old_machine() {
    let mut facts = unplugged("Unknown", Some(600));
    set_kubelet(&mut facts, ProbeResult::Kubelet(KubeletReply::Answered));
    assert_eq!(liveness(&mut facts), "running");
    let now = cluster(&mut facts).now;
    let later = Node {
        name: "later".into(),
        boot_id: "another".into(),
        created: now - 60,
        lease_renewed: Some(now),
        ..node(&mut facts).clone()
    };
    cluster(&mut facts).nodes.as_mut().unwrap().push(later);
    assert_eq!(liveness(&mut facts), "off");

    // Behind NAT, two machines have one address for good.
    set_ssh(&mut facts, SshFailure::NoGreeting);
    facts.ssh.as_mut().unwrap().hops.last_mut().unwrap().address = "203.0.113.77".parse().ok();
    assert_eq!(liveness(&mut facts), "running");
}

#[test]
fn with_a_login_and_no_kubelet_the_pods_are_evicted_and_the_reset_ends_them() {
    let mut facts = crate::facts("kubelet-stopped");
    set_heartbeat(&mut facts, "Unknown", Some(600));
    set_pods(&mut facts, vec![stateful_pod()]);
    let removing = proceeds(&facts);
    assert_eq!(ending(&removing), PodTermination::Reset);
    assert_eq!(
        removing.plan.steps().map(|step| step.kind.name()).collect::<Vec<_>>(),
        ["cordon", "evict", "reset", "delete-node"]
    );
    assert!(refusal(&facts, &skip_reset()).contains("joinctl cannot stop its pods"));
}

#[test]
fn pods_that_could_not_be_listed_are_not_taken_for_none() {
    let mut facts = unplugged("Unknown", Some(600));
    let question = Probe::Workload { node: facts.target.clone() };
    set_answer(&mut facts, question, ProbeResult::Unknown("no answer".to_owned()));
    assert!(refusal(&facts, &RemoveOptions::default()).contains("could not list its pods"));
}

#[test]
fn a_reset_takes_only_the_clusters_cni_config() {
    let mut facts = crate::facts("kubelet-stopped");
    let bridge = r#"{"name": "nomad", "type": "bridge", "ipam": {"subnet": "172.26.64.0/20"}}"#;
    crate::put_file(&mut facts, "/etc/cni/net.d/50-nomad.conf", bridge);
    let plan = proceeds(&facts).plan;
    let commands = plan.steps().find_map(|step| step.commands()).unwrap();
    let removals: Vec<_> = commands.lines().filter(|line| line.starts_with("remove_cni_config ")).collect();
    assert_eq!(removals, ["remove_cni_config /etc/cni/net.d/10-overlay.conflist overlay"]);
    assert!(commands.lines().any(|line| line == "remove_devices vx0"), "cni0 is Nomad's too");
    assert!(plan.notes.iter().any(|note| note.contains("leaves /etc/cni/net.d/50-nomad.conf")));
}

#[test]
fn a_late_lease_is_not_the_nodes_fault_while_the_control_plane_restarts() {
    let mut facts = unplugged("True", Some(30));
    facts.ssh = None;
    facts.probe_results.clear();
    set_kubelet(&mut facts, ProbeResult::Kubelet(KubeletReply::Answered));
    node(&mut facts).created -= 3600;
    assert_eq!(blockers(&diagnose(&facts)), ["node.not-ready"]);
    let cluster = cluster(&mut facts);
    cluster.controller_renewed = Some(cluster.now - 25);
    let report = diagnose(&facts);
    assert_eq!(report.status, joinctl_model::report::Status::Unknown);
    assert!(report.unchecked.iter().any(|gap| gap.reason.contains("just restarted")));
}

#[test]
fn the_etcd_member_of_a_later_machine_at_the_same_address_stays() {
    let mut facts = crate::facts("control-plane");
    let later = node(&mut facts).clone();
    let peer = Probe::Peer { node: later.name.clone(), address: None };
    let host = std::sync::Arc::new(crate::host(&mut facts).clone());
    assert_eq!(host.etcd().members().unwrap()[0].address().as_ref(), later.internal_ips.first());
    facts.probe_results = vec![(peer, ProbeResult::Peer(host))];
    crate::edit_config_map(&mut facts, "kubeadm-config", &later.internal_ips[0].to_string(), "balancer.example");
    cluster(&mut facts).config_maps.remove("cluster-info");
    cluster(&mut facts).server = "https://balancer.example".to_owned();
    let ids = || "of the dead machine".to_owned();
    let dead = Node { name: "dead".into(), machine_id: ids(), system_uuid: ids(), boot_id: ids(), ..later };
    cluster(&mut facts).nodes.as_mut().unwrap().push(dead);
    facts.target = "dead".to_owned();
    set_heartbeat(&mut facts, "Unknown", Some(600));
    set_pods(&mut facts, Vec::new());
    let steps: Vec<_> = proceeds(&facts).plan.steps().map(|step| step.kind.name()).collect();
    assert_eq!(steps, ["cordon", "evict", "delete-node"]);
}
