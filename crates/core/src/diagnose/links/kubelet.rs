//! The kubelet link: the API server's way to a node, which logs and exec take.

use std::net::{IpAddr, SocketAddr};

use super::{Break, Broken, Links, describe_dial, doubtful, stopped, tcp_walk};
use crate::cni::Port;
use crate::diagnose::{Case, Stage};
use crate::facts::cluster::Node;
use crate::facts::host::Host;
use crate::facts::probe::DialFailure;
use crate::facts::question::{KubeletReply, Place, Question};
use crate::firewall::{Packet, Protocol, Way};
use crate::report::Link;

pub(super) const PORT: u16 = 10250;
/// Any of these keeps a kubelet from answering, whatever the network does.
const SILENCERS: &[&str] = &[
    "host.down",
    "host.cpu-starved",
    "host.memory-starved",
    "net.mtu",
    "net.cidr-overlap",
    "net.no-route",
    "net.wrong-node-ip",
];

fn port(case: &Case) -> u16 {
    case.live_node().map(|node| node.kubelet_port).filter(|port| *port != 0).unwrap_or(PORT)
}

/// The address that the API server dials, or would.
fn address(case: &Case) -> Option<IpAddr> {
    match case.live_node() {
        Some(node) => node.addresses().next(),
        None => case.sources_toward_api().into_iter().find(|address| !address.is_loopback()),
    }
}

/// With Konnectivity the API server reaches kubelets through agents, not from its own address.
fn is_tunnelled(case: &Case) -> bool {
    case.cluster.is_some_and(|cluster| {
        cluster.daemon_sets().iter().any(|set| set.name.contains("konnectivity"))
            || cluster.lacks_config_map("kubeadm-config")
    })
}

/// The dial that the API server makes, made from its machine, where there is an error to read.
fn from_control_plane(case: &Case, address: IpAddr) -> Option<(String, Question)> {
    let (node, _) = case.seen_peers().into_iter().find(|(node, _)| node.is_control_plane() && !is_tunnelled(case))?;
    Some((node.name.clone(), tcp_walk(Place::Peer(node.name.clone()), "tcp", SocketAddr::new(address, port(case)))))
}

pub fn questions(case: &Case) -> Option<Question> {
    Some(from_control_plane(case, address(case)?)?.1)
}

pub fn assess(case: &Case, links: &mut Links) {
    let reply = case.live_node().and_then(|node| case.kubelet_reply(&node.name));
    let misplaced = case.live_node().zip(case.host).and_then(|(node, host)| misplaced(case, node, host, reply));
    let is_answered = reply == Some(&KubeletReply::Answered);
    if is_answered && misplaced.is_none() && !stops_new_connections(case) {
        return links.working.push(Link::Kubelet);
    }
    let Some(address) = address(case).or(misplaced.as_ref().map(|_| IpAddr::from([0, 0, 0, 0]))) else { return };
    let to = SocketAddr::new(address, port(case));
    let verb = if case.live_node().is_some() { "cannot" } else { "would not" };
    let headline = format!("the API server {verb} reach the kubelet of {}", case.name);
    let mut broken =
        Broken::new(Link::Kubelet, Break::Refused, headline, "the API server", &case.name, &[Port::Tcp(to.port())]);
    let control_plane = case.cluster.and_then(|cluster| cluster.api_addresses.first()).filter(|_| !is_tunnelled(case));
    (broken.address, broken.source, broken.is_inward) = (Some(address), control_plane.map(SocketAddr::ip), true);
    match reply {
        Some(KubeletReply::Silent(waited)) => {
            broken.saw("cluster", format!("the API server got no answer from {to} in {:.1} s", *waited as f64 / 1000.0))
        }
        Some(KubeletReply::Failed(error)) => broken.saw("cluster", error),
        Some(KubeletReply::Answered) if misplaced.is_none() => {
            broken.saw("cluster", "it still answers over a connection that was opened earlier")
        }
        _ => {}
    }
    let direct = from_control_plane(case, address)
        .and_then(|(name, question)| Some((name, &case.first_attempt(&question)?.tcp)));
    if let Some((name, outcome)) = &direct {
        broken.saw(name, describe_dial(to, outcome));
    }
    let failure = direct
        .and_then(|(_, outcome)| outcome.as_ref().err().cloned().map(Some).or(Some(None)))
        .unwrap_or_else(|| reply.and_then(as_dial_failure));
    let failure =
        failure.filter(|failure| !matches!(failure, DialFailure::NotTried(_) | DialFailure::ForwardingDenied));
    let was_probed = (reply.is_some() && !is_answered) || from_control_plane(case, address).is_some();
    broken.kind = match (misplaced, failure) {
        (Some(seen), _) => {
            broken.saw(&case.name, seen);
            Break::WrongNodeIp { right: case.sources_toward_api().into_iter().find(|own| !own.is_loopback()) }
        }
        (None, None) if was_probed => return,
        (None, failure) => match conclude(case, to, failure, &mut broken) {
            Some(kind) => kind,
            None => return,
        },
    };
    broken.add_mends = case.host.is_some_and(|host| broken.kind.is_managed_firewall(host));
    if !(broken.add_mends && case.stage == Stage::Fresh) {
        links.broken.push(broken);
    }
}

