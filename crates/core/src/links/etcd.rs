//! The links between control planes and etcd members, each dialled in both directions.

use std::net::{IpAddr, SocketAddr};

use joinctl_model::facts::Purpose;
use joinctl_model::facts::host::Host;
use joinctl_model::facts::host::etcd::{CLIENT_PORT, PEER_PORT};
use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::probe::{Probe, ProbeOrigin, ProbeResult};
use joinctl_model::firewall::{Direction, Packet, Port, Protocol, Stop};
use joinctl_model::link::Link;

use super::{
    BrokenLink, Flow, LinkFault, Links, addresses, checks, describe_dial, outbound, stopped, tcp_probe, unspecified,
};
use crate::context::control_plane::{self, ControlPlanePeer};
use crate::context::{HostContext, Stage, etcd_members};

const API_PORT: u16 = 6443;

struct Dial<'a> {
    link: Link,
    peer: ControlPlanePeer<'a>,
    is_inward: bool,
    to: SocketAddr,
}

impl Dial<'_> {
    fn probe(&self) -> Probe {
        tcp_probe(if self.is_inward { self.peer.place() } else { ProbeOrigin::Host }, "tcp", self.to)
    }
}

fn own_address(context: &HostContext) -> Option<IpAddr> {
    let host = context.host?;
    let chosen = || addresses::node_ip(context, host).ok().flatten();
    let known = context
        .live_node()
        .and_then(|node| node.addresses().next())
        .or(control_plane::inventory_entry(context).and_then(|listed| listed.address));
    known
        .filter(|address| host.network().holder_of(*address).is_some())
        .or_else(chosen)
        .or_else(|| host.network().main_address())
}

fn dials<'a>(context: &HostContext<'a>) -> Vec<Dial<'a>> {
    // With no API server to name its endpoint, an inventory's control planes are used instead.
    let is_early =
        context.cluster.is_none() && !context.facts.intent.listed.is_empty() && context.stage == Stage::Fresh;
    if context.host.is_none()
        || context.facts.intent.purpose == Purpose::Remove
        || !(etcd_members::is_near_etcd(context) || is_early)
    {
        return Vec::new();
    }
    let is_etcd = etcd_members::is_etcd(context);
    let is_client = is_etcd || control_plane::is_control_plane(context);
    let own = own_address(context);
    let mut dials = Vec::new();
    for peer in control_plane::peers(context) {
        let wanted = [
            (Link::Api, API_PORT, false, is_early && peer.is_control_plane),
            (Link::EtcdClient, CLIENT_PORT, false, is_client && peer.is_etcd),
            (Link::EtcdPeer, PEER_PORT, false, is_etcd && peer.is_etcd),
            (Link::EtcdClient, CLIENT_PORT, true, is_etcd && peer.host.is_some()),
            (Link::EtcdPeer, PEER_PORT, true, is_etcd && peer.is_etcd && peer.host.is_some()),
        ];
        for (link, port, is_inward, _) in wanted.into_iter().filter(|(.., is_wanted)| *is_wanted) {
            let to = if is_inward { own } else { peer.address }.map(|address| SocketAddr::new(address, port));
            dials.extend(to.map(|to| Dial { link, peer: peer.clone(), is_inward, to }));
        }
    }
    dials
}

/// A refusal would prove nothing about the way to a new member: a firewall can refuse too.
fn listen(context: &HostContext) -> Option<Probe> {
    let is_due = control_plane::is_joining(context)
        && etcd_members::is_etcd(context)
        && context.facts.intent.failed_step.is_none();
    let is_free =
        [CLIENT_PORT, PEER_PORT].iter().all(|port| context.host.and_then(|host| host.listener(*port)).is_none());
    if !is_due || !is_free {
        return None;
    }
    Some(Probe::Listen { address: own_address(context)? })
}

fn listener_pid(context: &HostContext) -> Option<Result<u32, String>> {
    match context.facts.result_of(&listen(context)?)? {
        ProbeResult::Output(output) | ProbeResult::Unknown(output) => {
            Some(output.trim().parse().map_err(|_| output.trim().to_owned()))
        }
        _ => None,
    }
}

