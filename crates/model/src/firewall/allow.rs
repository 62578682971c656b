//! The command that lets traffic past a rule, in the terms of the program that owns the rule.

use ipnet::IpNet;

use super::manager::ufw_chain;
use super::model::{Backend, Family, Hook};
use super::{Manager, Protocol, Traffic};

/// Where a packet was stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub backend: Backend,
    pub family: Family,
    pub table: String,
    pub base_chain: String,
    pub hook: Hook,
    pub chain: String,
    /// None: the policy.
    pub rule: Option<String>,
    pub is_tracked: bool,
    /// Whether an accept may be put at the top of the base chain.
    pub takes_rules: bool,
}

pub fn command(site: &Site, manager: &Manager, traffic: &Traffic) -> Option<String> {
    let traffic = checked(site, traffic)?;
    match manager {
        Manager::Kubernetes => None,
        Manager::Firewalld { zone } => firewalld(site, zone.as_deref(), &traffic),
        Manager::Ufw => ufw(site, &traffic).or_else(|| insert(site, &traffic)),
        Manager::Nftables | Manager::Iptables => insert(site, &traffic),
    }
}

fn checked(site: &Site, traffic: &Traffic) -> Option<Traffic> {
    let mut traffic = traffic.clone();
    traffic.source = traffic.source.map(|range| range.trunc());
    traffic.destination = traffic.destination.map(|range| range.trunc());
    let has_port = traffic.source_port.or(traffic.destination_port).is_some();
    let names_a_service = match traffic.protocol {
        None if has_port => return None,
        None => false,
        Some(protocol) if protocol.with_ports().is_some() => has_port,
        Some(_) => {
            (traffic.source_port, traffic.destination_port) = (None, None);
            true
        }
    };
    let ranges = || traffic.source.iter().chain(&traffic.destination);
    let is_one_family = ranges().all(|range| range.addr().is_ipv4()) || ranges().all(|range| range.addr().is_ipv6());
    let fits = is_one_family && ranges().all(|range| site.family.carries(range.addr()));
    let is_narrow = names_a_service || ranges().any(|range| range.prefix_len() > 0);
    (fits && is_narrow).then_some(traffic)
}

fn insert(site: &Site, traffic: &Traffic) -> Option<String> {
    // nft parses its arguments again, so shell quotes would not make an odd name safe.
    if !(site.takes_rules && is_plain(&site.table) && is_plain(&site.base_chain)) {
        return None;
    }
    Some(if site.backend == Backend::Nft { nft(site, traffic) } else { iptables(site, traffic) })
}

fn nft(site: &Site, traffic: &Traffic) -> String {
    let mut words = vec![format!("nft insert rule {} {} {}", site.family.name(), site.table, site.base_chain)];
    for (field, range) in [("saddr", traffic.source), ("daddr", traffic.destination)] {
        let header = |range: IpNet| if range.addr().is_ipv4() { "ip" } else { "ip6" };
        words.extend(range.map(|range| format!("{} {field} {}", header(range), short(range))));
    }
    if let Some(protocol) = traffic.protocol {
        let name = protocol_word(protocol);
        words.extend(traffic.source_port.map(|port| format!("{name} sport {port}")));
        words.extend(traffic.destination_port.map(|port| format!("{name} dport {port}")));
        if traffic.source_port.or(traffic.destination_port).is_none() {
            words.push(format!("meta l4proto {name}"));
        }
    }
    // iptables-nft refuses to work on one of its tables once that holds a native ct match.
    let is_iptables_chain = site.base_chain.bytes().all(|byte| byte.is_ascii_uppercase());
    if traffic.reply && site.is_tracked && !is_iptables_chain && site.family != Family::Netdev {
        words.push("ct state established".to_owned());
    }
    words.join(" ") + " accept"
}

fn iptables(site: &Site, traffic: &Traffic) -> String {
    let program = site.backend.program(site.family);
    let table = if site.table == "filter" { String::new() } else { format!(" -t {}", site.table) };
    let state = if traffic.reply && site.is_tracked { " -m conntrack --ctstate ESTABLISHED" } else { "" };
    format!("{program} -w{table} -I {} {}{state} -j ACCEPT", site.base_chain, iptables_matches(traffic))
}

