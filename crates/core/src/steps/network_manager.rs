//! Keeps NetworkManager off Calico's interfaces, whose routes it would otherwise take over.

use joinctl_model::facts::host::Host;
use joinctl_model::formats::config_file::settings;
use joinctl_model::step::{Step, StepKind};

use super::ini::Ini;
use super::{NodeSetup, files};

const FOLDER: &str = "/etc/NetworkManager/conf.d/";
/// `+=` adds to the operator's own list, and so has to be read last.
const FILE: &str = "/etc/NetworkManager/conf.d/zz-joinctl-calico.conf";
const INTERFACES: [&str; 6] = ["cali*", "tunl*", "vxlan.calico", "vxlan-v6.calico", "wireguard.cali", "wg-v6.cali"];

pub(super) fn exempt_calico(setup: &NodeSetup) -> Option<Step> {
    let installed = setup.cluster.daemon_sets().iter().flat_map(|set| &set.images);
    let mut images = installed.chain(&setup.request.new_cluster.images);
    let uses_calico = images.any(|image| image.contains("calico") || image.contains("tigera/operator"));
    let is_exempt = |host: &Host| {
        host.files_under(FOLDER).any(|(_, text)| settings(text).any(|line| line.contains("interface-name:cali*")))
    };
    if !uses_calico || setup.host.is_some_and(|host| !host.systemd().runs("NetworkManager") || is_exempt(host)) {
        return None;
    }
    let list = INTERFACES.map(|name| format!("interface-name:{name}")).join(";");
    let settings = Ini::new().section("keyfile").set("unmanaged-devices+", list);
    let mut commands = "skip_step_unless_active NetworkManager\n".to_owned();
    commands += &files::put(FILE, &settings.text());
    commands += "systemctl reload NetworkManager\n";
    Some(Step::script(StepKind::NetworkManager, "Keep NetworkManager off Calico's interfaces", commands))
}
