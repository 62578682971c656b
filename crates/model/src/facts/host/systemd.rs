//! systemd units and their journals.

use super::output::split_files;
use super::{Host, Section};
use crate::formats::config_file::setting;

#[derive(Clone, Copy, Debug)]
pub struct Unit<'a>(&'a str);

impl<'a> Unit<'a> {
    fn get(self, key: &str) -> &'a str {
        setting(self.0, key).unwrap_or_default()
    }

    pub fn name(self) -> &'a str {
        self.get("Id")
    }

    pub fn is_running(self) -> bool {
        self.get("ActiveState") == "active"
    }

    /// Started, and not finished starting: a one-shot unit at work.
    pub fn is_starting(self) -> bool {
        self.get("ActiveState") == "activating" && !self.is_crashing()
    }

    /// It exited, and systemd waits to start it again or has given up.
    pub fn is_crashing(self) -> bool {
        self.get("SubState").starts_with("auto-restart") || self.get("ActiveState") == "failed"
    }

    pub fn is_masked(self) -> bool {
        self.get("LoadState") == "masked"
    }

    pub fn is_enabled(self) -> bool {
        !["disabled", "masked", ""].contains(&self.get("UnitFileState"))
    }

    pub fn main_pid(self) -> Option<u32> {
        self.get("MainPID").parse().ok().filter(|pid| *pid != 0)
    }

    pub fn restarts(self) -> u32 {
        self.get("NRestarts").parse().unwrap_or_default()
    }

    pub fn describe(self) -> String {
        let masked = if self.is_masked() { ", masked" } else { "" };
        format!("{} is {} ({}{masked})", self.name(), self.get("ActiveState"), self.get("SubState"))
    }
}

#[derive(Clone, Copy)]
pub struct Systemd<'a> {
    pub(super) host: &'a Host,
}

impl<'a> Systemd<'a> {
    fn units(self) -> impl Iterator<Item = Unit<'a>> {
        self.host
            .text(Section::Units)
            .split("\n\n")
            .map(Unit)
            .filter(|unit| !["not-found", ""].contains(&unit.get("LoadState")))
    }

    /// A service that is installed.
    pub fn service(self, name: &str) -> Option<Unit<'a>> {
        self.units().find(|unit| unit.name().strip_suffix(".service") == Some(name))
    }

    pub fn runs(self, service: &str) -> bool {
        self.service(service).is_some_and(Unit::is_running)
    }

    pub fn active_swap_units(self) -> impl Iterator<Item = &'a str> {
        self.units().filter(|unit| unit.is_running()).map(Unit::name).filter(|name| name.ends_with(".swap"))
    }

    /// What the service's latest process wrote, without systemd's own lines.
    pub fn last_run_log(self, service: &str) -> String {
        if let Some(log) = self.last_run_in_file(service).filter(|_| !self.runs(service)) {
            return log;
        }
        let is_own = |line: &&str| {
            writer(line).is_some_and(|writer| !writer.starts_with("systemd[") && !writer.starts_with('('))
        };
        let journal = Section::journal_of(service).map_or("", |section| self.host.text(section));
        let lines: Vec<&str> = journal.lines().filter(is_own).collect();
        let latest = lines.last().and_then(|line| writer(line));
        let messages = lines.iter().filter(|line| writer(line) == latest).filter_map(|line| line.split_once("]: "));
        messages.map(|(_, message)| format!("{message}\n")).collect()
    }

    /// The files that `kubelet` and `containerd` log to under a supervisor, each with the program's name.
    pub fn log_files(self) -> Vec<(&'static str, &'a str)> {
        let headers = self.host.text(Section::LogFiles).lines();
        let paths = headers.filter_map(|line| line.strip_prefix("==> ")?.strip_suffix(" <=="));
        let with_program = |path: &'_ str| {
            ["kubelet", "containerd"].into_iter().find(|program| path.ends_with(&format!("/{program}.log")))
        };
        paths.filter(|path| path.starts_with('/')).filter_map(|path| Some((with_program(path)?, path))).collect()
    }

    /// `None` unless the program has written to its file lately.
    fn last_run_in_file(self, program: &str) -> Option<String> {
        let name = format!("/{program}.log");
        let (_, log) = split_files(self.host.text(Section::LogFiles))
            .into_iter()
            .find(|(path, log)| path.ends_with(&name) && !log.trim().is_empty())?;
        let latest = log.lines().rev().find_map(klog_process);
        let is_earlier = |line: &&str| {
            line.contains("msg=\"starting containerd\"") || klog_process(line).is_some_and(|pid| Some(pid) != latest)
        };
        let mut lines: Vec<&str> = log.lines().rev().take_while(|line| !is_earlier(line)).collect();
        lines.reverse();
        Some(lines.join("\n") + "\n")
    }

    pub fn ufw_is_active(self) -> bool {
        self.host.has_tool("ufw")
            && setting(self.host.file("/etc/ufw/ufw.conf").unwrap_or_default(), "ENABLED") == Some("yes")
    }

    pub fn cloud_init_is_running(self) -> bool {
        let failed = self.service("cloud-final").is_none_or(|unit| unit.is_crashing() || unit.is_masked());
        !failed
            && self.host.presence("/run/cloud-init/status.json").is_present()
            && self.host.presence("/run/cloud-init/result.json").is_absent()
    }
}

/// `kubelet[374]:` in a line of `journalctl -o short-unix`.
fn writer(line: &str) -> Option<&str> {
    line.split(' ').nth(2).filter(|word| word.ends_with("]:"))
}

/// `374` in `E0102 15:04:05.000000     374 run.go:72] ...`.
fn klog_process(line: &str) -> Option<u32> {
    line.strip_prefix(['I', 'W', 'E', 'F'])?.split_whitespace().nth(2)?.parse().ok()
}
