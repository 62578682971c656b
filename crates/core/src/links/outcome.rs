//! What one attempt of a probe shows by itself, before it is compared with other vantages.

use std::net::SocketAddr;

use joinctl_model::facts::link_probe::{Attempt, DialFailure, Handshake, Leg, Reply, StreamFailure, Trust};

use super::checks::{Check, Expect};
use super::describe_dial;

#[derive(Debug)]
pub enum ProbeError<'a> {
    Name(&'a DialFailure),
    Dial(&'a DialFailure),
    Proxy(&'a str),
    /// Stalled, while a tiny exchange is answered.
    OnlySmall,
    Stream(&'a StreamFailure),
    Untrusted(&'a Handshake),
    OtherName(&'a Handshake),
    OutOfDate(&'a Handshake),
    Status(&'a Reply),
}

impl ProbeError<'_> {
    /// Why it says nothing about the link, if it does not.
    pub fn not_tried(&self) -> Option<String> {
        match self {
            Self::Name(failure) | Self::Dial(failure) => {
                matches!(failure, DialFailure::NotTried(_) | DialFailure::ForwardingDenied).then(|| failure.to_string())
            }
            _ => None,
        }
    }
}

/// The attempt that decides whether the program connects: a client that cannot connect in one address family tries the other.
pub fn decisive(leg: &Leg) -> Option<&Attempt> {
    let connected = leg.attempts.iter().find(|attempt| attempt.tcp.is_ok());
    connected.or_else(|| leg.attempts.iter().find(|attempt| attempt.address.is_ipv4())).or(leg.attempts.first())
}

pub fn of_leg<'a>(check: &Check, leg: &'a Leg) -> Option<ProbeError<'a>> {
    match &leg.addresses {
        Err(failure) => Some(ProbeError::Name(failure)),
        Ok(_) => of_attempt(check, decisive(leg)?),
    }
}

pub fn of_attempt<'a>(check: &Check, attempt: &'a Attempt) -> Option<ProbeError<'a>> {
    let stream = |failure: &'a StreamFailure| match failure {
        StreamFailure::Stalled { .. } if attempt.small_exchange == Some(true) => ProbeError::OnlySmall,
        _ => ProbeError::Stream(failure),
    };
    let knows_ca = check.verifies && check.link_probe.trust != Trust::Pem(String::new());
    match (&attempt.tcp, &attempt.proxy, &attempt.tls, &attempt.http) {
        (Err(failure), ..) => Some(ProbeError::Dial(failure)),
        (_, Some(Err(output)), ..) => Some(ProbeError::Proxy(output)),
        (_, _, Some(Err(failure)), _) => Some(stream(failure)),
        (_, _, Some(Ok(tls)), _) if knows_ca && tls.trusted == Some(false) => Some(ProbeError::Untrusted(tls)),
        (_, _, Some(Ok(tls)), _) if check.verifies && !tls.name_matches => Some(ProbeError::OtherName(tls)),
        (_, _, Some(Ok(tls)), _) if !tls.in_date => Some(ProbeError::OutOfDate(tls)),
        // A server may insist on a client certificate, and says so only after the handshake.
        (.., Some(Err(StreamFailure::Rejected(_)))) if check.expect == Expect::ApiServer => None,
        (.., Some(Err(failure))) => Some(stream(failure)),
        (.., Some(Ok(reply))) if !is_good(check, reply) => Some(ProbeError::Status(reply)),
        _ => None,
    }
}

fn is_good(check: &Check, reply: &Reply) -> bool {
    match check.expect {
        Expect::ApiServer => {
            is_kubernetes(reply) || [401, 403].contains(&reply.status) && !reply.body_start.contains('<')
        }
        // A registry that does not serve this manifest, or not in this form, says so in JSON of its own.
        Expect::Registry => {
            [200, 401].contains(&reply.status)
                || (check.link_probe.url.contains("/manifests/")
                    && reply.status < 500
                    && reply.body_start.contains("\"errors\""))
        }
        Expect::File | Expect::Agent => reply.status == 200 && !reply.body_start.to_lowercase().contains("<html"),
        Expect::Upgrade => [101, 401].contains(&reply.status) || reply.body_start.contains("cluster not found"),
        Expect::Open | Expect::Server => reply.status < 500 && reply.status != 407,
    }
}

pub fn is_kubernetes(reply: &Reply) -> bool {
    reply.body_start.contains("\"kind\"") && reply.body_start.contains("\"apiVersion\"")
}

/// One line of evidence.
pub fn describe(check: &Check, leg: &Leg, attempt: Option<&Attempt>) -> String {
    let Some(attempt) = attempt else {
        return leg
            .addresses
            .as_ref()
            .err()
            .map_or_else(|| format!("{} has no address", leg.host), |failure| format!("{}: {failure}", leg.host));
    };
    let to = SocketAddr::new(attempt.address, leg.port);
    let leaf = |tls: &Handshake| tls.chain.first().cloned().unwrap_or_default();
    match of_attempt(check, attempt) {
        None if attempt.http.is_some() => format!("{} answers at {to}", leg.url.split('/').nth(2).unwrap_or(&leg.host)),
        None | Some(ProbeError::Dial(_) | ProbeError::Name(_)) => describe_dial(to, &attempt.tcp),
        Some(ProbeError::Proxy(output)) => format!("the proxy at {to} replied: {output}"),
        Some(ProbeError::OnlySmall) => {
            format!(
                "the TCP connection to {to} succeeds and a small request is answered, but a large reply never arrives"
            )
        }
        Some(ProbeError::Stream(failure)) => format!("the TCP connection to {to} succeeds, but then fails: {failure}"),
        Some(ProbeError::Untrusted(tls)) => format!(
            "{to} presents a certificate for {} issued by {}, which is not trusted",
            leaf(tls).subject,
            leaf(tls).issuer
        ),
        Some(ProbeError::OtherName(tls)) => {
            format!("the certificate at {to} is valid only for {}", leaf(tls).names.join(", "))
        }
        Some(ProbeError::OutOfDate(_)) => format!("by this machine's clock, the certificate at {to} is not valid"),
        Some(ProbeError::Status(reply)) => {
            let server = reply.server.as_ref().map(|server| format!(" from {server}")).unwrap_or_default();
            format!("GET {} at {to}: HTTP {}{server}", leg.url, reply.status)
        }
    }
}
