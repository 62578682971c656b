//! Turns facts that the lab recorded into saved faults. See docs/lab.md.
//!
//! Two recordings differ in much that has nothing to do with a fault. That noise is dropped, but only as far as the
//! report and the next probes stay the same.

mod align;
mod bystanders;
mod journals;
mod noise;

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::sync::Mutex;

use joinctl_core::diagnose::{diagnose, next_probes};
use joinctl_model::facts::Facts;
use joinctl_model::facts::probe::ProbeResult;
use serde_json::{Value, json};

use self::align::{Alignment, Aspect};
use crate::store::list::{self, Fault};
use crate::store::parts::{self, Parts};
use crate::store::{self, patch};

/// A part's new text, or `None` to remove the part.
type Change = (String, Option<String>);

#[test]
fn a_recording_becomes_a_patch_of_the_fault_alone() {
    if let Some(folder) = std::env::var_os("JOINCTL_IMPORT") {
        import_folder(Path::new(&folder));
    }

    let mut facts = crate::facts("joined");
    crate::put_file(&mut facts, "/proc/sys/net/ipv4/ip_forward", "0\n");
    crate::put_file(&mut facts, "/proc/sys/net/netfilter/nf_conntrack_count", "4321\n");
    let machine_id = crate::host(&mut facts).identity().machine_id().unwrap().to_owned();
    let on_another_machine = json!(facts).to_string().replace(&machine_id, &"5".repeat(32));

    let snapshots = store::read_snapshots();
    let (fault, patch) = import("new", &serde_json::from_str(&on_another_machine).unwrap(), &snapshots);
    assert_eq!((fault.snapshot.as_str(), fault.findings.as_str()), ("joined", "host.ip-forward-off"));
    assert_eq!(patch, "=== edit host file /proc/sys/net/ipv4/ip_forward\n@@ -1,2 +1,2 @@\n-1\n+0\n\n");
}

fn import_folder(folder: &Path) {
    let mut faults = list::parse(&store::read(store::LIST));
    let new_snapshots = folder.join("snapshots");
    if new_snapshots.exists() {
        for (name, path) in store::files_in(new_snapshots, "json") {
            let fault = import_snapshot(&name, &read_recording(&path));
            faults.retain(|known| known.name != name);
            faults.push(fault);
        }
    }
    let snapshots = store::read_snapshots();
    for (name, path) in store::files_in(folder, "json") {
        if snapshots.contains_key(&name) {
            eprintln!("{name} is a snapshot that other faults depend on, so it stays as it is");
            continue;
        }
        let (fault, patch) = import(&name, &read_recording(&path), &snapshots);
        std::fs::write(store::patch_path(&name), patch).unwrap();
        faults.retain(|known| known.name != name);
        faults.push(fault);
    }
    faults.sort_by(|one, other| one.name.cmp(&other.name));
    std::fs::write(store::LIST, list::print(&faults)).unwrap();
}

