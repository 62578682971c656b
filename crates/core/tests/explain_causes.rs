//! `explain` names the right cause, and no cause for a log that ends well.

use joinctl_core::causes;
use joinctl_core::logs::explain;
use joinctl_model::link::Link;
use joinctl_model::report::{Confidence, Status};

fn blockers(log: &str) -> Vec<String> {
    explain("log", log).blockers().map(|finding| finding.cause.clone()).collect()
}

/// A wanted cause must be among the first `places` findings, and no other may be confirmed.
fn wrong_diagnosis(log: &str, wanted: &[&str], places: usize) -> Option<String> {
    let findings = explain("log", log).findings;
    for finding in &findings {
        assert!(!finding.evidence.is_empty() && !finding.fix.is_empty());
        assert_eq!(finding.check.is_none(), finding.confidence == Confidence::Confirmed);
    }
    let got: Vec<_> = findings.iter().map(|finding| (finding.cause.as_str(), finding.confidence)).collect();
    let named = got.iter().take(places).any(|(cause, _)| wanted.contains(cause));
    let misled = got.iter().any(|(cause, confidence)| *confidence == Confidence::Confirmed && !wanted.contains(cause));
    (misled || !named).then(|| format!("wanted {wanted:?}, got {got:?}: {log}"))
}

