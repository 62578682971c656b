//! The kubelet link: the API server's way to a node, which logs and exec take.

use std::net::{IpAddr, SocketAddr};

use joinctl_model::facts::cluster::Node;
use joinctl_model::facts::host::Host;
use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::probe::{KubeletReply, Probe, ProbeOrigin};
use joinctl_model::firewall::{Direction, Packet, Port, Protocol};
use joinctl_model::link::Link;

use super::{
    BrokenLink, Flow, LinkFault, Links, Symptom, addresses, checks, describe_dial, doubtful, stopped, tcp_probe,
};
use crate::context::kubelet_port::DEFAULT_PORT;
use crate::context::{HostContext, Stage, kubelet_health, kubelet_tunnel, other_nodes};

fn port(context: &HostContext) -> u16 {
    context.live_node().map(|node| node.kubelet_port).filter(|port| *port != 0).unwrap_or(DEFAULT_PORT)
}

/// The address that the API server dials, or would.
fn address(context: &HostContext) -> Option<IpAddr> {
    match context.live_node() {
        Some(node) => node.addresses().next(),
        None => addresses::sources_toward_api(context).into_iter().find(|address| !address.is_loopback()),
    }
}

/// Through a tunnel, the API server reaches kubelets through agents, not from its own address.
fn is_tunnelled(context: &HostContext) -> bool {
    let words = || context.profiles.iter().filter_map(|profile| profile.tunnel_daemon_set);
    context.cluster.is_some_and(|cluster| {
        cluster.daemon_sets().iter().any(|set| words().any(|word| set.name.contains(word)))
            || cluster.lacks_config_map("kubeadm-config")
    })
}

/// The dial that the API server makes, made from its machine, where there is an error to read.
fn from_control_plane(context: &HostContext, address: IpAddr) -> Option<(String, Probe)> {
    let (node, _) = other_nodes::logged_in(context)
        .into_iter()
        .find(|(node, _)| node.is_control_plane() && !is_tunnelled(context))?;
    Some((
        node.name.clone(),
        tcp_probe(ProbeOrigin::Peer(node.name.clone()), "tcp", SocketAddr::new(address, port(context))),
    ))
}

pub fn probes(context: &HostContext) -> Option<Probe> {
    Some(from_control_plane(context, address(context)?)?.1)
}

pub fn assess(context: &HostContext, links: &mut Links) {
    let reply = context.live_node().and_then(|node| kubelet_health::reply(context, &node.name));
    let wrong_node_ip =
        context.live_node().zip(context.host).and_then(|(node, host)| wrong_node_ip(context, node, host, reply));
    let is_answered = reply == Some(&KubeletReply::Answered);
    if is_answered && wrong_node_ip.is_none() && !stops_new_connections(context) {
        return links.working.push(Link::Kubelet);
    }
    let Some(address) = address(context).or(wrong_node_ip.as_ref().map(|_| IpAddr::from([0, 0, 0, 0]))) else { return };
    let to = SocketAddr::new(address, port(context));
    let verb = if context.live_node().is_some() { "cannot" } else { "would not" };
    let headline = format!("the API server {verb} reach the kubelet of {}", context.name);
    let mut broken = BrokenLink::new(
        Link::Kubelet,
        LinkFault::Refused,
        headline,
        "the API server",
        &context.name,
        &[Port::Tcp(to.port())],
    );
    let control_plane =
        context.cluster.and_then(|cluster| cluster.api_addresses.first()).filter(|_| !is_tunnelled(context));
    broken.address = Some(address);
    broken.source = control_plane.map(SocketAddr::ip);
    broken.is_inward = true;
    match reply {
        Some(KubeletReply::Silent(waited)) => broken.add_evidence(
            "cluster",
            format!("the API server got no answer from {to} in {:.1} s", *waited as f64 / 1000.0),
        ),
        Some(KubeletReply::Failed(error)) => broken.add_evidence("cluster", error),
        Some(KubeletReply::Answered) if wrong_node_ip.is_none() => {
            broken.add_evidence("cluster", "the kubelet still answers over a connection that was opened earlier")
        }
        _ => {}
    }
    let direct = from_control_plane(context, address)
        .and_then(|(name, probe)| Some((name, &context.first_attempt(&probe)?.tcp)));
    if let Some((name, outcome)) = &direct {
        broken.add_evidence(name, describe_dial(to, outcome));
    }
    let failure = direct
        .and_then(|(_, outcome)| outcome.as_ref().err().cloned().map(Some).or(Some(None)))
        .unwrap_or_else(|| reply.and_then(as_dial_failure));
    let failure =
        failure.filter(|failure| !matches!(failure, DialFailure::NotTried(_) | DialFailure::ForwardingDenied));
    let was_probed = (reply.is_some() && !is_answered) || from_control_plane(context, address).is_some();
    broken.kind = match (wrong_node_ip, failure) {
        (Some(seen), _) => {
            broken.add_evidence(&context.name, seen);
            LinkFault::WrongNodeIp {
                right: addresses::sources_toward_api(context).into_iter().find(|own| !own.is_loopback()),
            }
        }
        (None, None) if was_probed => return,
        (None, failure) => match conclude(context, to, failure, &mut broken) {
            Some(kind) => kind,
            None => return,
        },
    };
    broken.fixed_by_add = context.host.is_some_and(|host| broken.kind.is_managed_firewall(host));
    if !(broken.fixed_by_add && context.stage == Stage::Fresh) {
        links.broken.push(broken);
    }
}

