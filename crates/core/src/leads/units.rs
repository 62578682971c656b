//! A unit: why it last ended, what it depends on, and the state of its processes.

use joinctl_model::facts::inspection::Record;
use joinctl_model::formats::time::duration;
use joinctl_model::shell::quote;

use super::directives::{self, Directive};
use super::paths::Place;
use super::{Lead, LeadKind, Search, Strength, programs};

/// A plugin or a runtime finishes in far less.
const LONG_CALL_SECONDS: i64 = 5;

/// One `Exec…=` line, and how its last run went.
pub(super) struct Command<'a> {
    pub key: &'a str,
    pub program: &'a str,
    may_fail: bool,
    is_running: bool,
    /// `1/FAILURE`, for one that has failed.
    failure: Option<&'a str>,
}

pub(super) fn commands(unit: &Record) -> impl Iterator<Item = Command<'_>> {
    unit.all("command").filter_map(|line| {
        let &[key, program, may_fail, pid, code, status] = line.split(' ').collect::<Vec<_>>().as_slice() else {
            return None;
        };
        let has_ended = code != "(null)";
        let has_failed = has_ended && status.split('/').next() != Some("0");
        let is_running = !has_ended && pid != "0";
        Some(Command { key, program, may_fail: may_fail == "yes", is_running, failure: has_failed.then_some(status) })
    })
}

/// A `-` before a path makes it optional.
pub(super) fn needed_paths(unit: &Record) -> impl Iterator<Item = Directive<'_>> {
    let is_needed = |directive: &Directive| {
        ["EnvironmentFile", "WorkingDirectory", "RootDirectory"].contains(&directive.key)
            && directive.value.starts_with('/')
            && !directive.value.contains(['*', '%'])
    };
    directives::of(unit).filter(is_needed)
}

fn is_up(unit: &Record) -> bool {
    unit.is("ActiveState", "active")
}

fn of_command(search: &Search, unit: &Record, command: &Command) -> Option<Lead> {
    let Command { key, program, .. } = command;
    let sets_it = |directive: &Directive| directive.key == *key && directive.value.ends_with(program);
    let source = directives::of(unit).filter(sets_it).last();
    let file = source.as_ref().map_or(unit.name.as_str(), |directive| directive.file);
    let is_local = source.as_ref().is_some_and(Directive::is_drop_in);
    let advice = format!("Correct that line of {file}. Then {}", directives::restart(unit));
    let of_file = match programs::is_missing(search, program) {
        true => Some(programs::missing(program)),
        false => programs::of_found(search, program),
    };
    match (of_file, command.failure) {
        _ if command.may_fail => None,
        (Some(lead), _) if is_local && lead.kind == LeadKind::MissingProgram => {
            Some(Lead::proven(LeadKind::Other, format!("{file} has {key}={program}, which does not exist"), advice))
        }
        (Some(lead), _) => Some(lead.with_detail(Some(format!("{file} has {key}={program}")))),
        (None, Some(status)) if *key != "ExecStart" => {
            Some(Lead::proven(LeadKind::Other, format!("{key}={program} of {file} fails with status {status}"), advice))
        }
        (None, None) if command.is_running && *key != "ExecStart" => {
            Some(Lead::new(Strength::Strong, format!("{key}={program} of {file} has not finished"), advice))
        }
        _ => None,
    }
}

/// Why systemd does not start it.
fn of_start(search: &Search, unit: &Record) -> Vec<Lead> {
    let mut leads: Vec<Lead> = commands(unit).filter_map(|command| of_command(search, unit, &command)).collect();
    for directive in needed_paths(unit) {
        if Place::of(&search.inspected, directive.value).is_some_and(|place| !place.exists()) {
            let advice =
                format!("Restore {}, or correct that line. Then {}", directive.value, directives::restart(unit));
            leads.push(Lead::proven(LeadKind::Other, format!("{directive}, which does not exist"), advice));
        }
    }
    leads.extend(of_dependencies(unit));
    leads.extend(of_conditions(unit));
    leads.extend(of_loading(unit));
    leads
}

fn of_dependencies(unit: &Record) -> Vec<Lead> {
    let name = &unit.name;
    let mut leads = Vec::new();
    let has_failed_job = unit.all("log").any(|line| line.contains("Dependency failed"));
    let waits = unit.all("job").any(|job| job.contains(&format!(" {name} ")) && job.ends_with("waiting"));
    for words in unit.all("dependency").map(|line| line.split(' ').collect::<Vec<_>>()) {
        let &[needed, state, load] = words.as_slice() else { continue };
        let state = if load == "loaded" { state } else { load };
        let source = directives::of(unit).find(|directive| directive.value.contains(needed));
        if state != "inactive" || has_failed_job {
            let advice = format!("Repair {needed}, or remove the dependency. Then start {name}.");
            let lead = Lead::proven(LeadKind::Other, format!("{name} needs {needed}, which is {state}"), advice);
            leads.push(
                lead.with_detail(source.map(|source| source.to_string()))
                    .with_command(format!("systemctl status {}", quote(needed))),
            );
        }
    }
    let running =
        unit.all("job").filter(|job| waits && job.ends_with("running")).filter_map(|job| job.split_whitespace().nth(1));
    leads.extend(running.map(|other| {
        let summary = format!("{name} waits for {other} to finish starting");
        let lead = Lead::new(Strength::Strong, summary, format!("Find out why {other} hangs, or stop it."));
        Lead { kind: LeadKind::HeldUp, ..lead }.with_command(format!("systemctl status {}", quote(other)))
    }));
    leads
}

