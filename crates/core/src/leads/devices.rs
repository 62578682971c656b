//! The network devices on the failing traffic's way: their state, their settings, and how a working node has them.

use std::net::IpAddr;

use ipnet::IpNet;
use joinctl_model::facts::cni;
use joinctl_model::facts::host::Interface;
use joinctl_model::facts::inspection::Record;
use joinctl_model::link::Link;
use joinctl_model::shell::quote;

use super::routes::word_after;
use super::{Lead, LeadKind, Search, Strength, compare};
use crate::context::other_nodes;
use crate::error_text::Subject;
use crate::inspect::Inspected;

/// What both ends of a tunnel or a bridge must agree on, as `ip -d link` words it.
const SHARED_SETTINGS: [&str; 8] =
    ["mtu", "id", "dstport", "group", "dev", "master", "vlan_filtering", "nf_call_iptables"];
/// A setting of one device, and the values with which it drops traffic that it usually passes.
const DROPPING: [(&str, &[&str]); 5] = [
    ("rp_filter", &["1"]),
    ("arp_ignore", &["2", "3", "8"]),
    ("arp_filter", &["1"]),
    ("drop_unicast_in_l2_multicast", &["1"]),
    ("proxy_arp", &["1"]),
];

fn has_flag(link: &str, flag: &str) -> bool {
    link.split(['<', '>']).nth(1).is_some_and(|flags| flags.split(',').any(|one| one == flag))
}

pub(super) fn has_address_in(device: &Interface, ranges: &[IpNet]) -> bool {
    device.addresses.iter().any(|net| ranges.iter().any(|range| range.contains(&net.addr())))
}

/// Those that the routes use, those that carry the pod network, and the one under them.
fn on_the_way<'a>(search: &Search<'a>) -> Vec<&'a Interface> {
    let Some(host) = search.context.host else { return Vec::new() };
    let routes = search.inspected.all("route");
    let routed: Vec<&str> = routes.iter().filter_map(|route| word_after(route.get("answer")?, "dev")).collect();
    let is_of_pods = !matches!(search.failure.link, Some(Link::Api | Link::Kubelet));
    let ranges = search.context.pod_ranges();
    let carries_pods = |one: &Interface| has_address_in(one, &ranges);
    let is_pods_bridge = |one: &Interface| one.kind == "bridge" && one.name.starts_with("cni");
    let is_peers_tunnel = |one: &Interface| {
        one.is_tunnel()
            && other_nodes::logged_in(search.context)
                .iter()
                .any(|(_, peer)| peer.network().interface(&one.name).is_some_and(carries_pods))
    };
    let has_pod = search.failure.flow.is_some_and(|flow| flow.pod.is_some());
    let is_used = |one: &&Interface| {
        let is_pod_side = one.kind == "bridge" && (carries_pods(one) || is_pods_bridge(one));
        routed.contains(&one.name.as_str())
            || (is_pod_side && has_pod)
            || (is_of_pods && one.is_tunnel() && (carries_pods(one) || is_peers_tunnel(one)))
    };
    host.network().interfaces.iter().filter(|one| one.name != "lo").filter(is_used).collect()
}

fn of_state(device: &Interface, record: &Record) -> Option<Lead> {
    let name = &device.name;
    let link = record.get("link")?;
    if !has_flag(link, "UP") {
        let lead = Lead::proven(
            LeadKind::Other,
            format!("the device {name} is down"),
            "Bring it up, and restart the pod network's pod on this node, which adds its routes again.",
        );
        return Some(lead.with_command(format!("ip link set {} up", quote(name))));
    }
    if has_flag(link, "NOARP")
        && ["bridge", "vxlan", "veth", ""].contains(&device.kind.as_str())
        && !device.is_borrowed()
    {
        return Some(
            Lead::new(Strength::Strong, format!("the device {name} has ARP turned off (NOARP)"), "Turn ARP on.")
                .with_command(format!("ip link set {} arp on", quote(name))),
        );
    }
    let lacks_address = device.addresses.is_empty()
        && (device.kind == "bridge" || device.kind == "vxlan")
        && word_after(link, "external").is_none();
    lacks_address.then(|| {
        Lead::new(
            Strength::Strong,
            format!("the device {name} has no address"),
            "Restart the pod network's pod on this node, so that it sets the device up again.",
        )
    })
}

