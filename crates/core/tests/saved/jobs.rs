//! The four layers, over saved facts in which one thing is changed.

use std::process::Command;

use joinctl_core::diagnose::{diagnose, foreseen_results, is_unsettled, next_probes};
use joinctl_core::inspect;
use joinctl_model::facts::Facts;
use joinctl_model::facts::cluster::{Event, Pod};
use joinctl_model::facts::inspection::{Inspection, RouteQuery};
use joinctl_model::facts::probe::{DnsService, KubeletReply, Probe, ProbeOrigin, ProbeResult};
use joinctl_model::facts::ssh::{HopFailure, SshFailure, SudoProblem};
use joinctl_model::report::{HostReport, Status};

use crate::{blockers, cluster, facts, host, put_file};

fn now(facts: &mut Facts) -> i64 {
    cluster(facts).now
}

#[cfg(test)]
fn workload(facts: &mut Facts) -> (&mut Vec<Pod>, &mut Vec<Event>) {
    let mut results = facts.probe_results.iter_mut();
    let found = results.find_map(|(_, result)| match result {
        ProbeResult::Workload { pods, events } => Some((pods, events)),
        _ => None,
    });
    found.unwrap()
}

/// A pod that has waited for a minute, and whose last attempt failed 5 s ago.
fn with_stuck_pod(reason: &str, message: &str) -> Facts {
    let mut facts = facts("joined");
    let now = now(&mut facts);
    let (pods, events) = workload(&mut facts);
    let uid = "stuck".to_owned();
    let phase = "Pending".to_owned();
    pods.push(Pod { uid: uid.clone(), created: now - 60, phase, are_events_known: true, ..Pod::default() });
    let (reason, message) = (reason.to_owned(), message.to_owned());
    events.push(Event { pod_uid: uid, reason, message, last: now - 5, first: Some(now - 59), is_normal: false });
    facts
}

/// `lines` have `|` where an inspection prints a tab.
fn add_records(facts: &mut Facts, lines: &str) {
    let probe = Probe::Inspect { on: ProbeOrigin::Host, inspection: Inspection::System };
    facts.probe_results.push((probe, ProbeResult::Inspected(inspect::read(&lines.replace('|', "\t")))));
}

fn inspections(facts: &Facts) -> Vec<Inspection> {
    let of_probe = |probe| if let Probe::Inspect { inspection, .. } = probe { Some(inspection) } else { None };
    next_probes(facts).into_iter().filter_map(of_probe).collect()
}

fn causes(report: &HostReport) -> Vec<&str> {
    report.findings.iter().map(|finding| finding.cause.as_str()).collect()
}

#[test]
fn an_error_that_nobody_has_seen_breaks_the_node_and_is_shown() {
    let report =
        diagnose(&with_stuck_pod("FailedCreatePodSandBox", "rpc error: code = Unknown: the flux valve is shut tight"));
    assert_eq!(blockers(&report), ["node.pods-failing"]);
    let finding = &report.findings[0];
    assert!(
        finding.summary.ends_with("does not know the cause")
            && finding.evidence[0].text.ends_with("the flux valve is shut tight")
    );
}

#[test]
fn a_failure_after_which_another_pod_started_has_passed() {
    let mut facts = with_stuck_pod("FailedCreatePodSandBox", "the flux valve is shut");
    let started = Some(now(&mut facts) - 2);
    workload(&mut facts).0.push(Pod { phase: "Running".into(), has_sandbox: true, started, ..Pod::default() });
    assert_eq!(diagnose(&facts).status, Status::Ready);
}

#[test]
fn an_error_that_may_be_the_pods_own_leaves_the_node_unknown() {
    let report = diagnose(&with_stuck_pod("Failed", "Error: failed to create containerd task: exit status 1"));
    assert_eq!((report.status, blockers(&report).len()), (Status::Unknown, 0));
    assert!(report.jobs[0].evidence.contains("--probe"), "{:?}", report.jobs);
}

