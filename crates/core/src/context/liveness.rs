//! Whether a Node's machine is running, off or unknown. `remove`, `why` and `watch` all go by this one rule.
//!
//! A machine counts as running until it is shown to be off, because the pods of one that is off are deleted without
//! waiting for them to end.

use joinctl_model::facts::cluster::Node;
use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::probe::KubeletReply;
use joinctl_model::facts::ssh::SshFailure;
use joinctl_model::formats::time::ago;
use joinctl_model::report::Evidence;

use super::kubelet_port::{self, PortState};
use super::kubelet_tunnel::{is_server_down, is_tunnel_error};
use super::{HostContext, identity, kubelet_health, login, vm};

/// A kubelet renews its Lease every 10 s, and the API server notes the time in whole seconds.
pub const FRESH_LEASE_SECONDS: i64 = 11;
/// With this taint, an operator tells Kubernetes that a machine is shut down.
pub const OUT_OF_SERVICE: &str = "node.kubernetes.io/out-of-service";
const SHUT_DOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

#[derive(Clone, Debug, PartialEq)]
pub enum Liveness {
    /// Something on the machine answered, or its Lease is fresh.
    Running(Evidence),
    Off(Vec<Evidence>),
    /// Nothing answered, and this evidence is not enough to call it off.
    Unknown(Vec<Evidence>),
}

/// What one way of reaching the machine showed.
enum Sign {
    Answer(Evidence),
    /// It is enough by itself, once the kubelet has stopped reporting.
    Absence(Evidence),
    /// A running machine can give this too.
    Silence(Evidence),
}

pub fn of(context: &HostContext, node: &Node) -> Liveness {
    let signs = signs(context, node);
    let mut evidence = Vec::new();
    let mut is_absent = false;
    for sign in signs {
        match sign {
            Sign::Answer(result) => return Liveness::Running(result),
            Sign::Absence(seen) => {
                is_absent = true;
                evidence.push(seen);
            }
            Sign::Silence(seen) => evidence.push(seen),
        }
    }
    if let Some(renewal) = last_renewal(context, node).filter(|_| has_fresh_lease(context, node)) {
        return Liveness::Running(renewal);
    }
    if is_absent && node.has_stopped_reporting() { Liveness::Off(evidence) } else { Liveness::Unknown(evidence) }
}

/// Whether something other than its Lease shows that the machine runs. A Lease outlives its machine by seconds.
pub(crate) fn machine_answers(context: &HostContext, node: &Node) -> bool {
    signs(context, node).iter().any(|sign| matches!(sign, Sign::Answer(_)))
}

/// A renewal that only the node's own clock timed may lie in the future, so the node controller outranks it.
pub(crate) fn has_fresh_lease(context: &HostContext, node: &Node) -> bool {
    let is_recent = node.lease_renewed.is_some_and(|renewed| context.age(renewed) <= FRESH_LEASE_SECONDS);
    is_recent && (node.is_lease_timed_by_server || !node.has_stopped_reporting())
}

pub(crate) fn last_renewal(context: &HostContext, node: &Node) -> Option<Evidence> {
    let renewed = node.lease_renewed?;
    Some(Evidence::new("cluster", format!("its kubelet last renewed its Lease {}", ago(context.now(), renewed))))
}

fn signs(context: &HostContext, node: &Node) -> Vec<Sign> {
    let mut signs = Vec::new();
    let ssh = ssh_sign(context, node);
    let is_ssh_silent = matches!(ssh, Some(Sign::Silence(_)));
    // One way alone also fails on a machine that runs: a firewall, a frozen kubelet or a tunnel does that.
    let with_ssh = |sign| match sign {
        Sign::Silence(seen) if is_ssh_silent => Sign::Absence(seen),
        other => other,
    };
    match successor_at_its_address(context, node) {
        // Whatever answers at that address is the successor.
        Some(successor) if ssh_went_to_its_address(context, node) => signs.push(Sign::Absence(successor)),
        Some(successor) => signs.extend(ssh.into_iter().chain([with_ssh(Sign::Silence(successor))])),
        None => signs
            .extend(ssh.into_iter().chain(kubelet_sign(context, node).map(with_ssh)).chain(port_sign(context, node))),
    }
    if let Some((id, vm)) = vm::powered_off(context) {
        signs.push(Sign::Absence(Evidence::new(id.cloud.name(), format!("{}: {}", vm.name, vm.state_text))));
    }
    let taints = node.taints.iter().filter(|taint| [OUT_OF_SERVICE, SHUT_DOWN].contains(&taint.key.as_str()));
    signs.extend(
        taints.map(|taint| Sign::Absence(Evidence::new("cluster", format!("the Node has the taint {}", taint.key)))),
    );
    signs
}

