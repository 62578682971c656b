//! Whether a request for a serving certificate names only the machine that filed it.

use std::net::IpAddr;

use joinctl_model::facts::NodeRecord;
use joinctl_model::facts::cluster::Csr;
use joinctl_model::facts::probe::Probe;
use joinctl_model::formats::certs::SERVING_SIGNER;

use super::HostContext;

/// Why this request for a serving certificate must not be approved, if it must not.
pub fn objection(record: &NodeRecord, csr: &Csr) -> Option<String> {
    let identity = format!("system:node:{}", record.node);
    let Some(asked) = csr.contents() else { return Some("the request is malformed".to_owned()) };
    let is_own = |name: &String| match name.parse::<IpAddr>() {
        Ok(address) => record.addresses.contains(&address),
        Err(_) => record.names.iter().chain([&record.node]).any(|own| own.eq_ignore_ascii_case(name)),
    };
    let is_server_usage =
        |usage: &&String| ["digital signature", "key encipherment", "server auth"].contains(&usage.as_str());
    if csr.signer != SERVING_SIGNER
        || csr.requester != identity
        || !csr.groups.iter().any(|group| group == "system:nodes")
    {
        Some(format!("the request was made by {} for the signer {}", csr.requester, csr.signer))
    } else if asked.common_names != [identity] || asked.organizations != ["system:nodes"] {
        Some(format!("its subject is {} in {}", asked.common_names.join(", "), asked.organizations.join(", ")))
    } else if let Some(usage) = csr.usages.iter().find(|usage| !is_server_usage(usage)) {
        Some(format!("the request asks for the usage \"{usage}\""))
    } else if asked.names.is_empty() {
        Some("the request contains no host name or address".to_owned())
    } else {
        asked
            .names
            .iter()
            .find(|name| !is_own(name))
            .map(|name| format!("{name} is not a name or address of this machine"))
    }
}

/// A member may have a record from an earlier run, which has to be checked.
pub(crate) fn record_probe(context: &HostContext) -> Option<Probe> {
    context.is_member().then(|| Probe::Record { node: context.node_name() })
}
