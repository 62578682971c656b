//! What SELinux, AppArmor or fapolicyd has denied lately, and what the kernel has complained of.

use super::{Lead, LeadKind, Search, Strength};
use crate::error_text::Errno;

const RECENT_SECONDS: i64 = 900;
/// As the audit log gives them, cut to 15 bytes.
const NODE_PROGRAMS: [&str; 12] = [
    "kubelet",
    "containerd",
    "runc",
    "crun",
    "crio",
    "conmon",
    "bridge",
    "loopback",
    "portmap",
    "flannel",
    "calico",
    "cilium",
];

fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    line.split(' ').find_map(|word| Some(word.strip_prefix(key)?.strip_prefix('=')?.trim_matches('"')))
}

/// The journal starts a line with its time, and the audit log has it in `audit(…)`.
fn time(line: &str) -> Option<u64> {
    line.split_once("audit(").map_or(line, |(_, rest)| rest).split('.').next()?.parse().ok()
}

fn of_denial(search: &Search, line: &str) -> Option<Lead> {
    let (module, advice) = match line {
        _ if line.contains("permissive=1") => return None,
        _ if line.contains("avc:") => (
            "SELinux",
            "Restore the file's label with `restorecon -Rv PATH`, or install the policy that allows this, such as container-selinux.",
        ),
        _ if line.contains("apparmor=") => (
            "AppArmor",
            "Change that profile so that it allows this operation, and load it again with `apparmor_parser -r`.",
        ),
        _ if line.contains("FANOTIFY") => {
            ("fapolicyd", "Add the program to fapolicyd's trust database with `fapolicyd-cli --file add PATH`.")
        }
        _ => return None,
    };
    let program = field(line, "comm");
    let object = field(line, "path").or_else(|| field(line, "name"));
    let is_named = object.is_some_and(|object| object.len() > 2 && search.failure.mentions(object));
    let is_nodes = program.is_some_and(|program| NODE_PROGRAMS.iter().any(|own| program.starts_with(own)));
    let has_error = search.failure.has_errno(&[Errno::PermissionDenied, Errno::NotPermitted]);
    let strength = match (is_named, is_nodes, has_error) {
        (true, _, true) | (_, true, true) => Strength::Proven,
        (false, false, true) if program.is_none() => Strength::Strong,
        (true, ..) | (_, true, _) => Strength::Weak,
        _ => return None,
    };
    let summary = format!(
        "{module} denies {} access to {}",
        program.unwrap_or("a program"),
        object.unwrap_or("something it needs")
    );
    Some(Lead { kind: LeadKind::Denied, ..Lead::new(strength, summary, advice) }.with_detail(Some(line)))
}

fn of_complaint(line: &str) -> Option<Lead> {
    let (_, message) = line.split_once("kernel: ")?;
    let is_other_victim = message.contains("Killed process") && !NODE_PROGRAMS.iter().any(|own| message.contains(own));
    let is_denial = message.contains("audit");
    (!is_other_victim && !is_denial).then(|| {
        Lead::new(Strength::Weak, format!("the kernel logged: {message}"), "").with_command("journalctl -k -p warning")
    })
}

pub(super) fn find(search: &Search) -> Vec<Lead> {
    let Some(kernel) = search.inspected.get("system", "kernel") else { return Vec::new() };
    let is_recent =
        |line: &&str| time(line).is_some_and(|time| search.context.age(search.cluster_time(time)) < RECENT_SECONDS);
    let recent = || kernel.all("log").rev().filter(is_recent);
    let denial = recent().filter_map(|line| of_denial(search, line)).min_by_key(|lead| lead.strength);
    denial.into_iter().chain(recent().find_map(of_complaint)).collect()
}
