//! The agent link of CycleCloud, Rancher, k3s, RKE2 and Ignition, and the links that `--link` adds.

use joinctl_model::facts::Purpose;
use joinctl_model::facts::host::{Agent, AgentKind, Host};
use joinctl_model::facts::link_probe::{Attempt, DialFailure, StreamFailure};
use joinctl_model::facts::probe::Probe;
use joinctl_model::link::Link;
use url::Url;

use super::cyclecloud::{JETPACK_ERRORS, locate_in_tunnel, of_jetpack, proxy_login};
use super::konnectivity;
use super::rancher::link::{STRIPPED, behind_a_reply, has_other_servers, of_rancher_kind};
use crate::context::{HostContext, kubelet_health};
use crate::links::checks::{self, Check, Expect, check};
use crate::links::outcome::{self, ProbeError};
use crate::links::{BrokenLink, LinkFault, Links, outbound};

fn of_agent(context: &HostContext, host: &Host, agent: &Agent) -> Vec<Check> {
    match (agent.kind, &agent.server) {
        (AgentKind::Konnectivity, _) | (_, None) => Vec::new(),
        (AgentKind::Jetpack, Some(server)) => of_jetpack(context, host, agent, server),
        (_, Some(server)) => of_rancher_kind(context, host, agent, server),
    }
}

fn others(context: &HostContext, host: &Host) -> Vec<Check> {
    let named = context.facts.intent.links.iter().map(|link| {
        let expect = if link.url.starts_with("tcp:") { Expect::Open } else { Expect::Server };
        check(context, host, Link::Named(link.name), "shell", link.url.clone(), expect)
    });
    let ignition =
        context.capi_machine().filter(|_| host.systemd().service("kubelet").is_none()).and_then(|capi_machine| {
            let url = Url::parse(&format!("https://{}", capi_machine.ignition.as_ref()?)).ok()?;
            let check = check(
                context,
                host,
                Link::Agent,
                "shell",
                checks::tcp_url(&url, url.port_or_known_default()?),
                Expect::Open,
            );
            Some(Check { what: "the Ignition server", ..check })
        });
    named.chain(ignition).chain(konnectivity::check(context, host)).collect()
}

fn host<'a>(context: &HostContext<'a>) -> Option<&'a Host> {
    context.seen.filter(|_| context.facts.intent.purpose == Purpose::Diagnose)
}

pub fn probes(context: &HostContext, links: &Links) -> Vec<Probe> {
    let is_ranchers = context.seen.is_none_or(|host| host.platforms().agent(AgentKind::Rancher).is_some())
        && !context.facts.is_arriving;
    let runs_rancher = context.facts.cluster.as_ref().is_ok_and(|cluster| cluster.runs_rancher);
    let mut wanted = Vec::from_iter((is_ranchers && runs_rancher).then_some(Probe::RancherLog));
    if let Some(host) = host(context) {
        let checks = host
            .platforms()
            .agents()
            .iter()
            .flat_map(|agent| of_agent(context, host, agent))
            .chain(others(context, host));
        wanted.extend(
            checks.flat_map(|check| outbound::probes(context, &check)).chain(proxy_login(context, links, host)),
        );
    }
    wanted
}

pub fn assess(context: &HostContext, links: &mut Links) {
    let Some(host) = host(context) else {
        let named = context.facts.intent.links.iter();
        return links
            .unchecked
            .extend(named.map(|link| (Link::Named(link.name), "the host could not be read".to_owned())));
    };
    for check in others(context, host) {
        outbound::assess(context, &check, links);
        if let Some(leg) =
            context.last_leg(&check.probe()).filter(|_| matches!(check.link, Link::Named(_)) && links.works(check.link))
        {
            links.notes.push(format!(
                "✓ {}: {}",
                check.link.name(),
                outcome::describe(&check, leg, outcome::decisive(leg))
            ));
        }
    }
    for agent in host.platforms().agents() {
        if agent.kind == AgentKind::Jetpack && agent.server.is_none() {
            links.unchecked.push((Link::Agent, "Jetpack's config names no server".to_owned()));
        }
        for check in of_agent(context, host, agent) {
            let mut found = Links::default();
            outbound::assess(context, &check, &mut found);
            found.broken.extend(found.broken.is_empty().then(|| behind_a_reply(context, agent, &check)).flatten());
            for broken in &mut found.broken {
                refine(context, host, agent, &check, broken);
                broken.blocks &= !(links.works(Link::Api) && has_other_servers(context, agent));
            }
            let is_answered = |attempt: &Attempt| matches!(attempt.http, Some(Ok(_)));
            let is_lenient = !check.verifies && context.first_attempt(&check.probe()).is_some_and(is_answered);
            found.working.extend((is_lenient && agent.kind == AgentKind::Jetpack).then_some(check.link));
            links.absorb(found);
        }
    }
}

fn refine(context: &HostContext, host: &Host, agent: &Agent, check: &Check, broken: &mut BrokenLink) {
    let probe_error = context.last_leg(&check.probe()).and_then(|leg| outcome::of_leg(check, leg));
    match &probe_error {
        Some(ProbeError::Status(reply)) if check.expect == Expect::Upgrade => {
            broken.add_evidence(&context.name, "a plain request to the same server is answered");
            broken.kind =
                LinkFault::UpgradeLost { certain: STRIPPED.iter().any(|words| reply.body_start.contains(words)) };
        }
        Some(ProbeError::Stream(_)) if check.expect == Expect::Upgrade => {
            broken.kind = LinkFault::UpgradeLost { certain: false }
        }
        Some(ProbeError::Status(_)) if agent.kind == AgentKind::Rke2 && broken.port.ends_with(" 6443") => {
            broken.add_evidence(&context.name, "RKE2 registers nodes on port 9345, and 6443 is the API server's");
        }
        Some(ProbeError::OutOfDate(_)) if agent.kind == AgentKind::Jetpack && !check.verifies => {
            broken.headline = format!("{} reaches CycleCloud only if it checks no certificate", context.name);
            broken.blocks = false;
        }
        Some(ProbeError::Untrusted(_)) if agent.kind == AgentKind::Jetpack => {
            broken.kind = LinkFault::CaMismatch { certain: false }
        }
        _ => {}
    }
    let is_mute = matches!(probe_error, Some(ProbeError::Stream(StreamFailure::Closed(_))));
    if broken.link == Link::ReturnProxy
        && (is_mute || matches!(probe_error, Some(ProbeError::Dial(DialFailure::Refused))))
        && !matches!(broken.kind, LinkFault::HostFirewall { .. })
    {
        locate_in_tunnel(context, host, is_mute, broken);
    }
    if let Some(line) = agent.last_log_line(&JETPACK_ERRORS).filter(|_| agent.kind == AgentKind::Jetpack) {
        broken.add_evidence(&context.name, format!("Jetpack's log: {line}"));
    }
    broken.blocks &= !kubelet_health::works_as_a_node(context);
}
