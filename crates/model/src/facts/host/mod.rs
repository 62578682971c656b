//! A host, as the text that `collect.sh` printed. The text is what is saved; it is parsed on the way in.

mod agents;
mod containerd;
pub mod etcd;
pub mod first_boot;
mod identity;
mod ip_output;
mod kernel;
mod kubeadm;
mod kubelet;
mod network;
mod output;
mod packages;
mod processes;
mod proxies;
mod resolver;
mod systemd;
mod tunnels;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use serde::{Deserialize, Serialize};

pub use self::agents::{Agent, AgentKind, Platforms};
pub use self::containerd::Containerd;
use self::etcd::Etcd;
pub use self::identity::Identity;
pub use self::kernel::{Disk, Kernel};
pub use self::kubeadm::{JoinAttempt, Kubeadm};
use self::kubelet::Summary;
pub use self::kubelet::credentials::Credentials;
pub use self::kubelet::{FIELDS as KUBELET_FIELDS_READ, FLAGS as KUBELET_FLAGS_READ, FileEdit, KUBELITE, Kubelet};
pub use self::network::{Interface, Listener, Network, TableRoute};
pub use self::output::Coverage;
pub use self::packages::{Package, PackageLock, Packages};
pub use self::processes::Process;
pub use self::proxies::Proxies;
pub use self::resolver::Resolver;
pub use self::systemd::{Systemd, Unit};
pub use self::tunnels::Tunnels;
use crate::firewall::{Dumps, Firewall};
use crate::formats::config_file::setting;
use crate::formats::os::Os;

pub const LOCK_FUNCTIONS: &str = include_str!("lock.sh");

#[derive(Clone, Copy)]
pub enum Scope {
    Host,
    /// The host, and the agents of other platforms on it.
    Platforms,
    /// The network, the firewall and etcd alone, and no file.
    Peer,
}

