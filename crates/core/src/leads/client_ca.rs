//! Why a kubelet does not accept the API server's client certificate.

use joinctl_model::formats::yaml;
use joinctl_model::report::Job;

use super::{Lead, LeadKind, Search, Strength};
use crate::context::kubelet_settings;
use crate::jobs::Scope;

/// How the kubelet's 401 reaches the API server's client.
const REFUSALS: [&str; 2] = ["Unauthorized", "provide credentials"];
const SETTING: &str = "authentication.x509.clientCAFile";

pub(super) fn find(search: &Search) -> Option<Lead> {
    let Search { context, failure, .. } = search;
    if failure.scope != Scope::Job(Job::Logs) || !REFUSALS.iter().any(|words| failure.mentions(words)) {
        return None;
    }
    let host = context.joined_host().filter(|_| kubelet_settings::gap(context).is_none())?;
    let in_config = || yaml::text(&kubelet_settings::config(context)["authentication"]["x509"]["clientCAFile"]);
    let Some(path) = host.kubelet().flag("client-ca-file").or_else(in_config).filter(|path| !path.is_empty()) else {
        return Some(Lead::proven(
            LeadKind::Other,
            format!("the kubelet has no {SETTING}, so it accepts no client certificate"),
            format!(
                "Set {SETTING} to the file with the cluster's CA in the kubelet's config, and restart the kubelet."
            ),
        ));
    };
    let advice = format!("Copy the cluster's CA certificate from a working node to {path}, and restart the kubelet.");
    match host.file(&path).zip(context.cluster).and_then(|(pem, cluster)| cluster.has_ca(pem)) {
        Some(true) => None,
        Some(false) => {
            let summary = format!("{path}, which is the kubelet's {SETTING}, does not hold this cluster's CA");
            Some(Lead::proven(LeadKind::Other, summary, advice))
        }
        None => {
            let summary = format!("the kubelet checks the API server's certificate against {path}, its {SETTING}");
            Some(Lead::new(Strength::Strong, summary, advice))
        }
    }
}
