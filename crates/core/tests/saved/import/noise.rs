//! What differs between two recordings without being part of a fault.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;
use similar::{Algorithm, DiffOp};

use super::Change;
use super::journals::is_journal;
use crate::store::parts::Parts;

const PATTERNS: &[&str] = &[
    // Times
    r"\b[12]\d{9}(\.\d+)?\b",
    r"\d{4}-\d\d-\d\dT[\d:.]+",
    r"\d{4} \d\d:\d\d:[\d.]+ +\d+",
    r" on \w{3} \w{3} +\d+ [\d:]+ \d{4}",
    r"Monotonic=[1-9]\d*",
    r#"_timer": *[\d.]+"#,
    r"Ok: \d+",
    // IDs, certificates and signatures
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}",
    r"\b[0-9a-f]{32,}\b",
    r"(?m)^ *[A-Za-z0-9+/]{40,}=*$",
    r"\bveth[0-9a-f]{8}",
    r"\b([0-9a-f]{1,2}:){5}[0-9a-f]{1,2}\b",
    r"fe80::[0-9a-f:]+",
    r"(?m)^- 10\.244\.\d+\.0/24$",
    r"(?m)^ *body_(start: .*ConfigMap.*|bytes: \d{4,})$",
    // Processes
    r"(pid=|fd=|MainPID=|process )[1-9]\d*",
    r"\[\d+\]:",
    r"(?m)^\d+ \d+ /",
    r#"127\.0\.0\.1:\d{5} .*"containerd""#,
    // Counters and positions
    r#"(handle|packets|bytes|ifindex|link_index)"?:? ?\d+"#,
    r"\[\d+:\d+\]",
    r"\bline \d+",
    r"desired: [1-9]\d*",
];

/// Parts in which every number is a measurement.
const GAUGES: [&str; 8] = [
    "/proc/meminfo",
    "/proc/cgroups",
    "/nf_conntrack_count",
    "/proc/pressure/",
    "/proc/loadavg",
    "section disks",
    "section inotify",
    "answer usage",
];

/// A kubelet renews its Lease every 10 s.
const FRESH_LEASE_SECONDS: i64 = 12;

pub fn mask(text: &str) -> String {
    static NOISE: LazyLock<Regex> = LazyLock::new(|| Regex::new(&ascii_only(PATTERNS)).unwrap());
    static PADDING: LazyLock<Regex> = LazyLock::new(|| Regex::new("  +| +\n").unwrap());
    let unpadded = |found: &regex::Captures| if found[0].ends_with('\n') { "\n" } else { " " };
    PADDING.replace_all(&NOISE.replace_all(text, "#"), unpadded).into_owned()
}

/// Unicode's word boundaries would make the search many times slower.
fn ascii_only(patterns: &[&str]) -> String {
    let groups: Vec<String> = patterns.iter().map(|pattern| format!("(?:{pattern})")).collect();
    groups.join("|").replace(r"\b", r"(?-u:\b)").replace(r"\d", "[0-9]").replace(r"\w", "[A-Za-z]")
}

pub fn without_numbers(text: &str) -> String {
    static NUMBER: LazyLock<Regex> = LazyLock::new(|| Regex::new(" *[0-9]+").unwrap());
    NUMBER.replace_all(text, "#").into_owned()
}

/// The lines of the parts, roughly, for a quick measure of how alike two recordings are.
pub fn outline(parts: &Parts) -> HashSet<String> {
    let mut lines = HashSet::new();
    for (name, text) in parts.iter().filter(|(name, _)| !is_journal(name)) {
        let kind = name.split(' ').next().unwrap_or_default();
        // These say more about the other tests that ran than about the machine.
        let is_incidental = ["csr", "token", "node", "peer"].contains(&kind) && !name.starts_with("peer cp1");
        if !is_incidental {
            lines.extend(text.split('\n').map(|line| format!("{kind} {line}")));
        }
    }
    lines
}

/// Takes the snapshot's line wherever the recording's differs from it only in noise.
pub fn lines_from_snapshot(parts: &Parts, snapshot: &Parts) -> Vec<Change> {
    let now = parts["now"].trim().parse().unwrap();
    let mut changes = Vec::new();
    for (name, own) in parts.iter().filter(|(name, _)| !is_journal(name)) {
        let Some(base) = snapshot.get(name).filter(|base| *base != own) else { continue };
        let text = merge(name, own, base, now);
        if text != *own {
            changes.push((name.clone(), Some(text)));
        }
    }
    changes
}

fn merge(name: &str, own: &str, base: &str, now: i64) -> String {
    let own_keys = keys(name, own, now);
    let base_keys = keys(name, base, now);
    // Listeners, routes and nft's tables come in any order.
    if sorted(&own_keys) == sorted(&base_keys) {
        return base.to_owned();
    }
    let own_lines: Vec<&str> = own.split_inclusive('\n').collect();
    let base_lines: Vec<&str> = base.split_inclusive('\n').collect();
    let mut merged = String::new();
    for step in similar::capture_diff_slices(Algorithm::Myers, &base_keys, &own_keys) {
        merged += &match step {
            DiffOp::Equal { .. } => base_lines[step.old_range()].concat(),
            _ => own_lines[step.new_range()].concat(),
        };
    }
    merged
}

/// What each line is compared by.
fn keys(name: &str, text: &str, now: i64) -> Vec<String> {
    let is_gauge = GAUGES.iter().any(|gauge| name.contains(gauge));
    let masked = if is_gauge { without_numbers(text) } else { mask(text) };
    let lines: Vec<&str> = text.lines().collect();
    let key = |(index, masked): (usize, &str)| {
        let line = lines[index];
        let renewed = line.strip_prefix("lease_renewed: ").and_then(|time| time.parse::<i64>().ok());
        if renewed.is_some_and(|time| (now - time).abs() > FRESH_LEASE_SECONDS) {
            line.to_owned()
        } else if line.trim_start().starts_with("since: ") {
            // A condition keeps its own time when its status, on the next line, is not the snapshot's.
            format!("{masked} {}", lines.get(index + 1).unwrap_or(&""))
        } else {
            masked.to_owned()
        }
    };
    masked.lines().enumerate().map(key).collect()
}

fn sorted(keys: &[String]) -> Vec<&str> {
    // The last item of a JSON list ends differently.
    let mut sorted: Vec<&str> = keys.iter().map(|key| key.trim_end_matches([',', ']', '}'])).collect();
    sorted.sort();
    sorted
}
