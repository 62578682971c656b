//! The links between control planes and etcd members, each dialled in both directions.

use std::net::{IpAddr, SocketAddr};

use super::{Break, Broken, Links, describe_dial, stopped, tcp_walk, unspecified};
use crate::cni::Port;
use crate::diagnose::control_plane::Fellow;
use crate::diagnose::{Case, Stage};
use crate::facts::Purpose;
use crate::facts::host::Host;
use crate::facts::host::etcd::{CLIENT_PORT, PEER_PORT};
use crate::facts::probe::DialFailure;
use crate::facts::question::{Answer, Place, Question};
use crate::firewall::{Packet, Protocol, Stop, Way};
use crate::report::Link;

const API_PORT: u16 = 6443;

struct Dial<'a> {
    link: Link,
    fellow: Fellow<'a>,
    is_inward: bool,
    to: SocketAddr,
}

impl Dial<'_> {
    fn question(&self) -> Question {
        tcp_walk(if self.is_inward { self.fellow.place() } else { Place::Host }, "tcp", self.to)
    }
}

fn own_address(case: &Case) -> Option<IpAddr> {
    let host = case.host?;
    let chosen = || crate::plan::address::node_ip(case, host).ok().flatten();
    let known =
        case.live_node().and_then(|node| node.addresses().next()).or(case.listed().and_then(|listed| listed.address));
    known
        .filter(|address| host.network().holder_of(*address).is_some())
        .or_else(chosen)
        .or_else(|| host.network().main_address())
}

fn dials<'a>(case: &Case<'a>) -> Vec<Dial<'a>> {
    // With no API server to name its endpoint, an inventory's control planes stand for it.
    let is_early = case.cluster.is_none() && !case.facts.intent.listed.is_empty() && case.stage == Stage::Fresh;
    if case.host.is_none() || case.facts.intent.purpose == Purpose::Remove || !(case.is_near_etcd() || is_early) {
        return Vec::new();
    }
    let (is_etcd, is_client, own) = (case.is_etcd(), case.is_etcd() || case.is_control_plane(), own_address(case));
    let mut dials = Vec::new();
    for fellow in case.fellows() {
        let wanted = [
            (Link::Api, API_PORT, false, is_early && fellow.is_control_plane),
            (Link::EtcdClient, CLIENT_PORT, false, is_client && fellow.is_etcd),
            (Link::EtcdPeer, PEER_PORT, false, is_etcd && fellow.is_etcd),
            (Link::EtcdClient, CLIENT_PORT, true, is_etcd && fellow.host.is_some()),
            (Link::EtcdPeer, PEER_PORT, true, is_etcd && fellow.is_etcd && fellow.host.is_some()),
        ];
        for (link, port, is_inward, _) in wanted.into_iter().filter(|(.., is_wanted)| *is_wanted) {
            let to = if is_inward { own } else { fellow.address }.map(|address| SocketAddr::new(address, port));
            dials.extend(to.map(|to| Dial { link, fellow: fellow.clone(), is_inward, to }));
        }
    }
    dials
}

/// A refusal would prove nothing about the way to a new member: a firewall can refuse too.
fn listen(case: &Case) -> Option<Question> {
    let is_due = case.joins_control_plane() && case.is_etcd() && case.facts.intent.failed_step.is_none();
    let is_free = [CLIENT_PORT, PEER_PORT].iter().all(|port| case.host.and_then(|host| host.listener(*port)).is_none());
    Some(Question::Listen { address: own_address(case).filter(|_| is_due && is_free)? })
}

fn listener_pid(case: &Case) -> Option<Result<u32, String>> {
    match case.facts.answer(&listen(case)?)? {
        Answer::Output(said) | Answer::Unknown(said) => Some(said.trim().parse().map_err(|_| said.trim().to_owned())),
        _ => None,
    }
}

