//! The kubelet's flags and config, from its process and from the files that its unit really reads.

mod edit;
mod environment;
pub(super) mod flags;
mod launch;
mod summary;

use serde_json::Value;

pub use self::edit::FileEdit;
pub(super) use self::summary::Summary;
pub use self::summary::{FIELDS, FLAGS};
use super::{Host, Unit, setting};

pub(super) const FUNCTIONS: &str = include_str!("collect.sh");
/// MicroK8s's unit, which holds the kubelet and on a server the API server too.
pub const KUBELITE: &str = "snap.microk8s.daemon-kubelite";
const KUBEADM_CONFIG: &str = "/var/lib/kubelet/config.yaml";

impl Host {
    fn kubelet_summary(&self) -> Option<&Summary> {
        self.kubelet.get_or_init(|| self.read_kubelet_summary()).as_ref()
    }

    /// The unit that runs the kubelet, unless k3s or RKE2 does.
    pub fn kubelet_service(&self) -> Option<Unit<'_>> {
        let kubelite = self.service(KUBELITE);
        kubelite.filter(|unit| unit.is_running()).or_else(|| self.service("kubelet")).or(kubelite)
    }

    /// From the running kubelet, else what its unit would start it with.
    pub fn kubelet_flag(&self, name: &str) -> Option<String> {
        match self.kubelet_process() {
            Some(process) => flags::of_command(process.command).remove(name),
            None => self.kubelet_flag_at_next_start(name),
        }
    }

    pub fn kubelet_flag_at_next_start(&self, name: &str) -> Option<String> {
        if let Some(flags) = self.kubelet_summary().and_then(|summary| summary.flags.as_ref()) {
            return flags.get(name).filter(|value| !value.contains(['$', '`'])).cloned();
        }
        // A unit that is masked, or not installed yet, names no files. These are the ones that kubeadm's does.
        let files = [
            ("/etc/default/kubelet", "KUBELET_EXTRA_ARGS"),
            ("/etc/sysconfig/kubelet", "KUBELET_EXTRA_ARGS"),
            (crate::plan::KUBELET_FLAGS, "KUBELET_KUBEADM_ARGS"),
        ];
        files.iter().find_map(|(path, variable)| flags::of_command(setting(self.file(path)?, variable)?).remove(name))
    }

    /// The file that `--config` names, with the drop-ins of `--config-dir`.
    pub fn kubelet_config(&self) -> Option<Value> {
        if let Some(summary) = self.kubelet_summary() {
            return summary.config.clone();
        }
        let is_kubeadms = self.kubelet_flag("config").is_none_or(|path| path == KUBEADM_CONFIG);
        self.file(KUBEADM_CONFIG).filter(|_| is_kubeadms).map(crate::yaml::parse).filter(Value::is_object)
    }

    /// Why its flags cannot be told, if they cannot.
    pub fn kubelet_flags_gap(&self) -> Option<String> {
        let wrapper = self.kubelet_summary()?.opaque_wrapper.as_ref().filter(|_| self.kubelet_process().is_none())?;
        Some(format!("the kubelet does not run, and its flags are worked out by the script {wrapper}"))
    }

    /// Why its settings cannot be told, if they cannot.
    pub fn kubelet_settings_gap(&self) -> Option<String> {
        self.kubelet_flags_gap().or_else(|| {
            let path = self.kubelet_flag("config").or_else(|| self.kubelet_flag("config-dir"))?;
            self.kubelet_config().is_none().then(|| format!("its config, {path}, could not be read"))
        })
    }

    /// For a path that the kubelet's settings name. `None` in facts that were saved before those were looked for.
    pub fn kubelet_path_is_absent(&self, path: &str) -> Option<bool> {
        Some(self.kubelet_summary()?.absent.iter().any(|absent| absent == path))
    }
}