pub fn probes(context: &HostContext) -> Vec<Probe> {
    let dials = dials(context);
    let Some(listen) = listen(context) else {
        return dials.iter().flat_map(|dial| [Some(dial.probe()), witness(context, dial)]).flatten().collect();
    };
    let (inward, outward): (Vec<_>, Vec<_>) = dials.iter().partition(|dial| dial.is_inward);
    let mut wanted: Vec<Probe> = outward.iter().map(|dial| dial.probe()).collect();
    let is_answered = |probe: &Probe| context.facts.result_of(probe).is_some();
    // The address to listen on follows from the route to the API server.
    let knows_route = checks::api(context).iter().all(|check| outbound::probes(context, check).iter().all(is_answered));
    if !inward.is_empty() && knows_route && !control_plane::awaits_logins(context) {
        wanted.push(listen);
    }
    if let Some(Ok(pid)) = listener_pid(context) {
        wanted.extend(inward.iter().map(|dial| dial.probe()));
        wanted.extend(inward.iter().all(|dial| is_answered(&dial.probe())).then_some(Probe::StopListening { pid }));
    }
    wanted
}

fn outcome<'a>(context: &HostContext<'a>, dial: &Dial) -> Option<&'a Result<u64, DialFailure>> {
    Some(&context.first_attempt(&dial.probe())?.tcp)
}

/// An external etcd is no Node and is not logged in to, so the same dial from a control plane shows whether it is up.
fn witness(context: &HostContext, dial: &Dial) -> Option<Probe> {
    let is_due = control_plane::is_joining(context) && !etcd_members::is_etcd(context) && dial.peer.host.is_none();
    let witness = control_plane::peers(context).into_iter().find(|peer| is_due && peer.host.is_some())?;
    Some(tcp_probe(witness.place(), "tcp", dial.to))
}

/// Whether the peer's machine is up, so that a silence is the network's doing.
pub fn is_alive(context: &HostContext, peer: &ControlPlanePeer) -> bool {
    let has_answered = |dial: &Dial| {
        let by_witness = || Some(&context.first_attempt(&witness(context, dial)?)?.tcp);
        let is_answer =
            |outcome: Option<&Result<u64, DialFailure>>| matches!(outcome, Some(Ok(_) | Err(DialFailure::Refused)));
        dial.peer.name == peer.name && (is_answer(outcome(context, dial)) || is_answer(by_witness()))
    };
    peer.host.is_some()
        || peer.node.is_some_and(|node| node.is_ready() && !context.lease_is_stale(node))
        || dials(context).iter().any(has_answered)
}

/// What a dial to the peer's peer port came to, where it failed.
pub fn peer_port_failure(context: &HostContext, peer: &ControlPlanePeer) -> Option<String> {
    let dial = dials(context)
        .into_iter()
        .find(|dial| dial.peer.name == peer.name && dial.link == Link::EtcdPeer && !dial.is_inward)?;
    let failed = outcome(context, &dial).filter(|outcome| !matches!(outcome, Ok(_) | Err(DialFailure::NotTried(_))))?;
    Some(describe_dial(dial.to, failed))
}

/// Why it is not shown that the host and the peer reach each other on every port of etcd's.
pub fn unproven(context: &HostContext, peer: &ControlPlanePeer) -> Option<String> {
    let dials: Vec<Dial> = dials(context).into_iter().filter(|dial| dial.peer.name == peer.name).collect();
    if etcd_members::is_etcd(context) && dials.len() < 4 {
        return Some(control_plane::login_failure(context, peer));
    }
    dials.iter().find_map(|dial| match outcome(context, dial) {
        Some(Ok(_)) => None,
        Some(failed) => Some(describe_dial(dial.to, failed)),
        None => Some(
            listener_pid(context)
                .and_then(Result::err)
                .unwrap_or_else(|| format!("no connection to {} was tried", dial.to)),
        ),
    })
}

pub fn assess(context: &HostContext, links: &mut Links) {
    let Some(host) = context.host else { return };
    for dial in dials(context) {
        match outcome(context, &dial) {
            Some(Ok(_)) if dial.link != Link::Api => links.working.push(dial.link),
            Some(Err(failure @ (DialFailure::NotTried(_) | DialFailure::ForwardingDenied))) => {
                links.unchecked.push((dial.link, failure.to_string()));
            }
            Some(Err(failure)) => match broken(context, host, &dial, failure) {
                Some(broken) => links.broken.push(broken),
                None if *failure == DialFailure::Refused => {}
                None => links
                    .unchecked
                    .push((dial.link, format!("{} does not respond at all, so it may be down", dial.peer.name))),
            },
            _ => {}
        }
    }
}

