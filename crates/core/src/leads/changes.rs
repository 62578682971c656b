//! What has changed on the node since it last did the job.

use joinctl_model::report::Job;

use super::{Lead, Search, Strength};
use crate::context::workload;
use crate::jobs::{Scope, pods};

const MAX_FILES: usize = 3;
const MAX_PACKAGES: usize = 3;
/// A new node writes its own files for this long after its first pods have started.
const SETTLING_SECONDS: i64 = 1;
const OF_PROGRAMS: &[&str] = &[
    "kube",
    "containerd",
    "crio",
    "containers/",
    "runc",
    "crun",
    "/cni",
    "/systemd/system",
    "/ld.so",
    "/apparmor",
    "/selinux",
    "/fapolicyd",
    "/fstab",
    "/sysctl",
    "/modprobe",
    "/security/limits",
    "/hosts",
    "/resolv.conf",
    "/passwd",
    "/group",
    "/machine-id",
    "/hostname",
    "/usr/local/",
    "/usr/bin",
    "/usr/sbin",
    "/ssl/",
];
const OF_TRAFFIC: &[&str] = &[
    "/cni",
    "/sysctl",
    "tables",
    "firewalld",
    "ufw",
    "/network",
    "/Network",
    "netplan",
    "wireguard",
    "openvpn",
    "ipsec",
    "/iproute2",
    "/modprobe",
    "/udev",
];

/// By the API server's clock.
fn last_worked(search: &Search) -> Option<i64> {
    let context = search.context;
    let agents = workload::pods(context).iter().filter(|pod| pod.is_node_bound() && pod.is_running());
    // Nothing records when traffic last passed or a log was last read. It was not before the node's agents started.
    let is_unrecorded = search.failure.flow.is_some() || search.failure.scope == Scope::Job(Job::Logs);
    let of_agents = agents.filter_map(|pod| pod.started).max().filter(|_| is_unrecorded);
    Some(of_agents.or_else(|| pods::last_start_of_any(context))?.saturating_add(SETTLING_SECONDS))
}

fn files(search: &Search, since: i64) -> Option<Lead> {
    let is_traffic = search.failure.flow.is_some() && search.failure.scope != Scope::Job(Job::Logs);
    let relevant = if is_traffic { OF_TRAFFIC } else { OF_PROGRAMS };
    let entries = search.inspected.get("changes", "files")?.all("entry").filter_map(|entry| {
        let mut words = entry.splitn(3, ' ');
        Some((words.next()?.split('.').next()?.parse::<u64>().ok()?, words.next()?, words.next()?))
    });
    let entries: Vec<_> = entries.filter(|(time, ..)| search.cluster_time(*time) > since).collect();
    // A folder changes with each file that is made in it. One that changed alone has lost a file.
    let is_telling = |(_, kind, path): &&(u64, &str, &str)| {
        let holds_change =
            entries.iter().any(|(.., other)| other.strip_prefix(path).is_some_and(|rest| rest.starts_with('/')));
        relevant.iter().any(|part| path.contains(part))
            && !path.contains("kubepods-")
            && (*kind != "d" || !holds_change)
    };
    let described = |(time, kind, path): &(u64, &str, &str)| {
        format!("{}{path} ({})", if *kind == "d" { "the folder " } else { "" }, search.ago(*time))
    };
    let changed: Vec<String> = entries.iter().filter(is_telling).take(MAX_FILES).map(described).collect();
    let summary = format!("since it last worked, these have changed: {}", changed.join(", "));
    (!changed.is_empty())
        .then(|| Lead::new(Strength::Weak, summary, "Start with what changed since it last worked, and undo that."))
}

fn packages(search: &Search, since: i64) -> Option<Lead> {
    let entries = search.inspected.get("changes", "packages")?.all("entry").rev().filter_map(|entry| {
        let (time, change) = entry.split_once(' ')?;
        let time = time.parse().ok().filter(|time| search.cluster_time(*time) > since)?;
        Some(format!("{} ({})", change.trim_end_matches(" <none>"), search.ago(time)))
    });
    let changed: Vec<String> = entries.take(MAX_PACKAGES).collect();
    let summary = format!("since it last worked, these packages have changed: {}", changed.join(", "));
    (!changed.is_empty())
        .then(|| Lead::new(Strength::Weak, summary, "Start with the packages that changed since it last worked."))
}

pub(super) fn find(search: &Search) -> Vec<Lead> {
    let Some(since) = last_worked(search) else { return Vec::new() };
    files(search, since).into_iter().chain(packages(search, since)).collect()
}
