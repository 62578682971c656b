//! The links that a host dials: which probes to make, and what more to ask when one fails.

use std::net::{IpAddr, SocketAddr};

use joinctl_model::facts::host::Host;
use joinctl_model::facts::link_probe::{DialFailure, Leg, LinkProbe};
use joinctl_model::facts::probe::{Probe, ProbeOrigin, ProbeResult};
use joinctl_model::firewall::Port;
use joinctl_model::formats::urls;
use joinctl_model::link::Link;

use super::checks::{Check, Expect};
use super::outcome::{self, ProbeError};
use super::root_cause::RootCauseSearch;
use super::{BrokenLink, LinkFault, Links, Symptom, tcp_probe};
use crate::context::{HostContext, Stage, login};

pub const RESOLV_CONF: &str = "/etc/resolv.conf";

pub fn probes(context: &HostContext, check: &Check) -> Vec<Probe> {
    let mut wanted = vec![check.probe()];
    let routes = |name| Probe::Routes { from: ProbeOrigin::Host, name };
    if check.link == Link::Api {
        wanted.extend(check.dialled_name().map(routes));
    }
    let Some((host, leg)) = context.read_host.zip(context.last_leg(&check.probe())) else { return wanted };
    if leg.addresses == Err(DialFailure::ResolverSilent) {
        wanted.extend(name_servers(host).into_iter().map(|server| query(server, leg)));
    }
    let Some(probe_error) = outcome::of_leg(check, leg).filter(|_| check.blocks) else { return wanted };
    wanted.extend((!check.is_local()).then(|| here(context, check)));
    wanted.extend(other_way(host, check).map(|(probe, _)| probe));
    match probe_error {
        ProbeError::Name(DialFailure::NameUnknown) => {
            wanted.extend(name_servers(host).into_iter().map(|server| query(server, leg)))
        }
        ProbeError::Name(_) => {}
        _ => {
            wanted.extend(outcome::decisive(leg).map(|attempt| routes(attempt.address.to_string())));
            wanted.extend(
                right_address(context, check, leg)
                    .map(|address| tcp_probe(ProbeOrigin::Host, "tcp", SocketAddr::new(address, leg.port))),
            );
        }
    }
    wanted
}

/// The same probe from the operator's machine, by its own clock.
pub fn here(context: &HostContext, check: &Check) -> Probe {
    Probe::Link {
        from: ProbeOrigin::Here,
        link_probe: LinkProbe { proxy: None, via: None, now: context.facts.now, ..check.link_probe.clone() },
    }
}

/// Without the proxy when there is one; else through a proxy that some other program on the host uses.
pub fn other_way(host: &Host, check: &Check) -> Option<(Probe, Option<String>)> {
    let known = || {
        let by_env = ["shell", "containerd", "kubelet"]
            .iter()
            .find_map(|program| host.proxies().env(program).proxy_for(&check.link_probe.url));
        by_env
            .or_else(|| host.proxies().for_packages(&check.link_probe.url))
            .filter(|_| check.link != Link::Api && check.expect != Expect::Open)
    };
    let proxy = if check.link_probe.proxy.is_some() { None } else { Some(known()?) };
    Some((check.from(ProbeOrigin::Host, proxy.clone()), proxy))
}

pub fn name_servers(host: &Host) -> Vec<IpAddr> {
    let listed = host.resolver().name_servers(RESOLV_CONF).unwrap_or_default();
    listed.into_iter().take(3).collect()
}

pub fn query(server: IpAddr, leg: &Leg) -> Probe {
    Probe::NameServer { server, name: leg.host.clone() }
}

/// A starved host's lookup times out too, so the name servers are blamed only when each was asked and gave no answer.
fn slow_lookup(context: &HostContext, host: &Host, leg: &Leg) -> Option<String> {
    if leg.addresses != Err(DialFailure::ResolverSilent) {
        return None;
    }
    let doubt =
        name_servers(host).into_iter().find_map(|server| match context.facts.result_of(&query(server, leg))? {
            ProbeResult::ResponseCode(Some(0 | 3)) => Some(format!("though the name server {server} answers")),
            ProbeResult::Unknown(why) => Some(format!("and the name server {server} could not be queried: {why}")),
            _ => None,
        })?;
    Some(format!("looking up {} took too long, {doubt}", leg.host))
}

