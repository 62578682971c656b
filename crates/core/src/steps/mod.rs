//! Builds the steps that set a host up. Plans and the fixes of causes are made of these.

pub(crate) mod egress;
pub mod files;
pub(crate) mod host_firewall;
pub(crate) mod join;
pub(crate) mod kernel;
pub(crate) mod kubelet_flags;
pub mod marks;
mod network_manager;
pub(crate) mod offline;
pub mod packages;
pub mod remote;
pub(crate) mod reset_files;
pub(crate) mod runtime;
mod setup;
pub(crate) mod support;
pub(crate) mod tunnel_client;
pub mod tunnel_ends;

pub(crate) use self::setup::NodeSetup;

pub(crate) const LIBRARY: &str = concat!(include_str!("library.sh"), "\n", include_str!("packages/keys.sh"));
