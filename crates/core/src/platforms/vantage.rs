//! What `--vantage` adds: the way to the host from a platform's server, and that server's view of a broken link.

use std::net::{IpAddr, SocketAddr};

use joinctl_model::facts::link_probe::{DialFailure, LinkProbe};
use joinctl_model::facts::probe::{Probe, ProbeOrigin, ProbeResult};
use joinctl_model::firewall::Port;
use joinctl_model::link::Link;

use super::ALL;
use crate::context::{HostContext, kubelet_health};
use crate::links::{BrokenLink, LinkFault, Links, Symptom, arriving_rule, describe_dial, outcome};

#[derive(Clone)]
pub struct Dial {
    pub link: Link,
    /// What to call the listener.
    pub listener: String,
    /// The name or address that is dialled.
    pub host: String,
    pub port: u16,
    /// Whether the host cannot work without it.
    pub blocks: bool,
}

fn dial_probe(vantage: &str, host: &str, port: u16) -> Probe {
    let to =
        host.parse().map_or_else(|_| format!("{host}:{port}"), |address| SocketAddr::new(address, port).to_string());
    Probe::Link { from: ProbeOrigin::Vantage(vantage.to_owned()), link_probe: LinkProbe::plain(format!("tcp://{to}")) }
}

/// Where the operator finds its sshd, or else where it has an address.
fn own_ssh(context: &HostContext) -> Option<(String, u16)> {
    let hop = context.facts.ssh.as_ref().and_then(|attempt| attempt.hops.last());
    let dialled = hop.filter(|hop| !hop.proxy_command && !hop.address.is_some_and(|address| address.is_loopback()));
    let dialled =
        dialled.map(|hop| (hop.address.map_or_else(|| hop.hostname.clone(), |address| address.to_string()), hop.port));
    let of_node = || context.node?.addresses().next();
    let known = context.read_host.and_then(|host| host.network().main_address()).or_else(of_node);
    dialled.or(known.map(|address| (address.to_string(), 22)))
}

fn dials(context: &HostContext, links: &Links) -> Vec<Dial> {
    let Some((own, port)) = own_ssh(context).filter(|_| !context.facts.is_host_pending) else { return Vec::new() };
    let mut dials = vec![Dial { link: Link::Ssh, listener: context.name.clone(), host: own, port, blocks: true }];
    for platform in ALL {
        (platform.links.vantage_dials)(context, links, &mut dials);
    }
    dials
}

/// A listener that the host cannot reach.
fn missed(context: &HostContext, broken: &BrokenLink) -> Option<SocketAddr> {
    let is_dial = matches!(broken.kind, LinkFault::Filtered { .. } | LinkFault::NoRoute { .. } | LinkFault::Refused);
    let address =
        broken.address.filter(|address| is_dial && broken.dialler == context.name && !address.is_loopback())?;
    Some(SocketAddr::new(address, broken.ports.first()?.number()?))
}

/// A pod's packets leave its node with another address.
fn route(vantage: &str, address: IpAddr) -> Option<Probe> {
    (!vantage.starts_with("pod/"))
        .then(|| Probe::Routes { from: ProbeOrigin::Vantage(vantage.to_owned()), name: address.to_string() })
}

pub fn probes(context: &HostContext, links: &Links) -> Vec<Probe> {
    let mut wanted = Vec::new();
    for vantage in &context.facts.intent.vantages {
        for dial in dials(context, links) {
            let probe = dial_probe(vantage, &dial.host, dial.port);
            let failed = context.first_attempt(&probe).filter(|attempt| attempt.tcp.is_err());
            wanted.extend([probe].into_iter().chain(failed.and_then(|attempt| route(vantage, attempt.address))));
        }
        let missed = links.broken.iter().filter_map(|broken| missed(context, broken));
        wanted.extend(missed.map(|to| dial_probe(vantage, &to.ip().to_string(), to.port())));
    }
    wanted
}

pub fn assess(context: &HostContext, links: &mut Links) {
    for vantage in &context.facts.intent.vantages {
        for broken in &mut links.broken {
            let seen = missed(context, broken).and_then(|to| {
                Some((to, context.first_attempt(&dial_probe(vantage, &to.ip().to_string(), to.port()))?))
            });
            seen.into_iter().for_each(|(to, attempt)| broken.add_evidence(vantage, describe_dial(to, &attempt.tcp)));
        }
        if own_ssh(context).is_none() {
            links.unchecked.push((Link::Ssh, format!("from {vantage}: the host's address is not known")));
        }
        for dial in dials(context, links) {
            evaluate(context, vantage, &dial, links);
        }
    }
}

fn evaluate(context: &HostContext, vantage: &str, dial: &Dial, links: &mut Links) {
    let probe = dial_probe(vantage, &dial.host, dial.port);
    let Some(leg) = context.last_leg(&probe) else {
        let reason = match context.facts.result_of(&probe) {
            Some(ProbeResult::Unknown(reason)) => reason,
            _ => "the probe did not finish",
        };
        return links.unchecked.push((dial.link, format!("from {vantage}: {reason}")));
    };
    let to = outcome::decisive(leg).map(|attempt| (SocketAddr::new(attempt.address, leg.port), &attempt.tcp));
    let seen = match (&leg.addresses, to) {
        (_, Some((to, outcome))) => describe_dial(to, outcome),
        (failure, None) => format!("{}: {}", leg.host, failure.clone().err().unwrap_or(DialFailure::NameUnknown)),
    };
    let Some(failure) = leg.addresses.as_ref().err().or_else(|| to?.1.as_ref().err()) else {
        let operators = links.broken.iter_mut().filter(|broken| broken.link == Link::Ssh && dial.link == Link::Ssh);
        operators.for_each(|broken| broken.add_evidence(vantage, &seen));
        return links.notes.push(format!("✓ from {vantage}: {seen}"));
    };
    if matches!(failure, DialFailure::NotTried(_) | DialFailure::ForwardingDenied) {
        return links.unchecked.push((dial.link, format!("from {vantage}: {failure}")));
    }
    let headline = format!("{vantage} cannot reach {}", dial.listener);
    let mut broken =
        BrokenLink::new(dial.link, LinkFault::of_dial(failure), headline, vantage, &dial.host, &[Port::Tcp(dial.port)]);
    broken.add_evidence(vantage, seen);
    broken.address = to.map(|(to, _)| to.ip());
    broken.is_inward = dial.link != Link::ReturnProxy;
    let routes = broken
        .address
        .map_or(&[][..], |address| context.routes(ProbeOrigin::Vantage(vantage.to_owned()), &address.to_string()));
    match routes.first().map(|found| &found.route) {
        Some(Ok(route)) => broken.source = route.source,
        Some(Err(output)) => {
            broken.add_evidence(vantage, format!("ip route get {}: {output}", dial.host));
            broken.kind = LinkFault::NoRoute { certain: true };
        }
        None => {}
    }
    let own = context
        .read_host
        .filter(|host| broken.address.is_some_and(|address| host.network().holder_of(address).is_some()));
    if let Some(stop) = own.zip(to).and_then(|(host, (to, _))| arriving_rule(host, broken.source, to, failure)) {
        broken.kind = LinkFault::by_firewall(stop);
    }
    broken.blocks = dial.blocks && !kubelet_health::works_as_a_node(context);
    broken.symptom = Some(Symptom::SshSilent);
    links.broken.push(broken);
}
