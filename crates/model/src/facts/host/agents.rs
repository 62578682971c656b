//! The agents of other platforms, as `platforms.sh` describes them.

use std::net::SocketAddr;

use url::Url;

use super::Host;
use super::output::{field, pem_field};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AgentKind {
    Jetpack,
    K3s,
    Rke2,
    Rancher,
    Konnectivity,
}

const AGENTS: [(&str, AgentKind); 8] = [
    ("jetpackd", AgentKind::Jetpack),
    ("k3s", AgentKind::K3s),
    ("k3s-agent", AgentKind::K3s),
    ("rke2-agent", AgentKind::Rke2),
    ("rke2-server", AgentKind::Rke2),
    ("rancher-system-agent", AgentKind::Rancher),
    ("cattle-cluster-agent", AgentKind::Rancher),
    ("konnectivity-agent", AgentKind::Konnectivity),
];

#[derive(Clone, Debug)]
pub struct Agent {
    pub kind: AgentKind,
    /// Its unit, or its pod.
    pub program: &'static str,
    pub server: Option<Url>,
    /// The first hex digits of the SHA-256 that it was told the server's CA has.
    pub pin: Option<String>,
    /// PEM.
    pub ca: Option<String>,
    pub major_version: Option<u32>,
    /// The name that k3s or RKE2 registers under.
    pub node_name: Option<String>,
    pub log: String,
}

impl Agent {
    fn parse(text: &str) -> Option<Self> {
        let (program, kind) = AGENTS.into_iter().find(|(name, _)| text.lines().next() == Some(name))?;
        let server = field(text, "server").and_then(|url| Url::parse(url).ok());
        Some(Self {
            kind,
            program,
            server: server.filter(|url| url.host().is_some()),
            pin: field(text, "pin").filter(|pin| pin.chars().all(|c| c.is_ascii_hexdigit())).map(str::to_owned),
            ca: pem_field(text, "certificate-authority-data"),
            major_version: field(text, "version").and_then(|version| version.split('.').next()?.parse().ok()),
            node_name: field(text, "node-name").map(str::to_lowercase),
            log: text.lines().filter_map(|line| line.strip_prefix("log: ")).map(|line| format!("{line}\n")).collect(),
        })
    }

    pub fn is_pod(&self) -> bool {
        self.kind == AgentKind::Konnectivity || self.program == "cattle-cluster-agent"
    }

    /// The last line of its log that holds any of these words.
    pub fn last_log_line(&self, words: &[&str]) -> Option<&str> {
        self.log.lines().rfind(|line| words.iter().any(|word| line.contains(word)))
    }
}

#[derive(Clone, Copy)]
pub struct Platforms<'a> {
    pub(super) host: &'a Host,
}

impl<'a> Platforms<'a> {
    pub fn agents(self) -> &'a [Agent] {
        self.host.agents.get_or_init(|| {
            format!("\n{}", self.host.section("agents")).split("\nagent: ").skip(1).filter_map(Agent::parse).collect()
        })
    }

    pub fn agent(self, kind: AgentKind) -> Option<&'a Agent> {
        self.agents().iter().find(|agent| agent.kind == kind)
    }

    /// The agent of k3s or RKE2, which runs the kubelet and containerd itself.
    pub fn supervisor(self) -> Option<&'a Agent> {
        self.agents().iter().find(|agent| matches!(agent.kind, AgentKind::K3s | AgentKind::Rke2))
    }

    /// What the node's own proxy for the API server leads to.
    pub fn api_upstreams(self) -> Vec<SocketAddr> {
        self.host.section("api_proxy").lines().filter_map(|line| line.trim().parse().ok()).take(5).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_log_line_never_passes_for_a_setting(line in "(agent: k3s|server: https://b|pin: 12|é| ){1,4}") {
            let mut host = Host::default();
            host.sections.insert("agents".to_owned(), format!("agent: rke2-agent\nlog: {line}\nagent: other\nserver: https://c\n"));
            let [agent] = host.platforms().agents() else { panic!() };
            prop_assert_eq!((&agent.server, &agent.pin, &agent.log), (&None, &None, &format!("{line}\n")));
        }
    }
}