#[test]
fn public_reports() {
    let mut wrong = Vec::new();
    for line in include_str!("data/cases.jsonl").lines() {
        let case: serde_json::Value = serde_json::from_str(line).unwrap();
        let wanted: Vec<_> = case["cause"].as_str().unwrap().split('|').collect();
        wrong.extend(wrong_diagnosis(
            case["log"].as_str().unwrap(),
            &wanted,
            if case["settled"] == true { 1 } else { 3 },
        ));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn two_wordings_of_every_cause() {
    let mut wrong = Vec::new();
    for cause in causes::ALL.iter().filter(|cause| cause.all_patterns().next().is_some()) {
        let after_heading =
            include_str!("data/wordings.txt").lines().skip_while(|line| line.strip_prefix("== ") != Some(cause.name));
        let logs: Vec<_> = after_heading.skip(1).take_while(|line| !line.starts_with("== ")).collect();
        assert!(logs.len() >= 2, "{} needs two lines in wordings.txt", cause.name);
        wrong.extend(logs.iter().filter_map(|log| wrong_diagnosis(&log.replace("\\n", "\n"), &[cause.name], 1)));
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[test]
fn a_healthy_first_boot_has_no_finding() {
    let report = explain("log", include_str!("data/healthy.log"));
    assert_eq!((report.status, report.findings), (Status::Unknown, vec![]));
}

#[test]
fn a_kubelet_that_waits_for_its_join_is_no_blocker() {
    let before_the_join: Vec<_> = include_str!("data/healthy.log").lines().take(9).collect();
    assert_eq!(blockers(&before_the_join.join("\n")), [""; 0]);
}

#[test]
fn lines_that_only_resemble_a_fault_are_no_fault() {
    for log in [
        "kubeadm join --ignore-preflight-errors=Swap,DirAvailable--etc-kubernetes-manifests,Port-10250",
        "Tolerations: node.cloudprovider.kubernetes.io/uninitialized=true:NoSchedule",
        "  node.kubernetes.io/disk-pressure:NoSchedule op=Exists",
        "DiskPressure  False  KubeletHasNoDiskPressure  kubelet has no disk pressure",
        "  nodeStartupTimeout: 10m",
        "<192.0.2.7> SSH: EXEC ssh -C -o ControlMaster=auto -o ConnectTimeout=10 192.0.2.7 true",
        "TASK [kubernetes/preinstall : Stop if unsupported os] ***",
        "cannot automatically set CgroupDriver when starting the Kubelet: cannot execute 'docker info': executable file not found in $PATH",
        "avc:  denied  { read } for comm=\"kubelet\" tcontext=system_u:object_r:var_t:s0 tclass=file permissive=1",
        "avc:  denied  { read } for comm=\"httpd\" tcontext=system_u:object_r:var_t:s0 tclass=file permissive=0",
        "apparmor=\"DENIED\" operation=\"ptrace\" profile=\"cri-containerd.apparmor.d\" comm=\"ps\"",
        "Updating kernel flag failed (running in UserNS, ignoring): open /proc/sys/kernel/panic: permission denied",
        "Adding member c=https://192.0.2.13:2380 to etcd cluster [a=https://192.0.2.1:2380]",
        "cannot add route 10.9.4.0/24: conflict, 10.8.0.0/16 is on tun3",
        "# disabled_plugins = [\"cri\"]",
    ] {
        assert_eq!(blockers(log), [""; 0], "{log}");
    }
}

#[test]
fn an_error_counts_only_if_nothing_after_it_shows_recovery() {
    for (error, recovery) in [
        ("dial tcp 192.0.2.10:6443: i/o timeout", "Successfully registered node a"),
        ("running with swap on is not supported", "Successfully registered node a"),
        ("cni plugin not initialized", "Node a status is now: NodeReady"),
        ("could not find a JWS signature", "Cluster info signature and contents are valid"),
        ("ssh: connect to host a port 22: Connection refused", "Authenticated to a ([192.0.2.7]:22)"),
        ("Failed to pull image a: ErrImagePull", "Successfully pulled image a"),
    ] {
        assert_eq!(blockers(&format!("{error}\n{recovery}")), [""; 0], "{error}");
        assert_eq!(blockers(&format!("{error}\n{recovery}\n{error}")), blockers(error));
        assert!(!blockers(error).is_empty());
    }
}

#[test]
fn success_elsewhere_is_not_a_recovery() {
    for log in [
        "dial tcp 192.0.2.7:10250: i/o timeout\nSuccessfully registered node a",
        "fatal: [a]: FAILED! => {\"stderr\": \"x\\n[ERROR Swap]: on\"}\nok: [b] => This node has joined the cluster",
        "  Ready  False  KubeletNotReady  cni plugin not initialized\n  Normal  NodeReady  9d  Node a status is now: NodeReady",
    ] {
        assert!(!blockers(log).is_empty(), "{log}");
    }
}

#[test]
fn the_first_cause_outranks_the_most_frequent() {
    let loud = "[kubelet-check] It seems like the kubelet isn't running or healthy.\n".repeat(500);
    let findings = explain("log", &format!("running with swap on is not supported\n{loud}")).findings;
    assert_eq!((findings.len(), &*findings[0].cause), (1, "host.swap-on"));
    assert!(findings[0].explains[0].starts_with("line 2 (500 times, to line 501): "));
}

#[test]
fn two_faults_give_two_findings() {
    let log = "[ERROR Swap]: on\n[ERROR FileExisting-conntrack]: conntrack not found in system path";
    assert_eq!(blockers(log), ["host.swap-on", "host.tool-missing"]);
}

#[test]
fn a_rare_fault_is_found_among_repeats() {
    let probe = "Probe failed: dial tcp 10.244.1.2:8080: connect: connection refused\n".repeat(20_000);
    assert_eq!(blockers(&format!("{probe}pod cidr not assigned\n{probe}")), ["cni.no-pod-cidr"]);
}

#[test]
fn a_port_that_differs_once_is_found_among_repeats() {
    let line = |second: usize, port| format!("{second:05} dial tcp 192.0.2.7:{port}: connect: connection refused\n");
    let probes: String = (0..7000).map(|second| line(second, 10248)).collect();
    assert_eq!(blockers(&probes), [""; 0]);
    assert!(!blockers(&format!("{probes}{}{probes}", line(7, 10250))).is_empty());
}

#[test]
fn a_word_that_differs_once_is_found_among_repeats() {
    let routine: String = (0..7000).map(|second| format!("{second:05} pod cidr was assigned\n")).collect();
    assert_eq!(blockers(&format!("{routine}00007 pod cidr not assigned\n{routine}")), ["cni.no-pod-cidr"]);
}

#[test]
fn a_timeout_is_never_confirmed_and_names_its_link() {
    for (address, link) in [
        ("192.0.2.7:22", Link::Ssh),
        ("192.0.2.10:6443", Link::Api),
        ("192.0.2.7:10250", Link::Kubelet),
        ("10.96.0.1:443", Link::Service),
        ("192.0.2.10:2380", Link::EtcdPeer),
        ("192.0.2.10:9345", Link::Agent),
    ] {
        let finding = explain("log", &format!("10:22:22 dial tcp {address}: i/o timeout")).findings.remove(0);
        assert_eq!(
            (&*finding.cause, finding.confidence, finding.link),
            ("net.filtered", Confidence::Likely, Some(link))
        );
    }
}

#[test]
fn an_unknown_log_gets_its_most_repeated_errors() {
    let report = explain("log", "error: widget 1 jammed\nfine\nerror: widget 2 jammed\nfatal: out of gears\n");
    assert_eq!(report.status, Status::Unknown);
    assert_eq!(
        report.notes,
        [
            "This is a cause that joinctl does not know. The innermost error, on line 4, is: fatal: out of gears",
            "Error 2 times, last on line 3: error: widget 2 jammed",
            "Error on line 4: fatal: out of gears"
        ]
    );
}
