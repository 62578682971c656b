//! How a finding refers to causes. The catalogue itself is in `joinctl-core`.

use std::fmt;

use crate::link::Link;

/// An entry of the catalogue. Referring to the entry, and not to its name, lets the compiler check the reference.
pub trait NamedCause: Sync {
    /// `family.name`
    fn name(&self) -> &'static str;
}

impl fmt::Debug for dyn NamedCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl PartialEq for dyn NamedCause {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

/// The blockers that account for a symptom.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Root {
    Cause(&'static dyn NamedCause),
    Family(CauseFamily),
    /// Whatever breaks this link.
    Link(Link),
    /// Any that is not about the operator's own SSH connection.
    Any,
    /// The same, but not one that is itself only a sign of some unknown fault.
    AnyCause,
}

/// The part of a cause's name before the dot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CauseFamily {
    Agent,
    Boot,
    Cloud,
    Cluster,
    Cni,
    Dns,
    Drain,
    Etcd,
    Gpu,
    Host,
    Identity,
    Installer,
    Join,
    Kubelet,
    Machine,
    Net,
    Node,
    Packages,
    Runtime,
    Service,
    Ssh,
    Tls,
    Tunnel,
}

impl CauseFamily {
    /// `None` for a name that this release does not know.
    pub fn of(cause: &str) -> Option<Self> {
        Some(match cause.split_once('.')?.0 {
            "agent" => Self::Agent,
            "boot" => Self::Boot,
            "cloud" => Self::Cloud,
            "cluster" => Self::Cluster,
            "cni" => Self::Cni,
            "dns" => Self::Dns,
            "drain" => Self::Drain,
            "etcd" => Self::Etcd,
            "gpu" => Self::Gpu,
            "host" => Self::Host,
            "identity" => Self::Identity,
            "installer" => Self::Installer,
            "join" => Self::Join,
            "kubelet" => Self::Kubelet,
            "machine" => Self::Machine,
            "net" => Self::Net,
            "node" => Self::Node,
            "packages" => Self::Packages,
            "runtime" => Self::Runtime,
            "service" => Self::Service,
            "ssh" => Self::Ssh,
            "tls" => Self::Tls,
            "tunnel" => Self::Tunnel,
            _ => return None,
        })
    }
}
