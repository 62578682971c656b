//! What could not be read of a host, and what that forbids.

use joinctl_model::facts::host::{Host, Part, Presence, Section};
use joinctl_model::facts::ssh::SshFailure;
use joinctl_model::facts::{Facts, Purpose};

use super::profile::{Profile, Role};
use super::{Agent, HostContext, Stage, container_runtime, etcd_members, kubelet_settings, login, other_nodes};
use crate::steps::marks::JOINING_MARK;

/// `add` decides from these what to install, and through which proxy.
const NEEDED_TO_ADD: [Part; 2] = [Part::PackageDatabase, Part::AptSettings];
/// Each of these can show a blocker of which the rest of a new host gives no sign.
const NEEDED_TO_BE_JOINABLE: [Section; 3] = [Section::BootLog, Section::Disks, Section::PackageLocks];
/// Each of these can show why a Ready node starts no pods.
const NEEDED_TO_BE_READY: [Section; 2] = [Section::Runtime, Section::KubeletLog];
const NOT_COLLECTED: &str = "it was not collected";

pub fn unread_reason(context: &HostContext) -> Option<String> {
    match &context.facts.host {
        Err(reason) => Some(reason.clone()),
        Ok(host) if host.has_section(Section::Basics) && !host.is_root() => {
            Some("joinctl needs root access to read the host".to_owned())
        }
        Ok(_) if context.read_host.is_some() => None,
        Ok(host) => {
            let mut reasons: Vec<(Vec<String>, String)> = Vec::new();
            for (part, reason) in unknown_parts(context, host) {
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

/// Its sshd spoke, so the machine runs, and what is wrong on it could not be seen.
pub(crate) fn answers_but_is_unread(context: &HostContext) -> bool {
    let has_answered = match login::failed_hop(context) {
        Some(failed) => failed.is_host && (failed.was_answered() || matches!(failed.failure, SshFailure::NoGreeting)),
        None => context.facts.host.is_ok() || context.facts.ssh.as_ref().is_some_and(|ssh| !ssh.hops.is_empty()),
    };
    has_answered && context.read_host.is_none()
}

/// What failed or was not collected, each with the reason. What an older release never sought is listed only for a
/// host that has a use for it.
fn unknown_parts(context: &HostContext, host: &Host) -> Vec<(String, String)> {
    let has_use = [
        (Section::Agents, hides_an_agent(context.facts, host, context.profiles)),
        (Section::Etcd, etcd_members::etcd_host(context).is_some()),
        (Section::Tunnels, host.tunnels().return_proxy().is_some()),
    ];
    let useful = has_use.into_iter().filter(|(section, has_use)| *has_use && !host.has_section(*section));
    let sections = host.coverage().missing_sections().chain(useful.map(|(section, _)| section));
    let names = sections.map(|section| section.name().replace('_', " "));
    let mut parts = host.coverage().unknown_parts();
    for name in names.chain(host.coverage().skipped_paths().into_iter().map(str::to_owned)) {
        if parts.iter().all(|(known, _)| *known != name) {
            parts.push((name, NOT_COLLECTED.to_owned()));
        }
    }
    parts
}

/// Whether a diagnosis lacks the agents of a host that shows signs of one. No other command reads them.
pub(super) fn hides_an_agent(facts: &Facts, host: &Host, profiles: &[&Profile]) -> bool {
    let shows_agent = |profile: &&Profile| {
        let programs = profile.programs.iter();
        let mut units = programs.filter(|program| program.role.is_agent() && !matches!(program.role, Role::PodAgent));
        let has_path = profile.paths.iter().any(|path| host.presence(path).is_present());
        units.any(|unit| has_path || host.systemd().service(unit.name).is_some())
    };
    facts.intent.purpose == Purpose::Diagnose && !host.has_section(Section::Agents) && profiles.iter().any(shows_agent)
}

/// A host that is no node, and was read only in part. Its tools may have failed because it runs another system.
pub fn partly_read_host<'a>(context: &HostContext<'a>) -> Option<&'a Host> {
    let is_no_node = context.read_host.is_none() && context.node.is_none() && context.capi_machine().is_none();
    let host = context.facts.host.as_ref().ok().filter(|host| is_no_node && host.is_root())?;
    let may_have_agent =
        !Agent::all(host, context.profiles).is_empty() || hides_an_agent(context.facts, host, context.profiles);
    (!may_have_agent).then_some(host)
}

/// A host is joinable because no blocker was found, which means nothing where one could not have been seen.
pub(crate) fn could_hide_a_blocker(host: &Host) -> bool {
    !NEEDED_TO_BE_JOINABLE.into_iter().all(|section| host.has_section(section))
        || host.failure(Part::DiskSpace).is_some()
        || host.unread_firewall_dump().is_some()
}

/// The same for a node that is diagnosed. Other commands do not read these sections.
pub(crate) fn could_hide_a_failing_job(context: &HostContext) -> bool {
    let lacks_section = |host: &Host| !NEEDED_TO_BE_READY.into_iter().all(|section| host.has_section(section));
    context.facts.intent.purpose == Purpose::Diagnose && context.joined_host().is_some_and(lacks_section)
}

/// Why nothing may be planned for the machine. A list that failed is not an empty one.
pub fn planning_error(context: &HostContext) -> Option<String> {
    if let Err(reason) = &context.cluster?.nodes {
        return Some(format!("the Nodes could not be listed: {reason}"));
    }
    let host = context.host.filter(|_| context.is_adding())?;
    // A control plane whose etcd has no member is reset.
    if context.is_member() && host.presence(JOINING_MARK).may_be_present() && !host.has_section(Section::Etcd) {
        return Some("its etcd could not be read, so it is not known whether its join finished".to_owned());
    }
    let failure = NEEDED_TO_ADD.into_iter().find_map(|part| host.failure(part)).map(str::to_owned);
    failure.or_else(|| host.kubelet().flags_gap().filter(|_| context.is_member()))
}

/// Each thing that went unchecked on a host that was otherwise read, or on its peers, with the reason.
pub(crate) fn unread_parts(context: &HostContext, host: &Host) -> Vec<(String, String)> {
    let own = unknown_parts(context, host).into_iter().map(|(part, reason)| (format!("the host's {part}"), reason));
    let mut gaps: Vec<(String, String)> = own.collect();
    gaps.extend(kubelet_settings::gap(context).map(|reason| ("the kubelet's settings".to_owned(), reason)));
    let first_boot = match context.pending_first_boot() {
        Some((boot, Presence::Unknown)) => {
            Some(format!("they may be waiting for its first boot to finish: {} was not checked", boot.mark))
        }
        Some(_) if context.stage == Stage::Enrolling => {
            Some("they are waiting for the host's first boot to finish".to_owned())
        }
        _ => None,
    };
    gaps.extend(first_boot.map(|reason| ("its runtime and kubelet".to_owned(), reason)));
    let settings = container_runtime::containerd_settings(context).and_then(|settings| settings.as_ref().ok());
    for folder in settings.filter(|_| context.stage == Stage::Joined).iter().flat_map(|settings| &settings.cni_folders)
    {
        if host.containerd().cni_plugin(folder, "loopback") == Presence::Unknown {
            gaps.push((format!("the CNI plugins in {folder}"), "that folder was not listed".to_owned()));
        }
    }
    for (node, peer) in other_nodes::logged_in(context) {
        let parts = peer.coverage().unknown_parts().into_iter();
        gaps.extend(parts.map(|(part, reason)| (format!("the {part} of {}", node.name), reason)));
    }
    gaps
}

/// Why the kubeconfig's cluster was set aside, if it was.
pub(crate) fn other_clusters_kubeconfig(context: &HostContext) -> Option<String> {
    let cluster = context.facts.cluster.as_ref().ok().filter(|_| context.cluster.is_none())?;
    let verb = if cluster.runs_management_server.is_some() { "is" } else { "may be" };
    Some(format!("the kubeconfig {verb} for the cluster that {} runs in", context.management_server()?.name))
}
