//! The agent link of CycleCloud, Rancher, k3s, RKE2 and Ignition, and the links that `--link` adds.

use url::Url;

use super::checks::{Check, Expect, check};
use super::verdict::{self, Snag};
use super::{Break, Broken, Links, walked};
use crate::certs;
use crate::diagnose::{Case, Stage};
use crate::facts::Purpose;
use crate::facts::host::{Agent, AgentKind, Host};
use crate::facts::probe::{Attempt, DialFailure, Reply, StreamFailure, Trust};
use crate::facts::question::{Answer, Question};
use crate::proxy::host_of;
use crate::report::Link;

const RETURN_PORT: u16 = 37140;
const JETPACK_ERRORS: [&str; 6] =
    ["Timed out", "Connection refused", "Could not connect", "Unable to", "return-proxy", "Certificate validation"];
/// What a server says when a request reaches it without its upgrade headers.
const STRIPPED: [&str; 2] = ["not using the websocket protocol", "Error during upgrade"];

fn tcp(url: &Url, port: u16) -> String {
    format!("tcp://{}:{port}", url.host_str().unwrap_or_default())
}

fn reply<'a>(case: &Case<'a>, check: &Check) -> Option<&'a Reply> {
    let leg = case.last_leg(&check.question()).filter(|leg| verdict::of_leg(check, leg).is_none())?;
    verdict::decisive(leg)?.http.as_ref()?.as_ref().ok()
}

/// The machine whose port carries a CycleCloud node to its server.
pub fn return_proxy(host: &Host) -> Option<String> {
    host_of(host.agent(AgentKind::Jetpack)?.server.as_ref().filter(|url| url.port() == Some(RETURN_PORT))?)
}

fn of_jetpack(case: &Case, host: &Host, agent: &Agent, server: &Url) -> Vec<Check> {
    let is_proxied = server.port() == Some(RETURN_PORT);
    let link = if is_proxied { Link::ReturnProxy } else { Link::Agent };
    let to = |what, url, expect| Check { what, ..check(case, host, link, agent.program, url, expect) };
    let web = to("CycleCloud", format!("{}/", server.origin().ascii_serialization()), Expect::Server);
    // CycleCloud's own certificate is self-signed, and only Jetpack's log shows that it was set to verify.
    let web = Check { verifies: agent.said(&["Certificate validation failed"]).is_some(), ..web };
    let queue = to("CycleCloud's message queue", tcp(server, if is_proxied { 37141 } else { 5672 }), Expect::Open);
    [web].into_iter().chain((agent.major_version == Some(7)).then_some(queue)).collect()
}

/// As the agents do: fetch the CA unverified, and go on with the CA that they would then trust.
fn of_rancher_kind(case: &Case, host: &Host, agent: &Agent, server: &Url) -> Vec<Check> {
    let what = if agent.kind == AgentKind::Rancher { "Rancher" } else { "its server" };
    let to = |path: &str, trust, expect| {
        let url = format!("{}{path}", server.origin().ascii_serialization());
        let mut check = Check { what, ..check(case, host, Link::Agent, agent.program, url, expect) };
        check.walk.trust = trust;
        check.walk.upgrades = expect == Expect::Upgrade;
        check
    };
    let fetch = Check { verifies: false, ..to("/cacerts", Trust::System, Expect::Agent) };
    let mut checks = vec![fetch.clone()];
    if agent.kind == AgentKind::Rke2 && case.stage != Stage::Joined && server.port() == Some(9345) {
        let api = check(case, host, Link::Api, agent.program, tcp(server, 6443), Expect::Open);
        checks.push(Check { what: "the API server", ..api });
    }
    let Some(served) = reply(case, &fetch).map(|reply| reply.certificates.clone()) else { return checks };
    let takes_served = agent.kind != AgentKind::Rancher || agent.pin.is_some();
    let ping = |trust| to("/ping", trust, Expect::Agent);
    let ca = agent.ca.clone().or(served.filter(|_| takes_served));
    let own = ping(ca.filter(|_| !uses_system_roots(case, agent, &fetch)).map_or(Trust::System, Trust::Pem));
    // The tunnel is the cluster agent's. The system agent makes only plain requests.
    if agent.kind == AgentKind::Rancher && agent.is_pod() && reply(case, &own).is_some() {
        checks.push(to("/v3/connect", own.walk.trust.clone(), Expect::Upgrade));
    }
    checks.push(own);
    checks
}

/// Where the system's roots vouch for the server, the agents need no CA of their own. Rancher's can be set to insist on
/// it, and then their logs say so.
fn uses_system_roots(case: &Case, agent: &Agent, fetch: &Check) -> bool {
    let attempt = case.last_leg(&fetch.question()).and_then(verdict::decisive);
    let is_trusted = attempt.is_some_and(|attempt| matches!(&attempt.tls, Some(Ok(tls)) if tls.trusted == Some(true)));
    let last_try = agent.said(&["certificate signed by unknown authority", "Connected to proxy"]);
    let insists = last_try.is_some_and(|line| line.contains("x509") && !line.contains("removing CA data"));
    is_trusted && !(agent.kind == AgentKind::Rancher && insists)
}

