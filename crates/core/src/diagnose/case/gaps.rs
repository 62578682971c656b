//! What could not be read of a host, and what that forbids.

use crate::diagnose::{Case, Stage};
use crate::facts::host::Host;

/// `add` decides from these what to install, and through which proxy.
const NEEDED_TO_ADD: [&str; 2] = ["package_database", "apt_settings"];

impl<'a> Case<'a> {
    pub fn unseen_because(&self) -> Option<String> {
        match &self.facts.host {
            Err(reason) => Some(reason.clone()),
            Ok(host) if !host.is_root() => Some("it can be read only as root".to_owned()),
            Ok(host) if host.is_whole() => None,
            Ok(host) => {
                let mut reasons: Vec<(Vec<String>, String)> = Vec::new();
                for (part, reason) in host.unknown_parts() {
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
    pub fn partly_read_host(&self) -> Option<&'a Host> {
        let is_no_node = self.seen.is_none() && self.node.is_none() && self.lineage().is_none();
        self.facts.host.as_ref().ok().filter(|host| is_no_node && host.is_root() && host.agents().is_empty())
    }

    /// Why nothing may be planned for the machine. A list that failed is not an empty one.
    pub fn blind_spot(&self) -> Option<String> {
        if let Err(reason) = &self.cluster?.nodes {
            return Some(format!("the Nodes could not be listed: {reason}"));
        }
        let host = self.host.filter(|_| self.is_adding())?;
        let failure = NEEDED_TO_ADD.iter().find_map(|part| host.failed.get(*part).cloned());
        failure.or_else(|| host.kubelet_flags_gap().filter(|_| self.is_member()))
    }

    /// Why the settings of a kubelet that has joined cannot be told, if they cannot.
    pub fn kubelet_settings_gap(&self) -> Option<String> {
        self.joined_host()?.kubelet_settings_gap()
    }

    /// Each thing that went unchecked on a host that was otherwise read, or on its peers, with the reason.
    pub(in crate::diagnose) fn unread_parts(&self, host: &Host) -> Vec<(String, String)> {
        let own = host.unknown_parts().into_iter().map(|(part, reason)| (format!("the host's {part}"), reason));
        let mut gaps: Vec<(String, String)> = own.collect();
        gaps.extend(self.kubelet_settings_gap().map(|reason| ("the kubelet's settings".to_owned(), reason)));
        if self.stage == Stage::Enrolling && host.first_boot().is_some() {
            gaps.push(("its runtime and kubelet".to_owned(), "they wait for its first boot to finish".to_owned()));
        }
        for (node, peer) in self.seen_peers() {
            let parts = peer.unknown_parts().into_iter();
            gaps.extend(parts.map(|(part, reason)| (format!("the {part} of {}", node.name), reason)));
        }
        gaps
    }
}
