//! The way to the API server through a return proxy, leg by leg: node to proxy, tunnel, and tunnel to API server.

use std::net::SocketAddr;

use joinctl_model::facts::Purpose;
use joinctl_model::facts::host::{Host, Part, Section};
use joinctl_model::facts::link_probe::{DialFailure, LinkProbe, StreamFailure};
use joinctl_model::facts::probe::{Probe, ProbeOrigin, ProbeResult};
use joinctl_model::firewall::{Direction, Packet, Port, Protocol};
use joinctl_model::link::Link;
use joinctl_model::report::Path;
use joinctl_model::spec::Tunnel;
use joinctl_model::spec::tunnel::{self, ANNOTATION, Ends, NODE_UNIT, host_in};

use super::outcome::{self, ProbeError};
use super::{
    BrokenLink, Flow, LinkFault, Links, addresses, arriving_rule, checks, describe_dial, stopped, unspecified,
};
use crate::context::HostContext;

/// The cluster's record of a tunnel outranks the node's.
pub fn tunnel_of(context: &HostContext) -> Option<Tunnel> {
    context.request().spec.return_proxy.clone().or_else(|| {
        let own = context.host?.tunnels().return_proxy().filter(|_| context.facts.intent.purpose != Purpose::Tunnel)?;
        let recorded = context.cluster.map(|cluster| cluster.tunnels()).unwrap_or_default();
        Some(recorded.into_iter().find(|tunnel| tunnel.listen == own.listen).unwrap_or(own))
    })
}

pub fn is_used(context: &HostContext) -> bool {
    tunnel_of(context).is_some()
        || (context.host.is_none() && context.node.is_some_and(|node| node.annotations.contains_key(ANNOTATION)))
}

fn tunnel_end<'a>(context: &HostContext<'a>, target: &str) -> Option<&'a Host> {
    if let Some(ProbeResult::Peer(host)) = context.facts.result_of(&login(target)) { Some(host) } else { None }
}

/// Advice for a node whose route to the API server is blocked, while the operator can reach both.
pub(crate) fn advice(context: &HostContext, broken: &BrokenLink) -> Option<(String, String)> {
    let helps = broken.link == Link::Api
        && broken.dialler == context.name
        && context.cluster.is_some()
        && tunnel_of(context).is_none();
    let known = context.cluster?.tunnels().first().map(|tunnel| tunnel.listen.to_string());
    let up = if known.is_none() { "joinctl tunnel up PROXY --from HOST && " } else { "" };
    let command = format!("{up}{} --return-proxy {}", context.add_command(), known.as_deref().unwrap_or("PROXY"));
    helps.then(|| {
        ("If the direct route must stay blocked, use a return proxy in the node's network, which carries the traffic over SSH.".to_owned(), command)
    })
}

fn login(target: &str) -> Probe {
    Probe::Peer { node: target.to_owned(), address: None }
}

fn dial(ends: &Ends, to: &str) -> Probe {
    let link_probe = LinkProbe::plain(format!("tcp://{to}"));
    Probe::Link { from: ProbeOrigin::Peer(ends.from.to_string()), link_probe }
}

fn first_error<'a>(context: &HostContext<'a>) -> Option<ProbeError<'a>> {
    checks::api(context).iter().find_map(|check| outcome::of_leg(check, context.last_leg(&check.probe())?))
}

pub fn probes(context: &HostContext) -> Vec<Probe> {
    let is_due = match context.facts.intent.purpose {
        Purpose::Tunnel => true,
        Purpose::Diagnose => {
            context.facts.ssh.is_some() && tunnel_of(context).is_some() && first_error(context).is_some()
        }
        Purpose::Add | Purpose::Remove => false,
    };
    if !is_due {
        return Vec::new();
    }
    let Some(ends) = tunnel_of(context).and_then(|tunnel| tunnel.ends) else { return Vec::new() };
    let dials = tunnel_end(context, &ends.from).map(|_| [dial(&ends, &ends.ssh), dial(&ends, &ends.api)]);
    [login(&ends.from), login(&ends.proxy)].into_iter().chain(dials.into_iter().flatten()).collect()
}

