//! The address that a node advertises.

use std::net::IpAddr;

use super::request::NodeIp;
use crate::diagnose::Case;
use crate::facts::host::Host;

/// `None` leaves the choice to the kubelet.
pub fn node_ip(case: &Case, host: &Host) -> Result<Option<IpAddr>, String> {
    let network = host.network();
    let wants_ipv6 = case.cluster.and_then(|cluster| cluster.service).is_some_and(|service| service.is_ipv6());
    let toward_api =
        case.sources_toward_api().into_iter().find(|address| !address.is_loopback() && address.is_ipv6() == wants_ipv6);
    let toward_api = toward_api.or_else(|| network.main_address().filter(|_| case.request().is_control_plane()));
    let Some(choice) = &case.request().node_ip else { return Ok(toward_api) };
    let fits = |address: &IpAddr| match choice {
        NodeIp::Address(exact) => address == exact,
        NodeIp::Range(range) => range.contains(address),
        NodeIp::Interface(name) => network.holder_of(*address).is_some_and(|interface| interface.name == *name),
    };
    // Of several that fit, a member keeps the one that it has, and no machine takes a Service's or a floating one.
    let is_advertised =
        |address: &IpAddr| case.live_node().is_some_and(|node| node.internal_ips.first() == Some(address));
    let best = network.addresses().filter(fits).min_by_key(|address| {
        let is_own = network.own_addresses().any(|own| own == *address);
        (!is_advertised(address), Some(*address) != toward_api, !is_own, address.is_ipv6() != wants_ipv6)
    });
    best.map(Some).ok_or_else(|| format!("--node-ip is {choice}, and it has {}", case.describe_addresses()))
}
