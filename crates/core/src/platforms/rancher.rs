//! Rancher, and k3s and RKE2, whose agents reach their servers in the same way as Rancher's.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use joinctl_model::facts::cluster::Node;
use joinctl_model::facts::host::Host;
use joinctl_model::facts::link_probe::Trust;
use joinctl_model::formats::certs;
use joinctl_model::link::Link;
use url::Url;

use super::{Collector, LinkHooks, Logs, Platform};
use crate::context::profile::{ManagementServer, Profile, Program, Role};
use crate::context::{Agent, HostContext, Stage, kubelet_health};
use crate::links::checks::{self, Check, Expect, check};
use crate::links::outcome::{self, ProbeError};
use crate::links::{BrokenLink, LinkFault, Links, outbound};
use crate::pattern::Pattern;

pub(super) static PLATFORM: Platform = Platform {
    profile: Profile {
        name: NAME,
        programs: &[
            Program { name: "k3s", role: Role::ServerSupervisor },
            Program { name: "k3s-agent", role: Role::Supervisor },
            Program { name: "rke2-agent", role: Role::Supervisor },
            Program { name: "rke2-server", role: Role::ServerSupervisor },
            Program { name: SYSTEM_AGENT, role: Role::Agent },
            Program { name: CLUSTER_AGENT, role: Role::PodAgent },
        ],
        stage: |_, agents| agents.iter().any(|agent| !agent.is_pod()).then_some(Stage::Enrolling),
        port_holders: &["k3s", "rke2"],
        products: &[("RKE2", &["+rke2"]), ("k3s", &["+k3s", "k3s.io/"])],
        server: Some(SERVER),
        ..Profile::BLANK
    },
    collector: Some(Collector { prefix: "rancher", functions: include_str!("rancher.sh") }),
    links: LinkHooks { checks: agent_checks, refine, ..LinkHooks::BLANK },
    logs: Logs {
        patterns: PATTERNS,
        registered: &["k3s (agent )?is up and running|rke2 (agent )?is up and running"],
        agent_addresses: &[r":9345\b|/v3/connect"],
        agent_words: &["rancher|cattle"],
    },
    url_words: &["cacerts", "k3s", "rke2"],
    owns_lease: |lease| lease.name.starts_with("k3s-") || lease.name.starts_with("rke2-"),
    ..Platform::BLANK
};

const NAME: &str = "Rancher";
const SYSTEM_AGENT: &str = "rancher-system-agent";
const CLUSTER_AGENT: &str = "cattle-cluster-agent";
const SERVER: ManagementServer = ManagementServer {
    name: NAME,
    namespace: "cattle-system",
    deployment: "rancher",
    selector: "app=rancher",
    log_file: "rancher.log",
    agents: &[SYSTEM_AGENT, CLUSTER_AGENT],
    is_refusal,
    stale_callers,
};
const MAX_CALLERS: usize = 20;
/// What a server says when a request reaches it without its upgrade headers.
const STRIPPED: [&str; 2] = ["not using the websocket protocol", "Error during upgrade"];

/// A k3s or RKE2 agent dials through its own balancer, which hides the real error.
const CA_DOWNLOAD: Pattern = Pattern::shared(r"failed to get CA certs").symptom();

/// Rancher refused an agent's websocket, or something between them did.
const TUNNEL_HANDSHAKE: Pattern =
    Pattern::shared(r"websocket: bad handshake|tunnel request from .*401: failed authentication")
        .on(Link::Agent)
        .symptom();

/// Rancher waits for a node's components.
const PROBES_PENDING: Pattern = Pattern::shared(concat!(
    r"waiting for probes: |waiting for cluster agent to connect|waiting for agent to check in",
    r"|Waiting for node to register|Waiting to register with Kubernetes|/ping is not accessible",
    r"|000 received while "
))
.symptom();

/// k3s and RKE2 know this name with another password.
const NODE_PASSWORD_REJECTED: Pattern = Pattern::shared(concat!(
    r"Node password rejected|Node password validation failed",
    r"|unable to verify (password|hash) for node"
));

