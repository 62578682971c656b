//! The API server's tunnel to the nodes: Konnectivity, or that of k3s and RKE2. Looked at only when it fails.

use std::net::SocketAddr;

use super::checks::{self, Check, Expect};
use crate::diagnose::Case;
use crate::facts::cluster::{Node, Pod};
use crate::facts::host::Host;
use crate::facts::question::{KubeletReply, Question};
use crate::report::Link;

const APP: &str = "konnectivity-agent";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TunnelError {
    NoAgent,
    /// From Konnectivity: an agent took the request and could not connect. From k3s and RKE2: the node has no session.
    BadGateway,
    /// The API server cannot reach the tunnel's own server.
    ServerDown,
}

/// Over HTTP CONNECT the API server passes on only the status line. The server's own words come only over gRPC.
fn classify(reply: &str) -> Option<TunnelError> {
    let after = |words: &str| Some(reply.split_once(words)?.1);
    let status = after("proxy error from ").and_then(|rest| rest.split_once(", code ")?.1.get(..3));
    let dialled = after("dial tcp ").and_then(|rest| rest.split_once(": ")?.0.parse::<SocketAddr>().ok());
    let is_beside_api_server = dialled.is_some_and(|to| to.ip().is_loopback() && to.port() != super::kubelet::PORT);
    match status {
        Some("500" | "503") => Some(TunnelError::NoAgent),
        Some("502" | "504") => Some(TunnelError::BadGateway),
        _ if reply.contains("No agent available") || reply.contains("No backend available") => {
            Some(TunnelError::NoAgent)
        }
        _ => (reply.contains("dial unix ") || is_beside_api_server).then_some(TunnelError::ServerDown),
    }
}

/// Whether the API server's error is its tunnel's. That shows neither that the machine runs nor that it is off.
pub(crate) fn is_tunnel_error(reply: &str) -> bool {
    classify(reply).is_some()
}

/// The request never left the control plane, so it says nothing of the node.
pub(crate) fn is_server_down(reply: &str) -> bool {
    classify(reply) == Some(TunnelError::ServerDown)
}

/// k3s and RKE2 bring a tunnel of their own, in the agent's process.
pub fn has_built_in_tunnel(node: &Node) -> bool {
    node.kubelet_version.contains("+k3s") || node.kubelet_version.contains("+rke2")
}

fn kubelet_error<'a>(case: &Case<'a>) -> Option<&'a str> {
    match case.kubelet_reply(&case.live_node()?.name)? {
        KubeletReply::Failed(error) => Some(error),
        _ => None,
    }
}

/// Older Konnectivity servers answer 200 before they look for an agent, and then hang up.
fn is_hang_up(error: &str) -> bool {
    error.ends_with("EOF") || error.contains("read unix ") || error.contains("write unix ")
}

/// What the API server said, if its tunnel failed.
pub fn complaint<'a>(case: &Case<'a>) -> Option<(TunnelError, &'a str)> {
    let error = kubelet_error(case)?;
    let has_agents = agents(case).is_some_and(|pods| !pods.is_empty());
    let kind = classify(error).or((has_agents && is_hang_up(error)).then_some(TunnelError::NoAgent))?;
    Some((kind, error))
}

pub fn question(case: &Case) -> Option<Question> {
    let error = kubelet_error(case).filter(|_| !case.live_node().is_some_and(has_built_in_tunnel))?;
    (is_tunnel_error(error) || is_hang_up(error)).then(|| Question::PodsOf { app: APP.to_owned() })
}

pub fn agents<'a>(case: &Case<'a>) -> Option<Vec<&'a Pod>> {
    case.pods_of(APP)
}

/// Only a node that runs an agent, or is meant to, needs a way to the server.
pub(super) fn check(case: &Case, host: &Host) -> Option<Check> {
    let name = case.node_name();
    let mut agents = agents(case)?;
    agents.retain(|pod| pod.node == name || pod.is_node_bound());
    agents.sort_by_key(|pod| pod.node != name);
    let url = format!("tcp://{}", agents.iter().find_map(|pod| pod.proxy_server.as_ref())?);
    Some(Check { what: "the Konnectivity server", ..checks::check(case, host, Link::Agent, APP, url, Expect::Open) })
}

#[cfg(test)]
mod tests {
    use super::TunnelError::{BadGateway, NoAgent, ServerDown};

    #[test]
    fn a_tunnels_error_is_told_from_the_nodes_own() {
        let refusal =
            |status: &str| format!("proxy error from 127.0.0.1:9345 while dialing 10.0.0.4:10250, code {status}");
        for (reply, kind) in [
            (refusal("500: 500 Internal Server Error").as_str(), Some(NoAgent)),
            (&refusal("502: 502 Bad Gateway"), Some(BadGateway)),
            (&refusal("503: 503 Service Unavailable"), Some(NoAgent)),
            (&refusal("504: 504 Gateway Timeout"), Some(BadGateway)),
            (&refusal("403: 403 Forbidden"), None),
            ("No agent available", Some(NoAgent)),
            ("dial unix /run/konnectivity.socket: connect: connection refused", Some(ServerDown)),
            ("dial tcp 127.0.0.1:8090: connect: connection refused", Some(ServerDown)),
            ("dial tcp 10.0.0.4:10250: connect: connection refused", None),
            ("dial tcp [2001:db8::4]:10250: i/o timeout", None),
            ("remote error: tls: internal error", None),
            ("EOF", None),
        ] {
            assert_eq!(super::classify(&format!("error trying to reach service: {reply}")), kind, "{reply}");
        }
    }
}
