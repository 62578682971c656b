//! The names and addresses for which a machine may be given a serving certificate.

use std::net::IpAddr;

use super::Case;
use crate::certs::Machine;
use crate::facts::cluster::{Cluster, Node};
use crate::facts::host::Host;
use crate::facts::question::Place;

impl Case<'_> {
    pub fn machine(&self) -> Machine {
        Machine {
            node: self.node_name(),
            names: self.host.map(Host::hostname).into_iter().collect(),
            addresses: self.host.map(|host| self.own_addresses(host)).unwrap_or_default(),
        }
    }

    /// A host also holds addresses of Services, of its pods' network and of a load balancer that moves between machines.
    fn own_addresses(&self, host: &Host) -> Vec<IpAddr> {
        let network = host.network();
        let mut cluster_ranges = self.pod_ranges();
        cluster_ranges.extend(self.cluster.map(Cluster::service_ranges).unwrap_or_default());
        let is_clusters = |address: &IpAddr| {
            self.cluster.and_then(|cluster| cluster.service).is_some_and(|service| service.ip() == *address)
                || cluster_ranges.iter().any(|range| range.contains(address))
        };
        // A node's address may well be on `lo`, on a dummy device or on a bridge, as it is where BGP announces it.
        let mut chosen: Vec<IpAddr> = self.node.into_iter().flat_map(Node::addresses).collect();
        if !self.is_member() || self.request().node_ip.is_some() {
            chosen.extend(crate::plan::address::node_ip(self, host).ok().flatten());
        }
        let is_chosen = |address: &IpAddr| {
            chosen.contains(address)
                && network.holder_of(*address).is_some_and(|holder| !holder.is_borrowed() || holder.is_local_bridge())
        };
        let endpoint = self.endpoint_addresses();
        let plain: Vec<IpAddr> = network.own_addresses().filter(|address| !endpoint.contains(address)).collect();
        let is_own = |address: &IpAddr| !is_clusters(address) && (plain.contains(address) || is_chosen(address));
        network.addresses().filter(is_own).collect()
    }

    fn endpoint_addresses(&self) -> Vec<IpAddr> {
        let Some(name) = self.cluster.and_then(Cluster::endpoint_host) else { return Vec::new() };
        self.routes(Place::Host, &name).iter().map(|found| found.to).chain(name.parse()).collect()
    }
}
