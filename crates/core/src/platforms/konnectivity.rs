//! Konnectivity, the API server's tunnel to the nodes. It is looked at only when it fails.

use joinctl_model::facts::cluster::Pod;
use joinctl_model::facts::host::Host;
use joinctl_model::facts::probe::{KubeletReply, Probe};
use joinctl_model::link::Link;

use super::rancher::has_built_in_tunnel;
use super::{Collector, LinkHooks, Logs, Platform};
use crate::context::kubelet_tunnel::{self, TunnelError};
use crate::context::profile::{Profile, Program, Role};
use crate::context::{HostContext, kubelet_health, workload};
use crate::links::checks::{self, Check, Expect};
use crate::pattern::Pattern;

pub(super) static PLATFORM: Platform = Platform {
    profile: Profile {
        name: "Konnectivity",
        programs: &[Program { name: APP, role: Role::PodAgent }],
        tunnel_daemon_set: Some("konnectivity"),
        ..Profile::BLANK
    },
    collector: Some(Collector { prefix: "konnectivity", functions: include_str!("konnectivity.sh") }),
    links: LinkHooks {
        checks: |context, host| Vec::from_iter(check(context, host)),
        probes: |context, _| Vec::from_iter(probe(context)),
        ..LinkHooks::BLANK
    },
    logs: Logs {
        patterns: PATTERNS,
        agent_addresses: &[r":(8132|8091)\b"],
        agent_words: &["konnectivity"],
        ..Logs::BLANK
    },
    ..Platform::BLANK
};

pub const APP: &str = "konnectivity-agent";

/// The konnectivity server has no agent for the request.
const NO_AGENT: Pattern = Pattern::shared(concat!(
    r"No agent available|No backend available|no connection to any proxy agent",
    r"|failed to find Session for client"
))
.on(Link::Agent);

const PATTERNS: &[(&str, Pattern)] =
    &[("host.down", NO_AGENT.odds(20)), ("net.filtered", NO_AGENT.odds(25)), ("tunnel.no-agent", NO_AGENT.odds(78))];

fn kubelet_error<'a>(context: &HostContext<'a>) -> Option<&'a str> {
    match kubelet_health::reply(context, &context.live_node()?.name)? {
        KubeletReply::Failed(error) => Some(error),
        _ => None,
    }
}

/// Older Konnectivity servers answer 200 before they look for an agent, and then hang up.
fn is_hang_up(error: &str) -> bool {
    error.ends_with("EOF") || error.contains("read unix ") || error.contains("write unix ")
}

/// What the API server said, if its tunnel failed.
pub fn complaint<'a>(context: &HostContext<'a>) -> Option<(TunnelError, &'a str)> {
    let error = kubelet_error(context)?;
    let has_agents = agents(context).is_some_and(|pods| !pods.is_empty());
    let kind = kubelet_tunnel::classify(error).or((has_agents && is_hang_up(error)).then_some(TunnelError::NoAgent))?;
    Some((kind, error))
}

fn probe(context: &HostContext) -> Option<Probe> {
    let error = kubelet_error(context).filter(|_| !context.live_node().is_some_and(has_built_in_tunnel))?;
    (kubelet_tunnel::is_tunnel_error(error) || is_hang_up(error)).then(|| Probe::PodsOf { app: APP.to_owned() })
}

pub fn agents<'a>(context: &HostContext<'a>) -> Option<Vec<&'a Pod>> {
    workload::pods_of(context, APP)
}

/// Only a node that runs an agent, or is meant to, needs a way to the server.
fn check(context: &HostContext, host: &Host) -> Option<Check> {
    let name = context.node_name();
    let mut agents = agents(context)?;
    agents.retain(|pod| pod.node == name || pod.is_node_bound());
    agents.sort_by_key(|pod| pod.node != name);
    let url = format!("tcp://{}", agents.iter().find_map(|pod| pod.proxy_server.as_ref())?);
    Some(Check { what: "the Konnectivity server", ..checks::check(context, host, Link::Agent, APP, url, Expect::Open) })
}
