//! Installed packages, their repositories and the package manager's lock.

use super::{Host, Section};
use crate::formats::version::Version;
use crate::formats::{config_file, repos};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Package {
    pub version: Version,
    pub held: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct PackageLock {
    pub file: String,
    pub pid: String,
    pub program: String,
}

#[derive(Clone, Copy)]
pub struct Packages<'a> {
    pub(super) host: &'a Host,
}

impl<'a> Packages<'a> {
    fn row(self, start: &str) -> Option<&'a str> {
        self.host.text(Section::Packages).lines().find_map(|line| line.strip_prefix(start)?.strip_prefix(' '))
    }

    /// A package that is installed and configured.
    pub fn installed(self, name: &str) -> Option<Package> {
        let (version, state) = self.row(name)?.trim().split_once(' ')?;
        ["ii", "hi"].contains(&state).then_some(Package { version: Version::find_in(version)?, held: state == "hi" })
    }

    /// A package that dpkg began to install and did not finish.
    pub fn is_unfinished(self, name: &str) -> bool {
        self.row(name)
            .and_then(|row| row.split(' ').nth(1)?.chars().nth(1))
            .is_some_and(|state| "HUFWt".contains(state))
    }

    /// The version of the program on the PATH, however it got there.
    pub fn program_version(self, name: &str) -> Option<Version> {
        Version::find_in(self.row(&format!("binary {name}"))?)
    }

    /// The containerd that apt would install, when its lists say.
    pub fn containerd_candidate(self) -> Option<Version> {
        Version::find_in(self.row("candidate")?)
    }

    /// Whether the package manager has been told to leave IPv6 alone.
    pub fn installs_over_ipv4(self) -> bool {
        let by_apt = self.host.proxies().lines("apt").iter().any(|(name, value)| {
            name.eq_ignore_ascii_case("Acquire::ForceIPv4") && ["true", "yes", "1"].contains(value)
        });
        let by_dnf = config_file::setting(self.host.file("/etc/dnf/dnf.conf").unwrap_or_default(), "ip_resolve");
        by_apt || by_dnf.is_some_and(|family| family.ends_with('4'))
    }

    pub fn lock(self) -> Option<PackageLock> {
        let mut words = self
            .host
            .text(Section::PackageLocks)
            .lines()
            .find(|line| line.starts_with('/'))?
            .splitn(3, ' ')
            .map(str::to_owned);
        Some(PackageLock { file: words.next()?, pid: words.next()?, program: words.next()? })
    }

    pub fn sources(self) -> Vec<repos::Source> {
        let files = self.host.files_under("/etc/apt/sources.list").chain(self.host.files_under("/etc/yum.repos.d/"));
        files.flat_map(|(file, text)| repos::parse(file, text)).collect()
    }
}