pub fn questions(case: &Case) -> Vec<Question> {
    let dials = dials(case);
    let Some(listen) = listen(case) else {
        return dials.iter().flat_map(|dial| [Some(dial.question()), witness(case, dial)]).flatten().collect();
    };
    let (inward, outward): (Vec<_>, Vec<_>) = dials.iter().partition(|dial| dial.is_inward);
    let mut wanted: Vec<Question> = outward.iter().map(|dial| dial.question()).collect();
    let is_answered = |question: &Question| case.facts.answer(question).is_some();
    // The address to listen on follows from the route to the API server.
    let knows_route =
        super::checks::api(case).iter().all(|check| super::walked::questions(case, check).iter().all(is_answered));
    if !inward.is_empty() && knows_route && !case.awaits_logins() {
        wanted.push(listen);
    }
    if let Some(Ok(pid)) = listener_pid(case) {
        wanted.extend(inward.iter().map(|dial| dial.question()));
        wanted
            .extend(inward.iter().all(|dial| is_answered(&dial.question())).then_some(Question::StopListening { pid }));
    }
    wanted
}

fn outcome<'a>(case: &Case<'a>, dial: &Dial) -> Option<&'a Result<u64, DialFailure>> {
    Some(&case.first_attempt(&dial.question())?.tcp)
}

/// An external etcd is no Node and is not logged in to, so the same dial from a control plane shows whether it is up.
fn witness(case: &Case, dial: &Dial) -> Option<Question> {
    let is_due = case.joins_control_plane() && !case.is_etcd() && dial.fellow.host.is_none();
    let witness = case.fellows().into_iter().find(|fellow| is_due && fellow.host.is_some())?;
    Some(tcp_walk(witness.place(), "tcp", dial.to))
}

/// Whether the fellow's machine is up, so that a silence is the network's doing.
pub fn is_alive(case: &Case, fellow: &Fellow) -> bool {
    let was_heard = |dial: &Dial| {
        let by_witness = || Some(&case.first_attempt(&witness(case, dial)?)?.tcp);
        let is_answer =
            |outcome: Option<&Result<u64, DialFailure>>| matches!(outcome, Some(Ok(_) | Err(DialFailure::Refused)));
        dial.fellow.name == fellow.name && (is_answer(outcome(case, dial)) || is_answer(by_witness()))
    };
    fellow.host.is_some()
        || fellow.node.is_some_and(|node| node.is_ready() && !case.lease_is_stale(node))
        || dials(case).iter().any(was_heard)
}

/// What a dial to the fellow's peer port came to, where it failed.
pub fn peer_port_failure(case: &Case, fellow: &Fellow) -> Option<String> {
    let dial = dials(case)
        .into_iter()
        .find(|dial| dial.fellow.name == fellow.name && dial.link == Link::EtcdPeer && !dial.is_inward)?;
    let failed = outcome(case, &dial).filter(|outcome| !matches!(outcome, Ok(_) | Err(DialFailure::NotTried(_))))?;
    Some(describe_dial(dial.to, failed))
}

/// Why it is not shown that the host and the fellow reach each other on every port of etcd's.
pub fn unproven(case: &Case, fellow: &Fellow) -> Option<String> {
    let dials: Vec<Dial> = dials(case).into_iter().filter(|dial| dial.fellow.name == fellow.name).collect();
    if case.is_etcd() && dials.len() < 4 {
        return Some(case.login_failure(fellow));
    }
    dials.iter().find_map(|dial| match outcome(case, dial) {
        Some(Ok(_)) => None,
        Some(failed) => Some(describe_dial(dial.to, failed)),
        None => {
            Some(listener_pid(case).and_then(Result::err).unwrap_or_else(|| format!("{} was not dialled", dial.to)))
        }
    })
}