fn read_recording(path: &Path) -> Facts {
    serde_json::from_str(&store::read(path)).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Events of the same second come in any order, so they are sorted by their reasons.
fn to_json(recording: &Facts) -> Value {
    let mut facts = recording.clone();
    for (_, answer) in &mut facts.probe_results {
        if let ProbeResult::Workload { events, .. } = answer {
            events.sort_by(|one, other| one.reason.cmp(&other.reason));
        }
    }
    json!(facts)
}

fn import_snapshot(name: &str, recording: &Facts) -> Fault {
    let path = Path::new(store::SNAPSHOTS).join(format!("{name}.txt"));
    assert!(!path.exists(), "patches depend on {}", path.display());
    let wanted = outcome(recording);
    let is_right = |parts: &Parts| gives(parts, &wanted);
    let mut parts = parts::from_json(to_json(recording));
    let removals = bystanders::removals(&parts);
    make_harmless_changes(&mut parts, &removals, &is_right);

    let text = parts::print(&parts);
    assert!(is_right(&parts::parse(&text)), "{name} changes when it is written as text");
    std::fs::write(path, text).unwrap();
    Fault { name: name.to_owned(), snapshot: name.to_owned(), findings: list::findings(&diagnose(recording)) }
}

/// The fault's line for the list, and its patch.
fn import(name: &str, recording: &Facts, snapshots: &BTreeMap<String, Parts>) -> (Fault, String) {
    let json = to_json(recording);
    let snapshot = nearest(&parts::from_json(json.clone()), snapshots);
    let base = &snapshots[snapshot];
    let base_facts = parts::to_facts(base).unwrap();
    let original = outcome(recording);

    // A certificate that is part of the fault ties the recording to its own name, CA or clock.
    let align = |skipped: usize| {
        let alignment = Alignment::new(recording, &base_facts, &Aspect::ALL[skipped..]);
        let parts = parts::from_json(alignment.apply(&json));
        let wanted = alignment.apply(&original);
        gives(&parts, &wanted).then_some((parts, wanted))
    };
    let aligned = (0..=Aspect::ALL.len()).find_map(align);
    let (mut parts, wanted) = aligned.unwrap_or_else(|| panic!("{name} changes when it is split into parts"));

    let is_right = |parts: &Parts| gives(parts, &wanted);
    let pruning = [bystanders::removals(&parts), journals::shortened(&parts)].concat();
    make_harmless_changes(&mut parts, &pruning, &is_right);
    let whole_parts =
        [bystanders::worker_from_snapshot(&parts, base), journals::compared_with_snapshot(&parts, base)].concat();
    make_harmless_changes(&mut parts, &whole_parts, &is_right);
    let lines = noise::lines_from_snapshot(&parts, base);
    make_harmless_changes(&mut parts, &lines, &is_right);

    let patch = patch::between(base, &parts);
    assert!(patch::apply(base, &patch) == Ok(parts), "{name}: its patch does not give it back\n{patch}");
    let findings = list::findings(&diagnose(recording));
    (Fault { name: name.to_owned(), snapshot: snapshot.to_owned(), findings }, patch)
}

/// The snapshot that shares the most lines with the recording, less those that only the snapshot has.
fn nearest<'a>(recording: &Parts, snapshots: &'a BTreeMap<String, Parts>) -> &'a str {
    static OUTLINES: Mutex<BTreeMap<String, HashSet<String>>> = Mutex::new(BTreeMap::new());
    let mut outlines = OUTLINES.lock().unwrap();
    let own = noise::outline(recording);
    let likeness = |(name, snapshot): &(&String, &Parts)| {
        let other = outlines.entry((*name).clone()).or_insert_with(|| noise::outline(snapshot));
        let shared = own.intersection(other).count() as i64;
        let surplus = other.len() as i64 - shared;
        // Removing is cheaper than adding, since one line removes a whole part.
        4 * shared - surplus
    };
    snapshots.iter().max_by_key(likeness).unwrap().0
}

/// Makes all the changes that leave the parts right. Few do not, so they are tried in halves.
fn make_harmless_changes(parts: &mut Parts, changes: &[Change], is_right: &impl Fn(&Parts) -> bool) {
    let mut changed = parts.clone();
    for (name, text) in changes {
        match text {
            Some(text) => changed.insert(name.clone(), text.clone()),
            None => changed.remove(name),
        };
    }
    if changed == *parts || is_right(&changed) {
        *parts = changed;
    } else if changes.len() > 1 {
        let (first, second) = changes.split_at(changes.len() / 2);
        make_harmless_changes(parts, first, is_right);
        make_harmless_changes(parts, second, is_right);
    }
}

fn outcome(facts: &Facts) -> Value {
    json!([diagnose(facts), next_probes(facts)])
}

fn gives(parts: &Parts, wanted: &Value) -> bool {
    let masked = |outcome: &Value| noise::mask(&outcome.to_string());
    parts::to_facts(parts).is_ok_and(|facts| masked(&outcome(&facts)) == masked(wanted))
}
