//! Limits against present use: of control groups, of a unit's process, and of the kernel.

use joinctl_model::facts::inspection::Record;
use joinctl_model::report::Job;
use joinctl_model::shell::quote;

use super::{Lead, LeadKind, Search, Strength, directives, units};
use crate::error_text::Errno;
use crate::inspect::POD_GROUPS;
use crate::jobs::Scope;

/// A sandbox takes more threads than this. Just after a failed attempt, somewhat more may be free again.
const MIN_FREE_TASKS: u64 = 6;
const MIN_FREE_TASKS_AFTER_ERROR: u64 = 40;
/// The kubelet and containerd each need more than this.
const MIN_SERVICE_BYTES: u64 = 48 << 20;
/// A runtime takes about a dozen threads for each pod.
const MIN_SERVICE_TASKS: u64 = 256;
/// cgroup v1 writes "no limit" as a number.
const NO_MEMORY_LIMIT: u64 = 1 << 60;
const MIN_CPU_PERCENT: u64 = 10;
/// Each pod takes one of each.
const NAMESPACES: [&str; 6] = ["net", "mnt", "pid", "ipc", "uts", "cgroup"];

/// The unit that a group belongs to, and the line that set one of these keys for it.
fn source(search: &Search, group: &str, keys: &[&str]) -> (String, Option<String>) {
    let name = group.rsplit('/').next().unwrap_or(group);
    let directive = search.inspected.get("unit", name).and_then(|unit| directives::last(unit, keys));
    (name.to_owned(), directive.map(|directive| directive.to_string()))
}

fn raise(lead: Lead, unit: &str, setting: &str, source: Option<String>) -> Lead {
    let lead = lead.with_detail(source);
    match unit.contains('.') {
        true => lead.with_command(format!("systemctl set-property {} {setting}", quote(unit))),
        false => lead,
    }
}

fn of_group(search: &Search, group: &Record) -> Option<Lead> {
    let path = &group.name;
    if group.is("cgroup.freeze", "1") || group.is("freezer.state", "FROZEN") {
        let lead = Lead::proven(
            LeadKind::Other,
            format!("the control group {path} is frozen"),
            "Find out who froze it, and thaw it.",
        );
        return Some(lead.with_command(format!("systemctl thaw {}", quote(path.rsplit('/').next().unwrap_or(path)))));
    }
    let min_free =
        if search.failure.has_errno(&[Errno::TryAgain]) { MIN_FREE_TASKS_AFTER_ERROR } else { MIN_FREE_TASKS };
    let tasks = group.number("pids.current").zip(group.number("pids.max"));
    let is_kubelets = path.ends_with("kubelet.service") && !search.failure.has_errno(&[Errno::TryAgain]);
    let needed = if is_kubelets { 1 } else { min_free };
    if let Some((used, limit)) = tasks.filter(|(used, limit)| limit.saturating_sub(*used) < needed) {
        let (unit, source) = source(search, path, &["TasksMax"]);
        let summary = format!("{unit} uses {used} of its {limit} tasks (TasksMax, pids.max)");
        let lead =
            Lead::proven(LeadKind::LimitReached, summary, "Raise or remove that limit, or stop what uses it up.");
        return Some(raise(lead, &unit, "TasksMax=infinity", source));
    }
    memory(search, group).or_else(|| cpu(search, group))
}

/// A group's page cache fills it up to its limit, so use alone shows nothing.
fn memory(search: &Search, group: &Record) -> Option<Lead> {
    let limits = ["memory.max", "memory.high", "memory.limit_in_bytes"].into_iter().filter_map(|key| group.number(key));
    let limit = limits.min().filter(|limit| *limit < NO_MEMORY_LIMIT)?;
    let used = group.number("memory.current").or_else(|| group.number("memory.usage_in_bytes"))?;
    let is_full = used >= limit / 10 * 9;
    let has_error = search.failure.has_errno(&[Errno::NoMemory]) || search.failure.mentions("OOM");
    let strength = match (limit < MIN_SERVICE_BYTES, is_full, has_error) {
        (true, true, _) | (true, _, true) | (_, true, true) => Strength::Proven,
        (true, ..) => Strength::Strong,
        (_, true, _) => Strength::Weak,
        _ => return None,
    };
    let (unit, source) = source(search, &group.name, &["MemoryMax", "MemoryHigh", "MemoryLimit"]);
    let summary = format!("{unit} uses {} of its {} MiB of memory (MemoryMax or MemoryHigh)", used >> 20, limit >> 20);
    let lead = Lead { kind: LeadKind::LimitReached, ..Lead::new(strength, summary, "Raise or remove that limit.") };
    Some(raise(lead, &unit, "MemoryMax=infinity MemoryHigh=infinity", source))
}

