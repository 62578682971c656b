//! The reset of a machine: it removes what joinctl or Kubernetes made, and backs up anything else that kubeadm deletes.

use joinctl_model::facts::host::Host;
use joinctl_model::formats::containerd;
use joinctl_model::shell::{quote, words};
use joinctl_model::step::{Step, StepKind};
use serde_json::Value;

use super::create::INIT_MARKS;
use super::{membership, pod_network};
use crate::context::{HostContext, container_runtime, foreign_files, workload};
use crate::steps::marks::{JOINING_MARK, REMOVED_MARK, UNFINISHED_MARK};
use crate::steps::remote::body;
use crate::steps::reset_files::{self, FILE_FUNCTIONS};
use crate::steps::{host_firewall, tunnel_client};

pub const BACKUPS: &str = "/var/lib/joinctl/backup";
/// For the test that runs it on saved rules.
pub const RULES_PROGRAM: &str = include_str!("reset_rules.awk");

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    Removal,
    /// The same join is to be tried again, so what the operator put there for it stays in place.
    UnfinishedJoin,
}

/// The folder of the host's own member of a stacked etcd.
pub(super) fn etcd_folder(config: &Value) -> Option<&str> {
    let is_stacked = config["etcd"]["external"].is_null();
    is_stacked.then(|| config["etcd"]["local"]["dataDir"].as_str().unwrap_or("/var/lib/etcd"))
}

pub(super) fn step(context: &HostContext, host: &Host, reason: Reason) -> Step {
    let config = foreign_files::kubeadm_config(context);
    let mut own_files = reset_files::own_files(&config);
    if reason == Reason::UnfinishedJoin {
        own_files.extend(membership::shared_files(&config));
    }
    let mut commands = vec![
        format!("own_files={}", quote(&own_files.join("\n"))),
        body(FILE_FUNCTIONS) + &body(include_str!("reset.sh")),
        "systemctl -q disable --now kubelet 2>/dev/null || true".to_owned(),
    ];
    commands.push(match reason {
        Reason::Removal => "put_entries_back\neach_entry '' back_up_entry".to_owned(),
        Reason::UnfinishedJoin => format!("keep_entries {JOINING_MARK}"),
    });
    let uids = workload::pods(context).iter().map(|pod| &pod.uid).filter(|uid| !uid.is_empty());
    commands.push(format!("note_pods {}", words(uids)));
    commands.extend(etcd_folder(&config).map(|_| "note_etcd_member".to_owned()));
    commands.push(match container_runtime::is_containerd(context) {
        // kubeadm would ask the API server only for that socket, and wait a minute for one whose etcd has just left.
        true => format!("reset_node --kubeconfig /run/joinctl/none --cri-socket {}", containerd::SOCKET),
        false => "reset_node".to_owned(),
    });
    commands.extend(etcd_folder(&config).map(|folder| format!("remove_etcd_data {}", quote(folder))));
    let elsewhere: Vec<&String> = own_files.iter().filter(|path| !path.starts_with("/etc/kubernetes/")).collect();
    if !elsewhere.is_empty()
        && (host.kubeadm().control_plane_sign().is_some() || host.presence(JOINING_MARK).is_present())
    {
        let remove = format!("grep -qsxF -- \"$file\" {JOINING_MARK} || rm -f \"$file\"");
        commands.push(format!("for file in {}; do {remove}; done", words(elsewhere)));
    }
    commands.push("put_entries_back".to_owned());
    commands.extend(pod_network_commands(context, host));
    commands.push(format!("remove_firewall_rules {}", quote(RULES_PROGRAM)));
    commands.push(host_firewall::close() + &tunnel_client::uninstall());
    commands.push(format!("mkdir -p /var/lib/joinctl\ntouch {REMOVED_MARK}"));
    commands.push(format!("rm -f {UNFINISHED_MARK} {JOINING_MARK} {}\n", INIT_MARKS.join(" ")));
    Step::script(StepKind::Reset, "Reset the machine, and clean up its pod network", commands.join("\n"))
}

fn pod_network_commands(context: &HostContext, host: &Host) -> Vec<String> {
    let configs = pod_network::configs(context, host);
    let mut commands = Vec::new();
    for config in configs.iter().filter(|config| config.is_clusters) {
        let arguments = [config.path].into_iter().chain(config.network.as_deref());
        commands.push(format!("remove_cni_config {}", words(arguments)));
        if config.has_plugin("flannel") {
            commands.push("rm -rf /run/flannel /var/lib/cni/flannel".to_owned());
        }
        if config.has_plugin("calico") {
            commands.push("rm -rf /var/lib/calico /etc/cni/net.d/calico-kubeconfig".to_owned());
        }
    }
    commands.push("rmdir /var/lib/cni/networks /var/lib/cni/results /var/lib/cni 2>/dev/null || true".to_owned());
    commands.push(format!("remove_devices {}", words(pod_network::devices(context, host, &configs))));
    commands.push(format!("remove_pod_routes {}", words(context.pod_ranges().iter().map(ToString::to_string))));
    commands
}

/// What the operator should know of the files that are not Kubernetes' own.
pub(super) fn notes(context: &HostContext, host: &Host) -> Vec<String> {
    let mut notes = Vec::new();
    match foreign_files::paths(context) {
        Some(paths) => notes.extend(paths.iter().map(|path| {
            format!("The reset deletes {path}, which Kubernetes did not make, and keeps a copy as {BACKUPS}{path}.")
        })),
        None => notes.push(format!("The reset copies any file that Kubernetes did not make to {BACKUPS} first.")),
    }
    let kept = pod_network::configs(context, host).into_iter().filter(|config| !config.is_clusters);
    notes.extend(kept.map(|config| {
        format!("The reset leaves {} in place, since nothing shows that it is this cluster's.", config.path)
    }));
    if host.network().interface("cilium_host").is_some() {
        notes.push("Reboot the machine after the reset, to unload Cilium's programs.".to_owned());
    }
    notes
}