/// The script whose output `Host::from_output` reads.
pub fn script(scope: Scope, timeout_seconds: u64) -> String {
    let (scope, platforms) = match scope {
        Scope::Host => ("host", ""),
        Scope::Platforms => ("platforms", include_str!("platforms.sh")),
        Scope::Peer => ("peer", ""),
    };
    let parts = [LOCK_FUNCTIONS, etcd::FUNCTIONS, kubelet::FUNCTIONS, platforms, include_str!("collect.sh")];
    format!("scope={scope}\npatience={timeout_seconds}\n{}", parts.concat())
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Host {
    pub sections: BTreeMap<String, String>,
    pub files: BTreeMap<String, String>,
    /// Sections that hung or were cut short.
    pub unfinished: Vec<String>,
    /// Sections, or named parts of one, whose command failed, with the reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failed: BTreeMap<String, String>,
    #[serde(skip)]
    kubelet_summary: OnceLock<Option<Summary>>,
    #[serde(skip)]
    network: OnceLock<Network>,
    #[serde(skip)]
    firewall: OnceLock<Firewall>,
    #[serde(skip)]
    agents: OnceLock<Vec<Agent>>,
}

impl Host {
    pub fn section(&self, name: &str) -> &str {
        self.sections.get(name).map_or("", String::as_str)
    }

    pub fn file(&self, path: &str) -> Option<&str> {
        self.files.get(path).map(String::as_str)
    }

    /// A one-line file, trimmed.
    pub fn value(&self, path: &str) -> Option<&str> {
        self.file(path).map(str::trim).filter(|value| !value.is_empty())
    }

    pub fn files_under<'a>(&'a self, folder: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.files
            .iter()
            .filter(move |(path, _)| path.starts_with(folder))
            .map(|(path, text)| (path.as_str(), text.as_str()))
    }

    /// Whether one of the paths that the script lists exists.
    pub fn exists(&self, path: &str) -> bool {
        self.section("paths").lines().any(|line| line == path) || self.files.contains_key(path)
    }

    pub fn paths_under<'a>(&'a self, folder: &'a str) -> impl Iterator<Item = &'a str> {
        self.section("paths").lines().filter(move |line| line.starts_with(folder))
    }

    pub fn basic(&self, key: &str) -> Option<&str> {
        let value = self.section("basics").lines().find_map(|line| line.strip_prefix(key)?.strip_prefix('='))?;
        Some(value.trim()).filter(|value| !value.is_empty())
    }

    pub fn has_tool(&self, name: &str) -> bool {
        self.basic(&format!("tool_{name}")).is_some()
    }

    pub fn is_root(&self) -> bool {
        self.basic("uid") == Some("0")
    }

    pub fn clock(&self) -> Option<i64> {
        self.basic("now")?.parse().ok()
    }

    pub fn network(&self) -> &Network {
        self.network.get_or_init(|| Network::parse(self.section("network")))
    }

    pub fn firewall(&self) -> &Firewall {
        self.firewall.get_or_init(|| {
            let firewall = Firewall::parse(&Dumps {
                nft_json: self.section("nft_json"),
                nft_text: self.section("nft_text"),
                iptables_nft: self.section("iptables_nft"),
                ip6tables_nft: self.section("ip6tables_nft"),
                iptables_legacy: self.section("iptables_legacy"),
                ip6tables_legacy: self.section("ip6tables_legacy"),
            });
            match self.unread_firewall_dump() {
                Some(program) => firewall.with_unread(program),
                None => firewall,
            }
        })
    }

    /// The program that failed to list rules which no other listed either.
    fn unread_firewall_dump(&self) -> Option<&'static str> {
        // nft's JSON holds the rules of iptables-nft too. Its text shows whether there are others.
        let lacks_json = self.section("nft_json").trim().is_empty();
        let dumps = [
            ("nft_text", "nft", lacks_json),
            ("iptables_nft", "iptables-nft-save", lacks_json),
            ("ip6tables_nft", "ip6tables-nft-save", lacks_json),
            ("iptables_legacy", "iptables-legacy-save", true),
            ("ip6tables_legacy", "ip6tables-legacy-save", true),
        ];
        let unread = dumps.into_iter().find(|(section, _, is_needed)| *is_needed && self.is_unknown(section));
        unread.map(|(_, program, _)| program)
    }

    /// The last run of joinctl to take this host's lock, and whether it still holds it.
    pub fn lock(&self) -> (&str, bool) {
        let (state, run) = self.section("lock").trim().split_once(' ').unwrap_or(("free", "none"));
        (run, state == "held")
    }

    pub fn identity(&self) -> Identity<'_> {
        Identity { host: self }
    }

    pub fn coverage(&self) -> Coverage<'_> {
        Coverage { host: self }
    }

    pub fn kernel(&self) -> Kernel<'_> {
        Kernel { host: self }
    }

    pub fn systemd(&self) -> Systemd<'_> {
        Systemd { host: self }
    }

    pub fn packages(&self) -> Packages<'_> {
        Packages { host: self }
    }

    pub fn containerd(&self) -> Containerd<'_> {
        Containerd { host: self }
    }

    pub fn kubelet(&self) -> Kubelet<'_> {
        Kubelet { host: self }
    }

    pub fn kubeadm(&self) -> Kubeadm<'_> {
        Kubeadm { host: self }
    }

    pub fn etcd(&self) -> Etcd<'_> {
        Etcd { host: self }
    }

    pub fn proxies(&self) -> Proxies<'_> {
        Proxies { host: self }
    }

    pub fn resolver(&self) -> Resolver<'_> {
        Resolver { host: self }
    }

    pub fn tunnels(&self) -> Tunnels<'_> {
        Tunnels { host: self }
    }

    pub fn platforms(&self) -> Platforms<'_> {
        Platforms { host: self }
    }

    pub fn os(&self) -> Os {
        let field = |key| setting(self.file("/etc/os-release").unwrap_or_default(), key).unwrap_or("unknown");
        Os::new(field("ID"), field("VERSION_ID"))
    }
}
