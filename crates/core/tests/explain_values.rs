//! `explain` uses the values in a line, and says so when it does not know an error.

use joinctl_core::logs::explain;
use joinctl_model::report::{Confidence, Status};

const TIMEOUT: &str = "Get \"https://192.0.2.10:6443/version\": dial tcp 192.0.2.10:6443: i/o timeout";
const UNKNOWN: &str = r#"E0304 05:06:07.000008 91 run.go:72] "command failed" err="failed to run Kubelet: cannot load plugins: read the list \"/srv/k/plugins.db\": bad message" node="b""#;

fn admits_ignorance(log: &str) -> bool {
    explain("log", log).notes.iter().any(|note| note.contains("does not know"))
}

fn has_likely_blocker(log: &str) -> bool {
    explain("log", log).blockers().any(|finding| finding.confidence != Confidence::Possible)
}

#[test]
fn the_summary_has_the_values_of_the_line() {
    for (log, words) in [
        (TIMEOUT, "192.0.2.10, port 6443"),
        ("dial tcp [2001:db8::7]:2381: connect: connection refused", "2001:db8::7 refuses connections to port 2381"),
        ("listen tcp 0.0.0.0:10257: bind: address already in use", "the port is 10257"),
        ("unable to find interface ens7: no such network interface", "no interface ens7"),
        ("exec: \"ipset\": executable file not found in $PATH", "the program is ipset"),
        ("write /srv/images/layer: no space left on device", "no room in /srv/images"),
        ("lookup api.example.test on 192.0.2.53:53: no such host", "the name is api.example.test"),
        ("Network 10.8.0.0/14 overlaps with existing route 10.9.0.0/16", "10.8.0.0/14 overlaps 10.9.0.0/16"),
        ("only supports external etcd version >= 3.5.11-0. Current version: 3.4.9", "the cluster has 3.4.9"),
        (
            "NVRM: API mismatch: the client has the version 550.9, but this kernel module has the version 535.1.",
            "535.1",
        ),
        ("avc: denied { open } for comm=\"crio\" tcontext=system_u:object_r:nfs_t:s0", "crio open an object with"),
    ] {
        let summary = explain("log", log).findings.remove(0).summary;
        assert!(summary.contains(words), "{summary}");
    }
}

#[test]
fn the_check_and_the_fix_have_them_too() {
    let finding =
        explain("log", "invalid kernel parameter value kernel.panic_on_oops=0 - expected 1").findings.remove(0);
    assert_eq!(finding.check.as_deref(), Some("`sysctl kernel.panic_on_oops`"));
    assert_eq!(finding.fix[0].command.as_deref(), Some("sysctl -w kernel.panic_on_oops=1"));
}

#[test]
fn a_value_that_is_a_flag_stays_out_of_commands() {
    let finding = explain("log", "modprobe: FATAL: Module --remove not found").findings.remove(0);
    assert!(!format!("{:?} {:?}", finding.fix, finding.check).contains("--remove"));
}

#[test]
fn an_unknown_error_is_shown_with_what_it_names() {
    let report = explain("log", UNKNOWN);
    assert_eq!(report.status, Status::Unknown);
    assert!(
        report.notes[0].ends_with(r#"on line 1, is: read the list "/srv/k/plugins.db": bad message"#),
        "{:?}",
        report.notes
    );
    assert!(report.notes[1].starts_with("It names the path /srv/k/plugins.db"), "{:?}", report.notes);
}

#[test]
fn a_broad_wording_is_not_likely_beside_an_unknown_fatal_error() {
    for broad in [TIMEOUT, "crio.service: Failed with result 'exit-code'.", "cni plugin not initialized"] {
        assert!(has_likely_blocker(broad) && !admits_ignorance(broad), "{broad}");
        for log in [format!("{broad}\n{UNKNOWN}"), format!("{UNKNOWN}\n{broad}")] {
            assert!(!has_likely_blocker(&log) && admits_ignorance(&log), "{log}");
        }
    }
}

#[test]
fn a_specific_wording_stands_beside_an_unknown_fatal_error() {
    let log = format!("write /srv/a: no space left on device\n{UNKNOWN}");
    assert!(has_likely_blocker(&log) && !admits_ignorance(&log));
}

#[test]
fn a_fatal_line_that_is_known_empty_or_over_changes_nothing() {
    for other in [
        &format!("level=fatal msg=\"{TIMEOUT}\""),
        "error execution phase preflight: [preflight] Some fatal errors occurred:",
        "error execution phase kubelet-start: timed out waiting for the condition",
        "\"command failed\" err=\"open /var/lib/kubelet/config.yaml: no such file or directory\"",
        "fatal: [b]: FAILED! => {\"msg\": \"the widget is jammed\"}\n...ignoring",
        &format!("{UNKNOWN}\nThe kubelet is healthy after 2s"),
    ] {
        let log = format!("{other}\n{TIMEOUT}");
        assert!(has_likely_blocker(&log) && !admits_ignorance(&log), "{log}");
    }
}

#[test]
fn a_healthy_log_has_no_unknown_cause() {
    assert!(!admits_ignorance(include_str!("data/healthy.log")));
}
