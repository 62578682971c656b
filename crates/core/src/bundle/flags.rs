//! The command lines of the kubelet and kubeadm. Every flag keeps its name, and only a listed one its value.

use std::sync::LazyLock;

use joinctl_model::facts::host::KUBELET_FLAGS_READ;
use joinctl_model::redact::PLACEHOLDER;
use regex::Regex;

use super::{is_listed, pattern, urls};

/// Besides those that the rules read of the kubelet.
const FLAGS: &str = "
    anonymous-auth apiserver-advertise-address apiserver-bind-port authorization-mode cert-dir cgroup-root
    cgroups-per-qos client-ca-file cluster-dns cluster-domain container-runtime control-plane cri-socket
    discovery-token-ca-cert-hash enforce-node-allocatable eviction-hard eviction-soft feature-gates healthz-bind-address
    ignore-preflight-errors image-service-endpoint kubelet-cgroups max-pods network-plugin node-labels node-name
    pod-infra-container-image pod-manifest-path provider-id read-only-port register-node register-with-taints
    rotate-certificates runtime-cgroups tls-cert-file tls-private-key-file v";
const SUBCOMMANDS: &str = "join init reset upgrade phase node apply kubelet kubeadm";

static FLAG: LazyLock<Regex> = LazyLock::new(|| pattern(r"^--([a-z][a-z0-9_-]*)(?:=(.*))?$"));
static ENDPOINT: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:[A-Za-z0-9.-]+|\[[0-9a-fA-F:]+\]):[0-9]{1,5}$"));

pub fn keeps_value(flag: &str) -> bool {
    let flag = flag.replace('_', "-");
    KUBELET_FLAGS_READ.contains(&flag.as_str()) || is_listed(FLAGS, &flag)
}

/// A program and its arguments.
pub fn command(line: &str) -> String {
    match line.split_once(' ') {
        Some((program, rest)) => format!("{program} {}", arguments(rest)),
        None => line.to_owned(),
    }
}

pub fn arguments(line: &str) -> String {
    let mut kept: Vec<String> = Vec::new();
    // The flag before this word, if that had no value of its own.
    let mut open_flag = None;
    for word in line.split_whitespace().map(|word| word.trim_matches(['"', '\''])) {
        let flag = FLAG.captures(word).and_then(|parts| Some((parts.get(1)?.as_str(), parts.get(2))));
        let is_plain = is_listed(SUBCOMMANDS, word) || ENDPOINT.is_match(word);
        kept.push(match flag {
            Some((name, Some(_))) if !keeps_value(name) => format!("--{name}={PLACEHOLDER}"),
            Some(_) => urls::all_public(word).into_owned(),
            None if is_plain || open_flag.is_some_and(keeps_value) => urls::all_public(word).into_owned(),
            None => PLACEHOLDER.to_owned(),
        });
        open_flag = flag.filter(|(_, value)| value.is_none()).map(|(name, _)| name);
    }
    kept.dedup_by(|next, last| next == PLACEHOLDER && last.ends_with(PLACEHOLDER));
    kept.join(" ")
}