fn of_shaping(search: &Search, name: &str, record: &Record) -> Vec<Lead> {
    let peers = compare::peers(search.context);
    let is_shared = |key: &str| {
        peers.iter().any(|(_, peer)| peer.get("device", name).is_some_and(|theirs| theirs.get(key).is_some()))
    };
    let mut leads = Vec::new();
    let show =
        format!("tc qdisc show dev {0}; tc filter show dev {0} ingress; tc filter show dev {0} egress", quote(name));
    let advice = "Delete it with `tc`, and find out what added it.";
    let shapes_traffic = |qdisc: &&str| !qdisc.starts_with("ingress") && !qdisc.starts_with("clsact");
    for qdisc in record.all("qdisc").filter(shapes_traffic).filter(|_| !is_shared("qdisc")) {
        let strength = if qdisc.starts_with("htb") { Strength::Weak } else { Strength::Strong };
        leads.push(
            Lead::new(strength, format!("{name} has the tc qdisc \"{}\"", qdisc.trim()), advice)
                .with_command(show.clone()),
        );
    }
    let filter = record.all("filter").next().filter(|_| !is_shared("filter"));
    leads.extend(filter.map(|filter| {
        Lead::new(Strength::Strong, format!("{name} has a tc filter, \"{}\"", filter.trim().replace(": ", " ")), advice)
            .with_command(show)
    }));
    let has_xdp = |record: &Record| record.get("link").is_some_and(|link| link.contains(" xdp"));
    if has_xdp(record) && !peers.iter().any(|(_, peer)| peer.get("device", name).is_some_and(has_xdp)) {
        leads.push(Lead::new(
            Strength::Strong,
            format!("{name} runs an XDP program"),
            "Find out what attached it, and whether it drops this traffic.",
        ));
    }
    leads
}

fn sysctl<'a>(inspected: &Inspected<'a>, device: &str, key: &str) -> Option<&'a str> {
    inspected.get("network", "sysctl")?.get(&format!("net/ipv4/conf/{device}/{key}"))
}

fn of_sysctls(search: &Search, name: &str) -> Vec<Lead> {
    let setting = |key: &str| format!("net.ipv4.conf.{}.{key}", name.replace('.', "/"));
    let mut leads = Vec::new();
    let is_forwarded = search.failure.flow.is_some_and(|flow| flow.pod.is_some());
    if is_forwarded && name != "all" && sysctl(&search.inspected, name, "forwarding") == Some("0") {
        let key = setting("forwarding");
        let lead = Lead::proven(
            LeadKind::Other,
            format!("{key} is 0, so packets that arrive on {name} are not forwarded"),
            "Turn it on, and find out what turned it off.",
        );
        leads.push(lead.with_fix(format!("Turn forwarding on for {name}"), format!("sysctl -w {}=1", quote(&key))));
    }
    let peers = compare::peers(search.context);
    for (key, values) in DROPPING {
        let Some(value) = sysctl(&search.inspected, name, key).filter(|value| values.contains(value)) else { continue };
        let theirs = |(node, peer): &(String, Inspected)| {
            Some((node.clone(), sysctl(peer, name, key).or_else(|| sysctl(peer, "all", key))?.to_owned()))
        };
        let Some((node, usual)) = peers.iter().filter_map(theirs).next().filter(|(_, usual)| usual != value) else {
            continue;
        };
        let lead = Lead::new(
            Strength::Strong,
            format!("{} is {value} here, and {usual} on {node}", setting(key)),
            "Set it as the working node has it.",
        );
        leads.push(lead.with_command(format!("sysctl -w {}", quote(&format!("{}={usual}", setting(key))))));
    }
    leads
}

fn of_differences(search: &Search, device: &Interface, link: &str) -> Vec<Lead> {
    let name = &device.name;
    let peers = compare::peers(search.context);
    let Some((node, theirs)) =
        peers.iter().find_map(|(node, peer)| Some((node, peer.get("device", name)?.get("link")?)))
    else {
        return Vec::new();
    };
    let loses_only_large = search.failure.flow.is_some_and(|flow| flow.loses_only_large);
    let differs = |key: &str| {
        let [own, other] = [link, theirs].map(|link| word_after(link, key).unwrap_or("none"));
        let strength = match key {
            _ if own == other => return None,
            "mtu" if loses_only_large => Strength::Strong,
            "id" | "dstport" | "group" if device.is_tunnel() => Strength::Proven,
            "dev" | "master" | "vlan_filtering" if !loses_only_large => Strength::Strong,
            _ => Strength::Weak,
        };
        let label = match key {
            "id" => "VNI (id)",
            "mtu" => "MTU",
            other => other,
        };
        let advice = format!(
            "Set {name} up as the working node has it. If the pod network owns the device, delete the device and restart the pod network's pod."
        );
        let kind = if key == "mtu" { LeadKind::Mtu } else { LeadKind::Other };
        Some(Lead {
            kind,
            ..Lead::new(strength, format!("{name} has the {label} {own} here, and {other} on {node}"), advice)
        })
    };
    let mut leads: Vec<Lead> = SHARED_SETTINGS.into_iter().filter_map(differs).collect();
    let local = word_after(link, "local").and_then(|local| local.parse().ok()).filter(|_| device.is_tunnel());
    let is_foreign =
        |local: &IpAddr| search.context.host.is_some_and(|host| host.network().holder_of(*local).is_none());
    if let Some(local) = local.filter(is_foreign) {
        leads.push(Lead::proven(
            LeadKind::Other,
            format!("the tunnel {name} sends from {local}, which is not an address of the host"),
            "Delete the device, and restart the pod network's pod on this node.",
        ));
    }
    leads
}

