//! The service link: from a pod to the `kubernetes` Service, which needs forwarding, kube-proxy and a way back.

use std::net::{IpAddr, SocketAddr};

use joinctl_model::facts::cluster::Pod;
use joinctl_model::facts::host::{Host, Section};
use joinctl_model::facts::link_probe::{DialFailure, LinkProbe, StreamFailure};
use joinctl_model::facts::probe::{Probe, ProbeOrigin, ProbeResult};
use joinctl_model::facts::{Purpose, cni};
use joinctl_model::firewall::{Direction, Manager, Packet, Port, Protocol, Traffic};
use joinctl_model::link::Link;

use super::policies::{self, PolicyTarget};
use super::{BrokenLink, Flow, LinkFault, Links, Symptom, sandboxes, stopped, tcp_probe};
use crate::context::{HostContext, test_pod, workload};

/// kube-proxy has written its rules by then.
const PROXY_START_SECONDS: i64 = 5;
const HEALTH_PORT: u16 = 10256;

fn member<'a>(context: &HostContext<'a>) -> Option<(&'a Host, SocketAddr)> {
    let host = context.joined_host().filter(|host| {
        test_pod::probes_pod_network(context)
            && (cni::active_config(host).is_some() || host.containerd().sandboxes().next().is_some())
    })?;
    Some((host, context.cluster?.service?))
}

pub fn probes(context: &HostContext) -> Vec<Probe> {
    let dials = dials(context);
    let has_failed =
        dials.iter().any(|dial| matches!(context.facts.result_of(dial), Some(ProbeResult::Dialled(Err(_)))));
    dials
        .into_iter()
        .chain(has_failed.then_some(Probe::Policies))
        .chain(host_dial(context))
        .chain(health_check(context))
        .collect()
}

/// From the first sandbox, and from the others only if that fails.
fn dials(context: &HostContext) -> Vec<Probe> {
    let Some((_, to)) = member(context) else { return Vec::new() };
    let sandboxes = sandboxes::paths(context).into_iter();
    let mut dials: Vec<Probe> = sandboxes.map(|sandbox| Probe::PodDial { sandbox: sandbox.to_owned(), to }).collect();
    let first = dials.first().and_then(|dial| context.facts.result_of(dial));
    if matches!(first, None | Some(ProbeResult::Dialled(Ok(())))) {
        dials.truncate(1);
    }
    dials
}

/// The rules of a kube-proxy that hangs keep working, for the Services and endpoints that it last saw.
fn health_check(context: &HostContext) -> Option<Probe> {
    let (host, _) = member(context).filter(|_| context.facts.intent.purpose == Purpose::Diagnose)?;
    let listener = host.listener(HEALTH_PORT).filter(|listener| listener.program == "kube-proxy")?;
    let url = format!("http://127.0.0.1:{HEALTH_PORT}/livez");
    let is_reachable = listener.is_loopback() || ["*", "0.0.0.0", "[::]"].contains(&listener.address.as_str());
    is_reachable.then(|| Probe::Link { from: ProbeOrigin::Host, link_probe: LinkProbe::plain(url) })
}

/// What shows that kube-proxy no longer updates its rules.
pub fn proxy_complaint(context: &HostContext) -> Option<String> {
    match context.first_attempt(&health_check(context)?)?.http.as_ref()? {
        Ok(reply) if reply.status == 503 => {
            Some("its health check says that it has not updated its rules in time".to_owned())
        }
        Err(StreamFailure::Stalled { .. }) => {
            Some("it does not answer its health check, as when its process is stopped or frozen".to_owned())
        }
        _ => None,
    }
}

/// With no pod to dial from, the host's own dial still passes through kube-proxy's rules.
fn host_dial(context: &HostContext) -> Option<Probe> {
    let (_, to) = member(context).filter(|_| sandboxes::paths(context).is_empty())?;
    let is_settled_proxy = |pod: &Pod| {
        pod.owner.as_ref().is_some_and(|(_, name)| name == "kube-proxy")
            && pod.is_running()
            && pod.started.is_some_and(|started| context.age(started) > PROXY_START_SECONDS)
    };
    workload::pods(context).iter().any(is_settled_proxy).then(|| tcp_probe(ProbeOrigin::Host, "tcp", to))
}

