//! A program: whether it exists, may be run, is for this architecture and has its libraries.

use joinctl_model::shell::quote;

use super::paths::Place;
use super::{Lead, LeadKind, Search, Strength};
use crate::error_text::{Errno, ErrorText};

/// `timeout` exits with these when it has stopped a program.
const TIMED_OUT: [u64; 3] = [124, 125, 137];

fn reinstall(path: &str) -> String {
    format!("Reinstall the package that provides {path}, or restore the file from a working node.")
}

/// What keeps this file from being run.
pub(super) fn of_file(search: &Search, place: &Place) -> Option<Lead> {
    let path = place.path;
    let unusable = |summary: String| Some(Lead::proven(LeadKind::UnusablePath, summary, reinstall(path)));
    if let Some(lead) = place.broken_way() {
        return Some(lead);
    }
    let kind = place.file.get("type").filter(|_| place.exists())?;
    if !kind.starts_with("regular") {
        return unusable(format!("the program {path} is a {kind}"));
    }
    if let Some((point, ..)) = place.mount().filter(|(.., options)| options.split(',').any(|option| option == "noexec"))
    {
        let lead = Lead::proven(
            LeadKind::NoExec,
            format!("{path} is on {point}, which is mounted noexec"),
            "Remount it with exec, and correct /etc/fstab.",
        );
        return Some(
            lead.with_fix("Remount the file system with exec", format!("mount -o remount,bind,exec {}", quote(point))),
        );
    }
    if place.file.is("executable", "no") {
        let summary =
            format!("{path} is not executable, because its mode is {}", place.file.get("mode").unwrap_or("unknown"));
        let lead = Lead::proven(LeadKind::UnusablePath, summary, "Make it executable.");
        return Some(lead.with_fix(format!("Make {path} executable"), format!("chmod +x {}", quote(path))));
    }
    if place.is_empty_file() {
        return unusable(format!("the program {path} is an empty file"));
    }
    let own = search.context.host?.basic("arch").filter(|arch| ["x86_64", "aarch64"].contains(arch))?;
    match place.file.get("format")? {
        "other" | "bolt" => unusable(format!("{path} is neither a program nor a script")),
        format @ ("x86_64" | "aarch64") if format != own => {
            unusable(format!("{path} is built for {format}, and the host is {own}"))
        }
        _ => None,
    }
}

pub(super) fn missing(name: &str) -> Lead {
    let place = if name.starts_with('/') { "does not exist" } else { "is not on the runtime's PATH" };
    Lead::proven(LeadKind::MissingProgram, format!("the program {name} {place}"), reinstall(name))
}

/// For a program that was found.
pub(super) fn of_found(search: &Search, name: &str) -> Option<Lead> {
    let program = search.inspected.get("program", name)?;
    let path = program.get("found")?;
    let unusable = |summary: String| Some(Lead::proven(LeadKind::UnusablePath, summary, reinstall(path)));
    if let Some(lead) = Place::of(&search.inspected, path).and_then(|place| of_file(search, &place)) {
        return Some(lead);
    }
    if let Some(library) = program.get("library") {
        return unusable(format!("{path} lacks a library ({library})"));
    }
    if let Some(interpreter) = program.get("interpreter") {
        return unusable(format!("{path} is a script for {interpreter}, which does not exist"));
    }
    match program.number("status")? {
        0 => None,
        status if TIMED_OUT.contains(&status) => {
            Some(Lead::new(Strength::Strong, format!("{path} does not print its version within 3 s"), reinstall(path)))
        }
        status => {
            let lead = unusable(format!("{path} cannot even print its version, and exits with status {status}"))?;
            Some(lead.with_detail(program.get("log")))
        }
    }
}

pub(super) fn is_missing(search: &Search, name: &str) -> bool {
    search.inspected.get("program", name).is_some_and(|program| program.get("found").is_none())
}

pub(super) fn find(search: &Search) -> Vec<Lead> {
    // A CNI plugin is looked for in the runtime's own folders, and a cause of its own judges those.
    let errors = search.failure.errors().filter(|error| !error.innermost.contains("failed to find plugin"));
    let named = errors.flat_map(|error| error.programs().map(move |name| (error, name)));
    let judge = |(error, name): (&ErrorText, &str)| match is_missing(search, name) {
        true => (error.errno == Some(Errno::NotFound)).then(|| missing(name)),
        false => of_found(search, name),
    };
    named.filter_map(judge).collect()
}