/// For `tunnel status`: each leg, and whether it was seen to work.
pub fn legs(context: &HostContext, links: &Links) -> Vec<(String, bool)> {
    let Some((tunnel, ends)) = tunnel_of(context).and_then(|tunnel| Some((tunnel.clone(), tunnel.ends?))) else {
        return Vec::new();
    };
    let connects = |to: &str| {
        context.last_leg(&dial(&ends, to)).and_then(outcome::decisive).is_some_and(|attempt| attempt.tcp.is_ok())
    };
    let from = host_in(&ends.from);
    let proxy = host_in(&ends.proxy);
    let runs = tunnel_end(context, &ends.from)
        .and_then(|host| host.tunnels().state(&tunnel))
        .is_some_and(|(state, _)| state == "active");
    vec![
        (format!("{from} reaches the API server at {}", ends.api), connects(&ends.api)),
        (format!("{from} reaches sshd on {proxy} at {}", ends.ssh), connects(&ends.ssh)),
        (format!("{} runs on {from}", tunnel.unit()), runs),
        (
            format!("the API server answers at {}, with the cluster's certificate", tunnel.listen),
            links.works(Link::Api),
        ),
    ]
}

pub fn assess(context: &HostContext, links: &mut Links) {
    if !is_used(context) {
        return;
    }
    // The tunnel carries neither, and whoever chose it knows that the networks are apart.
    for broken in &mut links.broken {
        let is_boundary = matches!(broken.kind, LinkFault::Filtered { .. } | LinkFault::NoRoute { .. });
        broken.blocks &= !(is_boundary && matches!(broken.link, Link::Overlay | Link::Kubelet));
    }
    let Some(tunnel) = tunnel_of(context) else { return };
    let at = links.broken.iter().position(|broken| broken.link == Link::Api);
    let probe_error = first_error(context);
    match at.and_then(|at| links.broken.get_mut(at)).zip(probe_error) {
        Some((broken, probe_error)) => locate(context, &tunnel, broken, &probe_error),
        None => links.broken.extend(without_rules(context, &tunnel)),
    }
}

fn without_rules(context: &HostContext, tunnel: &Tunnel) -> Option<BrokenLink> {
    context
        .host
        .filter(|host| {
            host.tunnels().return_proxy().is_some()
                && host.has_section(Section::Tunnels)
                && !host.tunnels().has_return_rules()
        })
        .filter(|host| host.failure(Part::TunnelRules).is_none())?;
    let why = "the nftables rules that redirect API server traffic to the return proxy are not loaded".to_owned();
    let kind = LinkFault::TunnelDown { why, certain: true, fix: Some(format!("systemctl restart {NODE_UNIT}")) };
    let headline = format!("{} does not use its return proxy", context.name);
    let mut broken = BrokenLink::new(
        Link::ReturnProxy,
        kind,
        headline,
        &context.name,
        &tunnel.listen.ip().to_string(),
        &[Port::Tcp(tunnel.listen.port())],
    );
    broken.add_evidence(&context.name, format!("nft has no table {}", tunnel::NODE_TABLE));
    broken.fixed_by_add = true;
    (context.facts.intent.purpose != Purpose::Tunnel).then_some(broken)
}