/// A DROP rule cannot explain a rejected connection.
fn rule_of(
    host: &Host,
    direction: Direction,
    from: Option<IpAddr>,
    to: SocketAddr,
    failure: &DialFailure,
) -> Option<Stop> {
    let network = host.network();
    let packet = Packet::new(direction, Protocol::Tcp, from.unwrap_or(unspecified(to.ip())), to.ip(), Some(to.port()));
    let packet = match direction {
        Direction::In => {
            Packet { in_interface: network.holder_of(to.ip()).map(|interface| interface.name.clone()), ..packet }
        }
        _ => Packet {
            out_interface: network.route_to(to.ip()).map(|route| route.device.clone()),
            uid: Some(0),
            ..packet
        },
    };
    let was_rejected = matches!(failure, DialFailure::Refused | DialFailure::HostUnreachable);
    stopped(host, &packet, Flow::RoundTrip).filter(|stop| stop.rejects || !was_rejected)
}

fn broken(context: &HostContext, host: &Host, dial: &Dial, failure: &DialFailure) -> Option<BrokenLink> {
    let Dial { link, peer, is_inward, to } = dial;
    let (dialler, listener) = if *is_inward { (&peer.name, &context.name) } else { (&context.name, &peer.name) };
    let what = if *link == Link::Api { "the API server's port" } else { "etcd" };
    let headline = format!("{dialler} cannot reach {what} on {listener}");
    let mut broken = BrokenLink::new(*link, LinkFault::Refused, headline, dialler, listener, &[Port::Tcp(to.port())]);
    broken.address = Some(to.ip());
    broken.add_evidence(dialler, describe_dial(*to, &Err(failure.clone())));
    let (own_direction, its_direction, from) = if *is_inward {
        (Direction::In, Direction::Out, peer.address)
    } else {
        (Direction::Out, Direction::In, own_address(context))
    };
    broken.source = from;
    broken.is_inward = *is_inward;
    let bound = if *is_inward { Some(host) } else { peer.host }.and_then(|host| host.listener(to.port()));
    let listens = bound.is_some() || (*is_inward && matches!(listener_pid(context), Some(Ok(_))));
    let own_rule = rule_of(host, own_direction, from, *to, failure);
    let its_rule = peer.host.and_then(|other| rule_of(other, its_direction, from, *to, failure));
    broken.kind = match (own_rule, its_rule, failure, bound) {
        (Some(stop), ..) => LinkFault::by_firewall(stop),
        (_, Some(stop), ..) => LinkFault::Filtered { by: Some((peer.name.clone(), stop)) },
        (_, _, DialFailure::Refused, Some(bound))
            if !["*", "0.0.0.0", "[::]"].contains(&bound.address.as_str())
                && bound.address.trim_matches(['[', ']']) != to.ip().to_string() =>
        {
            broken.add_evidence(listener, format!("{} listens on {}:{}", bound.program, bound.address, bound.port));
            if !bound.is_loopback() {
                return None;
            }
            LinkFault::Refused
        }
        (_, _, DialFailure::Refused, _) if !listens => return None,
        _ if !is_alive(context, peer) => return None,
        (_, _, DialFailure::HostUnreachable | DialFailure::NetworkUnreachable, _) => {
            LinkFault::NoRoute { certain: false }
        }
        _ => {
            if host.unread_firewall_dump().is_none() {
                broken.add_evidence(&context.name, "no rule in the host's firewall blocks the connection");
            }
            LinkFault::Filtered { by: None }
        }
    };
    broken.fixed_by_add = *is_inward && broken.kind.is_managed_firewall(host);
    // A member that follows a leader has another way, or connections that were opened earlier.
    broken.blocks = control_plane::is_joining(context)
        || etcd_members::etcd_host(context).and_then(|host| host.etcd().has_leader()) != Some(true);
    Some(broken)
}