pub fn assess(context: &HostContext, links: &mut Links) {
    let Some((host, service)) = member(context) else { return };
    let outcome = |probe: &Probe| {
        if let Some(ProbeResult::Dialled(outcome)) = context.facts.result_of(probe) { Some(outcome) } else { None }
    };
    let outcomes: Vec<_> = dials(context)
        .iter()
        .filter_map(outcome)
        .filter(|outcome| !matches!(outcome, Err(DialFailure::NotTried(_))))
        .collect();
    if outcomes.iter().any(|outcome| outcome.is_ok()) {
        links.proofs.push((Link::Service, format!("a pod reaches the kubernetes Service at {service}")));
        return links.working.push(Link::Service);
    }
    let from_host = host_dial(context).and_then(|dial| Some(&context.first_attempt(&dial)?.tcp));
    let host_failure = from_host.and_then(|outcome| outcome.as_ref().err());
    let host_failure =
        host_failure.filter(|failure| !matches!(failure, DialFailure::NotTried(_) | DialFailure::ForwardingDenied));
    let failure = outcomes.first().and_then(|outcome| outcome.as_ref().err());
    let headline = format!("pods on {} cannot reach the kubernetes Service", context.name);
    let mut broken = BrokenLink::new(
        Link::Service,
        LinkFault::Filtered { by: None },
        headline,
        &format!("a pod on {}", context.name),
        &service.ip().to_string(),
        &[Port::Tcp(service.port())],
    );
    broken.address = context.cluster.and_then(|cluster| cluster.api_addresses.first()).map(SocketAddr::ip);
    broken.source = sandboxes::identified(context).first().map(|sandbox| sandbox.address);
    if let Some(failure) = host_failure {
        broken.add_evidence(&context.name, format!("from the host, TCP to {service}: {failure}"));
    }
    if let Some(failure) = failure {
        broken.add_evidence(&context.name, format!("from a pod, TCP to {service}: {failure}"));
    }
    match (forwarding_rule(context, host, failure), failure.or(host_failure)) {
        (Some(kind), _) => {
            broken.fixed_by_add = kind.is_managed_firewall(host);
            broken.kind = kind;
        }
        (None, None) => {
            let checked = match from_host {
                Some(Ok(_)) => "only the host's own connection and the firewall rules were checked",
                _ => "only the firewall rules were checked",
            };
            let reason = format!("the node has no running pod to connect from, so {checked}");
            return links.unchecked.push((Link::Service, reason));
        }
        (None, Some(_)) if is_untranslated(context, host, service) => {
            broken.add_evidence(&context.name, format!("no NAT rule forwards {service} to an endpoint"));
            broken.kind = LinkFault::Untranslated;
        }
        (None, Some(failure)) => {
            if let Some(reason) = blocking_policy(context).or_else(|| doubtful_endpoint(context, failure)) {
                return links.unchecked.push((Link::Service, format!("the node's pods get no answer, but {reason}")));
            }
            broken.symptom = Some(Symptom::ServiceSilent);
            broken.kind = LinkFault::Unforwarded;
        }
    }
    links.broken.push(broken);
}

/// An API server that has stopped stays among the Service's endpoints until its lease runs out.
fn doubtful_endpoint(context: &HostContext, failure: &DialFailure) -> Option<String> {
    let cluster = context.cluster.filter(|cluster| cluster.api_addresses.len() > 1)?;
    let is_nodes = |api: &&SocketAddr| cluster.nodes().iter().any(|node| node.addresses().any(|own| own == api.ip()));
    let (of_nodes, others): (Vec<&SocketAddr>, Vec<_>) = cluster.api_addresses.iter().partition(is_nodes);
    match others.first().filter(|_| !of_nodes.is_empty()) {
        Some(gone) => Some(format!("the Service's endpoint {gone} belongs to no Node")),
        None => (*failure == DialFailure::Refused).then(|| "one of the API servers may be restarting".to_owned()),
    }
}

/// It is not known which pod a sandbox belongs to, so a policy for any of them counts.
fn blocking_policy(context: &HostContext) -> Option<String> {
    let mut pods = workload::pods(context).iter().filter(|pod| !pod.host_network && !pod.has_finished());
    pods.find_map(|pod| policies::may_block(context, PolicyTarget::PodIn(&pod.namespace)))
}

/// Only where kube-proxy is in charge, works by rules rather than IPVS, and its rules can be read.
fn is_untranslated(context: &HostContext, host: &Host, service: SocketAddr) -> bool {
    let has_proxy =
        context.cluster.is_some_and(|cluster| cluster.daemon_sets().iter().any(|set| set.name == "kube-proxy"));
    let is_readable =
        host.has_tool("nft") && host.has_section(Section::NftJson) && host.firewall().read_error().is_none();
    has_proxy
        && is_readable
        && host.network().holder_of(service.ip()).is_none()
        && host.firewall().nat_rules_for(service.ip(), service.port()).is_empty()
}

fn forwarding_rule(context: &HostContext, host: &Host, failure: Option<&DialFailure>) -> Option<LinkFault> {
    let proven = failure.is_some();
    let backend = *context.cluster?.api_addresses.first()?;
    let ranges = context.pod_ranges();
    let range = ranges.iter().find(|range| range.addr().is_ipv4() == backend.is_ipv4());
    let is_own = |address: &IpAddr| address.is_ipv4() == backend.is_ipv4();
    let running = workload::pods(context)
        .iter()
        .filter(|pod| !pod.host_network && !pod.has_finished())
        .find_map(|pod| pod.ip.filter(is_own));
    let pod = running.or_else(|| range?.hosts().nth(1))?;
    let device = |address| host.network().route_to(address).map(|route| route.device.clone());
    let direction = if host.network().holder_of(backend.ip()).is_some() { Direction::In } else { Direction::Forward };
    let packet = Packet {
        dnat: true,
        service: context.cluster?.service,
        in_interface: running.and_then(device),
        out_interface: device(backend.ip()).filter(|_| direction == Direction::Forward),
        ..Packet::new(direction, Protocol::Tcp, pod, backend.ip(), Some(backend.port()))
    };
    // Before its first pod, a pod network may not have added the rules that let pods through.
    let stop = stopped(host, &packet, Flow::RoundTrip).filter(|stop| {
        stop.manager != Manager::Kubernetes && (proven || !stop.quote.contains("policy") || running.is_some())
    })?;
    let pods = Some(range.copied().unwrap_or_else(|| pod.into()));
    let both_ways =
        [Traffic { source: pods, ..Traffic::default() }, Traffic { destination: pods, ..Traffic::default() }];
    let allow = if direction == Direction::Forward {
        both_ways.iter().filter_map(|traffic| stop.allow_for(traffic)).collect()
    } else {
        stop.allow_for(&Traffic { source: pods, ..Traffic::from(&packet) }).into_iter().collect()
    };
    Some(LinkFault::HostFirewall { stop, allow, proven })
}
