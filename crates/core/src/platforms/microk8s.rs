//! MicroK8s, which runs the kubelet, and on a server the API server too, inside kubelite.

use joinctl_model::facts::host::EmbeddedKubelet;

use super::Platform;
use crate::context::profile::{Profile, Program, Role};

pub(super) static PLATFORM: Platform = Platform {
    profile: Profile {
        name: "MicroK8s",
        programs: &[Program { name: KUBELITE.unit, role: Role::Kubelet(&KUBELITE) }],
        port_holders: &[KUBELITE.process],
        products: &[("MicroK8s", &["microk8s.io"])],
        ..Profile::BLANK
    },
    ..Platform::BLANK
};

const KUBELITE: EmbeddedKubelet = EmbeddedKubelet {
    unit: "snap.microk8s.daemon-kubelite",
    process: "kubelite",
    flags_file: "/var/snap/microk8s/current/args/kubelet",
    variables: "SNAP_DATA=/var/snap/microk8s/current SNAP_COMMON=/var/snap/microk8s/common",
};
