//! Which container runtime the kubelet uses, and its settings.

use joinctl_model::facts::host::Host;
use joinctl_model::formats::containerd::ContainerdSettings;

use super::{HostContext, kubelet_settings};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Containerd,
    Crio,
}

impl Runtime {
    pub fn service(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::Crio => "crio",
        }
    }
}

/// The runtime that its kubelet, a systemd service, talks to. `None` for any other, such as cri-dockerd.
pub fn in_use(context: &HostContext) -> Option<Runtime> {
    let host = context.host.filter(|_| context.kubelet_unit().is_some_and(|unit| unit.name() == "kubelet.service"))?;
    let endpoint = kubelet_settings::get(context, "container-runtime-endpoint", "containerRuntimeEndpoint");
    match endpoint.filter(|endpoint| !endpoint.is_empty()) {
        Some(endpoint) if endpoint.ends_with("/run/containerd/containerd.sock") => Some(Runtime::Containerd),
        Some(endpoint) => endpoint.ends_with("/crio.sock").then_some(Runtime::Crio),
        None if host.presence("/run/cri-dockerd.sock").may_be_present() => None,
        None => {
            // The one that is installed. Of two, the one that runs or is meant to.
            let standing = |name| host.systemd().service(name).map(|unit| (unit.is_running(), unit.is_enabled()));
            let is_crio = host.systemd().runs("crio") || standing("crio") > standing("containerd");
            Some(if is_crio { Runtime::Crio } else { Runtime::Containerd })
        }
    }
}

pub fn is_containerd(context: &HostContext) -> bool {
    in_use(context) == Some(Runtime::Containerd)
}

/// The host, once it is meant to be set up, with containerd installed and in use.
pub fn containerd_host<'a>(context: &HostContext<'a>) -> Option<&'a Host> {
    context.set_up_host().filter(|host| is_containerd(context) && host.has_tool("containerd"))
}

pub fn containerd_settings<'c>(context: &'c HostContext) -> Option<&'c Result<ContainerdSettings, String>> {
    context.containerd.get_or_init(|| context.host?.containerd().settings()).as_ref()
}
