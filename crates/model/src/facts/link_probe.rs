//! One probe of a link: name, TCP, proxy, TLS, HTTP, a large reply.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use crate::formats::certs::Certificate;
use crate::link::LinkName;

/// What to probe.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinkProbe {
    /// `tcp://host:port`, `http://...` or `https://...`.
    pub url: String,
    /// An `http://`, `https://`, `socks5://` or `socks5h://` proxy to go through. It may hold credentials.
    pub proxy: Option<String>,
    pub trust: Trust,
    /// The time at which to judge certificates, in Unix seconds: the dialler's own clock.
    pub now: i64,
    /// Dialled in place of the URL's host and port, which the certificate is still checked against.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub via: Option<std::net::SocketAddr>,
    /// The request asks to become a WebSocket.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub upgrades: bool,
}

impl LinkProbe {
    /// Direct, and with no judgement of the issuer.
    pub fn plain(url: String) -> Self {
        Self { url, proxy: None, trust: Trust::Pem(String::new()), now: 0, via: None, upgrades: false }
    }
}

/// A link that the user adds: `NAME=HOST:PORT`, or `NAME=URL`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NamedLink {
    pub name: LinkName,
    pub url: String,
}

impl std::str::FromStr for NamedLink {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, to) = text.split_once('=').ok_or("write it as NAME=HOST:PORT")?;
        let is_word =
            |name: &LinkName| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        let name = LinkName::from(name.trim()).ok().filter(is_word);
        let name = name.ok_or("a link's name must be 1 to 40 letters, digits, dots, dashes and underscores")?;
        let url = if to.contains("://") { to.trim().to_owned() } else { format!("tcp://{}", to.trim()) };
        let is_whole = |url: &url::Url| {
            ["tcp", "http", "https"].contains(&url.scheme())
                && url.host_str().is_some_and(|host| !host.is_empty())
                && url.port_or_known_default().is_some_and(|port| port != 0)
                && url.username().is_empty()
                && url.password().is_none()
        };
        let url = url::Url::parse(&url).ok().filter(is_whole);
        let url = url.ok_or("the part after = must be HOST:PORT, or an http:// or https:// URL without credentials")?;
        Ok(Self { name, url: url.into() })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Trust {
    /// The dialler's own trust store.
    System,
    /// These PEM certificates alone.
    Pem(String),
}

/// How far a probe got. A redirect adds a leg; the last leg is the outcome.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LinkProbeResult {
    pub legs: Vec<Leg>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leg {
    /// Without credentials or query.
    pub url: String,
    /// The name and port that were dialled: the proxy's, when there is one.
    pub host: String,
    pub port: u16,
    /// In the resolver's order of preference.
    pub addresses: Result<Vec<IpAddr>, DialFailure>,
    /// One for each address family, the preferred first.
    pub attempts: Vec<Attempt>,
}

/// Each stage is `None` when the probe has no such stage or did not get that far.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub address: IpAddr,
    /// Milliseconds to connect.
    pub tcp: Result<u64, DialFailure>,
    /// The proxy's answer to CONNECT or to the SOCKS request.
    pub proxy: Option<Result<(), String>>,
    pub tls: Option<Result<Handshake, StreamFailure>>,
    pub http: Option<Result<Reply, StreamFailure>>,
    /// After a stalled handshake or reply: whether a tiny exchange on a new connection was answered.
    /// If it was, small packets pass and large ones do not.
    pub small_exchange: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum DialFailure {
    #[error("the name does not resolve")]
    NameUnknown,
    #[error("no name server answered")]
    ResolverSilent,
    #[error("connection refused")]
    Refused,
    /// No neighbour answered, the route is `unreachable`, or a firewall sent an ICMP rejection.
    #[error("no route to host")]
    HostUnreachable,
    #[error("network is unreachable")]
    NetworkUnreachable,
    /// The dialler's own kernel forbade it: a firewall rule, or a `prohibit` or `blackhole` route.
    #[error("{0}")]
    Forbidden(String),
    #[error("no answer in {:.1} s", *.0 as f64 / 1000.0)]
    Unanswered(u64),
    /// The dialler's sshd forbids forwarding, and no relay could run there either.
    #[error("forwarding is forbidden")]
    ForwardingDenied,
    /// Says nothing about the link: joinctl could not ask.
    #[error("{0}")]
    NotTried(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum StreamFailure {
    #[error("stalled after {received} bytes")]
    Stalled { received: usize },
    #[error("the connection was closed: {0}")]
    Closed(String),
    /// The first bytes of an answer in another protocol.
    #[error("the answer was {0:?}")]
    OtherProtocol(String),
    /// A TLS alert, or something that this client cannot do and another might.
    #[error("{0}")]
    Rejected(String),
}

/// A finished handshake. Issuer, name and dates are judged apart, and no credentials are ever sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Handshake {
    /// The leaf first.
    pub chain: Vec<Certificate>,
    /// Whether the chain leads to a trusted root, whatever the dates. `None` when the trust store could not be read.
    pub trusted: Option<bool>,
    pub name_matches: bool,
    /// Whether every certificate needed was valid at `LinkProbe::now`.
    pub in_date: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reply {
    pub status: u16,
    pub server: Option<String>,
    pub body_bytes: usize,
    /// The first 300 bytes of the body.
    pub body_start: String,
    /// The whole body, when it is a bundle of certificates.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub certificates: Option<String>,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_link_needs_a_name_a_host_and_a_port() {
        let url = |text: &str| text.parse::<NamedLink>().ok().map(|link| link.url);
        assert_eq!(url("nfs = files.test:2049").as_deref(), Some("tcp://files.test:2049"));
        assert_eq!(url("ldap=[2001:db8::1]:636").as_deref(), Some("tcp://[2001:db8::1]:636"));
        assert_eq!(url("web=HTTPS://Web.test/a?b=c").as_deref(), Some("https://web.test/a?b=c"));
        for text in
            ["files:2049", "=a:1", "a b=a:1", "a=b", "a=b:0", "a=b:70000", "a=:1", "a=ftp://b:1", "a=http://u:p@b"]
        {
            assert_eq!(url(text), None, "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn a_link_keeps_its_name_and_port(name in "[a-zé]{1,45}", port in 1_u16..) {
            let link = format!("{name}=host:{port}").parse::<NamedLink>().ok();
            let wanted = (name.len() <= 40).then(|| (name.clone(), format!("tcp://host:{port}")));
            prop_assert_eq!(link.map(|link| (link.name.to_string(), link.url)), wanted);
        }
    }
}
