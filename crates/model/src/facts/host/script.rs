//! Puts together the script whose output `Host::from_output` reads.

use super::{EmbeddedKubelet, LOCK_FUNCTIONS, Lookup, PATHS, Scope, Section, etcd, kubelet, looked_for};
use crate::shell::quote;

/// What is saved of a unit besides its state.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Journal {
    None,
    Service,
    /// It holds the output of user data.
    Boot,
}

/// The units whose state is read. Platforms add their own.
pub const UNITS: &[(&str, Journal)] = &[
    ("kubelet", Journal::Service),
    ("containerd", Journal::Service),
    ("crio", Journal::Service),
    ("docker", Journal::None),
    ("cloud-final", Journal::Boot),
    ("etcd", Journal::Service),
    ("firewalld", Journal::None),
    ("NetworkManager", Journal::None),
    ("systemd-resolved", Journal::None),
];

/// What platforms add to the script. No name or path has white space in it.
#[derive(Default)]
pub struct Additions {
    pub units: Vec<&'static str>,
    pub paths: Vec<(Lookup, &'static str)>,
    pub kubelets: Vec<&'static EmbeddedKubelet>,
    /// Shell text that defines `platform_kubeconfigs`, `proxied_units` and `want_platforms`. A peer needs none.
    pub functions: String,
}

/// Which sections the script reads, and how. passes.sh says what each way costs.
#[derive(Clone, Copy, Debug)]
pub enum Pass<'a> {
    /// Every section of the scope. The caller has to stop the script if it hangs.
    InTurn,
    /// These sections, each with its own timeout.
    SideBySide(&'a [Section]),
}

pub fn assemble(scope: Scope, pass: Pass, timeout_seconds: u64, additions: &Additions) -> String {
    let (pass_name, sections): (_, Vec<&str>) = match pass {
        Pass::InTurn => ("in-turn", Section::to_ask_for(scope).map(Section::name).collect()),
        Pass::SideBySide(sections) => ("side-by-side", sections.iter().map(|section| section.name()).collect()),
    };
    let paths = [PATHS, &additions.paths].concat();
    let wanted = |wanted: Lookup| {
        let patterns = paths.iter().filter(|(lookup, _)| *lookup == wanted).map(|(_, pattern)| *pattern);
        patterns.collect::<Vec<_>>().join(" ")
    };
    let units: Vec<&str> = UNITS.iter().map(|(name, _)| *name).chain(additions.units.iter().copied()).collect();
    let of_kubelets = |word: fn(&EmbeddedKubelet) -> String| -> Vec<String> {
        additions.kubelets.iter().map(|kubelet| word(kubelet)).collect()
    };
    let scope_name = match scope {
        Scope::Peer => "peer",
        Scope::Host => "host",
        Scope::Platforms => "platforms",
    };
    let variables = [
        ("scope", scope_name.to_owned()),
        ("pass", pass_name.to_owned()),
        ("wanted_sections", sections.join(" ")),
        ("time_limit", timeout_seconds.to_string()),
        ("looked_for", looked_for::record(scope, &paths, &additions.kubelets)),
        ("wanted_files", wanted(Lookup::Text)),
        ("wanted_files_if_readable", wanted(Lookup::TextIfReadable)),
        ("wanted_paths", wanted(Lookup::Existence)),
        ("wanted_program_folders", wanted(Lookup::Programs)),
        ("wanted_units", units.join(" ")),
        ("kubelet_programs", format!("kubelet{}", of_kubelets(|kubelet| format!("|{}", kubelet.process)).concat())),
        ("kubelet_journals", of_kubelets(|kubelet| format!("-u {}", kubelet.unit)).join(" ")),
        ("kubelet_flag_files", of_kubelets(|kubelet| kubelet.flags_file.to_owned()).join(" ")),
        ("kubelet_variables", of_kubelets(|kubelet| kubelet.variables.to_owned()).join(" ")),
    ];
    let assignments: String = variables.iter().map(|(name, value)| format!("{name}={}\n", quote(value))).collect();
    let files = [
        &assignments,
        include_str!("commands.sh"),
        include_str!("passes.sh"),
        LOCK_FUNCTIONS,
        etcd::FUNCTIONS,
        kubelet::FUNCTIONS,
        &additions.functions,
        include_str!("collect.sh"),
    ];
    files.concat()
}
