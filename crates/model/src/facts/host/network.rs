//! Interfaces, routes and listeners.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::{Host, Section, ip_output};

#[derive(Clone, Debug, Default)]
pub struct Network {
    pub interfaces: Vec<Interface>,
    pub routes: Vec<TableRoute>,
}

#[derive(Clone, Debug, Default)]
pub struct Interface {
    pub name: String,
    /// `bridge`, `vxlan` and so on; empty for a physical one.
    pub kind: String,
    pub mtu: u64,
    /// Without link-local ones.
    pub addresses: Vec<IpNet>,
    /// The UDP port of a tunnel.
    pub port: Option<u16>,
    /// The multicast group that a VXLAN device floods to.
    pub group: Option<IpAddr>,
}

#[derive(Clone, Debug)]
pub struct TableRoute {
    /// `None` for a default route.
    pub to: Option<IpNet>,
    /// `unreachable`, `blackhole` and so on; empty for an ordinary route.
    pub kind: String,
    pub device: String,
    pub gateway: Option<IpAddr>,
    pub protocol: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    /// As `ss` prints it.
    pub address: String,
    pub port: u16,
    pub program: String,
}

impl Listener {
    pub fn is_loopback(&self) -> bool {
        self.address.starts_with("127.") || self.address == "[::1]"
    }
}

impl Interface {
    fn from_json(value: &Value) -> Self {
        let addresses = list(&value["addr_info"]).filter(|address| address["scope"] != "link").filter_map(|address| {
            IpNet::new(text(&address["local"]).parse().ok()?, u8::try_from(address["prefixlen"].as_u64()?).ok()?).ok()
        });
        let details = &value["linkinfo"]["info_data"];
        Self {
            name: text(&value["ifname"]),
            kind: text(&value["linkinfo"]["info_kind"]),
            mtu: value["mtu"].as_u64().unwrap_or_default(),
            addresses: addresses.collect(),
            port: details["port"].as_u64().and_then(|port| port.try_into().ok()),
            group: text(&details["group"]).parse().ok(),
        }
    }

    pub fn is_tunnel(&self) -> bool {
        ["vxlan", "geneve", "ipip", "wireguard"].contains(&self.kind.as_str())
    }

    /// A bridge of Docker, Podman, libvirt, LXD or a CNI: its range exists only inside this host.
    pub fn is_local_bridge(&self) -> bool {
        let prefixes = ["docker", "br-", "podman", "virbr", "lxcbr", "lxdbr", "cni", "nerdctl"];
        self.kind == "bridge" && prefixes.iter().any(|prefix| self.name.starts_with(prefix))
    }

    /// Its addresses are those of Services, of pods or of a bridge that other hosts have too.
    pub fn is_borrowed(&self) -> bool {
        let prefixes = [
            "antrea-",
            "cali",
            "cilium_",
            "flannel",
            "kube-",
            "nodelocaldns",
            "ovn-k8s-",
            "tunl0",
            "vxlan.cali",
            "vxlan-v6.cali",
            "weave",
            "wg-v6.cali",
            "wireguard.cali",
        ];
        self.is_local_bridge() || prefixes.iter().any(|prefix| self.name.starts_with(prefix))
    }

    /// keepalived and kube-vip put an address that moves between machines beside the interface's own, as a /32.
    fn is_floating(&self, net: &IpNet) -> bool {
        let is_wider = |other: &IpNet| other.addr().is_ipv4() && other.prefix_len() < 32;
        net.addr().is_ipv4() && net.prefix_len() == 32 && self.addresses.iter().any(is_wider)
    }
}

impl Network {
    /// Reads three lines of JSON from `ip`: addresses, IPv4 routes, IPv6 routes. Every host has an interface, so
    /// one with none stands for output that could not be parsed.
    pub fn parse(output: &str) -> Self {
        let listed = ip_output::rows(output).unwrap_or_default();
        let rows = || listed.iter();
        let route = |value: &Value| TableRoute {
            to: parse_net(&text(&value["dst"])),
            kind: text(&value["type"]),
            device: text(&value["dev"]),
            gateway: text(&value["gateway"]).parse().ok(),
            protocol: text(&value["protocol"]),
        };
        Self {
            interfaces: rows().filter(|row| row["ifname"].is_string()).map(Interface::from_json).collect(),
            routes: rows().filter(|row| row["dst"].is_string()).map(route).collect(),
        }
    }

    pub fn interface(&self, name: &str) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.name == name)
    }

    pub fn holder_of(&self, address: IpAddr) -> Option<&Interface> {
        self.interfaces.iter().find(|interface| interface.addresses.iter().any(|net| net.addr() == address))
    }

    /// Without loopback addresses.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> + '_ {
        self.interfaces
            .iter()
            .flat_map(|interface| &interface.addresses)
            .map(IpNet::addr)
            .filter(|address| !address.is_loopback())
    }

    /// Without those that other machines hold too: of local bridges, of pods, of Services, and of a shared load balancer.
    pub fn own_addresses(&self) -> impl Iterator<Item = IpAddr> + '_ {
        let is_own = |one: &&Interface| one.name != "lo" && one.kind != "dummy" && !one.is_borrowed();
        let interfaces = self.interfaces.iter().filter(is_own);
        interfaces.flat_map(|one| one.addresses.iter().filter(|net| !one.is_floating(net))).map(IpNet::addr)
    }

    /// The address of the interface that the default route leaves by, or else the first.
    pub fn main_address(&self) -> Option<IpAddr> {
        let defaults = self.routes.iter().filter(|route| route.to.is_none());
        let outward =
            defaults.filter_map(|route| self.interface(&route.device)).flat_map(|interface| &interface.addresses);
        outward.map(IpNet::addr).chain(self.addresses()).find(|address| !address.is_loopback())
    }

    /// The most specific route of the main table.
    pub fn route_to(&self, address: IpAddr) -> Option<&TableRoute> {
        let fits = |route: &&TableRoute| match route.to {
            Some(net) => net.contains(&address),
            None => route.gateway.is_none_or(|gateway| gateway.is_ipv4() == address.is_ipv4()),
        };
        self.routes.iter().rev().filter(fits).max_by_key(|route| route.to.map(|net| net.prefix_len()))
    }
}

fn parse_net(text: &str) -> Option<IpNet> {
    text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

impl Host {
    pub(super) fn listeners(&self) -> impl Iterator<Item = Listener> + '_ {
        let parse = |line: &str| {
            let (address, port) = line.split_whitespace().nth(3)?.rsplit_once(':')?;
            let program = line.split('"').nth(1).unwrap_or_default().to_owned();
            Some(Listener { address: address.to_owned(), port: port.parse().ok()?, program })
        };
        self.text(Section::Listeners).lines().filter_map(parse)
    }

    pub fn listener(&self, port: u16) -> Option<Listener> {
        self.listeners().filter(|listener| listener.port == port).min_by_key(Listener::is_loopback)
    }
}
