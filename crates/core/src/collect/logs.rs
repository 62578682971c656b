//! The logs that `dump` saves from a host, besides its facts.

use joinctl_model::facts::host::script::{self as parts, Journal};
use joinctl_model::facts::host::{Host, Section};
use joinctl_model::shell;

use crate::bundle::Log;
use crate::platforms;

const LOG_FILE_LINES: u32 = 5000;
const JOURNAL_LINES: u32 = 20_000;
/// A bundle says so when one of these is not installed.
const EXPECTED_UNITS: [&str; 2] = ["kubelet", "containerd"];

pub struct LogSource {
    /// Its file name in a bundle.
    pub name: String,
    pub kind: Log,
    /// Prints it when it is run as root. The error says why there is nothing to save.
    pub script: Result<String, String>,
}

/// The end of a log matters most, so it is the start that is cut to fit `max_bytes`.
pub fn log_sources(host: &Host, max_bytes: usize) -> Vec<LogSource> {
    let source = |name: String, kind, command: &str| LogSource {
        name,
        kind,
        script: Ok(format!("{command} | tail -c {max_bytes}")),
    };
    let journal =
        |filter: &str| format!("journalctl -q -b --no-pager -o short-iso-precise -n {JOURNAL_LINES} {filter}");
    let mut sources = Vec::new();
    for (program, path) in host.systemd().log_files() {
        let command = format!("tail -n {JOURNAL_LINES} -- {}", shell::quote(path));
        sources.push(source(format!("{program}-file.log"), Log::Service, &command));
    }
    for (unit, kind) in journal_units() {
        let name = format!("{unit}.log");
        if host.systemd().service(unit).is_some() {
            sources.push(source(name, kind, &journal(&format!("-u {unit}"))));
        } else if EXPECTED_UNITS.contains(&unit) {
            sources.push(LogSource { name, kind, script: Err("it is not installed".to_owned()) });
        }
    }
    sources.push(source("system-warnings.log".to_owned(), Log::Service, &journal("-p warning")));
    for log in platform_logs(host) {
        sources.push(source(log.file.to_owned(), log.kind, &log.command));
    }
    if host.section(Section::BootLog).is_some_and(|log| !log.trim().is_empty()) {
        sources.push(source("cloud-init-output.log".to_owned(), Log::Boot, "cat /var/log/cloud-init-output.log"));
    }
    sources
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
