//! What the log of Rancher's server says of its agents.

pub(super) mod link;

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

const MAX_CALLERS: usize = 20;

pub fn is_refusal(line: &str) -> bool {
    line.contains("tunnel request from")
}

/// The agent's address: the first that a proxy passed on, else the one that connected.
pub(crate) fn caller(line: &str) -> Option<IpAddr> {
    let after = |words: &str| line.split_once(words)?.1.split([' ', ',', ')']).next();
    let text = ["X-Forwarded-For: ", "remote address ", "tunnel request from "]
        .into_iter()
        .find_map(after)?
        .trim_end_matches(':');
    text.parse().ok().or_else(|| text.parse::<SocketAddr>().ok().map(|socket| socket.ip()))
}

/// The system agent has no tunnel. It watches a Secret with a token that is deleted along with its machine.
pub(crate) fn rejected_credentials(log: &str) -> Option<&str> {
    let mut last_run = log.lines().rev().take_while(|line| !line.contains("Rancher System Agent version"));
    let is_own =
        |line: &str| line.contains("error while connecting to Kubernetes cluster") || line.contains("v1.Secret");
    let is_401 =
        |line: &str| line.contains("asked for the client to provide credentials") || line.contains(": Unauthorized");
    last_run.find(|line| is_own(line) && is_401(line))
}

/// Those that call for a cluster that was deleted.
pub fn stale_callers(log: &str) -> Vec<IpAddr> {
    let callers: BTreeSet<IpAddr> =
        log.lines().filter(|line| line.contains("cluster not found")).filter_map(caller).collect();
    callers.into_iter().take(MAX_CALLERS).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn the_caller_is_the_one_before_any_proxy(agent: IpAddr, proxy: IpAddr) {
            let line = |from: String| format!("Failed to handle tunnel request from remote address {from}: response 400: cluster not found");
            let forwarded = format!("{} (X-Forwarded-For: {agent}, {proxy})", SocketAddr::new(proxy, 4));
            let of_2_6_3 = format!("Failed to handling tunnel request from {}: response 400: cluster not found", SocketAddr::new(agent, 4));
            prop_assert_eq!(stale_callers(&of_2_6_3), [agent]);
            for from in [SocketAddr::new(agent, 4).to_string(), forwarded] {
                prop_assert_eq!(stale_callers(&line(from)), [agent]);
            }
        }
    }
}
