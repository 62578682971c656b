//! The overlay link: pod traffic between nodes, tried by dialling a peer's address on the pod network.

use std::net::{IpAddr, SocketAddr};

use joinctl_model::facts::cluster::Node;
use joinctl_model::facts::cni;
use joinctl_model::facts::host::Host;
use joinctl_model::facts::link_probe::{DialFailure, StreamFailure};
use joinctl_model::facts::probe::{Probe, ProbeOrigin, ProbeResult};
use joinctl_model::firewall::{Direction, Packet, Port, Protocol, Stop};
use joinctl_model::link::Link;

use super::policies::{self, PolicyTarget};
use super::{
    BrokenLink, Flow, LinkFault, Links, Symptom, addresses, checks, describe_dial, doubtful, stopped, tcp_probe,
    unspecified,
};
use crate::context::{HostContext, Stage, other_nodes, test_pod};

/// Where Calico and Cilium note a node's own address on the pod network.
const ANNOTATIONS: [&str; 4] = [
    "projectcalico.org/IPv4VXLANTunnelAddr",
    "projectcalico.org/IPv4IPIPTunnelAddr",
    "network.cilium.io/ipv4-cilium-host",
    "io.cilium.network.ipv4-cilium-host",
];
/// A firewall may list this many addresses in the commands of a fix.
const MAX_SOURCES: usize = 50;

pub(super) struct Target {
    pub node: String,
    pub to: SocketAddr,
    /// It is meant to answer, and no firewall of the peer's can be why it is silent.
    is_conclusive: bool,
    /// The pod's, where it is a pod and not the node itself.
    pub namespace: Option<String>,
}

impl Target {
    pub fn blocking_policy(&self, context: &HostContext) -> Option<String> {
        policies::may_block(context, self.namespace.as_deref().map_or(PolicyTarget::Node, PolicyTarget::PodIn))
    }

    /// The kubelet's certificates fill more than one packet.
    fn probe(&self) -> Probe {
        tcp_probe(ProbeOrigin::Host, if self.to.port() == 10250 { "https" } else { "tcp" }, self.to)
    }
}

/// A host whose pod network has been set up.
fn member<'a>(context: &HostContext<'a>) -> Option<&'a Host> {
    let is_up = |host: &&Host| cni::active_config(host).is_some() || context.node.is_some_and(Node::is_ready);
    context.joined_host().filter(is_up).filter(|_| test_pod::probes_pod_network(context))
}

fn targets(context: &HostContext, host: &Host) -> Vec<Target> {
    let ranges = context.pod_ranges();
    let seen = other_nodes::logged_in(context);
    let mut targets = Vec::new();
    for node in other_nodes::healthy(context) {
        let peer = seen.iter().find(|(seen, _)| seen.name == node.name).map(|(_, peer)| *peer);
        let mut interfaces: Vec<_> = peer.iter().flat_map(|peer| &peer.network().interfaces).collect();
        interfaces.sort_by_key(|interface| !interface.is_tunnel());
        let is_pods = |address: &IpAddr| {
            ranges.iter().any(|range| range.contains(address)) && !node.addresses().any(|own| own == *address)
        };
        let on_peer = interfaces.iter().flat_map(|interface| &interface.addresses).map(|net| net.addr()).find(is_pods);
        let noted = ANNOTATIONS.iter().find_map(|key| node.annotations.get(*key)?.parse().ok());
        // Flannel's tunnel has the first address of its node's range.
        let first =
            node.pod_cidrs.first().and_then(|range| range.parse::<ipnet::IpNet>().ok()).map(|range| range.network());
        let is_flannel =
            node.annotations.get("flannel.alpha.coreos.com/backend-type").is_some_and(|backend| backend == "vxlan");
        let Some(address) = on_peer
            .or(noted)
            .or(first.filter(|_| is_flannel))
            .filter(|address| host.network().holder_of(*address).is_none())
        else {
            continue;
        };
        let route = host.network().route_to(address).and_then(|route| host.network().interface(&route.device));
        let source =
            route.and_then(|interface| interface.addresses.first()).map_or(unspecified(address), |net| net.addr());
        let passes = |port: &u16| {
            let packet = Packet::new(Direction::Out, Protocol::Tcp, source, address, Some(*port));
            stopped(host, &packet, Flow::RoundTrip).is_none()
                && peer.is_none_or(|peer| {
                    stopped(peer, &Packet { direction: Direction::In, ..packet }, Flow::RoundTrip).is_none()
                })
        };
        targets.extend([10250, 22].into_iter().find(passes).map(|port| Target {
            node: node.name.clone(),
            to: SocketAddr::new(address, port),
            is_conclusive: peer.is_some(),
            namespace: None,
        }));
    }
    let peers_have_answered =
        context.facts.probe_results.iter().filter(|(probe, _)| matches!(probe, Probe::Peer { .. })).count()
            >= other_nodes::healthy(context).count();
    if let Some(ProbeResult::Pods(pods)) = context
        .facts
        .result_of(&Probe::FarPods)
        .filter(|_| peers_have_answered && !targets.iter().any(|target| target.is_conclusive))
    {
        let is_far = |name: &str| {
            name != context.node_name()
                && context
                    .cluster
                    .and_then(|cluster| cluster.node(name))
                    .is_some_and(|node| node.is_ready() && !context.lease_is_stale(node))
        };
        let mut pods: Vec<_> =
            pods.iter().filter(|pod| pod.ready && !pod.host_network && !pod.deleting && is_far(&pod.node)).collect();
        let is_dns = |name: &str| name.starts_with("coredns") || name.starts_with("kube-dns");
        pods.sort_by_key(|pod| !is_dns(&pod.name));
        targets.extend(pods.iter().take(3).filter_map(|pod| {
            Some(Target {
                node: pod.node.clone(),
                to: SocketAddr::new(pod.ip?, 53),
                is_conclusive: is_dns(&pod.name),
                namespace: Some(pod.namespace.clone()),
            })
        }));
    }
    targets
}

