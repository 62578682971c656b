//! The part of a platform's description that the context and the links need. `platforms` has the rest, and the list.

use std::net::IpAddr;

use joinctl_model::facts::cluster::Product;
use joinctl_model::facts::host::{EmbeddedKubelet, Host, Presence, Unit};

use super::{Agent, HostContext, Stage};

pub struct Profile {
    pub name: &'static str,
    pub programs: &'static [Program],
    /// Paths that show it on a host. The script finds out whether they exist.
    pub paths: &'static [&'static str],
    /// `Enrolling` or `OtherKind` for a host that it has taken over, given its own agents there. It is asked only
    /// about a host that has not joined.
    pub stage: fn(&Host, &[&Agent]) -> Option<Stage>,
    pub first_boot: Option<FirstBoot>,
    /// How the names start of its processes that rightly hold the kubelet's ports.
    pub port_holders: &'static [&'static str],
    /// The static pods that may be its proxy from a node to the API servers.
    pub api_proxy_manifests: &'static [&'static str],
    /// A word in the name of the DaemonSet through which API servers reach kubelets.
    pub tunnel_daemon_set: Option<&'static str>,
    pub products: &'static [Product],
    /// Saved facts have room for one platform's server only.
    pub server: Option<ManagementServer>,
}

impl Profile {
    pub const BLANK: Self = Self {
        name: "",
        programs: &[],
        paths: &[],
        stage: |_, _| None,
        first_boot: None,
        port_holders: &[],
        api_proxy_manifests: &[],
        tunnel_daemon_set: None,
        products: &[],
        server: None,
    };

    /// The programs that are systemd services. Their state is read, and `dump` saves their journals.
    pub fn units(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.programs.iter().filter(|program| !matches!(program.role, Role::PodAgent)).map(|program| program.name)
    }
}

#[derive(Debug)]
pub struct Program {
    /// Its unit, or what the platform's collector calls its pod.
    pub name: &'static str,
    pub role: Role,
}

#[derive(Clone, Copy, Debug)]
pub enum Role {
    /// A service that keeps in touch with the platform's server.
    Agent,
    /// The same, as a pod.
    PodAgent,
    /// An agent that runs the kubelet and containerd itself.
    Supervisor,
    /// A supervisor that runs an API server and a datastore too.
    ServerSupervisor,
    /// A service that holds the kubelet, and may hold an API server and a datastore.
    Kubelet(&'static EmbeddedKubelet),
    /// A service that runs once, to set the machine up.
    Setup,
}

impl Role {
    pub fn is_agent(self) -> bool {
        matches!(self, Self::Agent | Self::PodAgent) || self.is_supervisor()
    }

    pub fn is_supervisor(self) -> bool {
        matches!(self, Self::Supervisor | Self::ServerSupervisor)
    }

    pub fn runs_kubelet(self) -> bool {
        self.is_supervisor() || self.embedded_kubelet().is_some()
    }

    pub fn may_run_datastore(self) -> bool {
        matches!(self, Self::ServerSupervisor | Self::Kubelet(_))
    }

    pub fn embedded_kubelet(self) -> Option<&'static EmbeddedKubelet> {
        if let Self::Kubelet(kubelet) = self { Some(kubelet) } else { None }
    }
}

/// Work that a machine has to finish before its runtime and its kubelet may start.
pub struct FirstBoot {
    pub unit: &'static str,
    /// One of the profile's paths, which exists until the work is done.
    pub mark: &'static str,
    pub failure: fn(&Host) -> Option<FirstBootFailure<'_>>,
}

impl FirstBoot {
    pub fn presence(&self, host: &Host) -> Presence {
        if host.systemd().service(self.unit).is_some() { host.presence(self.mark) } else { Presence::Absent }
    }
}

pub enum FirstBootFailure<'a> {
    /// The unit retries for ever. `image` is a description, such as "the installer's image".
    Pull {
        unit: &'static str,
        image: &'static str,
        error: &'a str,
    },
    Unit {
        unit: Unit<'a>,
        last_error: Option<&'a str>,
    },
}

/// A platform's server that runs in a cluster of its own, and whose log shows the agents that it turns away.
pub struct ManagementServer {
    pub name: &'static str,
    pub namespace: &'static str,
    /// The server runs in a cluster that has this Deployment.
    pub deployment: &'static str,
    /// The label selector of its pods.
    pub selector: &'static str,
    /// What a bundle calls its log.
    pub log_file: &'static str,
    /// The programs that call it.
    pub agents: &'static [&'static str],
    /// Picks the lines of its log that `Probe::ServerLog` keeps.
    pub is_refusal: fn(&str) -> bool,
    /// The machines that those lines show calling for a deleted cluster.
    pub stale_callers: fn(&str) -> Vec<IpAddr>,
}

impl ManagementServer {
    pub fn is_called_by(&self, agent: &Agent) -> bool {
        self.agents.contains(&agent.program)
    }
}

impl<'a> HostContext<'a> {
    /// Of every platform, whether or not the host has them.
    pub(crate) fn platform_programs(&self) -> impl Iterator<Item = &'static Program> + use<> {
        self.profiles.iter().flat_map(|profile| profile.programs)
    }

    pub(crate) fn products(&self) -> Vec<Product> {
        self.profiles.iter().flat_map(|profile| profile.products).copied().collect()
    }

    pub(crate) fn management_server(&self) -> Option<&'static ManagementServer> {
        self.profiles.iter().find_map(|profile| profile.server.as_ref())
    }

    /// A first boot that is under way, or that is not known to have finished.
    pub(crate) fn pending_first_boot(&self) -> Option<(&'static FirstBoot, Presence)> {
        let host = self.host?;
        let boots = self.profiles.iter().filter_map(|profile| profile.first_boot.as_ref());
        boots.map(|boot| (boot, boot.presence(host))).find(|(_, presence)| presence.may_be_present())
    }

    /// The unit that runs the kubelet, unless a supervisor does.
    pub(crate) fn kubelet_unit(&self) -> Option<Unit<'a>> {
        let systemd = self.host?.systemd();
        let mut kubelets = self.platform_programs().filter_map(|program| program.role.embedded_kubelet());
        let embedded = kubelets.find_map(|kubelet| systemd.service(kubelet.unit));
        embedded.filter(|unit| unit.is_running()).or_else(|| systemd.service("kubelet")).or(embedded)
    }
}
