//! Each of the lab's faults gets its findings again. docs/lab.md says how to record one.

use joinctl_core::diagnose::diagnose;
use joinctl_model::report::{Finding, Status};

use crate::store::{self, FAULTS, list};

/// A user can see why it was reported, and where to do what about it.
pub fn is_actionable(finding: &Finding) -> bool {
    let has_evidence = finding.evidence.iter().any(|seen| !seen.from.is_empty() && !seen.text.is_empty());
    has_evidence && finding.fix.iter().any(|fix| !fix.on.is_empty() && !fix.text.is_empty())
}

#[test]
fn every_saved_fault_gets_its_blockers_and_warnings_and_no_others() {
    let mut problems = Vec::new();
    for fault in FAULTS.iter() {
        let report = diagnose(&crate::facts(&fault.name));
        let found = list::findings(&report);
        if found != fault.findings {
            problems.push(format!("{}: expected [{}], found [{found}]", fault.name, fault.findings));
        }
        if report.status == Status::Unknown {
            problems.push(format!("{}: the status is unknown", fault.name));
        }
        for finding in report.findings.iter().filter(|finding| !is_actionable(finding)) {
            problems.push(format!("{}: {} lacks evidence or a fix", fault.name, finding.cause));
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
fn every_headline_has_three_words_besides_the_hosts_name() {
    let mut problems = Vec::new();
    for fault in FAULTS.iter() {
        let report = diagnose(&crate::facts(&fault.name));
        for finding in &report.findings {
            let words = finding.headline().split_whitespace();
            if words.filter(|word| word.trim_end_matches(',') != report.host).count() < 3 {
                problems.push(format!("{}: {} has the headline {:?}", fault.name, finding.cause, finding.headline()));
            }
        }
    }
    assert!(problems.is_empty(), "{}", problems.join("\n"));
}

#[test]
fn every_patch_and_snapshot_is_listed_once() {
    let mut listed: Vec<String> = FAULTS.iter().map(|fault| fault.name.clone()).collect();
    let mut stored: Vec<String> = store::files_in(store::PATCHES, "patch").into_keys().collect();
    stored.extend(store::files_in(store::SNAPSHOTS, "txt").into_keys());
    listed.sort();
    stored.sort();
    assert_eq!(listed, stored);
}

#[test]
fn unknown_never_counts_as_healthy() {
    for name in ["fresh", "joined"] {
        let mut facts = crate::facts(name);
        assert!(crate::open_probes(&facts).is_empty(), "{name}");
        facts.probe_results.clear();
        let report = diagnose(&facts);
        assert!(
            !crate::open_probes(&facts).is_empty() && report.findings.is_empty() && !report.unchecked.is_empty(),
            "{report:#?}"
        );
        assert_eq!(report.status, Status::Unknown, "{name}");
    }
}