pub fn probes(context: &HostContext) -> Vec<Probe> {
    let Some(host) = member(context).filter(|_| context.cluster.is_some()) else { return Vec::new() };
    let dials: Vec<Probe> = targets(context, host).iter().map(Target::probe).collect();
    let mut attempts = dials.iter().filter_map(|dial| context.first_attempt(dial));
    let has_failed = attempts.any(|attempt| !matches!(attempt.tcp, Ok(_) | Err(DialFailure::Refused)));
    dials.into_iter().chain([Probe::FarPods]).chain(has_failed.then_some(Probe::Policies)).collect()
}

/// The first that has answered the host.
pub(super) fn answering_target(context: &HostContext) -> Option<Target> {
    let answers = |target: &Target| {
        let attempt = context.first_attempt(&target.probe());
        target.is_conclusive && attempt.is_some_and(|attempt| matches!(attempt.tcp, Ok(_) | Err(DialFailure::Refused)))
    };
    targets(context, member(context)?).into_iter().find(answers)
}

/// Another node's address on the pod network.
pub fn far_address(context: &HostContext) -> Option<IpAddr> {
    targets(context, member(context)?).first().map(|target| target.to.ip())
}

/// A node may admit other nodes to its own ports, and no pods.
pub(super) fn far_rule_against(context: &HostContext, target: &Target, pod: IpAddr) -> Option<String> {
    let peers = other_nodes::logged_in(context);
    let (_, peer) = peers.iter().find(|(node, _)| node.name == target.node && target.namespace.is_none())?;
    let packet = Packet::new(Direction::In, Protocol::Tcp, pod, target.to.ip(), Some(target.to.port()));
    let rule = stopped(peer, &packet, Flow::RoundTrip).map(|stop| stop.quote).or_else(|| doubtful(peer, &packet))?;
    Some(format!("the firewall of {} may stop them: {rule}", target.node))
}

pub fn assess(context: &HostContext, links: &mut Links) {
    let Some(host) = context.host.filter(|_| test_pod::probes_pod_network(context)) else { return };
    let targets = member(context).map(|host| targets(context, host)).unwrap_or_default();
    let tried: Vec<_> =
        targets.iter().filter_map(|target| Some((target, context.first_attempt(&target.probe())?))).collect();
    let tried: Vec<_> = tried
        .into_iter()
        .filter(|(_, attempt)| !matches!(attempt.tcp, Err(DialFailure::NotTried(_) | DialFailure::ForwardingDenied)))
        .collect();
    let mut ports = cni::ports_in_use(host, &context.pod_ranges());
    let has_tunnel = !ports.is_empty();
    if !has_tunnel {
        ports = other_nodes::logged_in(context)
            .first()
            .map(|(_, peer)| cni::ports_in_use(peer, &context.pod_ranges()))
            .unwrap_or_default();
    }
    let verb = if context.stage == Stage::Joined { "cannot" } else { "would not" };
    let headline = format!("pods on {} {verb} reach pods on other nodes", context.name);
    let mut broken = BrokenLink::new(
        Link::Overlay,
        LinkFault::Filtered { by: None },
        headline,
        &context.name,
        tried.first().map_or("other nodes", |(target, _)| &target.node),
        &ports,
    );

    let answered: Vec<_> =
        tried.iter().filter(|(_, attempt)| matches!(attempt.tcp, Ok(_) | Err(DialFailure::Refused))).collect();
    if let Some((target, _)) = answered.first() {
        if !answered.iter().all(|(_, attempt)| {
            matches!(attempt.tls, Some(Err(StreamFailure::Stalled { .. }))) && attempt.small_exchange == Some(true)
        }) {
            return links.working.push(Link::Overlay);
        }
        broken.add_evidence(
            &context.name,
            format!("{} on {} answers a small request, but a large reply never arrives", target.to, target.node),
        );
        broken.kind = LinkFault::Mtu;
        return links.broken.push(broken);
    }
    for (target, attempt) in &tried {
        broken.add_evidence(
            &context.name,
            format!("{} (a pod network address on {})", describe_dial(target.to, &attempt.tcp), target.node),
        );
    }
    let is_proven = tried.iter().any(|(target, _)| target.is_conclusive && target.blocking_policy(context).is_none());
    if let Some((stop, allow)) =
        rules_against(host, &other_addresses(context, host), own_address(context, host), &ports)
    {
        broken.kind = LinkFault::HostFirewall { stop, allow, proven: !tried.is_empty() };
        broken.fixed_by_add = broken.kind.is_managed_firewall(host);
        if broken.fixed_by_add && context.stage == Stage::Fresh {
            return;
        }
    } else if !is_proven {
        let reason = match tried.iter().find_map(|(target, _)| target.blocking_policy(context)) {
            Some(reason) => format!("the pod network addresses that were tried do not answer, but {reason}"),
            None if tried.is_empty() => {
                "no other node's address on the pod network is known, so only the firewall rules were checked".to_owned()
            }
            None => "the pod network addresses that were tried do not answer, but a firewall on their nodes could also cause that".to_owned(),
        };
        let is_alone = context.cluster.is_some_and(|cluster| cluster.nodes().len() < 2);
        if context.stage == Stage::Joined && !is_alone {
            links.unchecked.push((Link::Overlay, reason));
        }
        return;
    } else if !has_tunnel && !ports.is_empty() {
        broken.add_evidence(&context.name, "the host has no tunnel device for pod traffic, but another node has one");
        broken.kind = LinkFault::NoRoute { certain: true };
        broken.symptom = Some(Symptom::OverlayDeviceMissing);
    } else {
        if host.unread_firewall_dump().is_none() {
            broken.add_evidence(&context.name, format!("no rule in the host's firewall blocks {}", broken.port));
        }
        let own: Vec<IpAddr> = own_address(context, host).into_iter().collect();
        let by = other_nodes::logged_in(context).into_iter().find_map(|(node, peer)| {
            Some((node.name.clone(), rules_against(peer, &own, node.addresses().next(), &ports)?.0))
        });
        broken.kind = LinkFault::Filtered { by };
        broken.symptom = Some(Symptom::OverlaySilent);
    }
    links.broken.push(broken);
}

