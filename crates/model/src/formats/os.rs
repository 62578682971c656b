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

    /// The supported release that an image's name or description speaks of.
    pub fn of_image(text: &str) -> Option<Self> {
        let text = text.to_lowercase().replace("red hat enterprise linux", "rhel").replace("alma linux", "almalinux");
        let words: Vec<&str> = text.split(|c: char| !c.is_ascii_alphabetic()).collect();
        if let Some((id, release, ..)) = APT_RELEASES.iter().find(|(_, _, code_name, _)| words.contains(code_name)) {
            return Some(Self::new(id, release));
        }
        ["ubuntu", "debian"].iter().chain(&DNF_IDS).find_map(|id| {
            text.match_indices(id).find_map(|(at, _)| {
                let mut numbers = text[at..].split(|c: char| !c.is_ascii_digit()).filter(|part| !part.is_empty());
                let release = match (*id, numbers.next()?) {
                    ("ubuntu", both) if both.len() == 4 => format!("{}.{}", &both[..2], &both[2..]),
                    ("ubuntu", year) => format!("{year}.{}", numbers.next()?),
                    (_, major) => major.to_owned(),
                };
                Some(Self::new(id, &release)).filter(|os| os.family().is_some())
            })
        })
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

impl serde::Serialize for Os {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Os {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_is_known_by_its_name() {
        for (name, os) in [
            ("debian-13", "debian-13"),
            ("Debian:debian-12:12-gen2:latest", "debian-12"),
            ("Ubuntu 24.04 LTS", "ubuntu-24.04"),
            ("ubuntu2204-minimal", "ubuntu-22.04"),
            ("Canonical:ubuntu-24_04-lts:server:latest", "ubuntu-24.04"),
            ("ubuntu/images/hvm-ssd-gp3/ubuntu-noble-24.04-amd64-server-20250115", "ubuntu-24.04"),
            ("Rocky-9-EC2-Base-9.5-20241118.0.x86_64", "rocky-9"),
            ("CentOS-Stream-GenericCloud-10", "centos-10"),
            ("Red Hat Enterprise Linux 9.4", "rhel-9"),
        ] {
            assert_eq!(Os::of_image(name).map(|os| os.to_string()).as_deref(), Some(os), "{name}");
        }
        for name in ["golden-image-13", "ubuntu-20.04", "debian-11-2024-12", "ubuntu", "Fedora 40"] {
            assert_eq!(Os::of_image(name), None, "{name}");
        }
    }
}
