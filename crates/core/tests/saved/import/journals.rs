//! Cuts journals down to what a fault wrote in them.

use std::collections::{HashMap, HashSet};
use std::sync::LazyLock;

use regex::Regex;

use super::{Change, noise};
use crate::store::parts::Parts;

/// Enough to show that a message repeats.
const REPEATS_KEPT: usize = 2;

pub fn is_journal(name: &str) -> bool {
    ["kubelet_log", "containerd_log", "etcd_log"].iter().any(|section| name.ends_with(section))
}

/// Keeps the latest of each kind of error, warning and message of systemd.
pub fn shortened(parts: &Parts) -> Vec<Change> {
    let journals = parts.iter().filter(|(name, _)| is_journal(name));
    journals.map(|(name, journal)| (name.clone(), Some(shorten(journal)))).collect()
}

fn shorten(journal: &str) -> String {
    let mut counts: HashMap<String, usize> = HashMap::new();
    let mut kept = Vec::new();
    for line in journal.split_inclusive('\n').rev().filter(|line| !is_routine(line)) {
        let count = counts.entry(message(line)).or_default();
        *count += 1;
        if *count <= REPEATS_KEPT {
            kept.push(line);
        }
    }
    kept.into_iter().rev().collect()
}

/// Takes the snapshot's journal if the recording's says nothing new, and otherwise keeps what is new.
/// The two are never mixed, since their times and processes would not fit together.
pub fn compared_with_snapshot(parts: &Parts, snapshot: &Parts) -> Vec<Change> {
    let journals = parts.iter().filter(|(name, _)| is_journal(name));
    journals.filter_map(|(name, own)| Some((name.clone(), Some(compare(own, snapshot.get(name)?))))).collect()
}

fn compare(own: &str, base: &str) -> String {
    let known = messages(base);
    let said = messages(own);
    if !said.is_empty() && said.is_subset(&known) {
        return base.to_owned();
    }
    let lines: Vec<(&str, String)> = own.split_inclusive('\n').map(|line| (line, message(line))).collect();
    // Each start of a healthy service prints some errors once. One that goes on is a symptom.
    let is_usual_at_start = |line: &str, message: &String| {
        let by_same_process = lines.iter().filter(|(other, said)| said == message && writer(other) == writer(line));
        known.contains(message) && writer(line) != Some("systemd[1]:") && by_same_process.count() == 1
    };
    lines.iter().filter(|(line, message)| !is_usual_at_start(line, message)).map(|(line, _)| *line).collect()
}

fn is_routine(line: &str) -> bool {
    static INFO: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#"\]: I[0-9]{4} |level=info|"level":"info""#).unwrap());
    INFO.is_match(line) && !line.contains(" err=")
}

fn messages(journal: &str) -> HashSet<String> {
    journal.split_inclusive('\n').filter(|line| *line != "\n" && !is_routine(line)).map(message).collect()
}

fn message(line: &str) -> String {
    noise::without_numbers(&noise::mask(line))
}

/// Such as `kubelet[374]:`.
fn writer(line: &str) -> Option<&str> {
    line.split(' ').nth(2)
}