#[test]
fn only_a_job_that_fails_is_looked_into_and_what_its_error_names_is_inspected() {
    let is_routine = |one: &Inspection| matches!(one, Inspection::Prerequisites { .. } | Inspection::Sandboxes(_));
    assert!(inspections(&facts("joined")).iter().all(is_routine));
    let wanted = inspections(&with_stuck_pod("FailedCreatePodSandBox", "open /srv/site/hook.json: permission denied"));
    assert!(
        wanted.iter().any(|one| matches!(one, Inspection::Files { paths, .. } if paths == &["/srv/site/hook.json"]))
    );
    assert!(wanted.contains(&Inspection::Settings) && wanted.contains(&Inspection::Changes));
}

#[test]
fn a_cause_in_the_error_is_claimed_only_if_the_state_agrees() {
    let error = r#"failed to start shim: exec: "site-shim": executable file not found in $PATH"#;
    let with = |records: &str| {
        let mut facts = with_stuck_pod("FailedCreatePodSandBox", error);
        add_records(&mut facts, records);
        blockers(&diagnose(&facts)).join(", ")
    };
    assert_eq!(with("program|site-shim|found=\n"), "host.tool-missing");
    assert_eq!(with("program|site-shim|found=/usr/bin/site-shim\n"), "node.pods-failing");
}

#[test]
fn only_an_enforced_and_recent_denial_is_the_cause() {
    let with = |age: i64, permissive: u8| {
        let mut facts = with_stuck_pod("FailedCreatePodSandBox", "fork/exec /opt/cni/bin/bridge: permission denied");
        let time = crate::host(&mut facts).clock().unwrap() - age;
        let denial = format!(
            "type=AVC msg=audit({time}.1:7): avc:  denied  {{ execute }} for  pid=9 comm=\"containerd\" name=\"bridge\" permissive={permissive}"
        );
        add_records(&mut facts, &format!("system|kernel|log={denial}\n"));
        blockers(&diagnose(&facts)).join(", ")
    };
    assert_eq!(
        [with(9, 0), with(9, 1), with(9000, 0)],
        ["host.security-denied", "node.pods-failing", "node.pods-failing"]
    );
}

#[test]
fn a_difference_or_a_limit_is_no_blocker_while_the_jobs_work() {
    let mut facts = facts("joined");
    let records = "unit|kubelet.service|directive=/etc/systemd/system/kubelet.service.d/1.conf:ProtectSystem=strict\n\
        group|/kubepods.slice|pids.current=100\ngroup|/kubepods.slice|pids.max=400\n";
    add_records(&mut facts, records);
    assert_eq!(diagnose(&facts).status, Status::Ready);
}

#[test]
fn from_the_api_server_alone_a_version_that_no_working_node_has_is_shown() {
    let mut facts = with_stuck_pod("FailedCreatePodSandBox", "the flux valve is shut");
    (facts.ssh, facts.host) = (None, Err("SSH was not used".to_owned()));
    let own = facts.target.clone();
    for node in cluster(&mut facts).nodes.iter_mut().flatten() {
        node.kernel_version = if node.name == own { "7.1.0" } else { "6.12.0" }.to_owned();
    }
    assert!(format!("{:?}", diagnose(&facts).findings).contains("no working node has its kernel, 7.1.0"));
}

#[test]
fn a_node_that_answers_ssh_and_cannot_be_read_is_unknown() {
    let mut facts = facts("joined");
    facts.host = Err("the script that reads it did not finish".to_owned());
    assert_eq!(diagnose(&facts).status, Status::Unknown);
    let failure = SshFailure::SudoDenied { why: SudoProblem::NotAllowed, output: String::new() };
    facts.ssh.as_mut().unwrap().failure = Some(HopFailure { hop: 0, failure });
    assert_eq!(diagnose(&facts).status, Status::Unknown);
    facts.ssh = None;
    assert_eq!(diagnose(&facts).status, Status::Ready);
}

