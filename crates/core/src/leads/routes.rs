//! The route that the failing traffic takes, the rule that chose it, and the neighbour that it leads to.

use std::net::IpAddr;

use ipnet::IpNet;
use joinctl_model::facts::cni;
use joinctl_model::facts::inspection::{Record, RouteQuery};
use joinctl_model::shell::{quote, words};

use super::{Lead, LeadKind, Search, Strength, compare, wanted};
use crate::context::other_nodes;

const DEAD_ENDS: [&str; 3] = ["blackhole", "unreachable", "prohibit"];

pub(super) fn word_after<'a>(text: &'a str, word: &str) -> Option<&'a str> {
    text.split_whitespace().skip_while(|one| *one != word).nth(1)
}

fn covers(prefix: &str, address: IpAddr) -> bool {
    let net = prefix.parse::<IpNet>().ok().or_else(|| prefix.parse::<IpAddr>().ok().map(IpNet::from));
    ["all", "default"].contains(&prefix) || net.is_some_and(|net| net.contains(&address))
}

/// The rules that working nodes do not have, with their tab made a space.
fn own_rules(search: &Search, policy: &Record) -> Vec<String> {
    let is_default = |rule: &&str| {
        ["local", "main", "default"].iter().any(|table| rule.ends_with(&format!("\tfrom all lookup {table}")))
    };
    let rules = policy.all("rule").map(str::trim).filter(|rule| !is_default(rule));
    rules.filter(|rule| !compare::peers_have_rule(search.context, rule)).map(|rule| rule.replace(":\t", " ")).collect()
}

fn rule_lead(rule: &str, summary: String) -> Lead {
    let priority = rule.split(' ').next().unwrap_or_default();
    let advice = "Remove that rule, or put one before it that keeps the cluster's traffic in the main table. A VPN client \
        often adds such rules.";
    Lead::proven(LeadKind::Other, summary, advice).with_command(format!("ip rule del priority {}", quote(priority)))
}

/// The kernel has no route at all.
fn dead_end(search: &Search, policy: &Record, query: &RouteQuery, answer: &str) -> Option<Lead> {
    let to = query.to;
    let source = query.from;
    let applies = |rule: &&String| {
        word_after(rule, "to").is_none_or(|prefix| covers(prefix, to))
            && word_after(rule, "from").is_none_or(|prefix| source.is_none_or(|source| covers(prefix, source)))
    };
    let rules = own_rules(search, policy);
    if let Some(rule) = rules.iter().filter(applies).find(|rule| DEAD_ENDS.iter().any(|kind| rule.ends_with(kind))) {
        return Some(rule_lead(rule, format!("the ip rule \"{rule}\" discards packets to {to}")));
    }
    let routes = policy
        .all("dead_end")
        .map(str::trim)
        .filter(|route| route.split(' ').nth(1).is_some_and(|prefix| covers(prefix, to)));
    let route = routes.max_by_key(|route| {
        route.split(' ').nth(1).and_then(|prefix| prefix.parse::<IpNet>().ok()).map_or(u8::MAX, |net| net.prefix_len())
    });
    let detail = format!("ip route get {}: {answer}", query.arguments());
    let lead = match route {
        Some(route) => {
            let rule = word_after(route, "table")
                .and_then(|table| rules.iter().find(|rule| word_after(rule, "lookup") == Some(table)));
            let lead = Lead::proven(
                LeadKind::NoRoute,
                format!("the route \"{route}\" discards packets to {to}"),
                "Delete that route, and find out what added it.",
            );
            lead.with_detail(rule.map(|rule| format!("the ip rule \"{rule}\" chooses its table")))
                .with_command(format!("ip route del {}", words(route.split_whitespace())))
        }
        // The devices' own leads say why a forwarded packet is refused.
        None if query.arrives_on.is_some() => Lead::new(
            Strength::Strong,
            format!("the kernel does not forward a pod's packets to {to}"),
            "Check the device's forwarding and rp_filter settings, and the routes to the pod.",
        ),
        None => return None,
    };
    Some(lead.with_detail(Some(detail)))
}

/// A rule sends it to another table, and so another way than the main table would.
fn diverted(search: &Search, policy: &Record, query: &RouteQuery, answer: &str) -> Option<Lead> {
    let table = word_after(answer, "table").filter(|table| !["main", "local"].contains(table))?;
    let rules = own_rules(search, policy);
    let rule = rules.iter().find(|rule| word_after(rule, "lookup") == Some(table))?;
    let device = word_after(answer, "dev")?;
    let usual = search.context.host?.network().route_to(query.to);
    let gateway = word_after(answer, "via").and_then(|gateway| gateway.parse().ok());
    if usual.is_some_and(|usual| usual.device == device && usual.gateway == gateway) {
        return None;
    }
    let lead = rule_lead(
        rule,
        format!("the ip rule \"{rule}\" sends packets for {} to table {table}, and out of {device}", query.to),
    );
    let main = usual.map(|usual| format!("the main table would use {}", usual.device));
    // Some pod networks have such rules on every node, and only a peer shows that this one does not.
    let has_peer = !compare::peers(search.context).is_empty();
    let lead = Lead { strength: if has_peer { Strength::Proven } else { Strength::Strong }, ..lead };
    Some(lead.with_detail(Some(format!("ip route get {}: {answer}", query.arguments()))).with_detail(main))
}

