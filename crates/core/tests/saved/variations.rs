//! Causes that the lab cannot bring about, from real facts with one thing changed.

use joinctl_core::context::HostContext;
use joinctl_core::context::serving_csr::objection;
use joinctl_core::diagnose::diagnose;
use joinctl_model::facts::Facts;
use joinctl_model::facts::cluster::{Csr, CsrState, DaemonSet, Node};
use joinctl_model::facts::probe::{KubeletReply, Probe, ProbeResult};

use crate::{blockers, cluster, edit_section, host, put_file, set_version};

fn changed(name: &str, change: impl FnOnce(&mut Facts)) -> String {
    let mut facts = crate::facts(name);
    change(&mut facts);
    blockers(&diagnose(&facts)).join(", ")
}

#[test]
fn the_kernel() {
    assert_eq!(
        changed("fresh", |facts| put_file(facts, "/sys/fs/cgroup/cgroup.controllers", "cpuset cpu io pids\n")),
        "host.cgroup"
    );
    assert_eq!(
        changed("joined", |facts| host(facts).files.retain(|path, _| !path.contains("/bridge/"))),
        "host.module-missing"
    );
    assert_eq!(
        changed("kubelet-removed-flag", |facts| put_file(facts, "/proc/sys/fs/inotify/max_user_instances", "1")),
        "kubelet.bad-config, host.inotify-exhausted"
    );
}

#[test]
fn a_lookup_that_times_out_blames_only_name_servers_that_were_heard_to_be_silent() {
    let with = |answer: ProbeResult| {
        changed("name-server-filtered", |facts| {
            let queries = facts.probe_results.iter_mut().filter(|(asked, _)| matches!(asked, Probe::NameServer { .. }));
            queries.for_each(|(_, held)| *held = answer.clone());
        })
    };
    assert_eq!(with(ProbeResult::ResponseCode(None)), "dns.server-unreachable");
    assert_eq!(with(ProbeResult::ResponseCode(Some(2))), "dns.server-unreachable");
    assert_eq!(with(ProbeResult::ResponseCode(Some(0))), "");
    assert_eq!(with(ProbeResult::Unknown("the command did not finish in time".to_owned())), "");
}

#[test]
fn several_runtimes_stop_only_a_join_that_chose_none() {
    let is_ambiguous = |flags: &str, second_socket: &str| {
        let blockers = changed("kubelet-waiting-for-a-join", |facts| {
            let sections = &mut host(facts).sections;
            sections.insert("join".to_owned(), format!("source: runcmd\nkubeadm join {flags}\n"));
            sections.entry("paths".to_owned()).or_default().push_str(&format!("\n{second_socket}\n"));
        });
        blockers.contains("runtime.ambiguous")
    };
    assert!(is_ambiguous("", "/run/cri-dockerd.sock"));
    assert!(!is_ambiguous("--cri-socket unix:///run/cri-dockerd.sock", "/run/cri-dockerd.sock"));
    assert!(!is_ambiguous("--config /etc/join.yaml", "/run/cri-dockerd.sock"));
    assert!(!is_ambiguous("", ""));
}

#[test]
fn versions() {
    assert_eq!(
        changed("kubelet-waiting-for-a-join", |facts| {
            set_version(facts, "v1.33.4");
            put_file(facts, "/proc/swaps", "");
            put_file(facts, "/var/lib/joinctl/unfinished", "");
        }),
        "kubelet.version-skew"
    );
    assert_eq!(changed("joined", |facts| set_version(facts, "v1.37.0")), "");
    assert_eq!(changed("joined", |facts| edit_section(facts, "packages", " 1.7.", " 1.4.")), "runtime.too-old");
}

#[test]
fn cgroup_drivers_clash_under_cgroup_v2() {
    let mismatch = |facts: &mut Facts, cgroups: &str| {
        edit_section(facts, "runtime_config", "SystemdCgroup = true", "SystemdCgroup = false");
        edit_section(facts, "basics", "now=", &format!("cgroup_fs={cgroups}\nnow="));
    };
    assert_eq!(changed("joined", |facts| mismatch(facts, "cgroup2fs")), "runtime.cgroup-driver-mismatch");
    assert_eq!(changed("joined", |facts| mismatch(facts, "tmpfs")), "");
}

#[test]
fn only_some_pod_networks_need_a_pod_cidr() {
    let without_cidr = |facts: &mut Facts, network: &str| {
        let cluster = cluster(facts);
        cluster.nodes.iter_mut().flatten().for_each(|node| (node.pod_cidrs, node.created) = (Vec::new(), 0));
        cluster
            .daemon_sets
            .iter_mut()
            .for_each(|sets| sets.push(DaemonSet { name: network.to_owned(), ..DaemonSet::default() }));
    };
    assert_eq!(changed("joined", |facts| without_cidr(facts, "kube-flannel-ds")), "cni.no-pod-cidr");
    assert_eq!(changed("joined", |facts| without_cidr(facts, "calico-node")), "");
}

