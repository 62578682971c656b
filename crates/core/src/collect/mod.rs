//! What to collect from a host: the script that reads its facts, and the logs that `dump` saves besides.

mod logs;

use joinctl_model::facts::host::script::{self as parts, Additions, Pass};
use joinctl_model::facts::host::{Lookup, Scope};
use joinctl_model::shell;

pub use self::logs::{LogSource, PlatformLog, journal_units, log_sources, platform_logs};
use crate::platforms::{self, Collector};
use crate::steps::library;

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

/// The script whose output a `Reading` takes.
pub fn script(scope: Scope, pass: Pass, timeout_seconds: u64) -> String {
    let additions = if scope == Scope::Peer { Additions::default() } else { additions() };
    library::code(&parts::assemble(scope, pass, timeout_seconds, &additions))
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

#[cfg(test)]
mod made_up_tests;
#[cfg(test)]
mod tests;