fn cpu(search: &Search, group: &Record) -> Option<Lead> {
    let of_v2 = group.get("cpu.max").and_then(|text| {
        let (quota, period) = text.split_once(' ')?;
        quota.parse().ok().zip(period.parse().ok())
    });
    let (quota, period): (u64, u64) =
        of_v2.or_else(|| group.number("cpu.cfs_quota_us").zip(group.number("cpu.cfs_period_us")))?;
    let percent = Some(quota.saturating_mul(100).checked_div(period)?).filter(|percent| *percent < MIN_CPU_PERCENT)?;
    let (unit, source) = source(search, &group.name, &["CPUQuota"]);
    let lead = Lead::new(
        Strength::Strong,
        format!("{unit} may use only {percent}% of one CPU (CPUQuota)"),
        "Raise or remove that limit.",
    );
    Some(raise(lead, &unit, "CPUQuota=", source))
}

fn groups_above<'a>(search: &Search<'a>, paths: &[&str]) -> Vec<&'a Record> {
    let holds = |group: &Record| paths.iter().any(|path| format!("{path}/").starts_with(&format!("{}/", group.name)));
    let mut groups: Vec<&Record> = search.inspected.all("group").into_iter().filter(|group| holds(group)).collect();
    groups.reverse();
    groups
}

/// Of the groups in which a new pod's processes start.
pub(super) fn of_pod_groups(search: &Search) -> Vec<Lead> {
    groups_above(search, &POD_GROUPS).into_iter().filter_map(|group| of_group(search, group)).collect()
}

/// The group of a unit that has exited is gone, so its limits are known only from its settings.
fn of_unit(search: &Search, unit: &Record) -> Vec<Lead> {
    let name = &unit.name;
    let lead = |keys: &[&str], summary: String| {
        let source = directives::last(unit, keys);
        let place = source.map_or_else(String::new, |directive| format!(" in {}", directive.file));
        let advice = format!("Raise or remove that limit{place}. Then {}", directives::restart(unit));
        Lead::proven(LeadKind::LimitReached, summary, advice).with_detail(source.map(|source| source.to_string()))
    };
    let mut leads = Vec::new();
    let was_killed = unit.is("Result", "oom-kill")
        || units::last_end(unit).is_some_and(|end| end.contains("KILL") || end.contains("OOM"));
    let memory = ["MemoryMax", "MemoryLimit"]
        .into_iter()
        .find_map(|key| unit.number(key))
        .filter(|_| name.ends_with(".service"));
    let is_too_low = |bytes: &u64| *bytes < MIN_SERVICE_BYTES || (was_killed && !unit.is("ActiveState", "active"));
    if let Some(bytes) = memory.filter(is_too_low) {
        let summary = format!("{name} may use only {} MiB of memory (MemoryMax)", bytes >> 20);
        leads.push(lead(&["MemoryMax", "MemoryLimit"], summary).with_detail(units::last_end(unit)));
    }
    let open = unit.number("descriptors").zip(unit.number("open files"));
    let needed = if search.failure.has_errno(&[Errno::TooManyFiles]) { 64 } else { 2 };
    if let Some((used, limit)) = open.filter(|(used, limit)| limit.saturating_sub(*used) < needed) {
        leads.push(lead(
            &["LimitNOFILE"],
            format!("{name} has {used} of its {limit} files open (LimitNOFILE, RLIMIT_NOFILE)"),
        ));
    }
    let named = [(Errno::TooManyFiles, "LimitNOFILE"), (Errno::TryAgain, "TasksMax"), (Errno::TryAgain, "LimitNPROC")];
    for (_, key) in named.into_iter().filter(|(errno, _)| search.failure.has_errno(&[*errno])) {
        let low = directives::last(unit, &[key])
            .filter(|directive| directive.value.parse::<u64>().is_ok_and(|limit| limit < 1024));
        leads.extend(low.map(|directive| lead(&[key], format!("{name} is limited by {key}={}", directive.value))));
    }
    // A service that ran out of threads has exited, and its next process starts with few of them and a clean log.
    let is_failing = matches!(search.failure.scope, Scope::Service(service) if name.starts_with(service));
    let few_tasks = directives::last(unit, &["TasksMax"])
        .filter(|directive| is_failing && directive.value.parse::<u64>().is_ok_and(|limit| limit < MIN_SERVICE_TASKS));
    leads.extend(few_tasks.map(|directive| Lead {
        strength: Strength::Strong,
        ..lead(&["TasksMax"], format!("{name} is limited by TasksMax={}", directive.value))
    }));
    if let Some(bytes) = unit.number("file size").filter(|_| search.failure.has_errno(&[Errno::FileTooLarge])) {
        leads.push(lead(&["LimitFSIZE"], format!("{name} may write files of at most {bytes} bytes (LimitFSIZE)")));
    }
    leads
}

