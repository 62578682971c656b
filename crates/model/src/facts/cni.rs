//! The pod network: which ports it needs between nodes, and which plugins on each.

use serde_json::Value;

use super::cluster::Cluster;
use super::host::Host;
use crate::firewall::Port::{self, IpInIp, Tcp, Udp};

/// A word in the name of a DaemonSet, and every port that this network may be set up to use.
const NETWORKS: [(&str, &[Port]); 7] = [
    ("calico", &[Tcp(179), Tcp(5473), Udp(4789), Udp(51820), Udp(51821), IpInIp]),
    ("canal", &[Udp(8472)]),
    ("flannel", &[Udp(8472), Udp(4789), Udp(8285), Udp(51820), Udp(51821)]),
    ("cilium", &[Tcp(4240), Tcp(4244), Udp(8472), Udp(6081), Udp(51871)]),
    ("weave", &[Tcp(6783), Udp(6783), Udp(6784)]),
    ("antrea", &[Tcp(10350), Udp(6081), Udp(4789)]),
    ("kube-router", &[Tcp(179), IpInIp]),
];

pub fn is_known(daemon_set: &str) -> bool {
    NETWORKS.iter().any(|(word, _)| daemon_set.contains(word))
}

/// For a network that is none of those: the standard ports of VXLAN and Geneve.
const ANY_TUNNEL: [Port; 3] = [Udp(8472), Udp(4789), Udp(6081)];

/// The ports that the kubelet, kube-proxy and the cluster's pod network may listen on.
pub fn node_ports(cluster: &Cluster) -> Vec<Port> {
    let installed = NETWORKS.iter().filter(|(word, _)| cluster.daemon_sets().iter().any(|set| set.name.contains(word)));
    let mut ports: Vec<Port> = installed.flat_map(|(_, ports)| ports.iter().copied()).collect();
    if ports.is_empty() {
        ports.extend(ANY_TUNNEL);
    }
    ports.extend([Tcp(10250), Tcp(10256)]);
    ports.sort();
    ports.dedup();
    ports
}

/// The ports that carry pod traffic on this host, judged by the tunnels and listeners that it has.
pub fn ports_in_use(host: &Host, pod_ranges: &[ipnet::IpNet]) -> Vec<Port> {
    let mut ports = Vec::new();
    for interface in host.network().interfaces.iter().filter(|interface| interface.is_tunnel()) {
        let is_named = ["flannel", "calico", "cilium", "antrea", "genev_sys", "vxlan_sys"]
            .iter()
            .any(|word| interface.name.contains(word));
        let in_pod_range =
            interface.addresses.iter().any(|net| pod_ranges.iter().any(|range| range.contains(&net.addr())));
        let is_calico_ipip = interface.name == "tunl0" && !interface.addresses.is_empty();
        match (interface.kind.as_str(), interface.port) {
            _ if !is_named && !in_pod_range && !is_calico_ipip => {}
            ("ipip", _) => ports.push(IpInIp),
            ("wireguard", _) => ports.push(Udp(if interface.name.contains("cilium") { 51871 } else { 51820 })),
            (_, port) => ports.extend(port.map(Udp)),
        }
    }
    if host.listener(179).is_some_and(|listener| ["bird", "kube-router"].contains(&listener.program.as_str())) {
        ports.push(Tcp(179));
    }
    ports
}

/// The config that the runtime uses, which is the first by name, and the plugins that it calls.
pub fn active_config(host: &Host) -> Option<(&str, Vec<String>)> {
    let (path, text) = host.files_under("/etc/cni/net.d/").next()?;
    let config: Value = serde_json::from_str(text).unwrap_or_default();
    let plugins = config["plugins"].as_array().cloned().unwrap_or_else(|| vec![config]);
    let types = plugins.iter().flat_map(|plugin| [&plugin["type"], &plugin["ipam"]["type"]]);
    Some((path, types.filter_map(Value::as_str).map(str::to_owned).collect()))
}

/// What the active config says of the network that pods get.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodNetwork<'a> {
    pub path: &'a str,
    pub name: String,
    pub mtu: Option<u64>,
    /// Those that `host-local` hands addresses out of, where the config itself names them.
    pub subnets: Vec<ipnet::IpNet>,
}

pub fn pod_network(host: &Host) -> Option<PodNetwork<'_>> {
    let (path, text) = host.files_under("/etc/cni/net.d/").next()?;
    let config: Value = serde_json::from_str(text).ok()?;
    let main = config["plugins"].get(0).unwrap_or(&config);
    let ipam = Some(&main["ipam"]).filter(|ipam| ipam["type"] == "host-local");
    let ranges = ipam.and_then(|ipam| ipam["ranges"].as_array()).into_iter().flatten();
    let ranges = ranges.filter_map(Value::as_array).flatten().chain(ipam);
    Some(PodNetwork {
        path,
        name: config["name"].as_str().unwrap_or_default().to_owned(),
        mtu: main["mtu"].as_u64().filter(|mtu| *mtu > 0),
        subnets: ranges.filter_map(|range| range["subnet"].as_str()?.parse().ok()).collect(),
    })
}

/// Whether pods hang on a Linux bridge, where Services work only if bridged packets are filtered.
pub fn uses_bridge(host: &Host) -> bool {
    active_config(host)
        .is_some_and(|(_, plugins)| plugins.iter().any(|plugin| plugin == "bridge" || plugin == "flannel"))
}
