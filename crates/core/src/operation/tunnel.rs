//! Which tunnel a command means, and whether `tunnel up` may set it up.

use std::net::{IpAddr, SocketAddr};

use joinctl_model::facts::Facts;
use joinctl_model::facts::cluster::Cluster;
use joinctl_model::facts::host::Host;
use joinctl_model::report::{HostReport, Status};
use joinctl_model::spec::Tunnel;
use joinctl_model::spec::tunnel::{ANNOTATION, Ends, HostPort, SshTarget, host_in};

use crate::causes::tunnel::down;
use crate::context::HostContext;

/// What the operator has said of a tunnel.
#[derive(Clone, Debug)]
pub struct TunnelRequest {
    pub proxy: SshTarget,
    pub from: SshTarget,
    pub port: u16,
    /// The proxy's address in the nodes' network.
    pub address: Option<IpAddr>,
    /// The proxy's sshd, as `from` dials it.
    pub sshd: Option<HostPort>,
}

/// The tunnels of which the cluster has a record.
pub fn recorded(cluster: &Cluster, proxy: Option<&str>, port: Option<u16>) -> Vec<Tunnel> {
    let fits = |tunnel: &Tunnel| {
        proxy.is_none_or(|proxy| tunnel.is_on(proxy)) && port.is_none_or(|port| port == tunnel.listen.port())
    };
    cluster.tunnels().into_iter().filter(fits).collect()
}

pub fn host_port(host: &str, port: u16) -> Result<HostPort, String> {
    if host.contains(':') { format!("[{host}]:{port}").parse() } else { format!("{host}:{port}").parse() }
}

/// The nodes that reach the API server only through this tunnel.
pub fn users(cluster: &Cluster, tunnel: &Tunnel) -> Vec<String> {
    let listen = tunnel.listen.to_string();
    let nodes = cluster.nodes().iter().filter(|node| node.annotations.get(ANNOTATION) == Some(&listen));
    nodes.map(|node| node.name.clone()).collect()
}

impl TunnelRequest {
    /// The cluster's record of the tunnel on this proxy and port.
    pub fn record(&self, cluster: &Cluster) -> Option<Tunnel> {
        recorded(cluster, Some(&host_in(&self.proxy)), Some(self.port)).pop()
    }

    /// Fills in what the operator left out, from the record and from the proxy's facts.
    pub fn resolve(&self, cluster: &Cluster, proxy: &Facts) -> Result<Tunnel, String> {
        let name = &proxy.target;
        let network = proxy.host.as_ref().map_err(|reason| format!("{name}: {reason}"))?.network();
        let record = self.record(cluster);
        let recorded_address = record.as_ref().map(|record| record.listen.ip());
        let address =
            self.address.or(recorded_address).or_else(|| network.main_address()).ok_or("the proxy has no address")?;
        if network.holder_of(address).is_none() || address.is_loopback() {
            let addresses = HostContext::new(proxy).describe_addresses();
            return Err(format!("{address} is not one of {name}'s addresses: it has {addresses}"));
        }
        let last_hop = proxy.ssh.as_ref().and_then(|attempt| attempt.hops.last());
        let last_hop = last_hop.ok_or("the proxy was not reached over SSH")?;
        let ssh = match self.sshd.clone().or_else(|| Some(record?.ends?.ssh)) {
            Some(sshd) => sshd,
            None => host_port(&last_hop.hostname, last_hop.port)?,
        };
        let api = cluster.endpoint_authority().ok_or("the cluster's endpoint is not a URL")?.parse()?;
        let ends = Ends { proxy: self.proxy.clone(), from: self.from.clone(), ssh, api };
        Ok(Tunnel { listen: SocketAddr::new(address, self.port), ends: Some(ends) })
    }

    /// Whether the record is of another tunnel, which setting up `wanted` would leave behind on its machines.
    pub fn would_replace(&self, record: &Tunnel, wanted: &Tunnel) -> bool {
        let has_other_origin = record.ends.as_ref().is_some_and(|ends| host_in(&ends.from) != host_in(&self.from));
        record.listen != wanted.listen || has_other_origin
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Readiness {
    /// It works, and is recorded as it was asked for.
    UpToDate,
    /// The diagnosis has a blocker that setting up the tunnel would not fix.
    Blocked,
    Refused(String),
    NeedsSetUp,
}

/// The two machines of a tunnel.
pub struct Machines<'a> {
    pub proxy: &'a Host,
    pub from: &'a Host,
    pub from_name: &'a str,
}

pub fn readiness(wanted: &Tunnel, record: Option<&Tunnel>, diagnosis: &HostReport, machines: &Machines) -> Readiness {
    if diagnosis.blockers().any(|finding| !finding.is(&down::CAUSE)) {
        return Readiness::Blocked;
    }
    if diagnosis.status == Status::Ready && record == Some(wanted) {
        return Readiness::UpToDate;
    }
    if let Some(listener) = machines.proxy.listener(wanted.listen.port())
        && (record.is_none() || !listener.program.starts_with("sshd"))
    {
        let reason = format!("{} already listens on port {}; choose another --port", listener.program, listener.port);
        return Readiness::Refused(reason);
    }
    if !machines.from.has_tool("ssh") {
        return Readiness::Refused(format!("{} has no ssh client", machines.from_name));
    }
    Readiness::NeedsSetUp
}
