//! A direct dial to the kubelet's port, for when the API server cannot be asked to make it (no `nodes/proxy`).
//!
//! The dialler's own network may drop or reject such connections. So a failed dial counts only if the same dial to
//! healthy nodes, the controls, succeeds.

use std::net::SocketAddr;

use joinctl_model::address;
use joinctl_model::facts::cluster::Node;
use joinctl_model::facts::link_probe::{Attempt, DialFailure, LinkProbe, StreamFailure};
use joinctl_model::facts::probe::{Probe, ProbeOrigin, ProbeResult};

use super::HostContext;

/// Two, because a pod can always reach the node that it runs on.
const CONTROLS: usize = 2;
/// A kubelet renews its Lease every 10 s.
const MISSED_RENEWAL_SECONDS: i64 = 11;

pub(crate) const DEFAULT_PORT: u16 = 10250;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortState {
    /// The TLS handshake finished.
    Serves,
    /// The TLS handshake was rejected, as by a kubelet that has no serving certificate.
    RejectsTls,
    /// The connection opened, and no more is known.
    Accepts,
    Refused,
    Silent,
    /// The dial failed, and that may be the dialler's own fault.
    Unproven,
}

#[derive(Clone, Copy, Debug)]
pub struct PortDial {
    pub to: SocketAddr,
    pub state: PortState,
}

impl PortDial {
    /// Whether the machine itself answered.
    pub fn shows_life(self) -> bool {
        !matches!(self.state, PortState::Silent | PortState::Unproven)
    }

    pub fn describe(self) -> String {
        let outcome = match self.state {
            PortState::Serves => "answers",
            PortState::RejectsTls => "accepts connections but rejects the TLS handshake",
            PortState::Accepts => "accepts connections",
            PortState::Refused => "refuses connections",
            PortState::Silent => "does not answer, although the same port on healthy nodes does",
            PortState::Unproven => "cannot be reached from here",
        };
        format!("its kubelet's port, {}, {outcome}", self.to)
    }
}

/// A node writes its own addresses, so it must not be able to point the dial at the dialler or its metadata service.
fn endpoint(node: &Node) -> Option<SocketAddr> {
    let address = node.addresses().next()?.to_canonical();
    let is_off_limits = address.is_loopback() || address.is_unspecified() || address::is_off_limits(address);
    let port = if node.kubelet_port == 0 { DEFAULT_PORT } else { node.kubelet_port };
    (!is_off_limits).then_some(SocketAddr::new(address, port))
}

fn dial(node: &Node) -> Option<Probe> {
    Some(Probe::Link { from: ProbeOrigin::Here, link_probe: LinkProbe::plain(format!("https://{}", endpoint(node)?)) })
}

pub(crate) fn probes(context: &HostContext) -> Vec<Probe> {
    let Some(node) = context.live_node().filter(|node| kubelet_proxy_is_unusable(context, &node.name)) else {
        return Vec::new();
    };
    let has_failed = port_attempt(context, node).is_some_and(|attempt| attempt.tcp.is_err());
    let controls = if has_failed { controls(context, node) } else { Vec::new() };
    [node].into_iter().chain(controls).filter_map(dial).collect()
}

pub(super) fn kubelet_proxy_is_unusable(context: &HostContext, node: &str) -> bool {
    matches!(context.facts.result_of(&Probe::Kubelet { node: node.to_owned() }), Some(ProbeResult::Unknown(_)))
}

fn port_attempt<'a>(context: &HostContext<'a>, node: &Node) -> Option<&'a Attempt> {
    match context.facts.result_of(&dial(node)?)? {
        ProbeResult::Link(link_result) => link_result.legs.first()?.attempts.first(),
        _ => None,
    }
}

/// Those of the same role first, since they are most likely behind the same firewall.
fn controls<'a>(context: &HostContext<'a>, subject: &Node) -> Vec<&'a Node> {
    let is_healthy = |node: &&Node| node.is_ready() && !missed_a_renewal(context, node) && endpoint(node).is_some();
    let nodes = context.cluster.into_iter().flat_map(|cluster| cluster.nodes());
    let mut controls: Vec<&Node> = nodes.filter(|node| node.name != subject.name).filter(is_healthy).collect();
    controls.sort_by_key(|node| (node.is_control_plane() != subject.is_control_plane(), node.created));
    controls.truncate(CONTROLS);
    controls
}

fn missed_a_renewal(context: &HostContext, node: &Node) -> bool {
    node.lease_renewed.is_some_and(|renewed| context.age(renewed) > MISSED_RENEWAL_SECONDS)
}

/// `None` when the port was not dialled directly.
pub fn direct_dial(context: &HostContext) -> Option<PortDial> {
    let node = context.live_node().filter(|node| kubelet_proxy_is_unusable(context, &node.name))?;
    let attempt = port_attempt(context, node)?;
    let controls: Vec<_> = controls(context, node)
        .into_iter()
        .map(|node| port_attempt(context, node).map(|attempt| &attempt.tcp))
        .collect();
    let accepted = controls.iter().filter(|outcome| matches!(outcome, Some(Ok(_)))).count();
    let is_any_refused = controls.iter().any(|outcome| matches!(outcome, Some(Err(DialFailure::Refused))));
    let state = match (&attempt.tcp, &attempt.tls) {
        (Ok(_), Some(Ok(_))) => PortState::Serves,
        (Ok(_), Some(Err(StreamFailure::Rejected(_)))) => PortState::RejectsTls,
        (Ok(_), _) => PortState::Accepts,
        (Err(DialFailure::Refused), _) if controls.is_empty() || (accepted > 0 && !is_any_refused) => {
            PortState::Refused
        }
        (Err(DialFailure::Unanswered(_) | DialFailure::HostUnreachable), _)
            if accepted > 0 && accepted == controls.len() =>
        {
            PortState::Silent
        }
        (Err(_), _) => PortState::Unproven,
    };
    Some(PortDial { to: endpoint(node)?, state })
}

/// A refusal, of a kubelet that has also stopped reporting. One that reports may only listen elsewhere.
pub(crate) fn refused_dial(context: &HostContext) -> Option<PortDial> {
    let node = context.live_node()?;
    let is_quiet =
        missed_a_renewal(context, node) || node.condition("Ready").is_some_and(|ready| ready.status == "Unknown");
    direct_dial(context).filter(|dial| is_quiet && dial.state == PortState::Refused)
}