/// The API server keeps a connection open, which outlives a stateful rule that shuts new ones out.
fn stops_new_connections(context: &HostContext) -> bool {
    let Some(address) = address(context).filter(|_| !is_tunnelled(context)) else { return false };
    match from_control_plane(context, address).and_then(|(_, probe)| context.first_attempt(&probe)) {
        Some(attempt) => matches!(attempt.tcp, Err(DialFailure::Unanswered(_) | DialFailure::HostUnreachable)),
        None => context
            .host
            .is_some_and(|host| own_rule(context, host, SocketAddr::new(address, port(context)), None).is_some()),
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
        KubeletReply::Failed(error) if kubelet_tunnel::is_tunnel_error(error) => None,
        KubeletReply::Failed(error) => {
            kinds.into_iter().find(|(words, _)| error.contains(words)).map(|(_, failure)| failure)
        }
    }
}

/// Why the address that the Node advertises is not one to reach this machine by.
fn wrong_node_ip(context: &HostContext, node: &Node, host: &Host, reply: Option<&KubeletReply>) -> Option<String> {
    let network = host.network();
    let is_external = host.kubelet().flag("cloud-provider").is_some_and(|provider| provider == "external");
    let flagged = host.kubelet().flag("node-ip").and_then(|flag| flag.split(',').next()?.parse::<IpAddr>().ok());
    if let Some(flagged) = flagged.filter(|address| {
        !address.is_unspecified() && !network.interfaces.is_empty() && network.holder_of(*address).is_none()
    }) {
        return Some(format!(
            "the kubelet has --node-ip={flagged}, but the machine has {}",
            context.describe_addresses()
        ));
    }
    let advertised = *node.internal_ips.first()?;
    let is_failing = reply.is_some_and(|reply| *reply != KubeletReply::Answered);
    let duplicate = context.cluster?.nodes().iter().find(|other| {
        other.name != node.name
            && other.is_ready()
            && !context.lease_is_stale(other)
            && other.internal_ips.contains(&advertised)
    });
    let toward_api = addresses::sources_toward_api(context)
        .into_iter()
        .find(|own| own.is_ipv4() == advertised.is_ipv4() && !own.is_loopback());
    match (duplicate, network.holder_of(advertised), toward_api) {
        (Some(duplicate), ..) if toward_api != Some(advertised) => {
            Some(format!("the Node advertises {advertised}, and so does {}", duplicate.name))
        }
        _ if !is_failing || !host.systemd().runs("kubelet") => None,
        (_, None, _) if !is_external && !network.interfaces.is_empty() => {
            Some(format!("the Node advertises {advertised}, but the machine has {}", context.describe_addresses()))
        }
        (_, Some(holder), Some(own))
            if own != advertised
                && reply.and_then(as_dial_failure).is_some()
                && own_rule(
                    context,
                    host,
                    SocketAddr::new(advertised, port(context)),
                    reply.and_then(as_dial_failure).as_ref(),
                )
                .is_none() =>
        {
            Some(format!(
                "the Node advertises {advertised} on {}, but the host reaches the API server from {own}",
                holder.name
            ))
        }
        _ => None,
    }
}

