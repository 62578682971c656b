//! The service link: from a pod to the `kubernetes` Service, which needs forwarding, kube-proxy and a way back.

use std::net::{IpAddr, SocketAddr};

use joinctl_model::facts::host::{Host, Section};
use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::probe::{Probe, ProbeResult};
use joinctl_model::facts::{Purpose, cni};
use joinctl_model::firewall::{Direction, Manager, Packet, Port, Protocol, Traffic};
use joinctl_model::link::Link;

use super::policies::{self, PolicyTarget};
use super::{BrokenLink, Flow, LinkFault, Links, Symptom, stopped};
use crate::context::{HostContext, workload};

/// A network policy may isolate one pod, so several are tried.
const MAX_SANDBOXES: usize = 3;

fn member<'a>(context: &HostContext<'a>) -> Option<(&'a Host, SocketAddr)> {
    let host = context.joined_host().filter(|host| {
        context.facts.intent.purpose == Purpose::Diagnose
            && (cni::active_config(host).is_some() || host.containerd().sandboxes().next().is_some())
    })?;
    Some((host, context.cluster?.service?))
}

pub fn probes(context: &HostContext) -> Vec<Probe> {
    let dials = dials(context);
    let has_failed =
        dials.iter().any(|dial| matches!(context.facts.result_of(dial), Some(ProbeResult::Dialled(Err(_)))));
    dials.into_iter().chain(has_failed.then_some(Probe::Policies)).collect()
}

fn dials(context: &HostContext) -> Vec<Probe> {
    // A namespace outlives a sandbox whose network could not be set up.
    let has_pod = workload::pods_and_events(context).is_some_and(|(pods, _)| {
        pods.iter().any(|pod| !pod.host_network && pod.ip.is_some() && pod.phase == "Running" && !pod.deleting)
    });
    let Some((host, to)) = member(context).filter(|_| has_pod) else { return Vec::new() };
    host.containerd()
        .sandboxes()
        .take(MAX_SANDBOXES)
        .map(|sandbox| Probe::PodDial { sandbox: sandbox.to_owned(), to })
        .collect()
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
        return links.working.push(Link::Service);
    }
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
    if let Some(failure) = failure {
        broken.add_evidence(&context.name, format!("from a pod, TCP to {service}: {failure}"));
    }
    match (forwarding_rule(context, host, failure), failure) {
        (Some(kind), _) => {
            broken.fixed_by_add = kind.is_managed_firewall(host);
            broken.kind = kind;
        }
        (None, None) => {
            return links.unchecked.push((
                Link::Service,
                "the node has no running pod to connect from, so only the firewall rules were checked".to_owned(),
            ));
        }
        (None, Some(_)) if is_untranslated(context, host, service) => {
            broken.add_evidence(&context.name, format!("no NAT rule forwards {service} to an endpoint"));
            broken.kind = LinkFault::Untranslated;
        }
        (None, Some(failure)) => {
            if let Some(reason) = blocking_policy(context) {
                return links.unchecked.push((Link::Service, format!("the node's pods get no answer, but {reason}")));
            }
            broken.symptom = Some(Symptom::ServiceSilent);
            if matches!(failure, DialFailure::HostUnreachable | DialFailure::NetworkUnreachable) {
                broken.kind = LinkFault::NoRoute { certain: false };
            }
        }
    }
    links.broken.push(broken);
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