#[test]
fn konnectivity_and_kube_proxy() {
    let answers = |facts: &mut Facts, change: fn(&mut ProbeResult)| {
        facts.probe_results.iter_mut().for_each(|(_, answer)| change(answer))
    };
    let no_agent = |answer: &mut ProbeResult| {
        if let ProbeResult::Kubelet(reply) = answer {
            *reply = KubeletReply::Failed("error trying to reach service: No agent available".to_owned());
        }
    };
    assert_eq!(changed("joined", |facts| answers(facts, no_agent)), "tunnel.no-agent");
    let crash = |answer: &mut ProbeResult| {
        if let ProbeResult::Workload { pods, .. } = answer {
            pods.iter_mut()
                .filter(|pod| pod.name.starts_with("kube-proxy"))
                .for_each(|pod| (pod.ready, pod.restarts) = (false, 3));
        }
    };
    assert_eq!(changed("old-errors-in-the-journal", |facts| answers(facts, crash)), "service.proxy-down");
}

#[test]
fn a_cyclecloud_host_gets_no_kubernetes_blockers() {
    assert_eq!(changed("api-security-group", |facts| put_file(facts, "/opt/cycle/jetpack", "")), "");
}

#[test]
fn a_join_approves_no_request_that_is_older_than_itself() {
    use joinctl_core::operation::serving_certificate::{Kubelet, to_approve};
    let facts = crate::facts("serving-csr-pending");
    let record = joinctl_core::links::addresses::node_record(&HostContext::new(&facts));
    let csrs = facts.cluster.as_ref().unwrap().csrs.as_ref().unwrap();
    let count = |kubelet| to_approve(&record, csrs, kubelet).map(|approved| approved.len());
    assert!(count(Kubelet::JoinedAt(0)).unwrap() > 0);
    assert!(count(Kubelet::RunningAt(i64::MAX)).unwrap() > 0);
    assert!(count(Kubelet::JoinedAt(i64::MAX)).unwrap_err().contains("to ask for a serving certificate"));
}

#[test]
fn a_serving_request_is_approved_only_as_the_kubelet_made_it() {
    let facts = crate::facts("serving-csr-pending");
    let machine = joinctl_core::links::addresses::node_record(&HostContext::new(&facts));
    let csrs = facts.cluster.as_ref().unwrap().csrs.as_ref().unwrap();
    let own = csrs.iter().find(|csr| machine.has_filed(csr) && csr.state == CsrState::Pending).unwrap();
    assert_eq!(objection(&machine, own), None);
    for other in [
        Csr { usages: vec!["client auth".to_owned()], ..own.clone() },
        Csr { requester: "system:bootstrap:abcdef".to_owned(), ..own.clone() },
        Csr { groups: Vec::new(), ..own.clone() },
        Csr { request: own.request.replace('A', "B"), ..own.clone() },
    ] {
        assert!(objection(&machine, &other).is_some(), "{other:?}");
    }
    assert!(objection(&joinctl_model::facts::NodeRecord { addresses: Vec::new(), ..machine }, own).is_some());
}

#[test]
fn a_kubelet_that_only_prints_its_version_is_not_the_one_that_runs() {
    let mut facts = crate::facts("joined");
    crate::host(&mut facts).sections.get_mut("processes").unwrap().insert_str(0, "1 0 kubelet --version \n");
    assert!(crate::host(&mut facts).kubelet().process().unwrap().command.starts_with("/usr/bin/kubelet --"));
}

#[test]
fn a_port_whose_owner_was_missed_is_not_taken_from_a_kubelet_that_runs() {
    assert_eq!(changed("joined", |facts| edit_section(facts, "listeners", "((\"kubelet\",", "((")), "");
    assert_eq!(
        changed("joined", |facts| edit_section(facts, "listeners", "\"kubelet\"", "\"nc\"")),
        "host.port-in-use"
    );
}

#[test]
fn a_slow_clock_excuses_an_old_lease_only_if_that_clock_timed_it() {
    let is_stale = |is_lease_timed_by_server: bool| {
        let mut facts = crate::facts("joined");
        let clock = host(&mut facts).clock().unwrap();
        edit_section(&mut facts, "basics", &format!("now={clock}"), &format!("now={}", clock - 120));
        let lease_renewed = Some(cluster(&mut facts).now - 60);
        HostContext::new(&facts).lease_is_stale(&Node { lease_renewed, is_lease_timed_by_server, ..Node::default() })
    };
    assert!(is_stale(true));
    assert!(!is_stale(false));
}