/// The probe saw only the proxy's port. What lies behind it shows from the tunnel's ends.
fn locate(context: &HostContext, tunnel: &Tunnel, broken: &mut BrokenLink, probe_error: &ProbeError) {
    broken.link = Link::ReturnProxy;
    broken.symptom = None;
    broken.headline = format!("{} cannot reach the API server through {}", context.name, tunnel.listen);
    let ends = tunnel.ends.as_ref();
    let proxy = ends.and_then(|ends| Some((host_in(&ends.proxy), tunnel_end(context, &ends.proxy)?)));
    let listener = proxy.as_ref().and_then(|(_, host)| host.listener(tunnel.listen.port()));
    let is_refused = matches!(broken.kind, LinkFault::Refused);
    let gives_no_reply =
        matches!(probe_error, ProbeError::Stream(StreamFailure::Closed(_) | StreamFailure::Stalled { .. }));
    if let (
        ProbeError::Dial(failure),
        LinkFault::Filtered { by: None } | LinkFault::Refused | LinkFault::NoRoute { certain: false },
        Some((name, host)),
    ) = (probe_error, &broken.kind, &proxy)
    {
        let source = addresses::sources_toward_api(context).first().copied();
        if let Some(stop) = arriving_rule(host, source, tunnel.listen, failure) {
            return broken.kind = LinkFault::Filtered { by: Some((name.clone(), stop)) };
        }
    }
    if !is_refused && !gives_no_reply {
        return;
    }
    let down = |why: &str, certain| LinkFault::TunnelDown { why: why.to_owned(), certain, fix: None };
    if let Some((name, listener)) = proxy.as_ref().map(|(name, _)| name).zip(listener.as_ref()).filter(|_| is_refused) {
        broken.add_evidence(name, format!("{} listens on {}:{}", listener.program, listener.address, listener.port));
        return broken.kind = match listener.is_loopback() {
            true => down("the tunnel is bound to loopback", true),
            false => LinkFault::Filtered { by: None },
        };
    }
    if let Some(ends) = ends {
        let legs = [
            (Link::Api, &ends.api, "the API server".to_owned()),
            (Link::ReturnProxy, &ends.ssh, format!("sshd on {}", host_in(&ends.proxy))),
        ];
        if let Some(root) = legs.into_iter().find_map(|(link, to, what)| far_leg(context, ends, link, to, &what)) {
            let seen = std::mem::replace(broken, root).evidence;
            return broken.evidence.extend(seen.into_iter().take(1));
        }
    }
    let state = ends.and_then(|ends| {
        let far_end = tunnel_end(context, &ends.from).filter(|host| host.has_section(Section::Tunnels))?;
        Some((host_in(&ends.from), far_end.tunnels().state(tunnel).unwrap_or(("not installed", ""))))
    });
    if let Some((from, (state, output))) = &state {
        broken.add_evidence(
            from,
            format!(
                "{} is {state}{}{output}",
                tunnel.unit(),
                if output.is_empty() { "" } else { "; the last message from ssh was: " }
            ),
        );
    }
    broken.kind = match (is_refused, proxy.is_some_and(|(_, host)| host.has_section(Section::Listeners))) {
        (true, is_seen) => down("the tunnel is down", is_seen),
        (false, _) => down("the proxy accepts the connection, but no reply comes back through the tunnel", false),
    };
}

/// A dial from the tunnel's far end that fails.
fn far_leg(context: &HostContext, ends: &Ends, link: Link, to: &str, what: &str) -> Option<BrokenLink> {
    let leg = context.last_leg(&dial(ends, to))?;
    let from = host_in(&ends.from);
    let attempt = outcome::decisive(leg);
    let failure = leg.addresses.as_ref().err().or_else(|| attempt?.tcp.as_ref().err())?;
    let socket = attempt.map(|attempt| SocketAddr::new(attempt.address, leg.port));
    let rule = socket.and_then(|socket| {
        let host = tunnel_end(context, &ends.from)?;
        let source = host.network().main_address();
        let leaving = Packet::new(
            Direction::Out,
            Protocol::Tcp,
            source.unwrap_or(unspecified(socket.ip())),
            socket.ip(),
            Some(socket.port()),
        );
        let own = stopped(host, &leaving, Flow::RoundTrip).map(|stop| (from.clone(), stop));
        own.or_else(|| {
            Some((
                host_in(&ends.proxy),
                arriving_rule(
                    tunnel_end(context, &ends.proxy).filter(|_| link != Link::Api)?,
                    source,
                    socket,
                    failure,
                )?,
            ))
        })
    });
    let kind = match failure {
        DialFailure::NotTried(_) | DialFailure::ForwardingDenied => return None,
        _ if rule.is_some() => LinkFault::Filtered { by: rule },
        DialFailure::Refused => LinkFault::Refused,
        DialFailure::HostUnreachable | DialFailure::NetworkUnreachable => LinkFault::NoRoute { certain: false },
        DialFailure::NameUnknown | DialFailure::ResolverSilent => {
            LinkFault::TunnelDown { why: format!("{from} cannot resolve {}", leg.host), certain: true, fix: None }
        }
        _ => LinkFault::Filtered { by: None },
    };
    let mut broken = BrokenLink::new(
        link,
        kind,
        format!("{from}, at the far end of the tunnel, cannot reach {what}"),
        &from,
        &leg.host,
        &[Port::Tcp(leg.port)],
    );
    let places = [context.name.clone(), host_in(&ends.proxy), from.clone(), ends.api.to_string()];
    let skipped = usize::from(context.facts.intent.purpose == Purpose::Tunnel);
    broken.path = Path {
        places: places.into_iter().skip(skipped).collect(),
        broken_before: if link == Link::Api { 3 } else { 2 } - skipped,
    };
    broken.address = socket.map(|socket| socket.ip());
    broken.add_evidence(
        &from,
        socket
            .map_or_else(|| format!("{}: {failure}", leg.host), |socket| describe_dial(socket, &Err(failure.clone()))),
    );
    Some(broken)
}
