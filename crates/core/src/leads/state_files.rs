//! The files in which the kubelet and containerd keep their own state, which they refuse to start from once damaged.

use joinctl_model::shell::quote;

use super::paths::Place;
use super::{Lead, LeadKind, Search, Strength, prerequisites};
use crate::context::HostContext;
use crate::jobs::{Failure, Scope};

/// Under the kubelet's root. It writes each again from its pods.
const CHECKPOINTS: [&str; 6] = [
    "cpu_manager_state",
    "memory_manager_state",
    "dra_manager_state",
    "allocated_pods_state",
    "actuated_pods_state",
    "device-plugins/kubelet_internal_checkpoint",
];
/// Under containerd's root.
const DATABASES: [&str; 2] =
    ["io.containerd.metadata.v1.bolt/meta.db", "io.containerd.snapshotter.v1.overlayfs/metadata.db"];
/// How bbolt reports a damaged file.
const DATABASE_ERRORS: [&str; 6] =
    ["invalid database", "checksum error", "bbolt", "freelist", "version mismatch", "file size too small"];

fn checkpoints(context: &HostContext, failure: &Failure) -> Vec<String> {
    let is_named = |path: &&str| failure.mentions(path.rsplit('/').next().unwrap_or(path));
    let named = CHECKPOINTS.into_iter().filter(|_| failure.scope == Scope::Service("kubelet")).filter(is_named);
    named.map(|name| format!("{}/{name}", prerequisites::kubelet_root(context))).collect()
}

fn databases(context: &HostContext, failure: &Failure) -> Vec<String> {
    let is_suspected =
        failure.scope == Scope::Service("containerd") || DATABASE_ERRORS.iter().any(|words| failure.mentions(words));
    let root = prerequisites::containerd_root(context);
    DATABASES.into_iter().filter(|_| is_suspected).map(|name| format!("{root}/{name}")).collect()
}

pub(super) fn paths(context: &HostContext, failure: &Failure) -> Vec<String> {
    [checkpoints(context, failure), databases(context, failure)].concat()
}

fn of_checkpoint(place: &Place) -> Option<Lead> {
    let path = place.path;
    let advice = "Move the file aside, and restart the kubelet, which writes it again. If pods have CPUs or devices of their \
        own, drain the node first.";
    let command = format!("mv {0} {0}.damaged && systemctl restart kubelet", quote(path));
    let lead = Lead::proven(LeadKind::CorruptState, format!("the kubelet refuses its checkpoint {path}"), advice);
    (place.exists() && place.file.is("writable", "yes"))
        .then(|| lead.with_fix(format!("Move {path} aside, and restart the kubelet"), command))
}

fn of_database(search: &Search, place: &Place) -> Option<Lead> {
    let path = place.path;
    let has_error = DATABASE_ERRORS.iter().any(|words| search.failure.mentions(words));
    let lead = match place.file.get("format").filter(|_| place.exists())? {
        "bolt" if has_error => Lead::new(Strength::Strong, format!("containerd's database {path} may be damaged"), ""),
        "bolt" => return None,
        _ => Lead::proven(
            LeadKind::CorruptState,
            format!("containerd's database {path} is damaged, because its header is wrong"),
            "",
        ),
    };
    let advice = "Drain the node, move the file aside, and reboot. containerd then starts with no containers or images, and \
        pulls the images again.";
    Some(Lead { advice: advice.to_owned(), ..lead }.with_command(format!("mv {0} {0}.damaged", quote(path))))
}

pub(super) fn find(search: &Search) -> Vec<Lead> {
    let place = |path: &String| Place::of(&search.inspected, path);
    let checkpoints = checkpoints(search.context, search.failure);
    let databases = databases(search.context, search.failure);
    let of_kubelet = checkpoints.iter().filter_map(|path| of_checkpoint(&place(path)?));
    of_kubelet.chain(databases.iter().filter_map(|path| of_database(search, &place(path)?))).collect()
}
