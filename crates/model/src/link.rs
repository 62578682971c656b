//! The connections that a node needs, by name.

use serde::{Deserialize, Serialize};

/// In the order in which a fault that cuts several links is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Link {
    Ssh,
    Api,
    Kubelet,
    Overlay,
    Service,
    Dns,
    Packages,
    Registry,
    EtcdClient,
    EtcdPeer,
    ReturnProxy,
    Agent,
    /// One that `--link` adds.
    #[serde(untagged)]
    Named(LinkName),
}

pub type LinkName = arrayvec::ArrayString<40>;

impl Link {
    /// As in the JSON.
    pub fn name(&self) -> &str {
        match self {
            Self::Ssh => "ssh",
            Self::Api => "api",
            Self::Kubelet => "kubelet",
            Self::Overlay => "overlay",
            Self::Service => "service",
            Self::Dns => "dns",
            Self::Packages => "packages",
            Self::Registry => "registry",
            Self::EtcdClient => "etcd-client",
            Self::EtcdPeer => "etcd-peer",
            Self::ReturnProxy => "return-proxy",
            Self::Agent => "agent",
            Self::Named(name) => name,
        }
    }
}