/// Where the name leads from the operator's machine, when that works and the host's resolver says otherwise.
pub fn right_address(context: &HostContext, check: &Check, leg: &Leg) -> Option<IpAddr> {
    let own = leg
        .addresses
        .as_ref()
        .ok()
        .filter(|_| check.link_probe.proxy.is_none() && leg.host.parse::<IpAddr>().is_err())?;
    let is_pinned = !context.read_host?.resolver().hosts_lines(&leg.host).is_empty();
    let is_api_server = |address: &IpAddr| {
        context.cluster.is_some_and(|cluster| cluster.api_addresses.iter().any(|api| api.ip() == *address))
    };
    let seen = context.last_leg(&here(context, check)).filter(|seen| seen.host == leg.host)?;
    let right = outcome::decisive(seen).filter(|attempt| {
        attempt.tcp.is_ok() && (check.link != Link::Api || outcome::of_attempt(check, attempt).is_none())
    })?;
    // A public name rightly has other addresses elsewhere, unless /etc/hosts gave them.
    let differs =
        seen.addresses.iter().flatten().all(|address| !own.contains(address)) && !own.iter().any(is_api_server);
    (differs && (check.link == Link::Api || is_pinned)).then_some(right.address)
}

/// A fault of this check's link, of no kind yet.
pub fn unexplained(context: &HostContext, check: &Check, leg: &Leg) -> BrokenLink {
    let what = if check.what.is_empty() { check.link.name() } else { check.what };
    let headline = format!("{} cannot reach {what}", context.name);
    let mut broken =
        BrokenLink::new(check.link, LinkFault::Refused, headline, &context.name, &leg.host, &[Port::Tcp(leg.port)]);
    let hops = context
        .facts
        .ssh
        .iter()
        .flat_map(|attempt| attempt.hops.split_last())
        .flat_map(|(_, jumps)| jumps)
        .map(|hop| hop.alias.clone());
    let before: Vec<String> =
        context.facts.ssh.iter().map(|_| login::HERE.to_owned()).chain(hops).chain([context.name.clone()]).collect();
    broken.path.broken_before = before.len();
    broken.path.places = [before, vec![format!("{}:{}", leg.host, leg.port)]].concat();
    broken.program = check.program;
    broken.blocks = check.blocks;
    broken.address = outcome::decisive(leg).map(|attempt| attempt.address);
    broken.wanted =
        url::Url::parse(&leg.url).ok().and_then(|url| urls::host_of(&url)).unwrap_or_else(|| leg.host.clone());
    let route = broken.address.and_then(|address| context.routes(ProbeOrigin::Host, &address.to_string()).first());
    broken.source = route.and_then(|found| found.route.as_ref().ok()?.source);
    broken
}

pub fn assess(context: &HostContext, check: &Check, links: &mut Links) {
    let Some(host) = context.read_host else { return };
    let Some(leg) = context.last_leg(&check.probe()) else {
        return links.unchecked.push((check.link, "the probe did not finish".to_owned()));
    };
    let Some(probe_error) = outcome::of_leg(check, leg) else { return links.working.push(check.link) };
    if let Some(reason) = probe_error.not_tried().or_else(|| slow_lookup(context, host, leg)) {
        return links.unchecked.push((check.link, reason));
    }
    let attempt = outcome::decisive(leg);
    let mut broken = unexplained(context, check, leg);
    broken.add_evidence(&context.name, outcome::describe(check, leg, attempt));
    broken.kind = RootCauseSearch { context, host, check, leg, broken: &mut broken }.conclude(&probe_error);
    if check.link == Link::Api
        && matches!(broken.kind, LinkFault::Refused)
        && host.kubeadm().control_plane_sign().is_some()
    {
        broken.symptom = Some(Symptom::OwnApiServerDown);
    }
    if matches!(broken.kind, LinkFault::Ipv6) && check.link == Link::Packages {
        if host.packages().installs_over_ipv4() {
            return links.working.push(check.link);
        }
        broken.fixed_by_add = true;
        broken.blocks &= context.stage != Stage::Fresh;
    }
    links.broken.push(broken);
}
