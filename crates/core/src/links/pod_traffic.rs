//! The overlay link as a pod sees it. The host's own dial shows that the far end answers, and the pod's that its
//! packets are forwarded, large ones too.

use std::net::SocketAddr;

use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::probe::{Exchange, Probe, ProbeOrigin, ProbeResult};
use joinctl_model::firewall::{Direction, Manager, Packet, Protocol, Traffic};
use joinctl_model::link::Link;

use super::overlay::{self, Target};
use super::sandboxes::{self, Sandbox};
use super::{BrokenLink, Flow, LinkFault, Links, Symptom, stopped, tcp_probe};
use crate::context::test_pod::is_test_pod;
use crate::context::{HostContext, other_nodes};

/// Above the ports that rules between nodes most often close, and below those of NodePorts.
const UNUSED_PORT: u16 = 10999;

fn exchange(sandbox: &Sandbox, to: SocketAddr) -> Probe {
    Probe::PodExchange { sandbox: sandbox.path.to_owned(), to }
}

fn outcome<'a>(
    context: &HostContext<'a>,
    sandbox: &Sandbox,
    to: SocketAddr,
) -> Option<&'a Result<Exchange, DialFailure>> {
    match context.facts.result_of(&exchange(sandbox, to))? {
        ProbeResult::Exchanged(Err(DialFailure::NotTried(_))) => None,
        ProbeResult::Exchanged(outcome) => Some(outcome),
        _ => None,
    }
}

/// The newest and the oldest, because a change may cut off only the pods from before it, or only those after.
fn tried<'a>(context: &HostContext<'a>, target: &Target) -> Vec<Sandbox<'a>> {
    let mut sandboxes = sandboxes::identified(context);
    sandboxes.retain(|sandbox| sandbox.address.is_ipv4() == target.to.is_ipv4());
    if sandboxes.len() > 2 {
        sandboxes.drain(1..sandboxes.len() - 1);
    }
    sandboxes
}

/// From the far node to a port of the pod on which nothing need listen, since a refusal is an answer.
fn inward_dial(sandbox: &Sandbox, target: &Target) -> Option<Probe> {
    let to = SocketAddr::new(sandbox.address, UNUSED_PORT);
    target.namespace.is_none().then(|| tcp_probe(ProbeOrigin::Peer(target.node.clone()), "tcp", to))
}

fn inward_failure<'a>(context: &HostContext<'a>, sandbox: &Sandbox, target: &Target) -> Option<&'a DialFailure> {
    let failure = context.first_attempt(&inward_dial(sandbox, target)?)?.tcp.as_ref().err()?;
    matches!(failure, DialFailure::Unanswered(_) | DialFailure::HostUnreachable).then_some(failure)
}

pub fn probes(context: &HostContext) -> Vec<Probe> {
    let Some(target) = overlay::answering_target(context) else { return Vec::new() };
    let sandboxes = tried(context, &target);
    let has_failed = |sandbox: &Sandbox| {
        matches!(outcome(context, sandbox, target.to), Some(Err(_)))
            || inward_failure(context, sandbox, &target).is_some()
    };
    let outward = sandboxes.iter().map(|sandbox| exchange(sandbox, target.to));
    let inward = sandboxes.iter().filter_map(|sandbox| inward_dial(sandbox, &target));
    outward.chain(inward).chain(sandboxes.iter().any(has_failed).then_some(Probe::Policies)).collect()
}

