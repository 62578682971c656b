//! What every new pod needs of its node. A node that lacks one of these is broken before any pod has tried.

use joinctl_model::facts::inspection::Inspection;
use joinctl_model::facts::probe::Probe;
use joinctl_model::facts::{Purpose, cni};
use joinctl_model::formats::containerd::ContainerdSettings;
use joinctl_model::link::Link;
use joinctl_model::report::Job;

use super::paths::Place;
use super::{Lead, LeadKind, Search, Strength, directives, limits, pod_network, programs};
use crate::context::{HostContext, Stage, container_runtime, kubelet_settings};
use crate::inspect;
use crate::jobs::{Failure, Scope};

/// apt checks signatures as a user of its own, in this folder.
const TEMPORARY: &str = "/tmp";
/// The packages and a join write to these.
const INSTALL_FOLDERS: [&str; 6] = [TEMPORARY, "/etc", "/usr/bin", "/opt/cni", "/var/lib", "/var/log"];

fn containerd<'c>(context: &'c HostContext) -> Option<&'c ContainerdSettings> {
    container_runtime::containerd_settings(context).filter(|_| container_runtime::is_containerd(context))?.as_ref().ok()
}

pub(super) fn runtime_pid(context: &HostContext) -> Option<u32> {
    context.host?.systemd().service(container_runtime::in_use(context)?.service())?.main_pid()
}

pub(super) fn kubelet_root(context: &HostContext) -> String {
    context.host.and_then(|host| host.kubelet().flag("root-dir")).unwrap_or_else(|| "/var/lib/kubelet".to_owned())
}

pub(super) fn containerd_root(context: &HostContext) -> String {
    containerd(context).and_then(|settings| settings.root.clone()).unwrap_or_else(|| "/var/lib/containerd".to_owned())
}

fn folders(context: &HostContext) -> Vec<String> {
    let logs = kubelet_settings::get(context, "pod-logs-dir", "podLogsDir");
    let mut folders =
        vec![format!("{}/pods", kubelet_root(context)), logs.unwrap_or_else(|| "/var/log/pods".to_owned())];
    if let Some(settings) = containerd(context) {
        let root = containerd_root(context);
        let state = settings.state.clone().unwrap_or_else(|| "/run/containerd".to_owned());
        let of_plugins = ["io.containerd.grpc.v1.cri", "io.containerd.snapshotter.v1.overlayfs"];
        folders.extend(of_plugins.map(|plugin| format!("{root}/{plugin}")));
        folders.extend([format!("{state}/io.containerd.runtime.v2.task"), "/run/netns".to_owned()]);
        folders.extend(pod_network::lease_folder(context));
    }
    folders
}

fn plugins(context: &HostContext) -> Vec<String> {
    let Some((host, settings)) = context.host.zip(containerd(context)) else { return Vec::new() };
    let (_, mut names) = cni::active_config(host).filter(|_| pod_network::is_config_known(context)).unwrap_or_default();
    names.push("loopback".to_owned());
    let find = |name: &String| {
        let folder = settings.cni_folders.iter().find(|folder| host.containerd().cni_plugin(folder, name).is_present());
        Some(format!("{}/{name}", folder.or(settings.cni_folders.first())?.trim_end_matches('/')))
    };
    let is_used = |name: &&String| {
        *name != "loopback" || host.packages().program_version("containerd").is_some_and(|version| version.major < 2)
    };
    names.iter().filter(is_used).filter_map(find).collect()
}

fn trials(context: &HostContext) -> Vec<(String, String)> {
    // Without the runtime's process, its PATH is not known.
    let Some(settings) = containerd(context).filter(|_| runtime_pid(context).is_some()) else { return Vec::new() };
    let programs = [(&settings.shim, "-v"), (&settings.oci_runtime, "--version")];
    programs.into_iter().filter_map(|(name, flag)| Some((name.clone()?, flag.to_owned()))).collect()
}

pub fn probe(context: &HostContext) -> Option<Probe> {
    context.host?;
    let inspection = match context.stage {
        Stage::Joined => Inspection::Prerequisites {
            folders: folders(context),
            plugins: plugins(context),
            trials: trials(context),
            runtime_pid: runtime_pid(context),
            kubelet_pid: context.host?.systemd().service("kubelet").and_then(|unit| unit.main_pid()),
        },
        Stage::Fresh | Stage::Attempted if context.facts.intent.purpose == Purpose::Diagnose => {
            Inspection::Prerequisites {
                folders: INSTALL_FOLDERS.map(str::to_owned).into(),
                plugins: Vec::new(),
                trials: Vec::new(),
                runtime_pid: None,
                kubelet_pid: None,
            }
        }
        _ => return None,
    };
    Some(inspect::on_host(inspection))
}