/// The API server keeps a connection open, which outlives a stateful rule that shuts new ones out.
fn stops_new_connections(case: &Case) -> bool {
    let Some(address) = address(case).filter(|_| !is_tunnelled(case)) else { return false };
    match from_control_plane(case, address).and_then(|(_, question)| case.first_attempt(&question)) {
        Some(attempt) => matches!(attempt.tcp, Err(DialFailure::Unanswered(_) | DialFailure::HostUnreachable)),
        None => {
            case.host.is_some_and(|host| own_rule(case, host, SocketAddr::new(address, port(case)), None).is_some())
        }
    }
}

fn as_dial_failure(reply: &KubeletReply) -> Option<DialFailure> {
    let kinds = [
        ("connection refused", DialFailure::Refused),
        ("no route to host", DialFailure::HostUnreachable),
        ("network is unreachable", DialFailure::NetworkUnreachable),
        ("i/o timeout", DialFailure::Unanswered(0)),
        ("timed out", DialFailure::Unanswered(0)),
    ];
    match reply {
        KubeletReply::Answered => None,
        KubeletReply::Silent(waited) => Some(DialFailure::Unanswered(*waited)),
        KubeletReply::Failed(error) if super::konnectivity::is_tunnel_error(error) => None,
        KubeletReply::Failed(error) => {
            kinds.into_iter().find(|(words, _)| error.contains(words)).map(|(_, failure)| failure)
        }
    }
}

/// Why the address that the Node advertises is not one to reach this machine by.
fn misplaced(case: &Case, node: &Node, host: &Host, reply: Option<&KubeletReply>) -> Option<String> {
    let network = host.network();
    let is_external = host.kubelet_flag("cloud-provider").is_some_and(|provider| provider == "external");
    let flagged = host.kubelet_flag("node-ip").and_then(|flag| flag.split(',').next()?.parse::<IpAddr>().ok());
    if let Some(flagged) = flagged.filter(|address| {
        !address.is_unspecified() && !network.interfaces.is_empty() && network.holder_of(*address).is_none()
    }) {
        return Some(format!("the kubelet has --node-ip={flagged}, and the machine has {}", case.describe_addresses()));
    }
    let advertised = *node.internal_ips.first()?;
    let is_failing = reply.is_some_and(|reply| *reply != KubeletReply::Answered);
    let twin = case.cluster?.nodes().iter().find(|other| {
        other.name != node.name
            && other.is_ready()
            && !case.lease_is_stale(other)
            && other.internal_ips.contains(&advertised)
    });
    let toward_api =
        case.sources_toward_api().into_iter().find(|own| own.is_ipv4() == advertised.is_ipv4() && !own.is_loopback());
    match (twin, network.holder_of(advertised), toward_api) {
        (Some(twin), ..) if toward_api != Some(advertised) => {
            Some(format!("its Node advertises {advertised}, and so does {}", twin.name))
        }
        _ if !is_failing || !host.runs("kubelet") => None,
        (_, None, _) if !is_external && !network.interfaces.is_empty() => {
            Some(format!("its Node advertises {advertised}, and the machine has {}", case.describe_addresses()))
        }
        (_, Some(holder), Some(own))
            if own != advertised
                && reply.and_then(as_dial_failure).is_some()
                && own_rule(
                    case,
                    host,
                    SocketAddr::new(advertised, port(case)),
                    reply.and_then(as_dial_failure).as_ref(),
                )
                .is_none() =>
        {
            Some(format!(
                "its Node advertises {advertised} on {}, and it reaches the API server from {own}",
                holder.name
            ))
        }
        _ => None,
    }
}