fn of_kernel(search: &Search) -> Vec<Lead> {
    let Some(sysctls) = search.inspected.get("system", "sysctl") else { return Vec::new() };
    let usage = |key| search.inspected.get("system", "usage")?.number(key);
    let files: Vec<u64> =
        sysctls.get("fs/file-nr").unwrap_or_default().split_whitespace().filter_map(|n| n.parse().ok()).collect();
    let setting = |key| (key, sysctls.number(key));
    let of_traffic = [(sysctls.number("net/netfilter/nf_conntrack_count"), setting("net/netfilter/nf_conntrack_max"))];
    let of_programs = [
        (usage("tasks"), setting("kernel/pid_max")),
        (usage("tasks"), setting("kernel/threads-max")),
        (usage("mounts"), setting("fs/mount-max")),
        (files.first().copied(), ("fs/file-max", files.last().copied())),
    ];
    let reached = |key: &str, summary: String| {
        let advice =
            format!("Raise {} with sysctl, and in /etc/sysctl.d, or stop what uses it up.", key.replace('/', "."));
        Lead::proven(LeadKind::LimitReached, summary, advice)
    };
    let counted = if search.failure.flow.is_some() { &of_traffic[..] } else { &of_programs[..] };
    let full = counted.iter().filter_map(|(used, (key, limit))| {
        let (used, limit) = used.zip(*limit).filter(|(used, limit)| *limit > 0 && *used >= limit - limit / 50)?;
        Some(reached(key, format!("{used} of the {limit} that {} allows are in use", key.replace('/', "."))))
    });
    let keys = NAMESPACES.map(|kind| format!("user/max_{kind}_namespaces"));
    let few = keys.iter().filter(|_| search.failure.has_errno(&[Errno::NoSpace])).filter_map(|key| {
        let limit = sysctls.number(key).filter(|limit| *limit < 256)?;
        Some(reached(key, format!("{} is only {limit}", key.replace('/', "."))))
    });
    full.chain(few).collect()
}

/// A pod has settings of its own, so this bears only on the host's connections.
fn of_source_ports(search: &Search) -> Option<Lead> {
    search.failure.flow.filter(|flow| flow.pod.is_none())?;
    let sysctls = search.inspected.get("settings", "sysctl")?;
    let (range, reserved) =
        (sysctls.get("net/ipv4/ip_local_port_range")?, sysctls.get("net/ipv4/ip_local_reserved_ports")?);
    let summary = format!(
        "it has no source port for a new connection, because net.ipv4.ip_local_reserved_ports ({reserved}) covers all of \
        net.ipv4.ip_local_port_range"
    );
    let advice = "Reserve fewer ports, with sysctl and in /etc/sysctl.d.";
    reserves_all(range, reserved)?.then(|| Lead::proven(LeadKind::LimitReached, summary, advice))
}

/// The kernel prints adjoining reserved ranges as one.
fn reserves_all(range: &str, reserved: &str) -> Option<bool> {
    let ends = |(low, high): (&str, &str)| low.trim().parse::<u16>().ok().zip(high.trim().parse::<u16>().ok());
    let (low, high) = ends(range.split_once(char::is_whitespace)?)?;
    let mut parts = reserved.split(',').filter_map(|part| ends(part.split_once('-').unwrap_or((part, part))));
    Some(parts.any(|(first, last)| first <= low && last >= high))
}

pub(super) fn find(search: &Search) -> Vec<Lead> {
    let units = search.units();
    let mut leads: Vec<Lead> = units.iter().flat_map(|unit| of_unit(search, unit)).collect();
    let mut paths: Vec<&str> = units.iter().filter_map(|unit| unit.get("ControlGroup")).collect();
    paths.extend(POD_GROUPS.into_iter().filter(|_| search.failure.scope == Scope::Job(Job::Pods)));
    leads.extend(groups_above(search, &paths).into_iter().filter_map(|group| of_group(search, group)));
    leads.extend(of_kernel(search));
    leads.extend(of_source_ports(search));
    leads
}

#[cfg(test)]
mod tests {
    use super::reserves_all;

    #[test]
    fn reserved_ports_may_leave_none_to_connect_from() {
        assert_eq!(reserves_all("32768\t60999", "80,30000-65535"), Some(true));
        assert_eq!(reserves_all("32768\t60999", "30000-32767,40000"), Some(false));
        assert_eq!(reserves_all("32768\t60999", ""), Some(false));
    }
}
