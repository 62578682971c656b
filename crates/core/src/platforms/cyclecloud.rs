//! The links of CycleCloud's agent, Jetpack: to its server, directly or through CycleCloud's return proxy.

use joinctl_model::facts::host::{Agent, AgentKind, Host};
use joinctl_model::facts::probe::{Probe, ProbeResult};
use joinctl_model::formats::urls::host_of;
use joinctl_model::link::Link;
use url::Url;

use crate::context::HostContext;
use crate::links::checks::{self, Check, Expect, check};
use crate::links::{BrokenLink, LinkFault, Links, Symptom};

const RETURN_PORT: u16 = 37140;
pub(super) const JETPACK_ERRORS: [&str; 6] =
    ["Timed out", "Connection refused", "Could not connect", "Unable to", "return-proxy", "Certificate validation"];

/// The machine whose port carries a CycleCloud node to its server.
pub fn return_proxy(host: &Host) -> Option<String> {
    host_of(host.platforms().agent(AgentKind::Jetpack)?.server.as_ref().filter(|url| url.port() == Some(RETURN_PORT))?)
}

pub(super) fn of_jetpack(context: &HostContext, host: &Host, agent: &Agent, server: &Url) -> Vec<Check> {
    let is_proxied = server.port() == Some(RETURN_PORT);
    let link = if is_proxied { Link::ReturnProxy } else { Link::Agent };
    let to = |what, url, expect| Check { what, ..check(context, host, link, agent.program, url, expect) };
    let web = to("CycleCloud", format!("{}/", server.origin().ascii_serialization()), Expect::Server);
    // CycleCloud's own certificate is self-signed, and only Jetpack's log shows that it was set to verify.
    let web = Check { verifies: agent.last_log_line(&["Certificate validation failed"]).is_some(), ..web };
    let queue =
        to("CycleCloud's message queue", checks::tcp_url(server, if is_proxied { 37141 } else { 5672 }), Expect::Open);
    [web].into_iter().chain((agent.major_version == Some(7)).then_some(queue)).collect()
}

pub(super) fn proxy_login(context: &HostContext, links: &Links, host: &Host) -> Option<Probe> {
    let is_cut = links.broken.iter().any(|broken| broken.link == Link::ReturnProxy);
    Some(Probe::Peer { node: return_proxy(host).filter(|_| is_cut && context.facts.ssh.is_some())?, address: None })
}

pub(super) fn locate_in_tunnel(context: &HostContext, host: &Host, is_mute: bool, broken: &mut BrokenLink) {
    let seen =
        return_proxy(host).and_then(|node| match context.facts.result_of(&Probe::Peer { node, address: None })? {
            ProbeResult::Peer(proxy) => Some(&**proxy),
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
        Some(_) => return broken.kind = LinkFault::Filtered { by: None },
        None => ("the tunnel from CycleCloud is down", proxy.is_some_and(|proxy| proxy.has_section("listeners"))),
    };
    if let Some(listener) = listener {
        broken.add_evidence(
            &broken.listener.clone(),
            format!("{} listens on {}:{}", listener.program, listener.address, listener.port),
        );
    }
    broken.kind = LinkFault::TunnelDown { why: why.to_owned(), certain, fix: None };
    broken.symptom = Some(Symptom::ReturnProxyDown);
}
