//! The reset of a machine: it removes what joinctl or Kubernetes made, and backs up anything else that kubeadm deletes.

use serde_json::Value;

use super::create::FOUNDING_MARKS;
use super::remote::body;
use super::{JOINING_MARK, REMOVED_MARK, Step, UNFINISHED_MARK, control_plane, host_firewall, pod_network};
use crate::diagnose::Case;
use crate::facts::host::Host;
use crate::facts::question::{Answer, Question};
use crate::shell::{quote, words};

pub const BACKUPS: &str = "/var/lib/joinctl/backup";
pub(super) const FILE_FUNCTIONS: &str = include_str!("reset_files.sh");
/// For the test that runs it on saved rules.
pub const RULES_PROGRAM: &str = include_str!("reset_rules.awk");

const PKI: &str = "/etc/kubernetes/pki";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reason {
    Removal,
    /// The same join is to be tried again, so what the operator put there for it stays in place.
    UnfinishedJoin,
}

/// The files that kubeadm writes into the folders that it empties.
fn own_files(config: &Value) -> Vec<String> {
    let folder = config["certificatesDir"].as_str().unwrap_or(PKI).trim_end_matches('/');
    let mut pairs = vec!["ca", "apiserver", "apiserver-kubelet-client", "front-proxy-ca", "front-proxy-client"];
    let mut manifests = vec!["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
    if config["etcd"]["external"].is_null() {
        pairs.extend(["apiserver-etcd-client", "etcd/ca", "etcd/server", "etcd/peer", "etcd/healthcheck-client"]);
        manifests.push("etcd");
    }
    let names = pairs.iter().flat_map(|name| [format!("{name}.crt"), format!("{name}.key")]);
    let names: Vec<String> = names.chain(["sa.key".to_owned(), "sa.pub".to_owned()]).collect();
    // Kubespray keeps them elsewhere, and makes the usual folder a link to there.
    let folders = if folder == PKI { vec![PKI] } else { vec![PKI, folder] };
    let keys = folders.into_iter().flat_map(|folder| names.iter().map(move |name| format!("{folder}/{name}")));
    keys.chain(manifests.iter().map(|name| format!("/etc/kubernetes/manifests/{name}.yaml"))).collect()
}

fn kubeadm_config(case: &Case) -> Value {
    case.cluster.map(|cluster| cluster.kubeadm_config()).unwrap_or_default()
}

/// Asks which of the operator's files a reset would delete.
pub(crate) fn question(case: &Case) -> Option<Question> {
    case.host.map(|_| Question::ForeignFiles { own_files: own_files(&kubeadm_config(case)) })
}

/// The read-only script that answers `question`.
pub(crate) fn listing(own_files: &[String]) -> String {
    format!("own_files={}\n{}each_entry '' print_if_foreign\n", quote(&own_files.join("\n")), body(FILE_FUNCTIONS))
}

/// The operator's files that the reset backs up and deletes. `None` when they could not be listed.
pub(super) fn foreign_files(case: &Case) -> Option<Vec<String>> {
    match case.facts.answer(&question(case)?)? {
        Answer::Output(listed) => Some(listed.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect()),
        _ => None,
    }
}

/// The folder of the host's own member of a stacked etcd.
pub(super) fn etcd_folder(config: &Value) -> Option<&str> {
    let is_stacked = config["etcd"]["external"].is_null();
    is_stacked.then(|| config["etcd"]["local"]["dataDir"].as_str().unwrap_or("/var/lib/etcd"))
}

pub(super) fn step(case: &Case, host: &Host, reason: Reason) -> Step {
    let config = kubeadm_config(case);
    let mut own_files = own_files(&config);
    if reason == Reason::UnfinishedJoin {
        own_files.extend(control_plane::shared_files(&config));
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
    let uids = case.pods().iter().map(|pod| &pod.uid).filter(|uid| !uid.is_empty());
    commands.push(format!("note_pods {}", words(uids)));
    commands.extend(etcd_folder(&config).map(|_| "note_etcd_member".to_owned()));
    commands.push(match case.uses_containerd() {
        // kubeadm would ask the API server only for that socket, and wait a minute for one whose etcd has just left.
        true => format!("reset_node --kubeconfig /run/joinctl/none --cri-socket {}", crate::containerd::SOCKET),
        false => "reset_node".to_owned(),
    });
    commands.extend(etcd_folder(&config).map(|folder| format!("remove_etcd_data {}", quote(folder))));
    let elsewhere: Vec<&String> = own_files.iter().filter(|path| !path.starts_with("/etc/kubernetes/")).collect();
    if !elsewhere.is_empty() && (host.control_plane_sign().is_some() || host.exists(JOINING_MARK)) {
        let remove = format!("grep -qsxF -- \"$file\" {JOINING_MARK} || rm -f \"$file\"");
        commands.push(format!("for file in {}; do {remove}; done", words(elsewhere)));
    }
    commands.push("put_entries_back".to_owned());
    commands.extend(pod_network_commands(case, host));
    commands.push(format!("remove_firewall_rules {}", quote(RULES_PROGRAM)));
    commands.push(host_firewall::close() + &super::return_proxy::uninstall());
    commands.push(format!("mkdir -p /var/lib/joinctl\ntouch {REMOVED_MARK}"));
    commands.push(format!("rm -f {UNFINISHED_MARK} {JOINING_MARK} {}\n", FOUNDING_MARKS.join(" ")));
    Step::script("reset", "Reset the machine, and clean up its pod network", commands.join("\n"))
}

fn pod_network_commands(case: &Case, host: &Host) -> Vec<String> {
    let configs = pod_network::configs(case, host);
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
    commands.push(format!("remove_devices {}", words(pod_network::devices(case, host, &configs))));
    commands.push(format!("remove_pod_routes {}", words(case.pod_ranges().iter().map(ToString::to_string))));
    commands
}

/// What the operator should know of the files that are not Kubernetes' own.
pub(super) fn notes(case: &Case, host: &Host) -> Vec<String> {
    let mut notes = Vec::new();
    match foreign_files(case) {
        Some(paths) => notes.extend(paths.iter().map(|path| {
            format!("The reset deletes {path}, which Kubernetes did not make, and keeps a copy as {BACKUPS}{path}.")
        })),
        None => notes.push(format!("The reset copies any file that Kubernetes did not make to {BACKUPS} first.")),
    }
    let kept = pod_network::configs(case, host).into_iter().filter(|config| !config.is_clusters);
    notes.extend(kept.map(|config| {
        format!("The reset leaves {} in place, since nothing shows that it is this cluster's.", config.path)
    }));
    if host.network().interface("cilium_host").is_some() {
        notes.push("Reboot the machine after the reset, to unload Cilium's programs.".to_owned());
    }
    notes
}