fn iptables_matches(traffic: &Traffic) -> String {
    let words = [
        traffic.source.map(|range| format!("-s {range}")),
        traffic.destination.map(|range| format!("-d {range}")),
        traffic.protocol.map(|protocol| format!("-p {}", protocol_word(protocol))),
        traffic.source_port.map(|port| format!("--sport {port}")),
        traffic.destination_port.map(|port| format!("--dport {port}")),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(" ")
}

/// None for what ufw's command line cannot say, or cannot get ahead of.
fn ufw(site: &Site, traffic: &Traffic) -> Option<String> {
    let chain = ufw_chain(&site.chain).unwrap_or_default();
    if traffic.reply || chain.starts_with("before-") || chain == "not-local" {
        return None;
    }
    let protocol = match traffic.protocol.map(Protocol::number) {
        None => "",
        Some(6) => " proto tcp",
        Some(17) => " proto udp",
        Some(47) => " proto gre",
        Some(50) => " proto esp",
        Some(51) => " proto ah",
        Some(_) => return None,
    };
    // ufw refuses to add a rule ahead of one with the same matches, but replaces that one when given no position.
    let is_same_rule =
        site.rule.as_deref().and_then(|rule| rule.split_once(" -j ")).is_some_and(|(matches, _)| {
            matches.replace(" -m tcp", "").replace(" -m udp", "") == iptables_matches(traffic)
        });
    let allow = if chain.starts_with("user-") && !is_same_rule { "prepend allow" } else { "allow" };
    let verb = match site.hook {
        Hook::Input => format!("{allow} in"),
        Hook::Output => format!("{allow} out"),
        Hook::Forward => format!("route {allow}"),
        _ => return None,
    };
    let end = |range: Option<IpNet>, port: Option<u16>| {
        range.map_or("any".to_owned(), short) + &port.map(|port| format!(" port {port}")).unwrap_or_default()
    };
    let (from, to) = (end(traffic.source, traffic.source_port), end(traffic.destination, traffic.destination_port));
    Some(format!("ufw {verb}{protocol} from {from} to {to}"))
}

fn firewalld(site: &Site, zone: Option<&str>, traffic: &Traffic) -> Option<String> {
    let is_built_in_check = zone.is_none() && site.chain == site.base_chain;
    if traffic.reply || is_built_in_check {
        return None;
    }
    let (policy, ingress, egress) = match (site.hook, zone) {
        (Hook::Input, Some(zone)) if !site.chain.contains("_policy_") => {
            let is_denied_by_rule = site.chain.ends_with("_deny") || site.chain.ends_with("_pre");
            let rule = rich_rule(traffic, is_denied_by_rule);
            let change = format!("--zone={zone} --add-rich-rule='{rule}'");
            return is_plain(zone).then(|| format!("firewall-cmd {change} && firewall-cmd --permanent {change}"));
        }
        (Hook::Input, _) => ("joinctl-in", "ANY", "HOST"),
        (Hook::Output, _) => ("joinctl-out", "HOST", "ANY"),
        (Hook::Forward, _) => ("joinctl-forward", "ANY", "ANY"),
        _ => return None,
    };
    // Only a policy can allow these, and firewalld takes up a new policy only on a reload.
    let permanent = "firewall-cmd --permanent";
    let change = format!("{permanent} --policy={policy}");
    Some(format!(
        "{{ {permanent} --info-policy={policy} >/dev/null 2>&1 || {permanent} --new-policy={policy}; }} \
         && {change} --set-priority=-32000 && {change} --add-ingress-zone={ingress} \
         && {change} --add-egress-zone={egress} && {change} --add-rich-rule='{}' && firewall-cmd --reload",
        rich_rule(traffic, false)
    ))
}

fn rich_rule(traffic: &Traffic, comes_first: bool) -> String {
    let family = |range: IpNet| if range.addr().is_ipv4() { "family=ipv4" } else { "family=ipv6" };
    // A rich rule holds one element at most.
    let element = |protocol| match (traffic.destination_port, traffic.source_port, protocol_word(protocol)) {
        (Some(port), _, name) => format!("port port={port} protocol={name}"),
        (None, Some(port), name) => format!("source-port port={port} protocol={name}"),
        (None, None, name) => format!("protocol value={name}"),
    };
    let words = [
        comes_first.then(|| "priority=-32768".to_owned()),
        traffic.source.or(traffic.destination).map(|range| family(range).to_owned()),
        traffic.source.map(|range| format!("source address={}", short(range))),
        traffic.destination.map(|range| format!("destination address={}", short(range))),
        traffic.protocol.map(element),
    ];
    format!("rule {} accept", words.into_iter().flatten().collect::<Vec<_>>().join(" "))
}

fn protocol_word(protocol: Protocol) -> String {
    protocol.with_ports().map_or_else(|| protocol.number().to_string(), str::to_owned)
}

fn short(range: IpNet) -> String {
    if range.prefix_len() == range.max_prefix_len() { range.addr().to_string() } else { range.to_string() }
}

/// A name that means only itself, to the shell and to nft.
fn is_plain(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte))
}
