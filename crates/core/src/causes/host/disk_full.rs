use joinctl_model::facts::host::Disk;
use joinctl_model::report::Finding;
use joinctl_model::shell;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight, Rule, shared};
use crate::context::{HostContext, eviction, node_setup};

pub static CAUSE: Cause = Cause {
    name: "host.disk-full",
    title: "The disk is full",
    explanation: "A file system that the kubelet, the runtime or the package manager writes to is out of space or \
        inodes, or close enough that the kubelet evicts pods.",
    check: "`df -h /var/lib/kubelet /var/lib/containerd /var/log /tmp; df -i`",
    advice: "Free space on the file system that the error names, or grow it. On the one that holds the runtime's \
        images, `crictl rmi --prune` removes those that are not in use.",
    recovered_by: &[r"NodeHasNoDiskPressure"],
    patterns: &[
        Pattern::new(90, r"no space left on device").unless(r"inotify|watch|cgroup|keyring"),
        Pattern::new(
            88,
            concat!(
                r"NodeHasDiskPressure|kubelet has disk pressure|DiskPressure +True\b",
                r"|low on resource: (ephemeral-storage|inodes|nodefs|imagefs)|had condition: \[DiskPressure",
                r"|node\.kubernetes\.io/disk-pressure: ?\}",
                r"|attempting to reclaim.*(ephemeral-storage|nodefs|imagefs)|FreeDiskSpaceFailed",
                r"|failed to garbage collect required amount of images|don't have enough free space in",
                r"|more space (needed )?on the \S+ filesystem|database space exceeded"
            ),
        ),
        Pattern::new(
            86,
            concat!(
                r"ENOSPC\b|Errno 28\b|not enough (free )?(disk )?space|insufficient (free )?disk space",
                r"|Disk quota exceeded|needs \d+\w+ on the \S+ filesystem|KubeletHasDiskPressure|OutOfDisk +True",
                r"|KubeletOutOfDisk|alarm:NOSPACE"
            ),
        )
        .unless(r"inotify|watch|cgroup|keyring|session key"),
        Pattern::new(88, r"node\.kubernetes\.io/disk-pressure:NoSchedule *$").given(r"Taints: "),
        Pattern::new(
            72,
            concat!(
                r"Wrote only \d+ of \d+ bytes|database or disk is full",
                r"|(disk|filesystem|file system|partition) is full|failed to write.*\bdisk full",
                r"|Write error - write \(28"
            ),
        ),
        Pattern::new(45, r"curl: \(23\) Fail| 100% /(var\S*|tmp)? *$"),
        Pattern::new(80, r#"command terminated with exit status=(131)\b|"ExitCode": ?"(131)""#),
        shared::ABOUT_DISKS.odds(13),
    ],
    details: &[Detail::new(r#"(?<folder>/[\w./-]+)/[\w.:-]*"?: no space left"#, "there is no room in {folder}")
        .check("`df -h {folder}` and `df -i {folder}`, or the same for the nearest folder that exists.")],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

const MIB: u64 = 1 << 20;
const SIGNALS: [&str; 4] = ["nodefs.available", "imagefs.available", "nodefs.inodesFree", "imagefs.inodesFree"];

fn rule(context: &HostContext) -> Option<Finding> {
    failed_write(context).or_else(|| low_space(context))
}

/// The file may be on a file system that is none of those that are measured.
fn failed_write(context: &HostContext) -> Option<Finding> {
    let output = context.facts.intent.failed_step.as_deref()?;
    let error = output.lines().find(|line| line.contains("No space left on device"))?;
    let (file, _) = output.lines().find_map(|line| line.strip_prefix("cannot write "))?.rsplit_once(", ")?;
    let (folder, _) = file.rsplit_once('/')?;
    let finding =
        context.confirmed(&CAUSE, format!("is out of disk space: {file} could not be written, and is unchanged"));
    Some(finding.with_evidence(&context.name, error).suggest(
        &context.name,
        format!("Free some space on the file system that holds {folder}, or grow it."),
        format!("df -h {0}; df -i {0}", shell::quote(folder)),
    ))
}

fn low_space(context: &HostContext) -> Option<Finding> {
    let pressure = context.live_node().and_then(|node| node.true_condition("DiskPressure"));
    // The packages and the first images take about this much.
    let min_free =
        if node_setup::package_needs(context).is_some_and(|needs| needs.any()) { 600 * MIB } else { 50 * MIB };
    let disks = context.host.map(|host| host.kernel().disks()).unwrap_or_default();
    let share = |disk: &&Disk| u128::from(disk.free_bytes) * 1000 / u128::from(disk.bytes.max(1));
    let is_full = |disk: &&Disk| {
        disk.bytes > 0
            && (disk.free_bytes < min_free.min(disk.bytes / 2)
                || (disk.inodes > 0 && disk.free_inodes < 100.min(disk.inodes / 2)))
    };
    let worst = disks.iter().filter(is_full).min_by_key(share).or_else(|| pressure.and(disks.iter().min_by_key(share)));
    let seen = worst.map(|disk| {
        format!(
            "{} has {} of {} MiB and {} inodes free",
            disk.path,
            disk.free_bytes / MIB,
            disk.bytes / MIB,
            disk.free_inodes
        )
    });
    let threshold = worst
        .filter(|disk| pressure.is_some() && !is_full(disk))
        .and_then(|disk| eviction::high_threshold(context, &SIGNALS, disk.bytes));
    let (rest, advice) = match threshold {
        Some(threshold) => (format!("reports disk pressure: {threshold}"), eviction::HIGH_THRESHOLD_ADVICE),
        None => (
            "is out of disk space".to_owned(),
            "Free some space, or grow the disk. By default the kubelet evicts pods below 15% free.",
        ),
    };
    let finding = context
        .confirmed(&CAUSE, rest)
        .with_optional_evidence(&context.name, seen)
        .with_optional_evidence("cluster", pressure.map(|condition| format!("DiskPressure: {}", condition.message)));
    (!finding.evidence.is_empty()).then(|| finding.advise(&context.name, advice))
}
