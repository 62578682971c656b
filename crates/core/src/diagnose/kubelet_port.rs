//! A direct dial to the kubelet's port, for when the API server cannot be asked to make it (no `nodes/proxy`).
//!
//! The dialler's own network may drop or reject such connections. So a failed dial counts only if the same dial to
//! healthy nodes, the controls, succeeds.

use std::net::SocketAddr;

use super::Case;
use crate::facts::cluster::Node;
use crate::facts::probe::{Attempt, DialFailure, StreamFailure, Walk};
use crate::facts::question::{Answer, KubeletReply, Place, Question};

const DEFAULT_PORT: u16 = 10250;
/// Two, because a pod can always reach the node that it runs on.
const CONTROLS: usize = 2;
/// A kubelet renews its Lease every 10 s.
const MISSED_RENEWAL_SECONDS: i64 = 11;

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
            PortState::RejectsTls => "accepts connections and rejects the TLS handshake",
            PortState::Accepts => "accepts connections",
            PortState::Refused => "refuses connections",
            PortState::Silent => "does not answer, though that of healthy nodes does",
            PortState::Unproven => "cannot be reached from here",
        };
        format!("its kubelet's port, {}, {outcome}", self.to)
    }
}

/// A node writes its own addresses, so it must not be able to point the dial at the dialler or its metadata service.
fn endpoint(node: &Node) -> Option<SocketAddr> {
    let address = node.addresses().next()?.to_canonical();
    let is_off_limits = address.is_loopback() || address.is_unspecified() || crate::cloud::is_off_limits(address);
    let port = if node.kubelet_port == 0 { DEFAULT_PORT } else { node.kubelet_port };
    (!is_off_limits).then_some(SocketAddr::new(address, port))
}

fn dial(node: &Node) -> Option<Question> {
    Some(Question::Walk { from: Place::Here, walk: Walk::plain(format!("https://{}", endpoint(node)?)) })
}

pub(super) fn questions(case: &Case) -> Vec<Question> {
    let Some(node) = case.live_node().filter(|node| case.kubelet_proxy_is_unusable(&node.name)) else {
        return Vec::new();
    };
    let has_failed = case.port_attempt(node).is_some_and(|attempt| attempt.tcp.is_err());
    let controls = if has_failed { case.controls(node) } else { Vec::new() };
    [node].into_iter().chain(controls).filter_map(dial).collect()
}

impl<'a> Case<'a> {
    fn kubelet_proxy_is_unusable(&self, node: &str) -> bool {
        matches!(self.facts.answer(&Question::Kubelet { node: node.to_owned() }), Some(Answer::Unknown(_)))
    }

    fn port_attempt(&self, node: &Node) -> Option<&'a Attempt> {
        match self.facts.answer(&dial(node)?)? {
            Answer::Walked(walked) => walked.legs.first()?.attempts.first(),
            _ => None,
        }
    }

    /// Those of the same role first, since they are most likely behind the same firewall.
    fn controls(&self, subject: &Node) -> Vec<&'a Node> {
        let is_healthy = |node: &&Node| node.is_ready() && !self.missed_a_renewal(node) && endpoint(node).is_some();
        let nodes = self.cluster.into_iter().flat_map(|cluster| cluster.nodes());
        let mut controls: Vec<&Node> = nodes.filter(|node| node.name != subject.name).filter(is_healthy).collect();
        controls.sort_by_key(|node| (node.is_control_plane() != subject.is_control_plane(), node.created));
        controls.truncate(CONTROLS);
        controls
    }

    fn missed_a_renewal(&self, node: &Node) -> bool {
        node.lease_renewed.is_some_and(|renewed| self.age(renewed) > MISSED_RENEWAL_SECONDS)
    }

    /// `None` when the port was not dialled directly.
    pub fn kubelet_port(&self) -> Option<PortDial> {
        let node = self.live_node().filter(|node| self.kubelet_proxy_is_unusable(&node.name))?;
        let attempt = self.port_attempt(node)?;
        let controls: Vec<_> =
            self.controls(node).into_iter().map(|node| self.port_attempt(node).map(|attempt| &attempt.tcp)).collect();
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
    pub(crate) fn stopped_kubelet_port(&self) -> Option<PortDial> {
        let node = self.live_node()?;
        let is_quiet =
            self.missed_a_renewal(node) || node.condition("Ready").is_some_and(|ready| ready.status == "Unknown");
        self.kubelet_port().filter(|dial| is_quiet && dial.state == PortState::Refused)
    }

    /// Whether the kubelet is to be taken as not serving the API server. A lack of the right to ask is no sign of that.
    pub fn kubelet_fails(&self, node: &str) -> bool {
        if self.kubelet_proxy_is_unusable(node) {
            return self.kubelet_port().is_some_and(|dial| dial.state == PortState::RejectsTls);
        }
        self.kubelet_reply(node) != Some(&KubeletReply::Answered)
    }
}
