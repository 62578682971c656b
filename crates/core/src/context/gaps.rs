//! What could not be read of a host, and what that forbids.

use joinctl_model::facts::host::Host;

use super::{HostContext, Stage, kubelet_settings, other_nodes};

/// `add` decides from these what to install, and through which proxy.
const NEEDED_TO_ADD: [&str; 2] = ["package_database", "apt_settings"];

pub fn unread_reason(context: &HostContext) -> Option<String> {
    match &context.facts.host {
        Err(reason) => Some(reason.clone()),
        Ok(host) if !host.is_root() => Some("it can be read only as root".to_owned()),
        Ok(host) if host.coverage().is_whole() => None,
        Ok(host) => {
            let mut reasons: Vec<(Vec<String>, String)> = Vec::new();
            for (part, reason) in host.coverage().unknown_parts() {
                match reasons.iter_mut().find(|(_, known)| *known == reason) {
                    Some((parts, _)) => parts.push(part),
                    None => reasons.push((vec![part], reason)),
                }
            }
            let listed: Vec<String> =
                reasons.iter().map(|(parts, reason)| format!("{}: {reason}", parts.join(", "))).collect();
            Some(format!("it could not be read in full. {}", listed.join("; ")).trim_end().to_owned())
        }
    }
}

/// A host that is no node, and was read only in part. Its tools may have failed because it runs another system.
pub fn partly_read_host<'a>(context: &HostContext<'a>) -> Option<&'a Host> {
    let is_no_node = context.seen.is_none() && context.node.is_none() && context.capi_machine().is_none();
    context.facts.host.as_ref().ok().filter(|host| is_no_node && host.is_root() && host.platforms().agents().is_empty())
}

/// Why nothing may be planned for the machine. A list that failed is not an empty one.
pub fn planning_error(context: &HostContext) -> Option<String> {
    if let Err(reason) = &context.cluster?.nodes {
        return Some(format!("the Nodes could not be listed: {reason}"));
    }
    let host = context.host.filter(|_| context.is_adding())?;
    let failure = NEEDED_TO_ADD.iter().find_map(|part| host.failed.get(*part).cloned());
    failure.or_else(|| host.kubelet().flags_gap().filter(|_| context.is_member()))
}

/// Each thing that went unchecked on a host that was otherwise read, or on its peers, with the reason.
pub(crate) fn unread_parts(context: &HostContext, host: &Host) -> Vec<(String, String)> {
    let own = host.coverage().unknown_parts().into_iter().map(|(part, reason)| (format!("the host's {part}"), reason));
    let mut gaps: Vec<(String, String)> = own.collect();
    gaps.extend(kubelet_settings::gap(context).map(|reason| ("the kubelet's settings".to_owned(), reason)));
    if context.stage == Stage::Enrolling && host.platforms().first_boot().is_some() {
        gaps.push(("its runtime and kubelet".to_owned(), "they wait for its first boot to finish".to_owned()));
    }
    for (node, peer) in other_nodes::logged_in(context) {
        let parts = peer.coverage().unknown_parts().into_iter();
        gaps.extend(parts.map(|(part, reason)| (format!("the {part} of {}", node.name), reason)));
    }
    gaps
}