/// The host's ends of pods' veth pairs, where the pod network hangs them on a bridge.
fn of_ports(search: &Search) -> Option<Lead> {
    let host = search.context.host.filter(|_| search.failure.flow.is_some_and(|flow| flow.pod.is_some()))?;
    let records = search.inspected.all("device").into_iter();
    records.filter(|record| record.name.starts_with("veth")).find_map(|record| {
        let link = record.get("link").unwrap_or("<UP> master .");
        let state = match record.get("port") {
            Some(_) => "is a disabled port of its bridge",
            None if !has_flag(link, "UP") => "is down",
            None if cni::uses_bridge(host) && word_after(link, "master").is_none() => "is attached to no bridge",
            None => return None,
        };
        let advice = "Delete the pods that have lost their network, so that they get a new one. If a network manager takes the \
            pod network's devices over, tell it to leave them alone.";
        let bridge = host.network().interfaces.iter().find(|one| one.kind == "bridge" && one.name.starts_with("cni"));
        let lead = Lead::new(Strength::Strong, format!("a pod's device {} {state}", record.name), advice);
        Some(lead.with_detail(bridge.map(|bridge| format!("pods belong on the bridge {}", bridge.name))))
    })
}

/// A tunnel that working nodes have.
fn missing_tunnel(search: &Search) -> Option<Lead> {
    let context = search.context;
    let host = context.host.filter(|_| search.failure.link == Some(Link::Overlay))?;
    let ranges = context.pod_ranges();
    other_nodes::logged_in(context).into_iter().find_map(|(node, peer)| {
        let tunnel = peer.network().interfaces.iter().find(|one| one.is_tunnel() && has_address_in(one, &ranges))?;
        let name = &tunnel.name;
        if host.network().interface(name).is_some() {
            return None;
        }
        let advice = "Delete the pod network's pod on this node, so that it creates its devices and routes again.";
        Some(Lead::proven(
            LeadKind::NoRoute,
            format!("it has no tunnel device {name}, which {} has", node.name),
            advice,
        ))
    })
}

pub(super) fn of_traffic(search: &Search) -> Vec<Lead> {
    let mut leads: Vec<Lead> = missing_tunnel(search).into_iter().collect();
    for device in on_the_way(search) {
        let Some(record) = search.inspected.get("device", &device.name) else { continue };
        leads.extend(of_state(device, record));
        leads.extend(of_sysctls(search, &device.name));
        leads.extend(of_differences(search, device, record.get("link").unwrap_or_default()));
        leads.extend(of_shaping(search, &device.name, record));
    }
    leads.extend(of_sysctls(search, "all"));
    leads.extend(of_ports(search));
    leads
}

/// The state of each device that an error names.
pub(super) fn named_by_errors(search: &Search) -> Vec<Lead> {
    let Some(host) = search.context.host else { return Vec::new() };
    let names = search.failure.errors().flat_map(|error| &error.subjects);
    let describe = |subject: &Subject| {
        let Subject::Device(name) = subject else { return None };
        // A pod's own device has this name too.
        let device = host.network().interface(name).filter(|_| name != "eth0")?;
        let addresses: Vec<String> = device.addresses.iter().map(ToString::to_string).collect();
        let held = if addresses.is_empty() {
            "no address".to_owned()
        } else {
            format!("the address {}", addresses.join(", "))
        };
        let kind = if device.kind.is_empty() { "device" } else { &device.kind };
        let summary = format!("the error names {name}, a {kind} with {held} and an MTU of {}", device.mtu);
        let wanted = cni::pod_network(host)
            .and_then(|config| Some(format!("{} gives pods addresses in {}", config.path, config.subnets.first()?)));
        if !device.is_borrowed() {
            return Some(Lead::new(Strength::Weak, summary, "").with_detail(wanted));
        }
        let advice = format!(
            "Delete {name}, which the pod network then makes again. Then delete the node's pods that were attached to it."
        );
        let lead = Lead::new(Strength::Strong, summary, advice).with_detail(wanted);
        Some(lead.with_command(format!("ip link delete {}", quote(name))))
    };
    names.filter_map(describe).collect()
}
