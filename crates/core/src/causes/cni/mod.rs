pub mod ip_exhausted;
pub mod no_pod_cidr;
pub mod not_configured;
pub mod plugin_missing;
