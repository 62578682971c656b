//! The links from the agents of Rancher, k3s and RKE2 to their servers.

use joinctl_model::facts::host::{Agent, AgentKind, Host};
use joinctl_model::facts::link_probe::Trust;
use joinctl_model::formats::certs;
use joinctl_model::link::Link;
use url::Url;

use crate::context::{HostContext, Stage, kubelet_health};
use crate::links::checks::{self, Check, Expect, check};
use crate::links::{BrokenLink, LinkFault, outbound, outcome};

/// What a server says when a request reaches it without its upgrade headers.
pub(crate) const STRIPPED: [&str; 2] = ["not using the websocket protocol", "Error during upgrade"];

/// As the agents do: fetch the CA unverified, and go on with the CA that they would then trust.
pub(crate) fn of_rancher_kind(context: &HostContext, host: &Host, agent: &Agent, server: &Url) -> Vec<Check> {
    let what = if agent.kind == AgentKind::Rancher { "Rancher" } else { "its server" };
    let to = |path: &str, trust, expect| {
        let url = format!("{}{path}", server.origin().ascii_serialization());
        let mut check = Check { what, ..check(context, host, Link::Agent, agent.program, url, expect) };
        check.link_probe.trust = trust;
        check.link_probe.upgrades = expect == Expect::Upgrade;
        check
    };
    let fetch = Check { verifies: false, ..to("/cacerts", Trust::System, Expect::Agent) };
    let mut checks = vec![fetch.clone()];
    if agent.kind == AgentKind::Rke2 && context.stage != Stage::Joined && server.port() == Some(9345) {
        let api = check(context, host, Link::Api, agent.program, checks::tcp_url(server, 6443), Expect::Open);
        checks.push(Check { what: "the API server", ..api });
    }
    let Some(served) = checks::reply(context, &fetch).map(|reply| reply.certificates.clone()) else { return checks };
    let takes_served = agent.kind != AgentKind::Rancher || agent.pin.is_some();
    let ping = |trust| to("/ping", trust, Expect::Agent);
    let ca = agent.ca.clone().or(served.filter(|_| takes_served));
    let own = ping(ca.filter(|_| !uses_system_roots(context, agent, &fetch)).map_or(Trust::System, Trust::Pem));
    // The tunnel is the cluster agent's. The system agent makes only plain requests.
    if agent.kind == AgentKind::Rancher && agent.is_pod() && checks::reply(context, &own).is_some() {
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
    is_trusted && !(agent.kind == AgentKind::Rancher && insists)
}

/// Once joined, k3s and RKE2 use every server that they have heard of, so the one in their config may have been retired.
pub(crate) fn has_other_servers(context: &HostContext, agent: &Agent) -> bool {
    let lacks_tunnel =
        context.live_node().is_some_and(|node| context.has_ready_node() && kubelet_health::fails(context, &node.name));
    matches!(agent.kind, AgentKind::K3s | AgentKind::Rke2) && context.stage == Stage::Joined && !lacks_tunnel
}

/// What is wrong although the server answered.
pub(crate) fn behind_a_reply(context: &HostContext, agent: &Agent, check: &Check) -> Option<BrokenLink> {
    let (reply, leg) = (checks::reply(context, check)?, context.last_leg(&check.probe())?);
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