fn of_agent(case: &Case, host: &Host, agent: &Agent) -> Vec<Check> {
    match (agent.kind, &agent.server) {
        (AgentKind::Konnectivity, _) | (_, None) => Vec::new(),
        (AgentKind::Jetpack, Some(server)) => of_jetpack(case, host, agent, server),
        (_, Some(server)) => of_rancher_kind(case, host, agent, server),
    }
}

fn others(case: &Case, host: &Host) -> Vec<Check> {
    let named = case.facts.intent.links.iter().map(|link| {
        let expect = if link.url.starts_with("tcp:") { Expect::Open } else { Expect::Server };
        check(case, host, Link::Named(link.name), "shell", link.url.clone(), expect)
    });
    let ignition = case.lineage().filter(|_| host.service("kubelet").is_none()).and_then(|lineage| {
        let url = Url::parse(&format!("https://{}", lineage.ignition.as_ref()?)).ok()?;
        let check = check(case, host, Link::Agent, "shell", tcp(&url, url.port_or_known_default()?), Expect::Open);
        Some(Check { what: "the Ignition server", ..check })
    });
    named.chain(ignition).chain(super::konnectivity::check(case, host)).collect()
}

fn host<'a>(case: &Case<'a>) -> Option<&'a Host> {
    case.seen.filter(|_| case.facts.intent.purpose == Purpose::Diagnose)
}

fn proxy_login(case: &Case, host: &Host) -> Option<Question> {
    let is_cut = case.links().broken.iter().any(|broken| broken.link == Link::ReturnProxy);
    Some(Question::Peer { node: return_proxy(host).filter(|_| is_cut && case.facts.ssh.is_some())?, address: None })
}

pub fn questions(case: &Case) -> Vec<Question> {
    let is_ranchers = case.seen.is_none_or(|host| host.agent(AgentKind::Rancher).is_some()) && !case.facts.is_arriving;
    let runs_rancher = case.facts.cluster.as_ref().is_ok_and(|cluster| cluster.runs_rancher);
    let mut wanted = Vec::from_iter((is_ranchers && runs_rancher).then_some(Question::RancherLog));
    if let Some(host) = host(case) {
        let checks = host.agents().iter().flat_map(|agent| of_agent(case, host, agent)).chain(others(case, host));
        wanted.extend(checks.flat_map(|check| walked::questions(case, &check)).chain(proxy_login(case, host)));
    }
    wanted
}

pub fn assess(case: &Case, links: &mut Links) {
    let Some(host) = host(case) else {
        let named = case.facts.intent.links.iter();
        return links
            .unchecked
            .extend(named.map(|link| (Link::Named(link.name), "the host could not be read".to_owned())));
    };
    for check in others(case, host) {
        walked::assess(case, &check, links);
        if let Some(leg) =
            case.last_leg(&check.question()).filter(|_| matches!(check.link, Link::Named(_)) && links.works(check.link))
        {
            links.notes.push(format!(
                "✓ {}: {}",
                check.link.name(),
                verdict::describe(&check, leg, verdict::decisive(leg))
            ));
        }
    }
    for agent in host.agents() {
        if agent.kind == AgentKind::Jetpack && agent.server.is_none() {
            links.unchecked.push((Link::Agent, "Jetpack's config names no server".to_owned()));
        }
        for check in of_agent(case, host, agent) {
            let mut found = Links::default();
            walked::assess(case, &check, &mut found);
            found.broken.extend(found.broken.is_empty().then(|| behind_a_reply(case, agent, &check)).flatten());
            for broken in &mut found.broken {
                refine(case, host, agent, &check, broken);
                broken.blocks &= !(links.works(Link::Api) && has_other_servers(case, agent));
            }
            let is_answered = |attempt: &Attempt| matches!(attempt.http, Some(Ok(_)));
            let is_lenient = !check.verifies && case.first_attempt(&check.question()).is_some_and(is_answered);
            found.working.extend((is_lenient && agent.kind == AgentKind::Jetpack).then_some(check.link));
            links.absorb(found);
        }
    }
}

/// Once joined, k3s and RKE2 use every server that they have heard of, so the one in their config may have been retired.
fn has_other_servers(case: &Case, agent: &Agent) -> bool {
    let lacks_tunnel = case.live_node().is_some_and(|node| case.has_ready_node() && case.kubelet_fails(&node.name));
    matches!(agent.kind, AgentKind::K3s | AgentKind::Rke2) && case.stage == Stage::Joined && !lacks_tunnel
}

