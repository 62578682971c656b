//! Builds the command that allows blocked traffic, for the program that manages the blocking rule.

use ipnet::IpNet;

use super::manager::ufw_chain;
use super::model::{Backend, Family, Hook};
use super::{Manager, Protocol, Traffic};

/// Where a packet was stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DropLocation {
    pub backend: Backend,
    pub family: Family,
    pub table: String,
    pub base_chain: String,
    pub hook: Hook,
    pub chain: String,
    /// None if the chain's policy stopped the packet.
    pub rule: Option<String>,
    pub is_tracked: bool,
    /// Whether an accept may be put at the top of the base chain.
    pub takes_rules: bool,
}

pub fn command(location: &DropLocation, manager: &Manager, traffic: &Traffic) -> Option<String> {
    let traffic = validate(location, traffic)?;
    match manager {
        Manager::Kubernetes => None,
        Manager::Firewalld { zone } => firewalld(location, zone.as_deref(), &traffic),
        Manager::Ufw => ufw(location, &traffic).or_else(|| insert_command(location, &traffic)),
        Manager::Nftables | Manager::Iptables => insert_command(location, &traffic),
    }
}

/// None if the traffic does not fit the table's address family, or is so wide that it would disable the firewall.
fn validate(location: &DropLocation, traffic: &Traffic) -> Option<Traffic> {
    let mut traffic = traffic.clone();
    traffic.source = traffic.source.map(|range| range.trunc());
    traffic.destination = traffic.destination.map(|range| range.trunc());
    let has_port = traffic.source_port.or(traffic.destination_port).is_some();
    let names_a_service = match traffic.protocol {
        None if has_port => return None,
        None => false,
        Some(protocol) if protocol.name_if_it_has_ports().is_some() => has_port,
        Some(_) => {
            traffic.source_port = None;
            traffic.destination_port = None;
            true
        }
    };
    let ranges = || traffic.source.iter().chain(&traffic.destination);
    let is_one_family = ranges().all(|range| range.addr().is_ipv4()) || ranges().all(|range| range.addr().is_ipv6());
    let fits = is_one_family && ranges().all(|range| location.family.handles(range.addr()));
    let is_narrow = names_a_service || ranges().any(|range| range.prefix_len() > 0);
    (fits && is_narrow).then_some(traffic)
}

fn insert_command(location: &DropLocation, traffic: &Traffic) -> Option<String> {
    // nft parses its arguments again, so shell quotes would not make an odd name safe.
    if !(location.takes_rules && is_safe_name(&location.table) && is_safe_name(&location.base_chain)) {
        return None;
    }
    Some(if location.backend == Backend::Nft { nft(location, traffic) } else { iptables(location, traffic) })
}

