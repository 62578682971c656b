//! What a fault changes in a snapshot, part by part.

use diffy::{DiffOptions, Patch};

use super::parts::{self, HEADING, Parts};

/// Short lines, such as `ActiveState=failed`, make sense only with their neighbours.
const CONTEXT_LINES: usize = 2;
const LONG_LINE: usize = 60;

pub fn apply(base: &Parts, patch: &str) -> Result<Parts, String> {
    let mut parts = base.clone();
    for (heading, body) in parts::blocks(patch) {
        let (verb, name) = heading.split_once(' ').unwrap_or((heading, ""));
        match (verb, base.get(name)) {
            ("set", _) => {
                parts.insert(name.to_owned(), body);
            }
            ("edit", Some(old)) => {
                let hunks = Patch::from_str(&body).map_err(|error| format!("{heading}: {error}"))?;
                let new = diffy::apply(old, &hunks).map_err(|error| format!("{heading}: {error}"))?;
                parts.insert(name.to_owned(), new);
            }
            ("remove", _) if base.keys().any(|part| matches(name, part)) => {
                parts.retain(|part, _| !matches(name, part));
            }
            _ => return Err(format!("{heading:?} does not fit the snapshot")),
        }
    }
    Ok(parts)
}

/// A pattern is a part's name, or the start of some names and `*`.
fn matches(pattern: &str, name: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
}

pub fn between(base: &Parts, fault: &Parts) -> String {
    let mut patch = String::new();
    for (name, new) in fault {
        let edit = match base.get(name) {
            Some(old) if old == new => continue,
            Some(old) => Some(hunks(old, new)).filter(|hunks| hunks.len() < new.len() + LONG_LINE),
            None => None,
        };
        patch += &match edit {
            Some(hunks) => format!("{HEADING}edit {name}\n{hunks}"),
            None => format!("{HEADING}set {name}\n{new}"),
        };
    }
    let gone = base.keys().filter(|name| !fault.contains_key(*name));
    let mut patterns: Vec<String> = gone.map(|name| removal_pattern(name, base, fault)).collect();
    patterns.dedup();
    patch.extend(patterns.iter().map(|pattern| format!("{HEADING}remove {pattern}\n")));
    patch
}

fn hunks(old: &str, new: &str) -> String {
    let has_long_lines = new.len() > LONG_LINE * new.lines().count();
    let context = if has_long_lines { 0 } else { CONTEXT_LINES };
    let diff = DiffOptions::new().set_context_len(context).create_patch(old, new).to_string();
    // The first two lines would name files.
    diff.split_inclusive('\n').skip(2).collect()
}

/// The widest pattern that takes several parts of the snapshot and none of the fault's; or else the name itself.
fn removal_pattern(name: &str, base: &Parts, fault: &Parts) -> String {
    let count = |parts: &Parts, start: &str| parts.keys().filter(|part| part.starts_with(start)).count();
    name.match_indices([' ', '/'])
        .map(|(at, _)| &name[..=at])
        .find(|start| count(fault, start) == 0 && count(base, start) > 1)
        .map_or_else(|| name.to_owned(), |start| format!("{start}*"))
}

#[test]
fn a_patch_that_does_not_fit_its_snapshot_is_an_error() {
    let base = parts::parse("=== target\nw1\n");
    assert_eq!(apply(&base, "=== edit target\n@@ -1 +1 @@\n-w1\n+w2\n").unwrap()["target"], "w2\n");
    for patch in ["=== edit target\n@@ -1 +1 @@\n-w3\n+w2\n", "=== edit now\n", "=== remove peer *\n", "=== target\n"] {
        assert!(apply(&base, patch).is_err(), "{patch}");
    }
}
