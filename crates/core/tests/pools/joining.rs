//! Signs that a machine will not join, and its cause.

use joinctl_core::pools::joining::{self, Outlook, Sighting};
use joinctl_model::link::Link;
use joinctl_model::pool::{Period, Phase, PoolMachine, ServerState, Time};
use joinctl_model::report::HostReport;
use serde_json::json;

use crate::{finding, machine, node, pool};

const FINISHED: &str = "[   31.2] cloud-init[640]: Cloud-init v. 25.1.4 finished at Fri, 01 Jan 2027 10:00:00 +0000.\n";
const KEY: &str = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl";

fn joining() -> PoolMachine {
    machine(&pool("p", json!({"replicas": 1})), "m", Phase::Joining)
}

fn sighting(console: &str, server: Option<ServerState>, age: i64) -> Sighting<'_> {
    Sighting { server, console, node: None, now: Time(age), join_timeout: Period::minutes(15) }
}

#[test]
fn a_sign_ends_the_wait_long_before_the_deadline() {
    let running = Some(ServerState::Running);
    let joined = format!("joinctl: this machine has joined the cluster\n{FINISHED}");
    for (console, server, age, outlook) in [
        ("", running, 12, Outlook::Wait),
        ("", None, 40, Outlook::Diagnose),
        ("", None, 900, Outlook::Lost),
        ("", Some(ServerState::Failed), 2, Outlook::Lost),
        ("", Some(ServerState::Gone), 12, Outlook::Wait),
        ("", Some(ServerState::Gone), 100, Outlook::Lost),
        ("joinctl: this step failed: Install\r\n", running, 12, Outlook::Lost),
        ("[ 1.1] Kernel panic - not syncing: VFS", running, 12, Outlook::Lost),
        (FINISHED, running, 12, Outlook::Lost),
        (&joined, running, 12, Outlook::Wait),
    ] {
        assert_eq!(
            joining::outlook(&joining(), &sighting(console, server, age)),
            outlook,
            "{console} {server:?} {age}"
        );
    }
    let ready = node("p", "m", true).node;
    let seen = Sighting { node: Some(&ready), ..sighting(FINISHED, Some(ServerState::Gone), 9000) };
    assert_eq!(joining::outlook(&joining(), &seen), Outlook::Wait);
}

#[test]
fn the_cause_is_never_the_lack_of_ssh_or_what_a_join_would_have_set_up() {
    let findings = vec![finding("net.filtered").on_link(Link::Ssh), finding("runtime.down").fixed_by_add(true)];
    let report = HostReport { findings, ..HostReport::default() };
    let cause = |console| joining::cause(&joining(), &sighting(console, Some(ServerState::Running), 60), &report);
    assert_eq!(
        cause("joinctl: this step failed: Install\nE: write error: No space left on device\n").cause,
        "host.disk-full"
    );
    let unknown = cause("boot\njoinctl: this step failed: Install\nthe flux is inverted\n");
    assert_eq!(
        (unknown.cause.as_str(), unknown.evidence[1].text.as_str()),
        ("boot.script-failed", "the flux is inverted")
    );
    assert_eq!(cause("login:").cause, "machine.no-node");
    assert!(joining::lasting_fault(&joining(), &sighting("", None, 60), &report).is_none());
}

#[test]
fn host_keys_come_only_from_their_own_lines() {
    let block = format!(
        "-----BEGIN SSH HOST KEY KEYS-----\r\n<14>Jan 1 cloud-init: {KEY} root@m\r\n-----END SSH HOST KEY KEYS-----\r\n"
    );
    assert_eq!(joining::host_keys(&block), [KEY]);
    assert_eq!(joining::host_keys(&format!("joinctl: host key {KEY}\r\n{block}")), [KEY]);
    assert_eq!(joining::host_keys(&format!("ci-info: authorized keys: {KEY}\n")), [""; 0]);
}
