//! What to collect from a host: the script that reads its facts, and the logs that `dump` saves besides.

use joinctl_model::facts::host::script::{self as parts, Additions, Journal};
use joinctl_model::facts::host::{Host, Lookup, Scope};
use joinctl_model::shell;

use crate::bundle::Log;
use crate::platforms::{self, Collector};

/// platforms.sh says what each is for.
const HOOKS: [&str; 9] = [
    "agents",
    "proxied_units",
    "kubeconfigs",
    "has_api_proxy",
    "api_upstreams",
    "has_log_files",
    "log_files",
    "is_in_first_boot",
    "first_boot",
];
const LOG_FILE_LINES: u32 = 5000;

/// The script whose output `Host::from_output` reads.
pub fn script(scope: Scope, timeout_seconds: u64) -> String {
    let additions = if scope == Scope::Peer { Additions::default() } else { additions() };
    parts::assemble(scope, timeout_seconds, &additions)
}

fn additions() -> Additions {
    let mut additions = Additions::default();
    for platform in platforms::ALL {
        let profile = &platform.profile;
        additions.units.extend(profile.units());
        additions.paths.extend(profile.paths.iter().map(|path| (Lookup::Existence, *path)));
        additions.paths.extend(platform.files.iter().map(|file| (Lookup::Text, file.path)));
        additions.kubelets.extend(profile.programs.iter().filter_map(|program| program.role.embedded_kubelet()));
        if let Some(Collector { prefix, functions }) = &platform.collector {
            additions.functions += &assignment(&format!("{prefix}_units"), profile.units());
            additions.functions += functions;
        }
    }
    for hook in HOOKS {
        let collectors = platforms::ALL.iter().filter_map(|platform| platform.collector.as_ref());
        let functions = collectors.filter_map(|collector| function_for(collector, hook));
        additions.functions += &assignment(&format!("{hook}_hooks"), functions);
    }
    additions.functions += include_str!("platforms.sh");
    additions
}

/// Only a function that is defined may be called: any other name would be looked for on the host's PATH.
fn function_for(collector: &Collector, hook: &str) -> Option<String> {
    let name = format!("{}_{hook}", collector.prefix);
    collector.functions.contains(&format!("\n{name}() ")).then_some(name)
}

fn assignment(variable: &str, words: impl Iterator<Item = impl Into<String>>) -> String {
    let words: Vec<String> = words.map(Into::into).collect();
    format!("{variable}={}\n", shell::quote(&words.join(" ")))
}

/// The units whose journals `dump` saves from a host that has them.
pub fn journal_units() -> Vec<(&'static str, Log)> {
    let own = parts::UNITS.iter().filter_map(|(unit, journal)| match journal {
        Journal::None => None,
        Journal::Service => Some((*unit, Log::Service)),
        Journal::Boot => Some((*unit, Log::Boot)),
    });
    let of_platforms = platforms::ALL.iter().flat_map(|platform| platform.profile.units());
    own.chain(of_platforms.map(|unit| (unit, Log::Service))).collect()
}

/// A log that a platform keeps outside the journal.
pub struct PlatformLog {
    /// Its name in a bundle.
    pub file: &'static str,
    pub kind: Log,
    /// Prints it, when it is run as root.
    pub command: String,
}

pub fn platform_logs(host: &Host) -> Vec<PlatformLog> {
    let folders = platforms::ALL.iter().filter_map(|platform| platform.log_folders.as_ref());
    let logs = folders.filter(|folders| host.presence(folders.sign).is_present()).map(|folders| {
        let paths = shell::words(folders.paths);
        let command = format!("find {paths} -type f -exec tail -v -n {LOG_FILE_LINES} {{}} + 2>/dev/null");
        PlatformLog { file: folders.file, kind: Log::Boot, command }
    });
    logs.collect()
}

#[cfg(test)]
mod made_up_tests;
#[cfg(test)]
mod tests;