fn nft(location: &DropLocation, traffic: &Traffic) -> String {
    let mut words =
        vec![format!("nft insert rule {} {} {}", location.family.name(), location.table, location.base_chain)];
    for (field, range) in [("saddr", traffic.source), ("daddr", traffic.destination)] {
        let header = |range: IpNet| if range.addr().is_ipv4() { "ip" } else { "ip6" };
        words.extend(range.map(|range| format!("{} {field} {}", header(range), format_range(range))));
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
    let is_iptables_chain = location.base_chain.bytes().all(|byte| byte.is_ascii_uppercase());
    if traffic.reply && location.is_tracked && !is_iptables_chain && location.family != Family::Netdev {
        words.push("ct state established".to_owned());
    }
    words.join(" ") + " accept"
}

fn iptables(location: &DropLocation, traffic: &Traffic) -> String {
    let program = location.backend.program(location.family);
    let table = if location.table == "filter" { String::new() } else { format!(" -t {}", location.table) };
    let state = if traffic.reply && location.is_tracked { " -m conntrack --ctstate ESTABLISHED" } else { "" };
    format!("{program} -w{table} -I {} {}{state} -j ACCEPT", location.base_chain, iptables_matches(traffic))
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

/// None if ufw's command line cannot express the rule, or cannot put it before the blocking one.
fn ufw(location: &DropLocation, traffic: &Traffic) -> Option<String> {
    let chain = ufw_chain(&location.chain).unwrap_or_default();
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
        location.rule.as_deref().and_then(|rule| rule.split_once(" -j ")).is_some_and(|(matches, _)| {
            matches.replace(" -m tcp", "").replace(" -m udp", "") == iptables_matches(traffic)
        });
    let allow = if chain.starts_with("user-") && !is_same_rule { "prepend allow" } else { "allow" };
    let verb = match location.hook {
        Hook::Input => format!("{allow} in"),
        Hook::Output => format!("{allow} out"),
        Hook::Forward => format!("route {allow}"),
        _ => return None,
    };
    let end = |range: Option<IpNet>, port: Option<u16>| {
        range.map_or("any".to_owned(), format_range) + &port.map(|port| format!(" port {port}")).unwrap_or_default()
    };
    let from = end(traffic.source, traffic.source_port);
    let to = end(traffic.destination, traffic.destination_port);
    Some(format!("ufw {verb}{protocol} from {from} to {to}"))
}

fn firewalld(location: &DropLocation, zone: Option<&str>, traffic: &Traffic) -> Option<String> {
    let is_built_in_check = zone.is_none() && location.chain == location.base_chain;
    if traffic.reply || is_built_in_check {
        return None;
    }
    // firewalld applies no policy between two interfaces that only fall into the default zone, as a pod network's do.
    let only_source = Traffic { source: traffic.source, ..Traffic::default() };
    if let Some(range) = traffic.source.filter(|_| location.hook == Hook::Forward && *traffic == only_source) {
        let change = format!("--zone=trusted --add-source={}", format_range(range));
        return Some(format!("firewall-cmd {change} && firewall-cmd --permanent {change}"));
    }
    let (policy, ingress, egress) = match (location.hook, zone) {
        (Hook::Input, Some(zone)) if !location.chain.contains("_policy_") => {
            let is_denied_by_rule = location.chain.ends_with("_deny") || location.chain.ends_with("_pre");
            let priority = if is_denied_by_rule { RulePriority::First } else { RulePriority::Default };
            let rule = rich_rule(traffic, priority);
            let change = format!("--zone={zone} --add-rich-rule='{rule}'");
            return is_safe_name(zone).then(|| format!("firewall-cmd {change} && firewall-cmd --permanent {change}"));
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
        rich_rule(traffic, RulePriority::Default)
    ))
}

#[derive(PartialEq)]
enum RulePriority {
    First,
    Default,
}

fn rich_rule(traffic: &Traffic, priority: RulePriority) -> String {
    let family = |range: IpNet| if range.addr().is_ipv4() { "family=ipv4" } else { "family=ipv6" };
    // A rich rule holds one element at most.
    let element = |protocol| match (traffic.destination_port, traffic.source_port, protocol_word(protocol)) {
        (Some(port), _, name) => format!("port port={port} protocol={name}"),
        (None, Some(port), name) => format!("source-port port={port} protocol={name}"),
        (None, None, name) => format!("protocol value={name}"),
    };
    let words = [
        (priority == RulePriority::First).then(|| "priority=-32768".to_owned()),
        traffic.source.or(traffic.destination).map(|range| family(range).to_owned()),
        traffic.source.map(|range| format!("source address={}", format_range(range))),
        traffic.destination.map(|range| format!("destination address={}", format_range(range))),
        traffic.protocol.map(element),
    ];
    format!("rule {} accept", words.into_iter().flatten().collect::<Vec<_>>().join(" "))
}

fn protocol_word(protocol: Protocol) -> String {
    protocol.name_if_it_has_ports().map_or_else(|| protocol.number().to_string(), str::to_owned)
}

fn format_range(range: IpNet) -> String {
    if range.prefix_len() == range.max_prefix_len() { range.addr().to_string() } else { range.to_string() }
}

/// Whether the name has no special characters for the shell or for nft.
fn is_safe_name(name: &str) -> bool {
    name.starts_with(|first: char| first.is_ascii_alphanumeric() || first == '_')
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-./".contains(&byte))
}
