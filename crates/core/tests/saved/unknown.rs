//! What was never collected is unknown: nothing is claimed from it, and nothing is planned on it.

use std::collections::BTreeSet;
use std::sync::Arc;

use joinctl_core::bundle::Filter;
use joinctl_core::collect;
use joinctl_core::context::HostContext;
use joinctl_core::diagnose::diagnose;
use joinctl_core::plan::{self, Decision, Removal, RemoveOptions};
use joinctl_model::facts::host::script::Pass;
use joinctl_model::facts::host::{Host, Presence, Scope, Section};
use joinctl_model::facts::probe::ProbeResult;
use joinctl_model::facts::{Facts, Purpose};
use joinctl_model::report::{Confidence, HostReport, Status};
use joinctl_model::step::StepKind;

use crate::plans::adding;
use crate::store::FAULTS;
use crate::{blockers, cluster, edit_section, facts, host};

const FIRST_BOOT_MARK: &str = "/etc/ignition-machine-config-encapsulated.json";
/// A host that lacks one of these counts as not read, so the result is the same for each.
const VITAL: [&str; 12] = [
    "basics",
    "credentials",
    "join",
    "listeners",
    "lock",
    "network",
    "packages",
    "paths",
    "processes",
    "proxies",
    "runtime_config",
    "units",
];

/// A probe fails on these hosts, and only the lost rules show why. What the probe saw is then reported by itself.
const SHOWN_BY_A_PROBE: [&str; 2] = [
    "dns-firewalled without nft_json: dns.server-unreachable appears",
    "fresh-with-ufw without iptables_nft: net.filtered appears",
];

/// Gives a saved host the record that today's script prints, for the sections that it has.
#[cfg(test)]
fn with_todays_record(mut facts: Facts) -> Facts {
    let script = collect::script(Scope::Platforms, Pass::InTurn, 3);
    let (record, _) = script.split_once("looked_for='").unwrap().1.split_once('\'').unwrap();
    let host = host(&mut facts);
    let is_true = |line: &&str| line.strip_prefix("section ").is_none_or(|name| host.sections.contains_key(name));
    let record = record.lines().filter(is_true).collect::<Vec<_>>().join("\n");
    host.sections.insert("looked_for".to_owned(), record);
    facts
}

fn without(facts: &Facts, section: &str) -> Facts {
    let mut facts = facts.clone();
    host(&mut facts).sections.remove(section);
    facts
}

fn causes(report: &HostReport) -> BTreeSet<&str> {
    report.findings.iter().map(|finding| finding.cause.as_str()).collect()
}

/// What is wrong with the report that is left when a section is lost. `unread` is the report with no host at all.
fn problems(whole: &HostReport, unread: &HostReport, left: &HostReport) -> Vec<String> {
    let mut problems = Vec::new();
    for finding in &left.findings {
        let was_known =
            causes(whole).contains(finding.cause.as_str()) || causes(unread).contains(finding.cause.as_str());
        // When the root cannot be seen, its symptom is reported, or the same link with a vaguer cause.
        let was_folded = whole.findings.iter().any(|root| root.explains.iter().any(|line| line == finding.headline()));
        let is_vaguer = finding.confidence != Confidence::Confirmed
            && finding.link.is_some()
            && whole.findings.iter().any(|known| known.link == finding.link);
        if !was_known && !was_folded && !is_vaguer {
            problems.push(format!("{} appears", finding.cause));
        }
    }
    // The API server can show a node to be ready. Nothing but the host shows that it is joinable.
    let is_unfounded = match left.status {
        Status::Ready => unread.status != Status::Ready,
        Status::Joinable => true,
        _ => false,
    };
    if left.status != whole.status && is_unfounded {
        problems.push(format!("it becomes {:?}", left.status));
    }
    problems
}

fn problems_without(name: &str, is_chosen: impl Fn(&str, &str) -> bool) -> Vec<String> {
    let mut facts = with_todays_record(facts(name));
    let sections = host(&mut facts).sections.iter();
    let chosen = sections.filter(|(section, text)| *section != "looked_for" && is_chosen(section, text));
    let chosen: Vec<String> = chosen.map(|(section, _)| section.clone()).collect();
    if chosen.is_empty() {
        return Vec::new();
    }
    let whole = diagnose(&facts.clone());
    let unread = diagnose(&Facts { host: Err("it was not read".to_owned()), ..facts.clone() });
    let mut found = Vec::new();
    for section in &chosen {
        let left = diagnose(&without(&facts, section));
        let mut problems = problems(&whole, &unread, &left);
        if !format!("{:?}", left.unchecked).contains(&section.replace('_', " ")) {
            problems.push("it is not listed as unchecked".to_owned());
        }
        found.extend(problems.into_iter().map(|problem| format!("{name} without {section}: {problem}")));
    }
    found
}

