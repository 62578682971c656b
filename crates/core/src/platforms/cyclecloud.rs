//! CycleCloud. Its agent, Jetpack, reaches the server directly or through CycleCloud's return proxy.

use joinctl_model::facts::host::{Host, Section};
use joinctl_model::facts::link_probe::{Attempt, DialFailure, StreamFailure};
use joinctl_model::facts::probe::{Probe, ProbeResult};
use joinctl_model::formats::urls::host_of;
use joinctl_model::link::Link;

use super::vantage::Dial;
use super::{Collector, LinkHooks, LogFolders, Logs, Platform};
use crate::context::profile::{Profile, Program, Role};
use crate::context::{Agent, HostContext, Stage, kubelet_health};
use crate::links::checks::{self, Check, Expect, check};
use crate::links::outcome::{self, ProbeError};
use crate::links::{BrokenLink, LinkFault, Links, Symptom};
use crate::pattern::Pattern;

pub(super) static PLATFORM: Platform = Platform {
    profile: Profile {
        name: "CycleCloud",
        programs: &[Program { name: JETPACK, role: Role::Agent }],
        paths: &[HOME],
        stage,
        ..Profile::BLANK
    },
    collector: Some(Collector { prefix: "cyclecloud", functions: include_str!("cyclecloud.sh") }),
    log_folders: Some(LogFolders {
        file: "jetpack.log",
        sign: HOME,
        paths: &["/opt/cycle/jetpack/logs", "/var/log/waagent.log"],
    }),
    links: LinkHooks { checks: agent_checks, refine, unchecked, probes: proxy_login, vantage_dials },
    logs: Logs { patterns: PATTERNS, agent_addresses: &[r":(9443|5672)\b|cyclecloud"], ..Logs::BLANK },
    ..Platform::BLANK
};

const JETPACK: &str = "jetpackd";
const HOME: &str = "/opt/cycle/jetpack";
const RETURN_PORT: u16 = 37140;
const GANGLIA_PORT: u16 = 8652;
const JETPACK_ERRORS: [&str; 6] =
    ["Timed out", "Connection refused", "Could not connect", "Unable to", "return-proxy", "Certificate validation"];

/// A platform waited for a new machine to contact it.
const CLOUD_BOOT_SILENT: Pattern = Pattern::shared(concat!(
    r"Timeout awaiting system boot|Timeout waiting for node to (boot|report)",
    r"|Unable to connect to CycleCloud|Unknown problem connecting to CycleCloud"
))
.on(Link::Agent)
.symptom();

const PATTERNS: &[(&str, Pattern)] = &[
    ("machine.not-provisioned", CLOUD_BOOT_SILENT.odds(20)),
    ("net.filtered", CLOUD_BOOT_SILENT.odds(45)),
    ("tunnel.down", CLOUD_BOOT_SILENT.odds(25)),
];

fn stage(host: &Host, _: &[&Agent]) -> Option<Stage> {
    (host.presence(HOME).is_present() && !host.has_tool("kubelet")).then_some(Stage::OtherKind)
}

/// The machine whose port carries a CycleCloud node to its server.
fn return_proxy(context: &HostContext) -> Option<String> {
    host_of(context.agent(JETPACK)?.server.as_ref().filter(|url| url.port() == Some(RETURN_PORT))?)
}