fn unusable_folder(place: &Place) -> Option<Lead> {
    place.broken_way().or_else(|| place.not_a_folder()).or_else(|| place.unwritable()).or_else(|| place.full())
}

/// Pods then start with empty folders in place of their Secrets and tokens.
fn private_mounts(search: &Search) -> Option<Lead> {
    search.inspected.get("process", "kubelet").filter(|kubelet| kubelet.is("mounts", "private"))?;
    let summary =
        "the kubelet runs in a private mount namespace, so the volumes that it mounts never reach the runtime";
    let advice = "Remove the sandboxing settings, such as PrivateTmp or ProtectSystem, from the kubelet's unit. Then run \
        `systemctl daemon-reload`, restart the kubelet, and delete the node's pods.";
    let sources = search.inspected.get("unit", "kubelet.service").into_iter().flat_map(directives::sandboxing);
    let lead = sources.fold(Lead::proven(LeadKind::Other, summary, advice), |lead, source| {
        lead.with_detail(Some(source.to_string()))
    });
    Some(lead.with_command("systemctl cat kubelet"))
}

fn of_pods(search: &Search) -> Vec<Lead> {
    let context = search.context;
    let place = |path: &String| Place::of(&search.inspected, path);
    let trial = |(name, _): &(String, String)| match programs::is_missing(search, name) {
        true => Some(programs::missing(name)),
        false => programs::of_found(search, name),
    };
    let mut leads: Vec<Lead> = trials(context).iter().filter_map(trial).collect();
    leads.extend(folders(context).iter().filter_map(|path| unusable_folder(&place(path)?)));
    leads.extend(plugins(context).iter().filter_map(|path| programs::of_file(search, &place(path)?)));
    leads.extend(pod_network::leaked_leases(search));
    leads.extend(private_mounts(search));
    leads
}

pub(super) fn of_failure(search: &Search) -> Vec<Lead> {
    let is_relevant =
        search.failure.is_of_programs() && !matches!(search.failure.scope, Scope::Job(Job::Logs) | Scope::Agent(_));
    if !is_relevant || search.context.stage != Stage::Joined {
        return Vec::new();
    }
    let is_of_pods = search.failure.scope == Scope::Job(Job::Pods);
    // A folder that pods need may have nothing to do with why a service exits.
    let weaken = |lead: Lead| Lead {
        strength: if is_of_pods { lead.strength } else { lead.strength.max(Strength::Strong) },
        ..lead
    };
    of_pods(search).into_iter().map(weaken).collect()
}

/// The jobs that the node's state alone shows it cannot do, each with that state.
pub fn unmet(context: &HostContext) -> Vec<(Failure, Vec<Lead>)> {
    if context.joined_host().is_none() || context.facts.intent.purpose != Purpose::Diagnose {
        return Vec::new();
    }
    let pods = Failure::new(Scope::Job(Job::Pods), format!("{} cannot start pods", context.name));
    let search = Search::new(context, &pods);
    let of_starts = of_pods(&search).into_iter().chain(limits::of_pod_groups(&search));
    let of_starts: Vec<Lead> = of_starts.filter(|lead| lead.strength == Strength::Proven).collect();
    let of_traffic: Vec<Lead> = pod_network::of_settings(&search).collect();
    let headline = format!("pods on {} cannot reach pods on other nodes properly", context.name);
    let traffic = Failure { link: Some(Link::Overlay), ..Failure::new(Scope::Job(Job::PodTraffic), headline) };
    [(pods.clone(), of_starts), (traffic, of_traffic)].into_iter().filter(|(_, leads)| !leads.is_empty()).collect()
}

/// For a host that is yet to join: the folders in which an installation would fail.
pub fn of_installation(context: &HostContext) -> Vec<Lead> {
    if !matches!(context.stage, Stage::Fresh | Stage::Attempted) {
        return Vec::new();
    }
    let failure = Failure::new(Scope::Join, String::new());
    let search = Search::new(context, &failure);
    let places = INSTALL_FOLDERS.into_iter().filter_map(|path| Place::of(&search.inspected, path));
    let closed = |place: &Place| {
        let mode =
            place.file.get("mode").filter(|mode| place.path == TEMPORARY && place.exists() && !mode.ends_with('7'))?;
        let summary = format!(
            "only root can write to {TEMPORARY}, whose mode is {mode}, and apt checks signatures there as another user"
        );
        Some(Lead::proven(LeadKind::UnusablePath, summary, "Restore its usual mode.").with_command("chmod 1777 /tmp"))
    };
    places.filter_map(|place| unusable_folder(&place).or_else(|| closed(&place))).collect()
}
