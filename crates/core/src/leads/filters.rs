//! Packet filters that the evaluation of the firewall does not cover, and that working nodes do not have.

use joinctl_model::facts::host::{Host, Section};
use joinctl_model::shell::quote;

use super::{Lead, Search, Strength};
use crate::context::other_nodes;

/// What a rule can do to a packet, besides dropping it, that keeps it from arriving.
const DIVERTING: [&str; 9] =
    ["notrack", "dnat", "snat", "redirect", "tproxy", "queue", "mark set", "maxseg size set", " ttl set"];
const DROPPING: [&str; 2] = ["drop", "reject"];
/// Kubernetes and its pod networks write rules that differ from node to node.
const OWNERS: [&str; 7] = ["kube-proxy", "KUBE-", "cali", "CILIUM", "CNI-", "FLANNEL", "joinctl"];
const MAX_SHOWN: usize = 3;

struct Rule<'a> {
    /// `family name`
    table: &'a str,
    chain: &'a str,
    text: String,
}

/// Without the counters and handles that differ between nodes.
fn rules(host: &Host) -> Vec<Rule<'_>> {
    let (mut table, mut chain) = ("", "");
    let mut rules = Vec::new();
    for line in host.section(Section::NftText).unwrap_or_default().lines() {
        let line = line.split(" # handle").next().unwrap_or(line).trim();
        if let Some(rest) = line.strip_prefix("table ") {
            (table, chain) = (rest.trim_end_matches(['{', ' ']), "");
        } else if let Some(rest) = line.strip_prefix("chain ") {
            chain = rest.trim_end_matches(['{', ' ']);
        } else if !chain.is_empty() && line != "}" && !line.ends_with("policy accept;") {
            let (before, after) = line.split_once("counter packets ").unwrap_or((line, ""));
            let after = after.splitn(4, ' ').nth(3).unwrap_or_default();
            rules.push(Rule { table, chain, text: format!("{before}{after}").trim().to_owned() });
        }
    }
    rules
}

fn of_rule(rule: &Rule) -> Option<Lead> {
    let text = rule.text.to_lowercase();
    let does = |actions: &[&str]| actions.iter().any(|action| text.contains(action));
    let is_below_ip = ["bridge", "netdev", "arp"].iter().any(|family| rule.table.starts_with(family));
    // The firewall's evaluation has not found that a rule of the IP layer drops this traffic, but it can be unsure.
    let strength = match (does(&DROPPING), is_below_ip, does(&DIVERTING) || text.contains("masquerade")) {
        (true, true, _) | (false, _, true) => Strength::Strong,
        (true, false, _) => Strength::Weak,
        (false, _, false) => return None,
    };
    let summary =
        format!("the nftables table {} has the rule \"{}\" in its chain {}", rule.table, rule.text, rule.chain);
    let lead = Lead::new(
        strength,
        summary,
        "Change that rule so that it leaves the cluster's traffic alone, in the tool that created it.",
    );
    Some(
        lead.with_command(format!("nft list table {}", rule.table.split(' ').map(quote).collect::<Vec<_>>().join(" "))),
    )
}

pub(super) fn find(search: &Search) -> Vec<Lead> {
    let Some(host) = search.context.host else { return Vec::new() };
    let peers = other_nodes::logged_in(search.context);
    let shared: Vec<Rule> = peers.iter().flat_map(|(_, peer)| rules(peer)).collect();
    let is_own = |rule: &&Rule| {
        !OWNERS.iter().any(|owner| [rule.table, rule.chain, &rule.text].iter().any(|text| text.contains(owner)))
            && !rule.chain.starts_with("DOCKER")
            && !rule.text.contains("docker0")
            && !shared.iter().any(|theirs| theirs.table == rule.table && theirs.text == rule.text)
    };
    let mut leads: Vec<Lead> = rules(host).iter().filter(is_own).filter_map(of_rule).collect();
    // With no peer to compare with, any of them may be on every node.
    if peers.is_empty() {
        leads.iter_mut().for_each(|lead| lead.strength = Strength::Weak);
    }
    leads.sort_by_key(|lead| lead.strength);
    leads.truncate(MAX_SHOWN);
    let policy = search.inspected.get("network", "ipsec").filter(|_| {
        super::compare::peers(search.context).iter().all(|(_, peer)| peer.get("network", "ipsec").is_none())
    });
    if let Some(policy) = policy.filter(|policy| policy.all("policy").any(|line| !line.starts_with("src"))) {
        let lines: Vec<&str> = policy.all("policy").map(str::trim).take(2).collect();
        let lead = Lead::new(
            Strength::Strong,
            format!("it has the IPsec (xfrm) policy \"{}\"", lines.join(" ")),
            "Exclude the cluster's traffic from that policy.",
        );
        leads.push(lead.with_command("ip xfrm policy list"));
    }
    leads
}
