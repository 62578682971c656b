//! A Linux distribution, and the releases that `add` supports.

use std::fmt;
use std::str::FromStr;

use super::version::Version;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Os {
    pub id: String,
    /// `24.04`, or the major version alone outside Ubuntu.
    pub release: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Family {
    Apt,
    Dnf,
}

/// The id, the release, its code name, and the oldest containerd that its mirrors have.
const APT_RELEASES: [(&str, &str, &str, Version); 5] = [
    ("ubuntu", "22.04", "jammy", Version::new(1, 7, 0)),
    ("ubuntu", "24.04", "noble", Version::new(1, 7, 0)),
    ("ubuntu", "26.04", "resolute", Version::new(2, 2, 0)),
    ("debian", "12", "bookworm", Version::new(1, 6, 0)),
    ("debian", "13", "trixie", Version::new(1, 7, 0)),
];
const DNF_IDS: [&str; 4] = ["rhel", "rocky", "almalinux", "centos"];
const DNF_RELEASES: [&str; 2] = ["9", "10"];

impl Os {
    pub const SUPPORTED: &str =
        "Ubuntu 22.04, 24.04 and 26.04, Debian 12 and 13, and RHEL, Rocky, AlmaLinux and CentOS Stream 9 and 10";

    pub fn new(id: &str, version: &str) -> Self {
        let id = id.to_lowercase();
        let release = if id == "ubuntu" { version } else { version.split('.').next().unwrap_or(version) };
        Self { id, release: release.to_owned() }
    }

    fn apt_release(&self) -> Option<(&'static str, Version)> {
        let known = APT_RELEASES.iter().find(|(id, release, ..)| *id == self.id && *release == self.release);
        known.map(|&(_, _, code_name, containerd)| (code_name, containerd))
    }

    /// `None` for a release that `add` does not support.
    pub fn family(&self) -> Option<Family> {
        let is_dnf = DNF_IDS.contains(&self.id.as_str()) && DNF_RELEASES.contains(&self.release.as_str());
        self.apt_release().map(|_| Family::Apt).or(is_dnf.then_some(Family::Dnf))
    }

    pub fn code_name(&self) -> Option<&'static str> {
        self.apt_release().map(|(code_name, _)| code_name)
    }

    pub fn own_containerd(&self) -> Option<Version> {
        self.apt_release().map(|(_, containerd)| containerd)
    }
}

impl fmt::Display for Os {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.id, self.release)
    }
}

impl FromStr for Os {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let os = name.split_once('-').map(|(id, version)| Self::new(id, version));
        os.filter(|os| os.family().is_some()).ok_or_else(|| {
            let apt = APT_RELEASES.iter().map(|(id, release, ..)| format!("{id}-{release}"));
            let dnf = DNF_IDS.iter().flat_map(|id| DNF_RELEASES.map(|release| format!("{id}-{release}")));
            format!("choose one of {}", apt.chain(dnf).collect::<Vec<_>>().join(", "))
        })
    }
}