#[test]
fn no_lost_section_is_taken_for_an_empty_one() {
    let names = [
        "fresh",
        "joined",
        "control-plane",
        "behind-a-return-proxy",
        "cyclecloud",
        "api-nft-drop",
        "kubelet-stopped",
        "etcd-pod-exits",
        "rancher-filtered",
    ];
    let problems: Vec<String> = names.into_iter().flat_map(|name| problems_without(name, |_, _| true)).collect();
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
fn no_saved_fault_is_misjudged_for_a_lost_section() {
    let mut problems = Vec::new();
    for fault in FAULTS.iter().filter(|fault| facts(&fault.name).host.is_ok()) {
        let usual = facts(&fault.snapshot).host.unwrap_or_default().sections;
        let shows_the_fault = |section: &str, text: &str| {
            !VITAL.contains(&section) && !text.trim().is_empty() && usual.get(section).is_none_or(|usual| usual != text)
        };
        problems.extend(problems_without(&fault.name, shows_the_fault));
    }
    assert_eq!(problems, SHOWN_BY_A_PROBE);
}

#[test]
fn a_peers_lost_section_is_not_held_against_anyone() {
    for name in ["joined", "control-plane", "etcd-learner", "behind-a-return-proxy"] {
        let whole = diagnose(&facts(name));
        for section in Section::ALL.iter().filter(|section| section.scope() == Scope::Peer) {
            let mut facts = facts(name);
            for (_, result) in &mut facts.probe_results {
                if let ProbeResult::Peer(peer) = result {
                    Arc::make_mut(peer).sections.remove(section.name());
                }
            }
            assert_eq!(problems(&whole, &whole, &diagnose(&facts)), [""; 0], "{name} without {section:?}");
        }
    }
}

#[test]
fn nothing_is_added_or_reset_without_a_vital_section() {
    let mut leaving = facts("joined");
    leaving.intent.purpose = Purpose::Remove;
    let resets = |facts: &Facts| match plan::remove(facts, &RemoveOptions::default()) {
        Removal::Proceed(removal) => removal.plan.steps().any(|step| step.kind == StepKind::Reset),
        _ => false,
    };
    assert!(resets(&leaving.clone()) && matches!(plan::add(&adding("fresh")), Decision::Proceed(..)));
    for section in VITAL {
        assert!(matches!(plan::add(&without(&adding("fresh"), section)), Decision::Refuse(_)), "{section}");
        assert!(!resets(&without(&leaving, section)), "{section}");
    }
}

#[test]
fn a_path_is_absent_only_if_it_was_looked_for() {
    let mut old = facts("joined");
    let mut new = with_todays_record(facts("joined"));
    let mut bundled: Facts = serde_json::from_value(Filter::new(&new).facts(&new).unwrap()).unwrap();
    assert_eq!(host(&mut bundled).section(Section::LookedFor), host(&mut new).section(Section::LookedFor));
    for (path, in_old, in_new) in [
        ("/etc/kubernetes/kubelet.conf", Presence::Present, Presence::Present),
        ("/var/lib/joinctl/removed", Presence::Absent, Presence::Absent),
        ("/etc/dnf/dnf.conf", Presence::Absent, Presence::Absent),
        ("/etc/NetworkManager/conf.d/a.conf", Presence::Unknown, Presence::Absent),
        (FIRST_BOOT_MARK, Presence::Unknown, Presence::Absent),
        ("/var/lib/joinctl/backup/etc", Presence::Unknown, Presence::Unknown),
    ] {
        assert_eq!((host(&mut old).presence(path), host(&mut new).presence(path)), (in_old, in_new), "{path}");
    }
    assert_eq!(host(&mut without(&new, "paths")).presence("/var/lib/joinctl/removed"), Presence::Unknown);
    assert_eq!(Host::default().presence("/etc/resolv.conf"), Presence::Unknown);
}

#[test]
fn a_host_whose_marks_were_not_looked_for_is_not_planned_for() {
    let mut facts = with_todays_record(adding("fresh"));
    edit_section(&mut facts, "looked_for", "existence /var/lib/joinctl/*\n", "");
    let Decision::Refuse(report) = plan::add(&facts) else { panic!("it was not refused") };
    assert!(format!("{report:?}").contains("/var/lib/joinctl/*: it was not collected"), "{report:#?}");
}

#[test]
fn a_first_boot_that_was_not_looked_for_may_be_why_the_kubelet_is_stopped() {
    let mut old = facts("kubelet-stopped");
    let unit = "Id=machine-config-daemon-firstboot.service\nLoadState=loaded\n\nId=kubelet.service";
    edit_section(&mut old, "units", "Id=kubelet.service", unit);
    assert_eq!(blockers(&diagnose(&with_todays_record(old.clone()))), ["kubelet.stopped"]);
    let report = diagnose(&old);
    assert!(!blockers(&report).contains(&"kubelet.stopped"), "{report:#?}");
    assert!(report.unchecked.iter().any(|gap| gap.reason.contains(FIRST_BOOT_MARK)), "{report:#?}");
}

#[test]
fn a_plugin_is_not_missing_from_a_folder_that_was_not_listed() {
    let in_folder = |files: &[&str]| {
        let mut facts = facts("joined");
        edit_section(&mut facts, "runtime_config", "/opt/cni/bin", "/srv/cni");
        for path in files {
            let text = host(&mut facts).files[*path].replace("/opt/cni/bin", "/srv/cni");
            crate::put_file(&mut facts, path, &text);
        }
        diagnose(&facts)
    };
    assert_eq!(blockers(&in_folder(&["/etc/containerd/config.toml"])), ["cni.plugin-missing"]);
    let imported = in_folder(&[]);
    assert_eq!(blockers(&imported), [""; 0]);
    assert!(imported.unchecked.iter().any(|gap| gap.what.contains("/srv/cni")), "{imported:#?}");
}

#[test]
fn a_cluster_that_may_run_the_agents_server_is_not_taken_for_the_hosts() {
    let with = |runs_server| {
        let mut downstream = facts("rancher-filtered");
        downstream.cluster = facts("fresh").cluster;
        cluster(&mut downstream).runs_management_server = runs_server;
        let saved = serde_json::to_value(&downstream).unwrap();
        assert_eq!(saved["cluster"]["Ok"].get("runs_rancher").map(|runs| runs == true), runs_server);
        HostContext::new(&serde_json::from_value(saved).unwrap()).cluster.is_some()
    };
    assert_eq!([Some(false), Some(true), None].map(with), [true, false, false]);
}
