//! The service link: from a pod to the `kubernetes` Service, which needs forwarding, kube-proxy and a way back.

use std::net::{IpAddr, SocketAddr};

use super::policies::{self, Subject};
use super::{Break, Broken, Links, stopped};
use crate::cni;
use crate::cni::Port;
use crate::diagnose::Case;
use crate::facts::Purpose;
use crate::facts::host::Host;
use crate::facts::probe::DialFailure;
use crate::facts::question::{Answer, Question};
use crate::firewall::{Packet, Protocol, Traffic, Way};
use crate::report::Link;

/// A network policy may shut one pod in, so several are tried.
const MOST_SANDBOXES: usize = 3;

fn member<'a>(case: &Case<'a>) -> Option<(&'a Host, SocketAddr)> {
    let host = case.joined_host().filter(|host| {
        case.facts.intent.purpose == Purpose::Diagnose
            && (cni::active_config(host).is_some() || host.sandboxes().next().is_some())
    })?;
    Some((host, case.cluster?.service?))
}

pub fn questions(case: &Case) -> Vec<Question> {
    let dials = dials(case);
    let has_failed = dials.iter().any(|dial| matches!(case.facts.answer(dial), Some(Answer::Dialled(Err(_)))));
    dials.into_iter().chain(has_failed.then_some(Question::Policies)).collect()
}

fn dials(case: &Case) -> Vec<Question> {
    // A namespace outlives a sandbox whose network could not be set up.
    let has_pod = case.workload().is_some_and(|(pods, _)| {
        pods.iter().any(|pod| !pod.host_network && pod.ip.is_some() && pod.phase == "Running" && !pod.deleting)
    });
    let Some((host, to)) = member(case).filter(|_| has_pod) else { return Vec::new() };
    host.sandboxes().take(MOST_SANDBOXES).map(|sandbox| Question::PodDial { sandbox: sandbox.to_owned(), to }).collect()
}

pub fn assess(case: &Case, links: &mut Links) {
    let Some((host, service)) = member(case) else { return };
    let outcome = |question: &Question| {
        if let Some(Answer::Dialled(outcome)) = case.facts.answer(question) { Some(outcome) } else { None }
    };
    let outcomes: Vec<_> = dials(case)
        .iter()
        .filter_map(outcome)
        .filter(|outcome| !matches!(outcome, Err(DialFailure::NotTried(_))))
        .collect();
    if outcomes.iter().any(|outcome| outcome.is_ok()) {
        return links.working.push(Link::Service);
    }
    let failure = outcomes.first().and_then(|outcome| outcome.as_ref().err());
    let headline = format!("pods on {} cannot reach the kubernetes Service", case.name);
    let mut broken = Broken::new(
        Link::Service,
        Break::Filtered { by: None },
        headline,
        &format!("a pod on {}", case.name),
        &service.ip().to_string(),
        &[Port::Tcp(service.port())],
    );
    if let Some(failure) = failure {
        broken.saw(&case.name, format!("from a pod, TCP to {service}: {failure}"));
    }
    match (forwarding_rule(case, host, failure.is_some()), failure) {
        (Some(kind), _) => {
            broken.add_mends = kind.is_managed_firewall(host);
            broken.kind = kind;
        }
        (None, None) => {
            return links.unchecked.push((
                Link::Service,
                "no pod runs here to dial from, so only the firewall's rules were read".to_owned(),
            ));
        }
        (None, Some(_)) if is_untranslated(case, host, service) => {
            broken.saw(&case.name, format!("no NAT rule leads {service} anywhere"));
            broken.kind = Break::Untranslated;
        }
        (None, Some(failure)) => {
            if let Some(excuse) = policy_excuse(case) {
                return links.unchecked.push((Link::Service, format!("its pods get no answer, and {excuse}")));
            }
            broken.symptom_of = &["*"];
            if matches!(failure, DialFailure::HostUnreachable | DialFailure::NetworkUnreachable) {
                broken.kind = Break::NoRoute { certain: false };
            }
        }
    }
    links.broken.push(broken);
}

/// It is not known which pod a sandbox belongs to, so a policy for any of them counts.
fn policy_excuse(case: &Case) -> Option<String> {
    let mut pods = case.pods().iter().filter(|pod| !pod.host_network && !pod.has_finished());
    pods.find_map(|pod| policies::excuse(case, Subject::PodIn(&pod.namespace)))
}

/// Only where kube-proxy is in charge, works by rules rather than IPVS, and its rules can be read.
fn is_untranslated(case: &Case, host: &Host, service: SocketAddr) -> bool {
    let has_proxy =
        case.cluster.is_some_and(|cluster| cluster.daemon_sets().iter().any(|set| set.name == "kube-proxy"));
    let is_readable = host.has_tool("nft") && host.has_section("nft_json") && host.firewall().gap().is_none();
    has_proxy
        && is_readable
        && host.network().holder_of(service.ip()).is_none()
        && host.firewall().nat_rules_for(service.ip(), service.port()).is_empty()
}

fn forwarding_rule(case: &Case, host: &Host, proven: bool) -> Option<Break> {
    let backend = *case.cluster?.api_addresses.first()?;
    let ranges = case.pod_ranges();
    let range = ranges.iter().find(|range| range.addr().is_ipv4() == backend.is_ipv4());
    let is_own = |address: &IpAddr| address.is_ipv4() == backend.is_ipv4();
    let running =
        case.pods().iter().filter(|pod| !pod.host_network && !pod.has_finished()).find_map(|pod| pod.ip.filter(is_own));
    let pod = running.or_else(|| range?.hosts().nth(1))?;
    let device = |address| host.network().route_to(address).map(|route| route.device.clone());
    let way = if host.network().holder_of(backend.ip()).is_some() { Way::In } else { Way::Forward };
    let packet = Packet {
        dnat: true,
        service: case.cluster?.service,
        in_interface: running.and_then(device),
        out_interface: device(backend.ip()).filter(|_| way == Way::Forward),
        ..Packet::new(way, Protocol::Tcp, pod, backend.ip(), Some(backend.port()))
    };
    // Before its first pod, a pod network may not have added the rules that let pods through.
    let stop = stopped(host, &packet, true).filter(|stop| {
        stop.manager != crate::firewall::Manager::Kubernetes
            && (proven || !stop.quote.contains("policy") || running.is_some())
    })?;
    let pods = Some(range.copied().unwrap_or_else(|| pod.into()));
    let both_ways =
        [Traffic { source: pods, ..Traffic::default() }, Traffic { destination: pods, ..Traffic::default() }];
    let allow = if way == Way::Forward {
        both_ways.iter().filter_map(|traffic| stop.allow_for(traffic)).collect()
    } else {
        stop.allow_for(&Traffic { source: pods, ..Traffic::from(&packet) }).into_iter().collect()
    };
    Some(Break::HostFirewall { stop, allow, proven })
}