#[test]
fn dns_that_is_down_for_the_whole_cluster_is_a_warning() {
    let mut facts = facts("joined");
    let service = DnsService {
        name: "kube-system/kube-dns".into(),
        addresses: vec![[10, 96, 0, 10].into()],
        ready: Some(Vec::new()),
    };
    facts.probe_results.push((Probe::ClusterDns, ProbeResult::DnsServices(vec![service])));
    let report = diagnose(&facts);
    assert_eq!((report.status, causes(&report)), (Status::Ready, vec!["dns.cluster-dns-down"]));
}

#[test]
fn a_certificate_is_warned_of_thirty_days_before_its_end() {
    let warns = |days_left: i64| {
        let mut facts = facts("joined");
        let not_after = now(&mut facts) + days_left * 86400;
        for (_, result) in &mut facts.probe_results {
            let ProbeResult::Link(result) = result else { continue };
            let attempts = result.legs.iter_mut().flat_map(|leg| &mut leg.attempts);
            for leaf in attempts.filter_map(|attempt| attempt.tls.as_mut()?.as_mut().ok()?.chain.first_mut()) {
                (leaf.not_before, leaf.not_after) = (not_after - 365 * 86400, not_after);
            }
        }
        causes(&diagnose(&facts)) == ["tls.cert-expiring"]
    };
    assert_eq!([warns(31), warns(29)], [false, true]);
}

#[test]
fn silence_is_cut_short_only_where_the_hosts_own_rule_accounts_for_it() {
    let is_foreseen = |name: &str| {
        let mut facts = facts(name);
        let is_silent = |(_, result): &mut (Probe, ProbeResult)| format!("{result:?}").contains("Unanswered");
        let pending: Vec<Probe> = facts.probe_results.extract_if(.., is_silent).map(|(probe, _)| probe).collect();
        assert!(!pending.is_empty(), "{name}");
        foreseen_results(&facts, &pending, 400).is_some()
    };
    assert_eq!([is_foreseen("api-answers-dropped"), is_foreseen("overlay-security-group")], [true, false]);
}

#[cfg(target_os = "linux")]
#[test]
fn every_inspection_is_a_script_that_runs_here_and_records_something() {
    let own = || vec!["/".to_owned()];
    let namespace = vec!["/no/such/namespace".to_owned()];
    let route = RouteQuery { to: [127, 0, 0, 1].into(), from: None, arrives_on: None };
    let trials = vec![("sh".to_owned(), "-c".to_owned())];
    for (inspection, kind) in [
        (
            Inspection::Prerequisites {
                folders: own(),
                plugins: own(),
                trials,
                runtime_pid: Some(1),
                kubelet_pid: Some(1),
            },
            "program",
        ),
        (Inspection::Files { paths: own(), programs: vec!["sh".to_owned()], runtime_pid: None }, "file"),
        (Inspection::Unit("no-such.service".to_owned()), "unit"),
        (Inspection::System, "system"),
        (Inspection::Network(vec![route]), "route"),
        (Inspection::Sandboxes(namespace), "sandbox"),
        (Inspection::Settings, "settings"),
        (Inspection::Changes, ""),
        (Inspection::BootErrors, ""),
    ] {
        let output = Command::new("sh").args(["-c", &inspect::script(&inspection)]).output().unwrap();
        let complaints = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.success() && !complaints.contains("yntax error"), "{inspection:?}: {complaints}");
        let records = inspect::read(&String::from_utf8_lossy(&output.stdout));
        assert!(kind.is_empty() || records.iter().any(|record| record.kind == kind), "{inspection:?}: {records:?}");
    }
}

