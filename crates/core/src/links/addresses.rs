//! Which addresses are the host's own, as its routes to the API server show, and which one it advertises.

use std::net::IpAddr;

use joinctl_model::facts::NodeRecord;
use joinctl_model::facts::cluster::{Cluster, Node};
use joinctl_model::facts::host::Host;
use joinctl_model::facts::probe::ProbeOrigin;
use joinctl_model::spec::NodeIp;

use super::checks;
use crate::context::HostContext;

pub fn node_record(context: &HostContext) -> NodeRecord {
    NodeRecord {
        node: context.node_name(),
        names: context.host.map(|host| host.identity().hostname()).into_iter().collect(),
        addresses: context.host.map(|host| own_addresses(context, host)).unwrap_or_default(),
    }
}

/// A host also holds addresses of Services, of its pods' network and of a load balancer that moves between machines.
fn own_addresses(context: &HostContext, host: &Host) -> Vec<IpAddr> {
    let network = host.network();
    let mut cluster_ranges = context.pod_ranges();
    cluster_ranges.extend(context.cluster.map(Cluster::service_ranges).unwrap_or_default());
    let is_clusters = |address: &IpAddr| {
        context.cluster.and_then(|cluster| cluster.service).is_some_and(|service| service.ip() == *address)
            || cluster_ranges.iter().any(|range| range.contains(address))
    };
    // A node's address may well be on `lo`, on a dummy device or on a bridge, as it is where BGP announces it.
    let mut chosen: Vec<IpAddr> = context.node.into_iter().flat_map(Node::addresses).collect();
    if !context.is_member() || context.request().spec.ip.is_some() {
        chosen.extend(node_ip(context, host).ok().flatten());
    }
    let is_chosen = |address: &IpAddr| {
        chosen.contains(address)
            && network.holder_of(*address).is_some_and(|holder| !holder.is_borrowed() || holder.is_local_bridge())
    };
    let endpoint = endpoint_addresses(context);
    let plain: Vec<IpAddr> = network.own_addresses().filter(|address| !endpoint.contains(address)).collect();
    let is_own = |address: &IpAddr| !is_clusters(address) && (plain.contains(address) || is_chosen(address));
    network.addresses().filter(is_own).collect()
}

fn endpoint_addresses(context: &HostContext) -> Vec<IpAddr> {
    let Some(name) = context.cluster.and_then(Cluster::endpoint_host) else { return Vec::new() };
    context.routes(ProbeOrigin::Host, &name).iter().map(|found| found.to).chain(name.parse()).collect()
}

/// `None` leaves the choice to the kubelet.
pub fn node_ip(context: &HostContext, host: &Host) -> Result<Option<IpAddr>, String> {
    let network = host.network();
    let wants_ipv6 = context.cluster.and_then(|cluster| cluster.service).is_some_and(|service| service.is_ipv6());
    let toward_api = sources_toward_api(context)
        .into_iter()
        .find(|address| !address.is_loopback() && address.is_ipv6() == wants_ipv6);
    let toward_api =
        toward_api.or_else(|| network.main_address().filter(|_| context.request().spec.is_control_plane()));
    let Some(choice) = &context.request().spec.ip else { return Ok(toward_api) };
    let fits = |address: &IpAddr| match choice {
        NodeIp::Address(exact) => address == exact,
        NodeIp::Range(range) => range.contains(address),
        NodeIp::Interface(name) => network.holder_of(*address).is_some_and(|interface| interface.name == name.as_str()),
    };
    // Of several that fit, a member keeps the one that it has, and no machine takes a Service's or a floating one.
    let is_advertised =
        |address: &IpAddr| context.live_node().is_some_and(|node| node.internal_ips.first() == Some(address));
    let best = network.addresses().filter(fits).min_by_key(|address| {
        let is_own = network.own_addresses().any(|own| own == *address);
        (!is_advertised(address), Some(*address) != toward_api, !is_own, address.is_ipv6() != wants_ipv6)
    });
    best.map(Some).ok_or_else(|| format!("--node-ip is {choice}, but the host has {}", context.describe_addresses()))
}

/// The host's own addresses from which it dials the API server.
pub fn sources_toward_api(context: &HostContext) -> Vec<IpAddr> {
    let names = checks::api(context).into_iter().filter_map(|check| check.dialled_name());
    names
        .chain(context.planned_cluster().and_then(Cluster::endpoint_host))
        .flat_map(|name| context.routes(ProbeOrigin::Host, &name))
        .filter_map(|found| found.route.as_ref().ok()?.source)
        .collect()
}
