//! Tells an error of the API server's tunnel to the nodes from an error of the node itself.

use std::net::SocketAddr;

use super::kubelet_port;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TunnelError {
    NoAgent,
    /// An agent took the request and could not connect. From a supervisor's own tunnel: the node has no session.
    BadGateway,
    /// The API server cannot reach the tunnel's own server.
    ServerDown,
}

/// Over HTTP CONNECT the API server passes on only the status line. The server's own words come only over gRPC.
pub(crate) fn classify(reply: &str) -> Option<TunnelError> {
    let after = |words: &str| Some(reply.split_once(words)?.1);
    let status = after("proxy error from ").and_then(|rest| rest.split_once(", code ")?.1.get(..3));
    let dialled = after("dial tcp ").and_then(|rest| rest.split_once(": ")?.0.parse::<SocketAddr>().ok());
    let is_beside_api_server =
        dialled.is_some_and(|to| to.ip().is_loopback() && to.port() != kubelet_port::DEFAULT_PORT);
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

#[cfg(test)]
mod tests {
    use super::TunnelError::{BadGateway, NoAgent, ServerDown};
    use super::*;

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
            assert_eq!(classify(&format!("error trying to reach service: {reply}")), kind, "{reply}");
        }
    }
}