fn agent_checks(context: &HostContext, host: &Host) -> Vec<Check> {
    let Some(agent) = context.agent(JETPACK) else { return Vec::new() };
    let Some(server) = &agent.server else { return Vec::new() };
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

fn unchecked(context: &HostContext) -> Vec<(Link, String)> {
    let lacks_server = context.agent(JETPACK).is_some_and(|agent| agent.server.is_none());
    Vec::from_iter(lacks_server.then(|| (Link::Agent, "Jetpack's config does not name a CycleCloud server".to_owned())))
}

fn proxy_login(context: &HostContext, links: &Links) -> Vec<Probe> {
    let is_cut = links.broken.iter().any(|broken| broken.link == Link::ReturnProxy);
    let proxy = return_proxy(context).filter(|_| is_cut && context.facts.ssh.is_some());
    Vec::from_iter(proxy.map(|node| Probe::Peer { node, address: None }))
}

fn vantage_dials(context: &HostContext, links: &Links, dials: &mut Vec<Dial>) {
    // Behind a return proxy, the server is not meant to reach any other node.
    if let Some(proxy) = return_proxy(context) {
        let is_down = links.broken.iter().any(|broken| matches!(broken.kind, LinkFault::TunnelDown { .. }));
        let listener = format!("the return proxy {proxy}");
        let dial = Dial { link: Link::ReturnProxy, listener, host: proxy, port: 22, blocks: true };
        *dials = Vec::from_iter(is_down.then_some(dial));
        return;
    }
    let is_monitored = context.agent(JETPACK).is_some_and(|agent| agent.major_version == Some(7))
        && context.read_host.is_some_and(|host| host.listener(GANGLIA_PORT).is_some());
    if let Some(ssh) = dials.first().filter(|_| is_monitored) {
        // Ganglia only draws graphs.
        dials.push(Dial { link: Link::Agent, port: GANGLIA_PORT, blocks: false, ..ssh.clone() });
    }
}

fn refine(context: &HostContext, host: &Host, check: &Check, _: &Links, found: &mut Links) {
    for broken in &mut found.broken {
        refine_fault(context, host, check, broken);
    }
    let is_answered = |attempt: &Attempt| matches!(attempt.http, Some(Ok(_)));
    if !check.verifies && context.first_attempt(&check.probe()).is_some_and(is_answered) {
        found.working.push(check.link);
    }
}

fn refine_fault(context: &HostContext, host: &Host, check: &Check, broken: &mut BrokenLink) {
    let probe_error = context.last_leg(&check.probe()).and_then(|leg| outcome::of_leg(check, leg));
    match &probe_error {
        Some(ProbeError::OutOfDate(_)) if !check.verifies => {
            broken.headline = format!("{} reaches CycleCloud only if certificate verification is off", context.name);
            broken.blocks = false;
        }
        Some(ProbeError::Untrusted(_)) => broken.kind = LinkFault::CaMismatch { certain: false },
        _ => {}
    }
    let gives_no_reply = matches!(probe_error, Some(ProbeError::Stream(StreamFailure::Closed(_))));
    if broken.link == Link::ReturnProxy
        && (gives_no_reply || matches!(probe_error, Some(ProbeError::Dial(DialFailure::Refused))))
        && !matches!(broken.kind, LinkFault::HostFirewall { .. })
    {
        locate_in_tunnel(context, host, gives_no_reply, broken);
    }
    if let Some(line) = context.agent(JETPACK).and_then(|agent| agent.last_log_line(&JETPACK_ERRORS)) {
        broken.add_evidence(&context.name, format!("Jetpack's log: {line}"));
    }
    broken.blocks &= !kubelet_health::works_as_a_node(context);
}

fn locate_in_tunnel(context: &HostContext, host: &Host, gives_no_reply: bool, broken: &mut BrokenLink) {
    let seen =
        return_proxy(context).and_then(|node| match context.facts.result_of(&Probe::Peer { node, address: None })? {
            ProbeResult::Peer(proxy) => Some(&**proxy),
            _ => None,
        });
    let proxy =
        seen.or(Some(host)).filter(|proxy| broken.address.is_some_and(|to| proxy.network().holder_of(to).is_some()));
    let port = broken.ports.first().and_then(|port| port.number());
    let listener = proxy.zip(port).and_then(|(proxy, port)| proxy.listener(port));
    let (why, certain) = match &listener {
        _ if gives_no_reply => {
            ("the proxy accepts the connection, but CycleCloud does not answer behind the tunnel", false)
        }
        Some(listener) if listener.is_loopback() => {
            ("the tunnel is bound to loopback, so sshd on the proxy needs GatewayPorts", true)
        }
        Some(_) => return broken.kind = LinkFault::Filtered { by: None },
        None => {
            ("the tunnel from CycleCloud is down", proxy.is_some_and(|proxy| proxy.has_section(Section::Listeners)))
        }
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
