//! Infers which network link a log line is about, from its port, URL or program.

use std::sync::LazyLock;

use joinctl_model::link::Link;
use joinctl_model::report::CauseFamily;
use regex::bytes::{RegexSet, RegexSetBuilder};

use crate::causes::{self, Cause};
use crate::platforms::{self, Logs};

const OWN_PORTS: [(Link, &str); 4] = [
    (Link::ReturnProxy, r":3714[01]\b|return.proxy"),
    (Link::Kubelet, r":10250\b"),
    (Link::EtcdPeer, r":2380\b"),
    (Link::EtcdClient, r":2379\b"),
];
const ADDRESSES: [(Link, &str); 6] = [
    (Link::Service, r"\b(10\.(96|43|233|100|0)|172\.(20|30))\.0\.1\]?:443\b|kubernetes\.default|to datastore"),
    (Link::Api, r":644[34]\b|/namespaces/|cluster-info|/api/v1/|/apis/"),
    (Link::Ssh, r"[^:\d]\d*\.[\w.-]+:22\b|port 22\b|\bssh\b"),
    (Link::Overlay, r":(179|4240|5473|6783|8472|4789)\b|\bbgp\b|vxlan"),
    (Link::Registry, r"/v2/|pull(ing)? ?image|registry|gcr\.io|docker\.io|quay\.io|ghcr\.io|pkg\.dev"),
    (
        Link::Packages,
        r"InRelease|repomd|Release\.key|\.(deb|rpm)\b|pkgs\.|packages\.|mirrorlist|\b(apt|yum|dnf)\b|Failed to fetch",
    ),
];
const WORDS: [(Link, &str); 3] = [
    (Link::EtcdPeer, r"rafthttp"),
    (Link::EtcdClient, r"\betcd"),
    (Link::Api, r"api.?server|/cacerts|connect to the server"),
];

/// The first that matches wins, so ports come before names. Platforms have their turn after each group.
fn patterns() -> Vec<(Link, &'static str)> {
    let of_platforms = |pick: fn(&Logs) -> &'static [&'static str]| {
        platforms::ALL.iter().flat_map(move |platform| pick(&platform.logs)).map(|regex| (Link::Agent, *regex))
    };
    let mut patterns = OWN_PORTS.to_vec();
    patterns.extend(of_platforms(|logs| logs.agent_addresses));
    patterns.extend(ADDRESSES);
    patterns.extend(of_platforms(|logs| logs.agent_words));
    patterns.extend(WORDS);
    patterns
}

static LINK_PATTERNS: LazyLock<Vec<(Link, &str)>> = LazyLock::new(patterns);
static SET: LazyLock<Option<RegexSet>> = LazyLock::new(|| {
    RegexSetBuilder::new(LINK_PATTERNS.iter().map(|(_, regex)| regex))
        .unicode(false)
        .case_insensitive(true)
        .build()
        .ok()
});

/// Whether the cause can break any link, so that the link must be inferred from the line.
pub fn applies_to(cause: &Cause) -> bool {
    matches!(CauseFamily::of(cause.name), Some(CauseFamily::Net | CauseFamily::Dns | CauseFamily::Tls))
        && cause.name != causes::dns::resolv_conf_missing::CAUSE.name
        && cause.name != causes::net::interface_missing::CAUSE.name
}

pub fn infer(text: &[u8]) -> Option<Link> {
    LINK_PATTERNS.get(SET.as_ref()?.matches(text).iter().next()?).map(|(link, _)| *link)
}
