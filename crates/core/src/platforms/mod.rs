//! What other platforms add to a node. A platform is one file here, with its collector beside it, and one line in `ALL`.

pub mod capi;
pub mod cloud_controllers;
mod cyclecloud;
mod descriptor;
pub(crate) mod konnectivity;
mod kubespray;
pub(crate) mod links;
#[cfg(test)]
mod made_up;
mod microk8s;
mod openshift;
pub(crate) mod rancher;
pub(crate) mod vantage;

use std::sync::LazyLock;

use joinctl_model::facts::Facts;

pub use self::descriptor::{Collector, File, LinkHooks, LogFolders, Logs, Platform};
use crate::context::HostContext;
use crate::context::profile::{ManagementServer, Profile};

pub static ALL: &[&Platform] = &[
    &capi::PLATFORM,
    &cyclecloud::PLATFORM,
    &kubespray::PLATFORM,
    &rancher::PLATFORM,
    &konnectivity::PLATFORM,
    &microk8s::PLATFORM,
    &openshift::PLATFORM,
    #[cfg(test)]
    &made_up::PLATFORM,
];

/// The server to look for in a cluster. `Cluster::runs_management_server` and `Probe::ServerLog` are about it.
pub fn management_server() -> Option<&'static ManagementServer> {
    ALL.iter().find_map(|platform| platform.profile.server.as_ref())
}

impl<'a> HostContext<'a> {
    pub fn new(facts: &'a Facts) -> Self {
        static PROFILES: LazyLock<Vec<&Profile>> =
            LazyLock::new(|| ALL.iter().map(|platform| &platform.profile).collect());
        Self::with_profiles(facts, &PROFILES)
    }
}