fn is_logged_in_to(context: &HostContext, node: &Node) -> bool {
    context.read_host.is_some() && context.node.is_some_and(|own| own.name == node.name)
}

fn ssh_went_to_its_address(context: &HostContext, node: &Node) -> bool {
    let is_its = |address| node.internal_ips.contains(&address);
    match context.read_host {
        Some(host) => ssh_sign(context, node).is_none() && host.network().addresses().any(is_its),
        None => login::failed_hop(context)
            .filter(|failed| failed.is_host)
            .is_some_and(|failed| failed.hop.address.or_else(|| failed.hop.hostname.parse().ok()).is_some_and(is_its)),
    }
}

/// Evidence that another machine has taken over the Node's address, as happens all the time in a cloud.
fn successor_at_its_address(context: &HostContext, node: &Node) -> Option<Evidence> {
    let address = *node.internal_ips.first()?;
    let other_machine =
        context.read_host.filter(|host| !is_logged_in_to(context, node) && !identity::shares_ids(host, node));
    if other_machine.is_some_and(|host| host.network().holder_of(address).is_some()) {
        return Some(Evidence::new(&context.name, format!("another machine now has its address, {address}")));
    }
    // Machines behind different NATs share an address for good, so the other Node has to be the later one.
    let has_taken_over = |other: &&Node| {
        other.name != node.name
            && other.internal_ips.contains(&address)
            && other.boot_id != node.boot_id
            && has_fresh_lease(context, other)
            && node.lease_renewed.is_some_and(|renewed| other.created > renewed)
    };
    let other = context.cluster?.nodes().iter().find(has_taken_over)?;
    Some(Evidence::new("cluster", format!("the Node {} now has its address, {address}", other.name)))
}

fn ssh_sign(context: &HostContext, node: &Node) -> Option<Sign> {
    if let Some(host) = context.read_host {
        let is_its_machine = is_logged_in_to(context, node) || identity::shares_ids(host, node);
        return is_its_machine.then(|| Sign::Answer(Evidence::new(&context.name, "joinctl is logged in to the host")));
    }
    let Some(failed) = login::failed_hop(context) else {
        let has_logged_in =
            context.facts.host.is_ok() || context.facts.ssh.as_ref().is_some_and(|ssh| !ssh.hops.is_empty());
        return has_logged_in.then(|| Sign::Answer(Evidence::new(&context.name, "the host accepts SSH logins")));
    };
    if !failed.is_host {
        return None;
    }
    let seen = Evidence::new(failed.dialler, format!("SSH to the host failed: {}", failed.failure));
    match failed.failure {
        SshFailure::Dial(DialFailure::Unanswered(_) | DialFailure::HostUnreachable) => Some(Sign::Silence(seen)),
        SshFailure::Dial(DialFailure::Refused) => Some(Sign::Answer(seen)),
        SshFailure::Dial(_) | SshFailure::ProxyCommand { .. } | SshFailure::Other { .. } => None,
        // The ProxyCommand may have closed it, or kept it open, by itself.
        SshFailure::NoGreeting | SshFailure::ClosedEarly { .. } if failed.hop.proxy_command => None,
        _ => Some(Sign::Answer(seen)),
    }
}

/// Silence towards the operator's machine or a pod is never enough to call a machine off.
fn port_sign(context: &HostContext, node: &Node) -> Option<Sign> {
    let dial = kubelet_port::direct_dial(context).filter(|_| context.node.is_some_and(|own| own.name == node.name))?;
    let seen = Evidence::new("here", dial.describe());
    match dial.state {
        _ if dial.shows_life() => Some(Sign::Answer(seen)),
        PortState::Silent => Some(Sign::Silence(seen)),
        _ => None,
    }
}

fn kubelet_sign(context: &HostContext, node: &Node) -> Option<Sign> {
    let silence = |text: &str| Sign::Silence(Evidence::new("cluster", text));
    match kubelet_health::reply(context, &node.name)? {
        KubeletReply::Answered => Some(Sign::Answer(Evidence::new("cluster", "its kubelet answers the API server"))),
        KubeletReply::Silent(_) => Some(silence("the API server gets no answer from its kubelet")),
        KubeletReply::Failed(error) if is_server_down(error) => None,
        KubeletReply::Failed(error) if is_tunnel_error(error) => Some(silence(error)),
        KubeletReply::Failed(error) if mentions(error, &["no route", "unreachable", "i/o timeout"]) => {
            Some(silence(error))
        }
        KubeletReply::Failed(error)
            if mentions(error, &["connection refused", "connection reset", "tls:", "x509:", "TLS handshake"]) =>
        {
            Some(Sign::Answer(Evidence::new("cluster", error)))
        }
        KubeletReply::Failed(_) => None,
    }
}

/// The API server passes on a kubelet's failure as text alone.
fn mentions(error: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| error.contains(phrase))
}