pub fn assess(case: &Case, links: &mut Links) {
    let Some(host) = case.host else { return };
    for dial in dials(case) {
        match outcome(case, &dial) {
            Some(Ok(_)) if dial.link != Link::Api => links.working.push(dial.link),
            Some(Err(failure @ (DialFailure::NotTried(_) | DialFailure::ForwardingDenied))) => {
                links.unchecked.push((dial.link, failure.to_string()));
            }
            Some(Err(failure)) => match broken(case, host, &dial, failure) {
                Some(broken) => links.broken.push(broken),
                None if *failure == DialFailure::Refused => {}
                None => links.unchecked.push((dial.link, format!("{} shows no sign of life", dial.fellow.name))),
            },
            _ => {}
        }
    }
}

/// A rule that drops in silence is not why a dial was told "no".
fn rule_of(host: &Host, way: Way, from: Option<IpAddr>, to: SocketAddr, failure: &DialFailure) -> Option<Stop> {
    let network = host.network();
    let packet = Packet::new(way, Protocol::Tcp, from.unwrap_or(unspecified(to.ip())), to.ip(), Some(to.port()));
    let packet = match way {
        Way::In => {
            Packet { in_interface: network.holder_of(to.ip()).map(|interface| interface.name.clone()), ..packet }
        }
        _ => Packet {
            out_interface: network.route_to(to.ip()).map(|route| route.device.clone()),
            uid: Some(0),
            ..packet
        },
    };
    let was_told = matches!(failure, DialFailure::Refused | DialFailure::HostUnreachable);
    stopped(host, &packet, true).filter(|stop| stop.rejects || !was_told)
}

fn broken(case: &Case, host: &Host, dial: &Dial, failure: &DialFailure) -> Option<Broken> {
    let Dial { link, fellow, is_inward, to } = dial;
    let (dialler, listener) = if *is_inward { (&fellow.name, &case.name) } else { (&case.name, &fellow.name) };
    let what = if *link == Link::Api { "the API server's port" } else { "etcd" };
    let headline = format!("{dialler} cannot reach {what} on {listener}");
    let mut broken = Broken::new(*link, Break::Refused, headline, dialler, listener, &[Port::Tcp(to.port())]);
    broken.address = Some(to.ip());
    broken.saw(dialler, describe_dial(*to, &Err(failure.clone())));
    let (own_way, its_way, from) =
        if *is_inward { (Way::In, Way::Out, fellow.address) } else { (Way::Out, Way::In, own_address(case)) };
    (broken.source, broken.is_inward) = (from, *is_inward);
    let bound = if *is_inward { Some(host) } else { fellow.host }.and_then(|host| host.listener(to.port()));
    let listens = bound.is_some() || (*is_inward && matches!(listener_pid(case), Some(Ok(_))));
    let own_rule = rule_of(host, own_way, from, *to, failure);
    let its_rule = fellow.host.and_then(|peer| rule_of(peer, its_way, from, *to, failure));
    broken.kind = match (own_rule, its_rule, failure, bound) {
        (Some(stop), ..) => Break::by_firewall(stop, true),
        (_, Some(stop), ..) => Break::Filtered { by: Some((fellow.name.clone(), stop)) },
        (_, _, DialFailure::Refused, Some(bound))
            if !["*", "0.0.0.0", "[::]"].contains(&bound.address.as_str())
                && bound.address.trim_matches(['[', ']']) != to.ip().to_string() =>
        {
            broken.saw(listener, format!("{} listens on {}:{}", bound.program, bound.address, bound.port));
            bound.is_loopback().then_some(Break::Refused)?
        }
        (_, _, DialFailure::Refused, _) if !listens => return None,
        _ if !is_alive(case, fellow) => return None,
        (_, _, DialFailure::HostUnreachable | DialFailure::NetworkUnreachable, _) => Break::NoRoute { certain: false },
        _ => {
            broken.saw(&case.name, "no rule of its own firewall stops it");
            Break::Filtered { by: None }
        }
    };
    broken.add_mends = *is_inward && broken.kind.is_managed_firewall(host);
    // A member that follows a leader has another way, or connections that were opened earlier.
    broken.blocks = case.joins_control_plane() || case.etcd_host().and_then(Host::etcd_has_leader) != Some(true);
    Some(broken)
}