fn own_address(context: &HostContext, host: &Host) -> Option<IpAddr> {
    let advertised = context.live_node().and_then(|node| node.internal_ips.first().copied());
    advertised
        .filter(|address| host.network().holder_of(*address).is_some())
        .or_else(|| addresses::sources_toward_api(context).first().copied())
}

fn other_addresses(context: &HostContext, host: &Host) -> Vec<IpAddr> {
    let in_cluster = context
        .cluster
        .iter()
        .flat_map(|cluster| cluster.nodes())
        .filter(|node| node.is_ready())
        .filter_map(|node| node.internal_ips.first().copied());
    let api = checks::api(context)
        .into_iter()
        .filter(|_| context.cluster.is_none())
        .filter_map(|check| Some(context.first_attempt(&check.probe())?.address));
    in_cluster.chain(api).filter(|address| host.network().holder_of(*address).is_none()).take(MAX_SOURCES).collect()
}

/// The first rule that stops the tunnel in either direction, and the commands that let every node through.
fn rules_against(host: &Host, others: &[IpAddr], own: Option<IpAddr>, ports: &[Port]) -> Option<(Stop, Vec<String>)> {
    let own = own?;
    let interface = host.network().holder_of(own).map(|interface| interface.name.clone());
    let group = host.network().interfaces.iter().find_map(|interface| interface.group);
    let mut stops = Vec::new();
    for (port, other) in ports.iter().flat_map(|port| {
        others.iter().filter(|other| other.is_ipv4() == own.is_ipv4()).map(move |other| (port, *other))
    }) {
        let (protocol, number) = match *port {
            Port::Tcp(number) => (Protocol::Tcp, Some(number)),
            Port::Udp(number) => (Protocol::Udp, Some(number)),
            Port::IpInIp => (Protocol::Other(4), None),
        };
        let arriving =
            |to| Packet { in_interface: interface.clone(), ..Packet::new(Direction::In, protocol, other, to, number) };
        let leaving =
            |to| Packet { out_interface: interface.clone(), ..Packet::new(Direction::Out, protocol, own, to, number) };
        let is_tcp = protocol == Protocol::Tcp;
        let flow = if is_tcp { Flow::RoundTrip } else { Flow::OneWay };
        let ways = [stopped(host, &arriving(own), flow), stopped(host, &leaving(other), flow)];
        // A BGP session needs only one side to dial.
        if !is_tcp || ways.iter().all(Option::is_some) {
            stops.extend(ways.into_iter().flatten());
        }
        let flooded = group.filter(|_| !is_tcp).into_iter().flat_map(|group| [arriving(group), leaving(group)]);
        stops.extend(flooded.filter_map(|packet| stopped(host, &packet, Flow::OneWay)));
    }
    let mut allow: Vec<String> = stops.iter().filter_map(|stop| stop.allow.clone()).collect();
    allow.sort();
    allow.dedup();
    Some((stops.into_iter().next()?, allow))
}
