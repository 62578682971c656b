//! The diagnosis of every saved fault in brief, and some reports in full.

use joinctl_core::diagnose::diagnose;
use joinctl_model::html;
use joinctl_model::report::Report;

use super::{assert_golden, word};
use crate::store::FAULTS;

fn report(faults: &[&str]) -> Report {
    Report::new(faults.iter().map(|name| diagnose(&crate::facts(name))).collect())
}

#[test]
fn every_diagnosis() {
    let mut text = String::new();
    for fault in FAULTS.iter() {
        let facts = crate::facts(&fault.name);
        let report = diagnose(&facts);
        text += &format!("{}: {}\n", fault.name, word(report.status));
        for finding in &report.findings {
            let link = finding.link.map(|link| format!(" on {}", link.name())).unwrap_or_default();
            let rank = format!("{} {}", word(finding.confidence), word(finding.severity));
            text += &format!("  {rank} {}{link}: {}\n", finding.cause, finding.summary);
        }
        for gap in &report.unchecked {
            text += &format!("  unchecked: {}\n", gap.what);
        }
        let open_questions = crate::open_probes(&facts).len();
        if open_questions > 0 {
            text += &format!("  probes left to run: {open_questions}\n");
        }
    }
    assert_golden("diagnoses", &text);
}

#[test]
fn whole_reports_as_json() {
    for name in [
        "api-nft-drop",
        "azure-groups-deny",
        "cable-pulled",
        "clock-minutes-ahead",
        "etcd-second-member-lost",
        "joined",
        "key-not-authorized",
        "kubelet-removed-flag",
        "rancher-checksum",
        "token-expired",
        "tunnel-stopped",
        "vm-failed-v1beta2",
    ] {
        assert_golden(&format!("report-{name}"), &serde_json::to_string_pretty(&report(&[name])).unwrap());
    }
}

#[test]
fn a_report_of_several_hosts_as_html() {
    let report = report(&["joined", "two-faults", "vm-failed-v1beta2", "cyclecloud-expired"]);
    assert_golden("report-html", &html::page(&report));
}