fn of_conditions(unit: &Record) -> Vec<Lead> {
    const SKIPPED: [&str; 3] = ["unmet condition", "ondition check", "ssertion failed"];
    let was_skipped = unit.all("log").any(|line| SKIPPED.iter().any(|words| line.contains(words)));
    if !was_skipped || !(unit.is("ConditionResult", "no") || unit.is("AssertResult", "no")) {
        return Vec::new();
    }
    let is_condition =
        |directive: &Directive| ["Condition", "Assert"].iter().any(|start| directive.key.starts_with(start));
    let lead = |condition: Directive| {
        let advice = format!("Meet that condition, or remove it. Then {}", directives::restart(unit));
        Lead::proven(LeadKind::Other, format!("systemd skips {}, because {condition}", unit.name), advice)
    };
    directives::of(unit).filter(is_condition).map(lead).collect()
}

fn of_loading(unit: &Record) -> Option<Lead> {
    let state = unit.get("LoadState").filter(|state| ["bad-setting", "error"].contains(state))?;
    let summary = format!("systemd cannot load {} ({state})", unit.name);
    let lead = Lead::proven(LeadKind::Other, summary, "Correct the unit or its drop-in.");
    let lead = lead.with_detail(unit.get("DropInPaths")).with_detail(unit.get("log"));
    Some(lead.with_command(format!("systemd-analyze verify {}", quote(&unit.name))))
}

/// A process that was stopped by a signal, or a call that does not return.
fn of_processes(unit: &Record) -> Vec<Lead> {
    let name = &unit.name;
    let main = unit.get("MainPID").unwrap_or_default();
    let is_runtime = ["containerd.service", "crio.service"].contains(&name.as_str());
    let mut leads = Vec::new();
    if unit.all("state").any(|state| state.starts_with(['T', 't'])) {
        let summary = format!("the process of {name} is stopped (state T), as by SIGSTOP or a debugger");
        let lead = Lead::proven(LeadKind::Other, summary, "Find out who stopped it, and let it continue.");
        let lead = lead.with_detail(unit.all("state").find(|state| state.starts_with("traced")));
        leads.push(
            lead.with_fix(format!("Let {name} continue"), format!("systemctl kill --signal=CONT {}", quote(name))),
        );
    }
    for words in unit.all("process").map(|line| line.splitn(5, ' ').collect::<Vec<_>>()) {
        let &[pid, parent, age, state, program] = words.as_slice() else { continue };
        let age: i64 = age.parse().unwrap_or_default();
        let is_call = (parent == main || program.starts_with("runc"))
            && !program.starts_with("containerd")
            && !program.starts_with("conmon");
        if is_call && pid != main && age >= LONG_CALL_SECONDS && is_runtime {
            let summary = format!("{name} has waited {} for {program} (process {pid}, state {state})", duration(age));
            let advice = format!("Find out what {program} waits for.");
            leads.push(
                Lead::new(Strength::Strong, summary, advice)
                    .with_command(format!("ps -fww --pid {0} --ppid {0}", quote(pid))),
            );
        }
    }
    leads
}

/// What systemd last said of its end.
pub(super) fn last_end(unit: &Record) -> Option<&str> {
    const ENDS: [&str; 6] = [
        "Main process exited",
        "Control process exited",
        "OOM killer",
        "Watchdog timeout",
        "runtime time limit",
        "timed out",
    ];
    unit.all("log").rfind(|line| ENDS.iter().any(|words| line.contains(words)))
}

pub(super) fn find(search: &Search) -> Vec<Lead> {
    let mut leads = Vec::new();
    let can_fail = |unit: &&Record| unit.name.ends_with(".service") || unit.name.ends_with(".mount");
    for unit in search.units().into_iter().filter(can_fail) {
        leads.extend(if is_up(unit) { of_processes(unit) } else { of_start(search, unit) });
        let end = last_end(unit).filter(|_| !is_up(unit) || unit.number("NRestarts") > Some(0));
        leads.extend(end.map(|line| {
            Lead::new(Strength::Weak, line, "").with_command(format!("journalctl -u {} -n 50", quote(&unit.name)))
        }));
    }
    leads
}