fn arriving(case: &Case, host: &Host, to: SocketAddr) -> Vec<Packet> {
    let control_planes = case.cluster.iter().flat_map(|cluster| &cluster.api_addresses).map(SocketAddr::ip);
    let from_host =
        super::checks::api(case).into_iter().filter_map(|check| Some(case.first_attempt(&check.question())?.address));
    let sources: Vec<IpAddr> = if case.cluster.is_some() { control_planes.collect() } else { from_host.collect() };
    let sources = sources
        .into_iter()
        .filter(|source| source.is_ipv4() == to.is_ipv4() && host.network().holder_of(*source).is_none());
    let in_interface = host.network().holder_of(to.ip()).map(|interface| interface.name.clone());
    sources
        .map(|source| Packet {
            in_interface: in_interface.clone(),
            ..Packet::new(Way::In, Protocol::Tcp, source, to.ip(), Some(to.port()))
        })
        .collect()
}

/// A rule that drops in silence is not why a dial was told "no".
fn own_rule(case: &Case, host: &Host, to: SocketAddr, failure: Option<&DialFailure>) -> Option<Break> {
    let was_told = failure.is_some_and(|failure| !matches!(failure, DialFailure::Unanswered(_)));
    let packets = arriving(case, host, to);
    let stops: Vec<_> = packets
        .iter()
        .filter_map(|packet| stopped(host, packet, true))
        .filter(|stop| stop.rejects || !was_told)
        .collect();
    let allow = stops.iter().filter_map(|stop| stop.allow.clone()).collect();
    Some(Break::HostFirewall { stop: stops.into_iter().next()?, allow, proven: false })
}

/// `failure` is `None` when nothing could be probed, and only the rules can speak.
fn conclude(case: &Case, to: SocketAddr, failure: Option<DialFailure>, broken: &mut Broken) -> Option<Break> {
    if let Some(Break::HostFirewall { stop, allow, .. }) = case
        .host
        .and_then(|host| own_rule(case, host, to, failure.as_ref()))
        .filter(|_| failure.is_some() || !is_tunnelled(case))
    {
        return Some(Break::HostFirewall { stop, allow, proven: failure.is_some() });
    }
    broken.symptom_of = SILENCERS;
    let listener = case.host.and_then(|host| host.listener(to.port()));
    match failure? {
        DialFailure::Refused => match listener.filter(|_| case.live_node().is_some())? {
            listener
                if listener.is_loopback()
                    || !["*", "0.0.0.0", "[::]"].contains(&listener.address.as_str())
                        && listener.address != to.ip().to_string() =>
            {
                broken.saw(
                    &case.name,
                    format!("{} listens on {}:{} only", listener.program, listener.address, listener.port),
                );
                Some(Break::Refused)
            }
            // A kubelet that has just started was not listening when the API server tried.
            _ if case.host?.kubelet_process().is_some_and(|process| process.age < 5) => None,
            _ => Some(Break::Filtered { by: None }),
        },
        DialFailure::HostUnreachable | DialFailure::NetworkUnreachable => Some(Break::NoRoute { certain: false }),
        _ => {
            if let Some(host) = case.host {
                let doubt = arriving(case, host, to).iter().find_map(|packet| doubtful(host, packet));
                let listens = if listener.is_some() { "the kubelet listens, and " } else { "" };
                broken
                    .saw(&case.name, doubt.unwrap_or_else(|| format!("{listens}no rule of its own firewall stops it")));
            }
            let leaving = |source| Packet {
                uid: Some(0),
                ..Packet::new(Way::Out, Protocol::Tcp, source, to.ip(), Some(to.port()))
            };
            let mut control_planes = case.seen_peers().into_iter().filter(|(node, _)| node.is_control_plane());
            Some(Break::Filtered {
                by: control_planes.find_map(|(node, peer)| {
                    Some((node.name.clone(), stopped(peer, &leaving(node.addresses().next()?), true)?))
                }),
            })
        }
    }
}