/// The main table itself sends it out of a device that does not lead there.
fn misrouted(search: &Search, query: &RouteQuery, route: &Record) -> Option<Lead> {
    let context = search.context;
    let network = context.host?.network();
    let entry = route.get("entry")?;
    let device = network.interface(word_after(route.get("answer")?, "dev")?)?;
    let to = query.to;
    let is_own_pod = search.failure.flow.is_some_and(|flow| flow.pod == Some(to));
    let is_pods = context.pod_ranges().iter().any(|range| range.contains(&to));
    let peer_uses_tunnel = other_nodes::logged_in(context).iter().any(|(_, peer)| {
        peer.network().holder_of(to).is_some_and(|holder| holder.is_tunnel())
            || !cni::ports_in_use(peer, &context.pod_ranges()).is_empty()
    });
    let has_gateway = word_after(entry, "via").is_some();
    let is_wrong = match (is_own_pod, is_pods) {
        (true, _) => has_gateway || device.is_tunnel() || device.kind == "dummy",
        (false, true) => peer_uses_tunnel && !device.is_tunnel() && !device.is_borrowed(),
        // Another route, not the default one, has taken a neighbour on the local network away.
        (false, false) => {
            let is_local = network
                .interfaces
                .iter()
                .any(|one| !one.is_borrowed() && one.addresses.iter().any(|net| net.contains(&to)));
            is_local
                && !entry.starts_with("default")
                && (has_gateway || !device.addresses.iter().any(|net| net.contains(&to)))
                && device.name != "lo"
        }
    };
    let whose = if is_own_pod { "the pod at " } else { "" };
    is_wrong.then(|| match entry.starts_with("default") {
        true => Lead {
            kind: LeadKind::NoRoute,
            ..Lead::new(
                Strength::Strong,
                format!("only the default route leads to {whose}{to}, so the route for the pod network is missing"),
                "Delete the pod network's pod on this node, so that it adds its routes again.",
            )
        },
        false => Lead::new(
            Strength::Strong,
            format!("the route \"{entry}\" sends packets for {whose}{to} out of {}", device.name),
            "Delete that route if it is not the pod network's own, and find out what added it.",
        )
        .with_command(format!("ip route show match {to}")),
    })
}

fn neighbour(search: &Search, route: &Record, to: IpAddr) -> Option<Lead> {
    let answer = route.get("answer")?;
    let next_hop = word_after(answer, "via").map_or_else(|| to.to_string(), str::to_owned);
    let device = word_after(answer, "dev")?;
    let entries = search.inspected.get("network", "neighbours")?.all("entry");
    let entry = entries.map(str::trim).find(|entry| entry.starts_with(&format!("{next_hop} dev {device} ")))?;
    // Flannel and Calico write permanent entries for their tunnels.
    let is_pod_networks = search.context.host?.network().interface(device).is_some_and(|device| device.is_borrowed());
    Some(match entry.contains("PERMANENT") {
        true => {
            let strength = if is_pod_networks { Strength::Weak } else { Strength::Strong };
            Lead::new(
                strength,
                format!("a permanent neighbour (ARP) entry fixes the MAC address of the next hop, \"{entry}\""),
                "Delete that entry if the address is out of date.",
            )
            .with_command(format!("ip neigh del {} dev {}", quote(&next_hop), quote(device)))
        }
        false => Lead::new(Strength::Weak, format!("the next hop {next_hop} does not answer ARP on {device}"), ""),
    })
}

pub(super) fn find(search: &Search) -> Vec<Lead> {
    let (Some(flow), Some(policy)) = (search.failure.flow, search.inspected.get("network", "policy")) else {
        return Vec::new();
    };
    let mut leads = Vec::new();
    for query in wanted::route_queries(search.context, flow).iter().filter(|_| !flow.loses_only_large) {
        let Some(route) = search.inspected.get("route", &query.arguments()) else { continue };
        let Some(answer) = route.get("answer") else { continue };
        leads.extend(match word_after(answer, "dev") {
            None => dead_end(search, policy, query, answer),
            Some(_) => diverted(search, policy, query, answer).or_else(|| misrouted(search, query, route)),
        });
        leads.extend(neighbour(search, route, query.to));
    }
    for route in search.inspected.all("route").into_iter().filter(|_| flow.loses_only_large) {
        let entry = route.get("entry").filter(|entry| entry.contains(" mtu ") || entry.contains(" advmss "));
        leads.extend(entry.map(|entry| {
            Lead::new(
                Strength::Strong,
                format!("the route \"{entry}\" has an MTU of its own"),
                "Correct or remove the route's MTU.",
            )
        }));
    }
    let others = own_rules(search, policy).into_iter().take(2);
    leads.extend(
        others.map(|rule| Lead {
            strength: Strength::Weak,
            ..rule_lead(&rule, format!("it has the ip rule \"{rule}\""))
        }),
    );
    leads
}
