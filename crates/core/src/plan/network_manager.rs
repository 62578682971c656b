//! Keeps NetworkManager off Calico's interfaces, whose routes it would otherwise take over.

use super::{Step, Subject};
use crate::facts::host::{Host, settings};
use crate::shell;

const FOLDER: &str = "/etc/NetworkManager/conf.d/";
/// `+=` adds to the operator's own list, and so has to be read last.
const FILE: &str = "/etc/NetworkManager/conf.d/zz-joinctl-calico.conf";
const INTERFACES: [&str; 6] = ["cali*", "tunl*", "vxlan.calico", "vxlan-v6.calico", "wireguard.cali", "wg-v6.cali"];

pub(super) fn exempt_calico(subject: &Subject) -> Option<Step> {
    let installed = subject.cluster.daemon_sets().iter().flat_map(|set| &set.images);
    let mut images = installed.chain(&subject.request.images);
    let uses_calico = images.any(|image| image.contains("calico") || image.contains("tigera/operator"));
    let is_exempt = |host: &Host| {
        host.files_under(FOLDER).any(|(_, text)| settings(text).any(|line| line.contains("interface-name:cali*")))
    };
    if !uses_calico || subject.host.is_some_and(|host| !host.runs("NetworkManager") || is_exempt(host)) {
        return None;
    }
    let list = INTERFACES.map(|name| format!("interface-name:{name}")).join(";");
    let commands = format!(
        "systemctl -q is-active NetworkManager || exit 0\n{}systemctl reload NetworkManager\n",
        shell::put(FILE, &format!("[keyfile]\nunmanaged-devices+={list}"))
    );
    Some(Step::script("network-manager", "Keep NetworkManager off Calico's interfaces", commands))
}
