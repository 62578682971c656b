//! Kubespray, whose workers reach the API servers through a proxy on their own loopback.

use super::{Collector, Platform};
use crate::context::profile::Profile;

pub(super) static PLATFORM: Platform = Platform {
    profile: Profile {
        name: "Kubespray",
        api_proxy_manifests: &["/etc/kubernetes/manifests/nginx-proxy.yml", "/etc/kubernetes/manifests/haproxy.yml"],
        ..Profile::BLANK
    },
    collector: Some(Collector { prefix: "kubespray", functions: include_str!("kubespray.sh") }),
    ..Platform::BLANK
};