#[test]
fn a_kubelet_that_refuses_the_api_server_is_traced_to_its_client_ca() {
    const CA: &str = "/etc/kubernetes/pki/ca.crt";
    let mut refusing = facts("joined");
    for (_, result) in &mut refusing.probe_results {
        if let ProbeResult::Kubelet(reply) = result {
            *reply = KubeletReply::Failed("Unauthorized".to_owned());
        }
    }
    let with_own_ca = diagnose(&refusing);
    assert_eq!(blockers(&with_own_ca), ["node.network-failing"]);
    assert!(with_own_ca.findings[0].summary.ends_with("does not know the cause"));
    assert!(with_own_ca.findings[0].fix[0].text.contains("journalctl -u kubelet"));

    let foreign = facts("another-clusters-ca").host.unwrap().files[CA].clone();
    put_file(&mut refusing, CA, &foreign);
    let report = diagnose(&refusing);
    assert_eq!(blockers(&report), ["node.network-failing"]);
    assert!(report.findings[0].summary.contains(CA) && report.findings[0].summary.contains("clientCAFile"));
}

#[test]
fn a_first_attempt_counts_unless_it_only_came_before_the_kubelets_cache() {
    let status = |reason, message| {
        let mut facts = with_stuck_pod(reason, message);
        let now = now(&mut facts);
        let (pods, events) = workload(&mut facts);
        pods.last_mut().unwrap().created = now;
        let event = events.last_mut().unwrap();
        (event.first, event.last) = (Some(now), now);
        diagnose(&facts).status
    };
    assert_eq!(status("FailedCreatePodSandBox", "failed to create snapshot: missing parent"), Status::Broken);
    assert_eq!(
        status("FailedMount", "failed to sync secret cache: timed out waiting for the condition"),
        Status::Ready
    );
}

#[test]
fn pressure_names_an_eviction_threshold_only_if_it_is_unusually_high() {
    let summary = |kind: &str, threshold: &str| {
        let mut facts = facts("joined");
        let name = diagnose(&facts).node.unwrap();
        let node = cluster(&mut facts).nodes.iter_mut().flatten().find(|node| node.name == name).unwrap();
        "True".clone_into(&mut node.conditions.iter_mut().find(|one| one.kind == kind).unwrap().status);
        put_file(&mut facts, "/var/lib/kubelet/config.yaml", &format!("evictionHard: {{{threshold}}}\n"));
        diagnose(&facts).blockers().next().unwrap().summary.clone()
    };
    assert!(summary("DiskPressure", "nodefs.available: 99%").ends_with("evictionHard demands 99% of nodefs.available"));
    assert!(summary("DiskPressure", "nodefs.available: 10%").ends_with("is out of disk space"));
    assert!(summary("MemoryPressure", "memory.available: 1Pi").ends_with("demands 1Pi of memory.available"));
    assert!(summary("MemoryPressure", "memory.available: 100Mi").ends_with("is out of memory"));
    assert!(summary("PIDPressure", "pid.available: 10%").contains("is short of process IDs"));
}

#[test]
fn a_kubelet_that_systemd_has_just_restarted_is_read_again() {
    let with = |restarts: u32, age: u32| {
        let mut facts = facts("joined");
        let sections = &mut host(&mut facts).sections;
        sections.insert(
            "units".into(),
            format!("Id=kubelet.service\nLoadState=loaded\nActiveState=active\nNRestarts={restarts}\n"),
        );
        sections.insert("processes".into(), format!("700 {age} /usr/bin/kubelet\n"));
        is_unsettled(&facts)
    };
    assert_eq!([with(4, 1), with(4, 30), with(0, 1)], [true, false, false]);
}

#[test]
fn a_low_task_limit_is_shown_for_a_runtime_that_does_not_answer() {
    let mut facts = facts("joined");
    host(&mut facts).sections.insert("runtime".into(), "error: connection refused\n".into());
    let limit =
        "unit|containerd.service|directive=/etc/systemd/system.control/containerd.service.d/50.conf:TasksMax=40";
    add_records(&mut facts, &format!("unit|containerd.service|ActiveState=active\n{limit}\n"));
    let report = diagnose(&facts);
    assert_eq!(blockers(&report), ["runtime.down"]);
    assert!(report.findings[0].summary.ends_with("is limited by TasksMax=40"), "{}", report.findings[0].summary);
}