/// It refines a link that works for the host.
pub fn assess(context: &HostContext, links: &mut Links) {
    let Some(target) = overlay::answering_target(context).filter(|_| links.works(Link::Overlay)) else { return };
    let sandboxes = tried(context, &target);
    let outcomes: Vec<_> =
        sandboxes.iter().filter_map(|sandbox| Some((sandbox, outcome(context, sandbox, target.to)?))).collect();
    let passes =
        |outcome: &Result<Exchange, DialFailure>| outcome.as_ref().is_ok_and(|ok| *ok != Exchange::OnlySmallAnswered);
    let Some((sandbox, worst)) = outcomes.iter().find(|(_, outcome)| !passes(outcome)).or(outcomes.first()) else {
        return links.proofs.push((Link::Overlay, format!("the host reaches the pod network of {}", target.node)));
    };
    let headline = format!("pods on {} cannot reach pods on other nodes", context.name);
    let dialler = format!("a pod on {}", context.name);
    let mut broken = BrokenLink::new(Link::Overlay, LinkFault::Mtu, headline, &dialler, &target.node, &[]);
    broken.address = Some(target.to.ip());
    broken.source = Some(sandbox.address);
    let from = format!("from the pod {}, {} on {}", sandbox.pod.full_name(), target.to, target.node);
    // A pod can filter its own traffic, so one that fails while another works proves nothing.
    broken.blocks = is_test_pod(sandbox.pod) || outcomes.iter().all(|(_, outcome)| !passes(outcome));
    match worst {
        Ok(answered @ (Exchange::LargeAnswered | Exchange::Unanswered)) => {
            if let Some(broken) = inward(context, &sandboxes, &target) {
                return links.broken.push(broken);
            }
            let large = if *answered == Exchange::LargeAnswered { ", with large packets too" } else { "" };
            return links.proofs.push((Link::Overlay, format!("a pod reaches {}{large}", target.node)));
        }
        Ok(Exchange::OnlySmallAnswered) => {
            broken.add_evidence(&context.name, format!("{from} answers a small request, but not a large one"));
        }
        Err(failure) => {
            let policy = sandbox.blocking_policy(context).or_else(|| target.blocking_policy(context));
            let doubt = policy.or_else(|| overlay::far_rule_against(context, &target, sandbox.address));
            if let Some(reason) = doubt {
                return links.unchecked.push((Link::Overlay, format!("the node's pods get no answer, but {reason}")));
            }
            broken.add_evidence(&context.name, format!("{from}: {failure}. The host itself gets an answer"));
            broken.kind =
                forwarding_rule(context, sandbox, Protocol::Tcp, target.to, None).unwrap_or(LinkFault::Unforwarded);
            broken.symptom = matches!(broken.kind, LinkFault::Unforwarded).then_some(Symptom::ServiceSilent);
            broken.fixed_by_add = context.host.is_some_and(|host| broken.kind.is_managed_firewall(host));
        }
    }
    links.broken.push(broken);
}

/// Connections that other nodes open, where the pods' own pass.
fn inward(context: &HostContext, sandboxes: &[Sandbox], target: &Target) -> Option<BrokenLink> {
    let failures: Vec<&DialFailure> =
        sandboxes.iter().map(|sandbox| inward_failure(context, sandbox, target)).collect::<Option<_>>()?;
    let sandbox = sandboxes.first().filter(|sandbox| sandbox.blocking_policy(context).is_none())?;
    let to = SocketAddr::new(sandbox.address, UNUSED_PORT);
    let (_, peer) = other_nodes::logged_in(context).into_iter().find(|(node, _)| node.name == target.node)?;
    let leaving = Packet::new(Direction::Out, Protocol::Tcp, target.to.ip(), to.ip(), Some(to.port()));
    if stopped(peer, &leaving, Flow::RoundTrip).is_some() {
        return None;
    }
    let headline = format!("other nodes cannot reach the pods on {}", context.name);
    let rule = rule_against(context, sandbox, Packet { direction: Direction::Forward, ..leaving });
    let kind = rule.clone().unwrap_or(LinkFault::Unforwarded);
    let mut broken = BrokenLink::new(Link::Overlay, kind, headline, &target.node, &sandbox.pod.full_name(), &[]);
    broken.add_evidence(
        &target.node,
        format!("TCP to the pod {} at {to}: {}", sandbox.pod.full_name(), failures.first()?),
    );
    broken.address = Some(target.to.ip());
    broken.source = Some(sandbox.address);
    // A pod can drop what it does not listen for.
    broken.blocks = rule.is_some() || sandboxes.len() > 1 || is_test_pod(sandbox.pod);
    Some(broken)
}

/// The host's own rule against a pod's packets. `service` is the address that was translated to `to`.
pub(super) fn forwarding_rule(
    context: &HostContext,
    sandbox: &Sandbox,
    protocol: Protocol,
    to: SocketAddr,
    service: Option<SocketAddr>,
) -> Option<LinkFault> {
    let packet = Packet::new(Direction::Forward, protocol, sandbox.address, to.ip(), Some(to.port()));
    rule_against(context, sandbox, Packet { dnat: service.is_some(), service, ..packet })
}

fn rule_against(context: &HostContext, sandbox: &Sandbox, packet: Packet) -> Option<LinkFault> {
    let host = context.host?;
    let device = |address| host.network().route_to(address).map(|route| route.device.clone());
    let packet = Packet { in_interface: device(packet.source), out_interface: device(packet.destination), ..packet };
    let stop = stopped(host, &packet, Flow::RoundTrip).filter(|stop| stop.manager != Manager::Kubernetes)?;
    let range = context.pod_ranges().into_iter().find(|range| range.contains(&sandbox.address));
    let pods = Some(range.unwrap_or_else(|| sandbox.address.into()));
    let both_ways =
        [Traffic { source: pods, ..Traffic::default() }, Traffic { destination: pods, ..Traffic::default() }];
    let allow = both_ways.iter().filter_map(|traffic| stop.allow_for(traffic)).collect();
    Some(LinkFault::HostFirewall { stop, allow, proven: true })
}
