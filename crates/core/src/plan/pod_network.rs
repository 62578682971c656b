//! Which of a host's CNI configs and devices are the cluster's pod network. The others may serve Podman, Nomad or CRI-O.

use ipnet::IpNet;
use joinctl_model::facts::host::Host;
use serde_json::Value;

use crate::context::HostContext;

const FOLDER: &str = "/etc/cni/net.d/";
/// Plugins that work only in a Kubernetes cluster, and that a DaemonSet installs.
const PLUGINS: [&str; 11] = [
    "antrea",
    "aws-cni",
    "calico",
    "cilium-cni",
    "flannel",
    "kube-ovn",
    "multus",
    "multus-shim",
    "ovn-k8s-cni-overlay",
    "weave-net",
    "azure-vnet",
];
/// The networks that kube-router and kindnet build from the standard plugins.
const FILES: [&str; 2] = ["10-kuberouter.conflist", "10-kindnet.conflist"];
const DEVICES: [&str; 20] = [
    "flannel0",
    "flannel.1",
    "flannel-v6.1",
    "flannel.ipip",
    "flannel-wg",
    "flannel-wg-v6",
    "vxlan.calico",
    "vxlan-v6.calico",
    "wireguard.cali",
    "wg-v6.cali",
    "cilium_host",
    "cilium_net",
    "cilium_vxlan",
    "cilium_geneve",
    "cilium_wg0",
    "kube-ipvs0",
    "kube-bridge",
    "kube-dummy-if",
    "nodelocaldns",
    "weave",
];
/// The bridge plugin's default, whoever uses it.
const BRIDGE: &str = "cni0";

pub(super) struct Config<'a> {
    pub path: &'a str,
    /// The name under which its addresses are leased, if that is a plain word.
    pub network: Option<String>,
    pub is_clusters: bool,
    plugins: Vec<Value>,
}

impl Config<'_> {
    pub fn has_plugin(&self, kind: &str) -> bool {
        self.plugins.iter().any(|plugin| plugin["type"] == kind)
    }

    fn uses_default_bridge(&self) -> bool {
        let is_on_it = |plugin: &Value| plugin["bridge"].as_str().is_none_or(|name| name == BRIDGE);
        self.plugins.iter().any(|plugin| plugin["type"] == "bridge" && is_on_it(plugin))
    }
}

pub(super) fn configs<'a>(context: &HostContext, host: &'a Host) -> Vec<Config<'a>> {
    let pod_ranges = context.cluster.map(|cluster| cluster.pod_ranges()).unwrap_or_default();
    // Without a DaemonSet to write it again, a config for the pod range is the operator's own work.
    let has_installer = context.cluster.is_some_and(|cluster| cluster.cni_daemon_sets().next().is_some());
    let read = |(path, text): (&'a str, &str)| {
        let document: Value = serde_json::from_str(text).unwrap_or_default();
        let plugins = document["plugins"].as_array().cloned().unwrap_or_else(|| vec![document.clone()]);
        let is_word = |name: &&str| {
            name.starts_with(|c: char| c.is_ascii_alphanumeric())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
        };
        let network = document["name"].as_str().filter(is_word).map(str::to_owned);
        let serves_pods = subnets(&plugins).any(|subnet| pod_ranges.iter().any(|range| range.contains(&subnet)));
        let mut config = Config { path, network, is_clusters: false, plugins };
        config.is_clusters = PLUGINS.iter().any(|kind| config.has_plugin(kind))
            || path.strip_prefix(FOLDER).is_some_and(|name| FILES.contains(&name))
            || (serves_pods && has_installer);
        config
    };
    host.files_under(FOLDER).map(read).collect()
}

/// The ranges that host-local hands out.
fn subnets(plugins: &[Value]) -> impl Iterator<Item = IpNet> + '_ {
    plugins.iter().flat_map(|plugin| {
        let ipam = &plugin["ipam"];
        let ranges = ipam["ranges"].as_array().into_iter().flatten().filter_map(Value::as_array).flatten();
        ranges.chain([ipam]).filter_map(|range| range["subnet"].as_str()?.parse().ok())
    })
}

/// The devices to delete. None of them holds the Node's own address.
pub(super) fn devices(context: &HostContext, host: &Host, configs: &[Config]) -> Vec<String> {
    let pod_ranges = context.pod_ranges();
    let is_in_pod_range = |net: &IpNet| pod_ranges.iter().any(|range| range.contains(&net.addr()));
    let is_bridge_shared = configs.iter().any(|config| !config.is_clusters && config.uses_default_bridge());
    let mut names: Vec<&str> = DEVICES.into_iter().chain((!is_bridge_shared).then_some(BRIDGE)).collect();
    for interface in &host.network().interfaces {
        let is_tunnel = ["vxlan", "geneve"].contains(&interface.kind.as_str());
        if is_tunnel && interface.addresses.iter().any(is_in_pod_range) && !names.contains(&interface.name.as_str()) {
            names.push(&interface.name);
        }
    }
    let node_addresses: Vec<_> = context.node.iter().flat_map(|node| node.addresses()).collect();
    let is_spare = |name: &&str| {
        let interface = host.network().interface(name);
        interface.is_some_and(|interface| !interface.addresses.iter().any(|net| node_addresses.contains(&net.addr())))
    };
    names.into_iter().filter(is_spare).map(str::to_owned).collect()
}