/// What is wrong although the server answered.
fn behind_a_reply(case: &Case, agent: &Agent, check: &Check) -> Option<Broken> {
    let (reply, leg) = (reply(case, check)?, case.last_leg(&check.question())?);
    let mut broken = walked::unexplained(case, check, leg);
    if check.expect == Expect::Upgrade {
        let last_attempt = agent.said(&[&STRIPPED[..], &["Connected to proxy"]].concat());
        // Rancher asks for a token before it looks at the upgrade, so only its agent can find this out.
        broken.saw(
            &case.name,
            format!("{}: {}", agent.program, last_attempt.filter(|line| !line.contains("Connected to proxy"))?),
        );
        broken.kind = Break::UpgradeLost { certain: true };
        return Some(broken);
    }
    let pin = agent.pin.as_ref().filter(|_| check.walk.url.ends_with("/cacerts"))?;
    // Only the cluster agent compares the checksum of a CA that it does not need.
    if !agent.is_pod() && uses_system_roots(case, agent, check) {
        return None;
    }
    let digests = reply.certificates.as_deref().map(certs::bundle_digests).unwrap_or_default();
    if digests.iter().any(|digest| digest.starts_with(pin)) {
        return None;
    }
    let served = digests.first().map_or("is empty".to_owned(), |digest| {
        format!("has the SHA-256 {}…", digest.get(..pin.len()).unwrap_or(digest))
    });
    broken.saw(&case.name, format!("{} was given the CA checksum {pin}…", agent.program));
    broken.saw(&case.name, format!("{} {served}", check.walk.url));
    broken.kind = Break::PinMismatch;
    Some(broken)
}

fn refine(case: &Case, host: &Host, agent: &Agent, check: &Check, broken: &mut Broken) {
    let snag = case.last_leg(&check.question()).and_then(|leg| verdict::of_leg(check, leg));
    match &snag {
        Some(Snag::Status(reply)) if check.expect == Expect::Upgrade => {
            broken.saw(&case.name, "a plain request to the same server is answered");
            broken.kind = Break::UpgradeLost { certain: STRIPPED.iter().any(|words| reply.body_start.contains(words)) };
        }
        Some(Snag::Stream(_)) if check.expect == Expect::Upgrade => broken.kind = Break::UpgradeLost { certain: false },
        Some(Snag::Status(_)) if agent.kind == AgentKind::Rke2 && broken.port.ends_with(" 6443") => {
            broken.saw(&case.name, "RKE2 registers nodes on port 9345, and 6443 is the API server's");
        }
        Some(Snag::OutOfDate(_)) if agent.kind == AgentKind::Jetpack && !check.verifies => {
            broken.headline = format!("{} reaches CycleCloud only if it checks no certificate", case.name);
            broken.blocks = false;
        }
        Some(Snag::Untrusted(_)) if agent.kind == AgentKind::Jetpack => {
            broken.kind = Break::CaMismatch { certain: false }
        }
        _ => {}
    }
    let is_mute = matches!(snag, Some(Snag::Stream(StreamFailure::Closed(_))));
    if broken.link == Link::ReturnProxy
        && (is_mute || matches!(snag, Some(Snag::Dial(DialFailure::Refused))))
        && !matches!(broken.kind, Break::HostFirewall { .. })
    {
        locate_in_tunnel(case, host, is_mute, broken);
    }
    if let Some(line) = agent.said(&JETPACK_ERRORS).filter(|_| agent.kind == AgentKind::Jetpack) {
        broken.saw(&case.name, format!("Jetpack's log: {line}"));
    }
    broken.blocks &= !case.works_as_a_node();
}

fn locate_in_tunnel(case: &Case, host: &Host, is_mute: bool, broken: &mut Broken) {
    let seen =
        return_proxy(host).and_then(|node| match case.facts.answer(&Question::Peer { node, address: None })? {
            Answer::Peer(proxy) => Some(&**proxy),
            _ => None,
        });
    let proxy =
        seen.or(Some(host)).filter(|proxy| broken.address.is_some_and(|to| proxy.network().holder_of(to).is_some()));
    let port = broken.ports.first().and_then(|port| port.number());
    let listener = proxy.zip(port).and_then(|(proxy, port)| proxy.listener(port));
    let (why, certain) = match &listener {
        _ if is_mute => ("the proxy takes the connection, and CycleCloud does not answer behind the tunnel", false),
        Some(listener) if listener.is_loopback() => {
            ("the tunnel is bound to loopback, so sshd there needs GatewayPorts", true)
        }
        Some(_) => return broken.kind = Break::Filtered { by: None },
        None => ("the tunnel from CycleCloud is down", proxy.is_some_and(|proxy| proxy.has_section("listeners"))),
    };
    if let Some(listener) = listener {
        broken.saw(
            &broken.listener.clone(),
            format!("{} listens on {}:{}", listener.program, listener.address, listener.port),
        );
    }
    broken.kind = Break::TunnelDown { why: why.to_owned(), certain, mend: None };
    broken.symptom_of = &["@return-proxy"];
}
