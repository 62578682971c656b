//! Classifies a failed connect or lookup by its strerror text, because sshd and bash pass on nothing else.

use std::time::Duration;

use joinctl_model::facts::link_probe::DialFailure;

use crate::util::millis;

pub fn dial_failure(output: &str, waited: Duration) -> Option<DialFailure> {
    let output = output.to_ascii_lowercase();
    let among = |phrases: &[&'static str]| phrases.iter().copied().find(|phrase| output.contains(phrase));
    let has = |phrases: &[&'static str]| among(phrases).is_some();
    if has(&["connection refused"]) {
        Some(DialFailure::Refused)
    } else if has(&["no route to host", "host is unreachable", "host is down"]) {
        Some(DialFailure::HostUnreachable)
    } else if has(&["network is unreachable", "network unreachable", "network is down", "address family not supported"])
    {
        Some(DialFailure::NetworkUnreachable)
    } else if has(&["timed out"]) {
        Some(DialFailure::Unanswered(millis(waited)))
    } else if has(&["temporary failure in name resolution", "try again"]) {
        Some(DialFailure::ResolverSilent)
    } else if has(&["not known", "no address associated", "name does not resolve"]) {
        Some(DialFailure::NameUnknown)
    } else {
        // A `prohibit` route, a firewall rule and a `blackhole` route, in that order.
        among(&["permission denied", "operation not permitted", "invalid argument"])
            .map(|phrase| DialFailure::Forbidden(phrase.to_owned()))
    }
}

/// As [`dial_failure`], for a dial to `to`.
pub fn connect_failure(output: &str, to: std::net::SocketAddr, waited: Duration) -> Option<DialFailure> {
    match output.to_ascii_lowercase().contains("assign requested address") {
        // With IPv6 switched off there is no source address to use.
        true if to.is_ipv6() => Some(DialFailure::NetworkUnreachable),
        true => Some(DialFailure::Forbidden("no source port is free".to_owned())),
        false => dial_failure(output, waited),
    }
}

#[cfg(test)]
mod tests {
    use nix::errno::Errno;

    use super::*;

    #[test]
    fn strerror_texts_are_classified() {
        let read = |errno: Errno| dial_failure(&std::io::Error::from(errno).to_string(), Duration::from_secs(1));
        assert_eq!(read(Errno::ECONNREFUSED), Some(DialFailure::Refused));
        assert_eq!(read(Errno::EHOSTUNREACH), Some(DialFailure::HostUnreachable));
        assert_eq!(read(Errno::ENETUNREACH), Some(DialFailure::NetworkUnreachable));
        assert_eq!(read(Errno::ETIMEDOUT), Some(DialFailure::Unanswered(1000)));
        assert_eq!(read(Errno::EACCES), Some(DialFailure::Forbidden("permission denied".into())));
        assert_eq!(read(Errno::EMFILE), None);
    }
}
