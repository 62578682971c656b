//! A return proxy: a port in the nodes' network that an SSH tunnel carries to the API server.

use std::net::{IpAddr, SocketAddr};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::text::text_newtype;
use crate::formats::urls;

pub const DEFAULT_PORT: u16 = 37140;
/// In kube-system, with an entry for each tunnel.
pub const RECORDS: &str = "joinctl-tunnels";
/// On the Node of a machine that uses one, for when the machine cannot be read.
pub const ANNOTATION: &str = "joinctl/return-proxy";
/// The node's own copy of the record, for when the API server cannot be read.
pub const NODE_FILE: &str = "/etc/joinctl/return-proxy.json";
pub const NODE_UNIT: &str = "joinctl-return-proxy";
pub const NODE_TABLE: &str = "joinctl-return";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tunnel {
    pub listen: SocketAddr,
    /// `None` for one that `tunnel up` did not make.
    pub ends: Option<Ends>,
}

impl Tunnel {
    pub fn id(&self) -> String {
        format!("{}-{}", self.listen.ip().to_string().replace(':', "."), self.listen.port())
    }

    /// On the machine that dials.
    pub fn unit(&self) -> String {
        format!("joinctl-tunnel-{}", self.id())
    }

    pub fn is_on(&self, proxy: &str) -> bool {
        proxy.parse() == Ok(self.listen.ip())
            || self.ends.as_ref().is_some_and(|ends| host_in(&ends.proxy).eq_ignore_ascii_case(proxy))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ends {
    /// The two machines, as the operator named them.
    pub proxy: SshTarget,
    pub from: SshTarget,
    /// The proxy's sshd and the API server, as `from` dials them.
    pub ssh: HostPort,
    pub api: HostPort,
}

/// `[user@]host[:port]`, with the characters that the command line takes in a host.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SshTarget(String);

text_newtype!(SshTarget);

impl FromStr for SshTarget {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = text.chars().all(|c| c.is_alphanumeric() || "._-+@=:%[]".contains(c));
        if text.is_empty() || text.starts_with('-') || !is_plain {
            return Err("write the host as [user@]host[:port]".to_owned());
        }
        Ok(Self(text.to_owned()))
    }
}

/// `host:port`, fit for an ssh_config.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HostPort(String);

text_newtype!(HostPort);

impl FromStr for HostPort {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_plain = text.chars().all(|c| c.is_ascii_alphanumeric() || ".-_:[]".contains(c));
        let has_both =
            text.rsplit_once(':').is_some_and(|(host, port)| !host.is_empty() && port.parse::<u16>().is_ok());
        if text.starts_with('-') || !is_plain || !has_both {
            return Err("write HOST:PORT, with a plain name or address".to_owned());
        }
        Ok(Self(text.to_owned()))
    }
}

/// The host in `[user@]host[:port]`.
pub fn host_in(target: &str) -> String {
    let place = target.rsplit('@').next().unwrap_or(target);
    if place.parse::<IpAddr>().is_ok() {
        return place.to_owned();
    }
    urls::parse_host(&format!("ssh://{place}")).unwrap_or_default()
}
