//! What the kubelet's unit and files come to, and the part of that which is saved.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::flags::{self, Flags};
use super::launch::{self, Files, Launch};
use super::{KUBEADM_CONFIG, Kubelet};
use crate::facts::host::output::split_files;
use crate::facts::host::{Host, Section};
use crate::formats::yaml;

/// The flags that a bundle keeps. Others can hold secrets, and no rule reads them.
pub const FLAGS: &[&str] = &[
    "address",
    "bootstrap-kubeconfig",
    "cgroup-driver",
    "cloud-provider",
    "cluster-dns",
    "cluster-domain",
    "config",
    "config-dir",
    "container-runtime-endpoint",
    "fail-cgroupv1",
    "fail-swap-on",
    "healthz-port",
    "hostname-override",
    "kube-reserved",
    "kubeconfig",
    "node-ip",
    "port",
    "protect-kernel-defaults",
    "resolv-conf",
    "root-dir",
    "rotate-certificates",
    "rotate-server-certificates",
    "system-reserved",
];

/// The same, for the fields of its config.
pub const FIELDS: &[&str] = &[
    "address",
    "cgroupDriver",
    "clusterDNS",
    "clusterDomain",
    "containerRuntimeEndpoint",
    "failCgroupV1",
    "failSwapOn",
    "healthzPort",
    "kubeReserved",
    "podLogsDir",
    "port",
    "protectKernelDefaults",
    "resolvConf",
    "rotateCertificates",
    "serverTLSBootstrap",
    "staticPodPath",
    "systemReserved",
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(in crate::facts::host) struct Summary {
    /// What its next start would be given. `None` when no unit starts a kubelet.
    pub flags: Option<Flags>,
    /// `--config`, with `--config-dir` on top. `None` when that cannot be read.
    pub config: Option<Value>,
    /// The paths that its settings name, and that do not exist.
    pub absent: Vec<String>,
    /// A script that starts it with flags which cannot be told without running it.
    pub opaque_wrapper: Option<String>,
}

impl<'a> Kubelet<'a> {
    /// `None` for facts that were saved before the unit was read.
    pub(super) fn read_summary(self) -> Option<Summary> {
        if !self.host.has_section(Section::KubeletUnit) {
            return serde_json::from_str(self.host.text(Section::Kubelet)).ok();
        }
        let properties = self.host.text(Section::KubeletUnit);
        let files = split_files(self.host.text(Section::KubeletFiles));
        let launch = Launch::of(properties).filter(|_| !self.is_embedded());
        let flags = launch.map(|launch| launch.flags(&files)).or_else(|| {
            let mut embedded = self.host.looked_for().embedded_kubelets();
            embedded.find_map(|(_, flags_file, variables)| launch::embedded_flags(flags_file, variables, &files))
        });
        let running = self.process().map(|process| flags::of_command(process.command));
        let config = match running.as_ref().or(flags.as_ref()) {
            Some(flags) => config(flags, &files),
            None => read_config(&files, KUBEADM_CONFIG),
        };
        let is_followed = flags.as_ref().is_some_and(|flags| {
            flags.contains_key("kubeconfig") && !flags.values().any(|value| value.contains(['$', '`']))
        });
        let wrapper = launch.and_then(|launch| launch.wrapper(&files)).filter(|_| !is_followed);
        Some(Summary {
            flags,
            config,
            absent: properties.lines().filter_map(|line| line.strip_prefix("absent=")).map(str::to_owned).collect(),
            opaque_wrapper: wrapper.map(|(path, _)| path.to_owned()),
        })
    }
}

impl Host {
    /// The unit's environment and its files stay out of a bundle. This section stands for them there.
    pub(in crate::facts::host) fn summarize_kubelet(&mut self) {
        let Some(mut summary) = self.kubelet().read_summary() else { return };
        if let Some(flags) = &mut summary.flags {
            flags.retain(|name, _| FLAGS.contains(&name.as_str()));
        }
        if let Some(fields) = summary.config.as_mut().and_then(Value::as_object_mut) {
            fields.retain(|name, _| FIELDS.contains(&name.as_str()));
        }
        self.sections.insert(Section::Kubelet.name().to_owned(), json!(summary).to_string());
    }
}

fn read_config(files: &Files, path: &str) -> Option<Value> {
    let config = yaml::parse(files.get(path)?);
    if config.is_object() { Some(config) } else { None }
}

fn config(flags: &Flags, files: &Files) -> Option<Value> {
    let named = |flag: &str| flags.get(flag).filter(|path| !path.is_empty());
    let mut config = match named("config") {
        Some(path) => read_config(files, path)?,
        // A kubelet that has no cluster yet will be given its config along with one.
        None => named("kubeconfig").map(|_| json!({}))?,
    };
    let is_drop_in = |path: &&String| {
        path.ends_with(".conf") && named("config-dir").is_some_and(|folder| Path::new(path).starts_with(folder))
    };
    let mut drop_ins: Vec<&String> = files.keys().filter(is_drop_in).collect();
    drop_ins.sort_by(|one, other| Path::new(one).cmp(Path::new(other)));
    for path in drop_ins {
        yaml::merge(&mut config, &read_config(files, path)?);
    }
    Some(config)
}