fn arriving(context: &HostContext, host: &Host, to: SocketAddr) -> Vec<Packet> {
    let control_planes = context.cluster.iter().flat_map(|cluster| &cluster.api_addresses).map(SocketAddr::ip);
    let from_host =
        checks::api(context).into_iter().filter_map(|check| Some(context.first_attempt(&check.probe())?.address));
    let sources: Vec<IpAddr> = if context.cluster.is_some() { control_planes.collect() } else { from_host.collect() };
    let sources = sources
        .into_iter()
        .filter(|source| source.is_ipv4() == to.is_ipv4() && host.network().holder_of(*source).is_none());
    let in_interface = host.network().holder_of(to.ip()).map(|interface| interface.name.clone());
    sources
        .map(|source| Packet {
            in_interface: in_interface.clone(),
            ..Packet::new(Direction::In, Protocol::Tcp, source, to.ip(), Some(to.port()))
        })
        .collect()
}

/// A DROP rule cannot explain a rejected connection.
fn own_rule(context: &HostContext, host: &Host, to: SocketAddr, failure: Option<&DialFailure>) -> Option<LinkFault> {
    let was_rejected = failure.is_some_and(|failure| !matches!(failure, DialFailure::Unanswered(_)));
    let packets = arriving(context, host, to);
    let stops: Vec<_> = packets
        .iter()
        .filter_map(|packet| stopped(host, packet, Flow::RoundTrip))
        .filter(|stop| stop.rejects || !was_rejected)
        .collect();
    let allow = stops.iter().filter_map(|stop| stop.allow.clone()).collect();
    Some(LinkFault::HostFirewall { stop: stops.into_iter().next()?, allow, proven: false })
}

/// `failure` is `None` when nothing could be probed, so only the firewall rules are checked.
fn conclude(
    context: &HostContext,
    to: SocketAddr,
    failure: Option<DialFailure>,
    broken: &mut BrokenLink,
) -> Option<LinkFault> {
    if let Some(LinkFault::HostFirewall { stop, allow, .. }) = context
        .host
        .and_then(|host| own_rule(context, host, to, failure.as_ref()))
        .filter(|_| failure.is_some() || !is_tunnelled(context))
    {
        return Some(LinkFault::HostFirewall { stop, allow, proven: failure.is_some() });
    }
    broken.symptom = Some(Symptom::KubeletSilent);
    let listener = context.host.and_then(|host| host.listener(to.port()));
    match failure? {
        DialFailure::Refused => match listener.filter(|_| context.live_node().is_some())? {
            listener
                if listener.is_loopback()
                    || !["*", "0.0.0.0", "[::]"].contains(&listener.address.as_str())
                        && listener.address != to.ip().to_string() =>
            {
                broken.add_evidence(
                    &context.name,
                    format!("{} listens on {}:{} only", listener.program, listener.address, listener.port),
                );
                Some(LinkFault::Refused)
            }
            // A kubelet that has just started was not listening when the API server tried.
            _ if context.host?.kubelet().process().is_some_and(|process| process.age < 5) => None,
            _ => Some(LinkFault::Filtered { by: None }),
        },
        DialFailure::HostUnreachable | DialFailure::NetworkUnreachable => Some(LinkFault::NoRoute { certain: false }),
        _ => {
            if let Some(host) = context.host {
                let doubt = arriving(context, host, to).iter().find_map(|packet| doubtful(host, packet));
                let listens = if listener.is_some() { "the kubelet listens, and " } else { "" };
                broken.add_evidence(
                    &context.name,
                    doubt.unwrap_or_else(|| format!("{listens}no rule in the host's firewall blocks the connection")),
                );
            }
            let leaving = |source| Packet {
                uid: Some(0),
                ..Packet::new(Direction::Out, Protocol::Tcp, source, to.ip(), Some(to.port()))
            };
            let mut control_planes =
                other_nodes::logged_in(context).into_iter().filter(|(node, _)| node.is_control_plane());
            Some(LinkFault::Filtered {
                by: control_planes.find_map(|(node, peer)| {
                    Some((node.name.clone(), stopped(peer, &leaving(node.addresses().next()?), Flow::RoundTrip)?))
                }),
            })
        }
    }
}