/// systemd saw k3s, RKE2 or k0s fail, and the reason is in its journal.
const AGENT_UNIT_FAILS: Pattern = Pattern::shared(concat!(
    r"Job for (k3s|rke2|k0s)\S*\.service failed",
    r"|Failed to start (Lightweight Kubernetes|Rancher Kubernetes Engine)"
))
.symptom();

const PATTERNS: &[(&str, Pattern)] = &[
    ("net.filtered", CA_DOWNLOAD.odds(34)),
    ("net.host-firewall", CA_DOWNLOAD.odds(31)),
    ("net.refused", CA_DOWNLOAD.odds(20)),
    ("identity.cluster-gone", TUNNEL_HANDSHAKE.odds(40)),
    ("identity.token-invalid", TUNNEL_HANDSHAKE.odds(25)),
    ("net.proxy", TUNNEL_HANDSHAKE.odds(32)),
    ("dns.name-unknown", PROBES_PENDING.odds(24)),
    ("net.filtered", PROBES_PENDING.odds(30)),
    ("tls.ca-mismatch", PROBES_PENDING.odds(26)),
    ("tls.cert-expired", PROBES_PENDING.odds(15)),
    ("identity.duplicate-name", NODE_PASSWORD_REJECTED.odds(45)),
    ("identity.stale-node-password", NODE_PASSWORD_REJECTED.odds(82)),
    ("host.cgroup", AGENT_UNIT_FAILS.odds(13)),
    ("identity.token-invalid", AGENT_UNIT_FAILS.odds(12)),
    ("net.filtered", AGENT_UNIT_FAILS.odds(11)),
    ("cloud.controller-conflict", Pattern::new(78, r"(error|failed|unable|invalid).*\b(k3s|rke2)://\w")),
    ("host.noexec", Pattern::new(30, r#"exec: "k3s-\w+": executable file not found"#)),
    ("host.tool-missing", Pattern::new(70, r"Failed to find the (k3s|rke2)-selinux policy")),
    ("identity.token-invalid", Pattern::new(74, r"/v1-(k3s|rke2)/\S+ 401 Unauthorized")),
    ("identity.token-invalid", Pattern::new(74, r"401 (received )?while downloading Rancher connection info")),
    ("identity.token-invalid", Pattern::new(45, r"/v1-(k3s|rke2)/server-bootstrap: (500|401|403)")),
    ("net.wrong-service", Pattern::new(58, r"/v1-(k3s|rke2)/\S+:? 404 Not Found")),
    ("net.wrong-service", Pattern::new(62, r":644[34]/cacerts: 40[13]|/v1-rke2/\S+ 404").on(Link::Agent)),
    ("tls.ca-mismatch", Pattern::new(95, r"CATTLE_CA_CHECKSUM.*(no CA certificate|does not match)")),
];

/// Whether it calls Rancher itself, and not a server of k3s or RKE2.
pub(crate) fn is_ranchers(agent: &Agent) -> bool {
    SERVER.is_called_by(agent)
}

pub(crate) fn is_rke2(agent: &Agent) -> bool {
    agent.program.starts_with("rke2-")
}

/// k3s and RKE2 bring a tunnel of their own, in the agent's process.
pub(crate) fn has_built_in_tunnel(node: &Node) -> bool {
    node.kubelet_version.contains("+k3s") || node.kubelet_version.contains("+rke2")
}

fn agent_checks(context: &HostContext, host: &Host) -> Vec<Check> {
    let agents = context.agents.iter().filter(|agent| agent.platform == NAME);
    agents.filter_map(|agent| Some(checks_of(context, host, agent, agent.server.as_ref()?))).flatten().collect()
}

fn refine(context: &HostContext, _: &Host, check: &Check, earlier: &Links, found: &mut Links) {
    let Some(agent) = context.agent(check.program) else { return };
    if found.broken.is_empty() {
        found.broken.extend(fault_despite_reply(context, agent, check));
    }
    for broken in &mut found.broken {
        match context.last_leg(&check.probe()).and_then(|leg| outcome::of_leg(check, leg)) {
            Some(ProbeError::Status(reply)) if check.expect == Expect::Upgrade => {
                broken.add_evidence(&context.name, "the same server answers a plain HTTP request");
                broken.kind =
                    LinkFault::UpgradeLost { certain: STRIPPED.iter().any(|words| reply.body_start.contains(words)) };
            }
            Some(ProbeError::Stream(_)) if check.expect == Expect::Upgrade => {
                broken.kind = LinkFault::UpgradeLost { certain: false }
            }
            Some(ProbeError::Status(_)) if is_rke2(agent) && broken.port.ends_with(" 6443") => {
                broken.add_evidence(
                    &context.name,
                    "RKE2 registers nodes on port 9345, and 6443 is the API server's port",
                );
            }
            _ => {}
        }
        broken.blocks &= !kubelet_health::works_as_a_node(context);
        broken.blocks &= !(earlier.works(Link::Api) && has_other_servers(context, agent));
    }
}

/// As the agents do: fetch the CA unverified, and go on with the CA that they would then trust.
fn checks_of(context: &HostContext, host: &Host, agent: &Agent, server: &Url) -> Vec<Check> {
    let what = if is_ranchers(agent) { "Rancher" } else { "its server" };
    let to = |path: &str, trust, expect| {
        let url = format!("{}{path}", server.origin().ascii_serialization());
        let mut check = Check { what, ..check(context, host, Link::Agent, agent.program, url, expect) };
        check.link_probe.trust = trust;
        check.link_probe.upgrades = expect == Expect::Upgrade;
        check
    };
    let fetch = Check { verifies: false, ..to("/cacerts", Trust::System, Expect::Agent) };
    let mut checks = vec![fetch.clone()];
    if is_rke2(agent) && context.stage != Stage::Joined && server.port() == Some(9345) {
        let api = check(context, host, Link::Api, agent.program, checks::tcp_url(server, 6443), Expect::Open);
        checks.push(Check { what: "the API server", ..api });
    }
    let Some(served) = checks::reply(context, &fetch).map(|reply| reply.certificates.clone()) else { return checks };
    let takes_served = !is_ranchers(agent) || agent.pin.is_some();
    let ping = |trust| to("/ping", trust, Expect::Agent);
    let ca = agent.ca.clone().or(served.filter(|_| takes_served));
    let own = ping(ca.filter(|_| !uses_system_roots(context, agent, &fetch)).map_or(Trust::System, Trust::Pem));
    // The tunnel is the cluster agent's. The system agent makes only plain requests.
    if is_ranchers(agent) && agent.is_pod() && checks::reply(context, &own).is_some() {
        checks.push(to("/v3/connect", own.link_probe.trust.clone(), Expect::Upgrade));
    }
    checks.push(own);
    checks
}

/// Where the system's roots vouch for the server, the agents need no CA of their own. Rancher's can be set to insist on
/// it, and then their logs say so.
fn uses_system_roots(context: &HostContext, agent: &Agent, fetch: &Check) -> bool {
    let attempt = context.last_leg(&fetch.probe()).and_then(outcome::decisive);
    let is_trusted = attempt.is_some_and(|attempt| matches!(&attempt.tls, Some(Ok(tls)) if tls.trusted == Some(true)));
    let last_try = agent.last_log_line(&["certificate signed by unknown authority", "Connected to proxy"]);
    let insists = last_try.is_some_and(|line| line.contains("x509") && !line.contains("removing CA data"));
    is_trusted && !(is_ranchers(agent) && insists)
}

/// Once joined, k3s and RKE2 use every server that they have heard of, so the one in their config may have been retired.
fn has_other_servers(context: &HostContext, agent: &Agent) -> bool {
    let lacks_tunnel =
        context.live_node().is_some_and(|node| context.has_ready_node() && kubelet_health::fails(context, &node.name));
    agent.role.is_supervisor() && context.stage == Stage::Joined && !lacks_tunnel
}

/// What is wrong although the server answered.
fn fault_despite_reply(context: &HostContext, agent: &Agent, check: &Check) -> Option<BrokenLink> {
    let reply = checks::reply(context, check)?;
    let leg = context.last_leg(&check.probe())?;
    let mut broken = outbound::unexplained(context, check, leg);
    if check.expect == Expect::Upgrade {
        let last_attempt = agent.last_log_line(&[&STRIPPED[..], &["Connected to proxy"]].concat());
        // Rancher asks for a token before it looks at the upgrade, so only its agent can find this out.
        broken.add_evidence(
            &context.name,
            format!("{}: {}", agent.program, last_attempt.filter(|line| !line.contains("Connected to proxy"))?),
        );
        broken.kind = LinkFault::UpgradeLost { certain: true };
        return Some(broken);
    }
    let pin = agent.pin.as_ref().filter(|_| check.link_probe.url.ends_with("/cacerts"))?;
    // Only the cluster agent compares the checksum of a CA that it does not need.
    if !agent.is_pod() && uses_system_roots(context, agent, check) {
        return None;
    }
    let digests = reply.certificates.as_deref().map(certs::bundle_digests).unwrap_or_default();
    if digests.iter().any(|digest| digest.starts_with(pin)) {
        return None;
    }
    let served = digests.first().map_or("is empty".to_owned(), |digest| {
        format!("has the SHA-256 {}…", digest.get(..pin.len()).unwrap_or(digest))
    });
    broken.add_evidence(&context.name, format!("{} was given the CA checksum {pin}…", agent.program));
    broken.add_evidence(&context.name, format!("{} {served}", check.link_probe.url));
    broken.kind = LinkFault::PinMismatch;
    Some(broken)
}

fn is_refusal(line: &str) -> bool {
    line.contains("tunnel request from")
}

/// The agent's address: the first that a proxy passed on, else the one that connected.
pub(crate) fn caller(line: &str) -> Option<IpAddr> {
    let after = |words: &str| line.split_once(words)?.1.split([' ', ',', ')']).next();
    let text = ["X-Forwarded-For: ", "remote address ", "tunnel request from "]
        .into_iter()
        .find_map(after)?
        .trim_end_matches(':');
    text.parse().ok().or_else(|| text.parse::<SocketAddr>().ok().map(|socket| socket.ip()))
}

/// The system agent has no tunnel. It watches a Secret with a token that is deleted along with its machine.
pub(crate) fn rejected_credentials(log: &str) -> Option<&str> {
    let mut last_run = log.lines().rev().take_while(|line| !line.contains("Rancher System Agent version"));
    let is_own =
        |line: &str| line.contains("error while connecting to Kubernetes cluster") || line.contains("v1.Secret");
    let is_401 =
        |line: &str| line.contains("asked for the client to provide credentials") || line.contains(": Unauthorized");
    last_run.find(|line| is_own(line) && is_401(line))
}

/// Those that call for a cluster that was deleted.
fn stale_callers(log: &str) -> Vec<IpAddr> {
    let callers: BTreeSet<IpAddr> =
        log.lines().filter(|line| line.contains("cluster not found")).filter_map(caller).collect();
    callers.into_iter().take(MAX_CALLERS).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_caller_is_the_one_before_any_proxy(agent: IpAddr, proxy: IpAddr) {
            let line = |from: String| format!("Failed to handle tunnel request from remote address {from}: response 400: cluster not found");
            let forwarded = format!("{} (X-Forwarded-For: {agent}, {proxy})", SocketAddr::new(proxy, 4));
            let of_2_6_3 = format!("Failed to handling tunnel request from {}: response 400: cluster not found", SocketAddr::new(agent, 4));
            prop_assert_eq!(stale_callers(&of_2_6_3), [agent]);
            for from in [SocketAddr::new(agent, 4).to_string(), forwarded] {
                prop_assert_eq!(stale_callers(&line(from)), [agent]);
            }
        }
    }
}
