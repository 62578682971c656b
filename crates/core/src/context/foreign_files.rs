//! The operator's own files that a reset would delete.

use joinctl_model::facts::probe::{Probe, ProbeResult};
use serde_json::Value;

use super::HostContext;
use crate::steps::reset_files;

pub(crate) fn kubeadm_config(context: &HostContext) -> Value {
    context.cluster.map(|cluster| cluster.kubeadm_config()).unwrap_or_default()
}

/// Asks which of the operator's files a reset would delete.
pub(crate) fn probe(context: &HostContext) -> Option<Probe> {
    context.host.map(|_| Probe::ForeignFiles { own_files: reset_files::own_files(&kubeadm_config(context)) })
}

/// The operator's files that the reset backs up and deletes. `None` when they could not be listed.
pub(crate) fn paths(context: &HostContext) -> Option<Vec<String>> {
    match context.facts.result_of(&probe(context)?)? {
        ProbeResult::Output(listed) => {
            Some(listed.lines().filter(|line| !line.is_empty()).map(str::to_owned).collect())
        }
        _ => None,
    }
}
