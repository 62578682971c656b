//! Inspections of a host: the script of each, and what they have recorded so far.

mod boot;
pub(crate) mod settings;

use joinctl_model::facts::Facts;
use joinctl_model::facts::inspection::{Inspection, Record};
use joinctl_model::facts::probe::{Probe, ProbeOrigin, ProbeResult};
use joinctl_model::shell::{assign, call};

use crate::steps::library::Library;

const FILES: [&str; 6] = [
    include_str!("records.sh"),
    include_str!("files.sh"),
    include_str!("units.sh"),
    include_str!("system.sh"),
    include_str!("network.sh"),
    include_str!("settings.sh"),
];
/// Where a new pod's processes start, with the systemd and the cgroupfs driver.
pub(crate) const POD_GROUPS: [&str; 6] = [
    "/system.slice/containerd.service",
    "/system.slice/crio.service",
    "/kubepods.slice/kubepods-besteffort.slice",
    "/kubepods.slice/kubepods-burstable.slice",
    "/kubepods/besteffort",
    "/kubepods/burstable",
];

pub fn script(inspection: &Inspection) -> String {
    let absolute = |paths: &[String]| paths.iter().filter(|path| path.starts_with('/')).cloned().collect::<Vec<_>>();
    let runtime_path = |pid: &Option<u32>| call("use_runtime_path", [pid.unwrap_or_default().to_string()]);
    let commands = match inspection {
        Inspection::Prerequisites { folders, plugins, trials, runtime_pid, kubelet_pid } => [
            kubelet_pid
                .zip(*runtime_pid)
                .map(|(kubelet, runtime)| {
                    call("inspect_mount_namespace", [kubelet, runtime].map(|pid| pid.to_string()))
                })
                .unwrap_or_default(),
            call("inspect_groups", POD_GROUPS),
            "inspect_leases\n".to_owned(),
            call("inspect_paths", [absolute(folders), absolute(plugins)].concat()),
            call("inspect_formats", absolute(plugins)),
            if trials.is_empty() { String::new() } else { runtime_path(runtime_pid) },
            trials.iter().map(|(name, flag)| call("try_program", [name, flag])).collect(),
        ]
        .concat(),
        Inspection::Files { paths, programs, runtime_pid } => [
            assign("in_detail", "yes"),
            runtime_path(runtime_pid),
            call("inspect_programs", programs),
            call("inspect_paths", absolute(paths)),
            call("inspect_formats", absolute(paths)),
        ]
        .concat(),
        Inspection::Unit(name) => call("inspect_unit", [name]),
        Inspection::System => "inspect_system\n".to_owned(),
        Inspection::Network(queries) => {
            let routes = queries.iter().map(|query| call("inspect_route", query.arguments().split(' ')));
            routes.chain(["inspect_network\n".to_owned()]).collect()
        }
        Inspection::Sandboxes(paths) => call("inspect_sandboxes", paths),
        Inspection::Settings => call("inspect_settings", [settings::CONTAINERD]),
        Inspection::Changes => "inspect_changes\n".to_owned(),
        Inspection::BootErrors => "inspect_boot\n".to_owned(),
    };
    // Each command is an attempt, so the status of the last one says nothing of the script.
    Library::of(&FILES).script(&(commands + "true\n"))
}

pub fn read(output: &str) -> Vec<Record> {
    let records = Record::parse(output).into_iter().map(settings::summarize).map(boot::summarize);
    records.filter(|record| record.kind != "boot" || !record.fields.is_empty()).collect()
}

pub(crate) fn on_host(inspection: Inspection) -> Probe {
    Probe::Inspect { on: ProbeOrigin::Host, inspection }
}

/// The records of one machine, from all of its inspections.
#[derive(Clone, Default)]
pub struct Inspected<'a>(Vec<&'a Record>);

impl<'a> Inspected<'a> {
    pub fn on(facts: &'a Facts, origin: &ProbeOrigin) -> Self {
        let records = facts.probe_results.iter().filter_map(|pair| match pair {
            (Probe::Inspect { on, .. }, ProbeResult::Inspected(records)) if on == origin => Some(records),
            _ => None,
        });
        Self(records.flatten().collect())
    }

    pub fn host(facts: &'a Facts) -> Self {
        Self::on(facts, &ProbeOrigin::Host)
    }

    /// Where two inspections looked at one thing, the one that saw more of it.
    pub fn get(&self, kind: &str, name: &str) -> Option<&'a Record> {
        let named = self.0.iter().copied().filter(|record| record.kind == kind && record.name == name);
        named.max_by_key(|record| record.fields.len())
    }

    /// By name.
    pub fn all(&self, kind: &str) -> Vec<&'a Record> {
        let mut names: Vec<&str> = self.0.iter().filter(|one| one.kind == kind).map(|one| one.name.as_str()).collect();
        names.sort_unstable();
        names.dedup();
        names.into_iter().filter_map(|name| self.get(kind, name)).collect()
    }
}
