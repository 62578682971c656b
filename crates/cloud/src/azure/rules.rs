//! A network security group as a rule set.

use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use joinctl_model::facts::Fact;
use joinctl_model::facts::cloud::{RulePeer, RuleSet, RuleSetKind, SecurityRule};
use serde_json::Value;

use crate::json::{items, parsed, protocol, text};

/// What the service tags and application security groups mean for one interface.
pub struct Network {
    /// Its virtual network, and those peered with it.
    pub ranges: Vec<IpNet>,
    /// What its route table adds to the VirtualNetwork tag.
    routed: Vec<RulePeer>,
    /// A gateway adds ranges too, which are not listed.
    has_gateway: bool,
    memberships: Vec<String>,
}

/// The end of a connection that a rule's address prefix describes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Side {
    Local,
    RemoteSource,
    RemoteDestination,
}

impl Network {
    pub fn new(network: Option<&Value>, routes: Option<Fact<Value>>, memberships: Vec<String>) -> Self {
        let Some(network) = network.map(|network| &network["properties"]) else {
            return Self { ranges: Vec::new(), routed: vec![RulePeer::Unlisted], has_gateway: false, memberships };
        };
        let peerings = || items(&network["virtualNetworkPeerings"]).iter().map(|peering| &peering["properties"]);
        let spaces =
            [&network["addressSpace"]].into_iter().chain(peerings().map(|peering| &peering["remoteAddressSpace"]));
        let has_gateway = items(&network["subnets"]).iter().any(|subnet| subnet["name"] == "GatewaySubnet")
            || peerings().any(|peering| peering["useRemoteGateways"] == true);
        Self {
            ranges: parsed(spaces.flat_map(|space| items(&space["addressPrefixes"]))),
            routed: match routes {
                Some(Ok(table)) => items(&table["properties"]["routes"])
                    .iter()
                    .map(|route| {
                        text(&route["properties"]["addressPrefix"]).parse().map_or(RulePeer::Unlisted, RulePeer::Range)
                    })
                    .collect(),
                unread => unread.map(|_| RulePeer::Unlisted).into_iter().collect(),
            },
            has_gateway,
            memberships,
        }
    }

    fn peers(&self, prefix: &str, side: Side) -> Vec<RulePeer> {
        if let Ok(range) = prefix.parse().or_else(|_| prefix.parse::<IpAddr>().map(IpNet::from)) {
            return vec![RulePeer::Range(range)];
        }
        match prefix.to_lowercase().as_str() {
            "*" | "any" => vec![RulePeer::Any],
            "virtualnetwork" if side == Side::Local => vec![RulePeer::Any],
            "virtualnetwork" => {
                // Forced tunnelling makes a gateway the way out to everything.
                let behind_gateway =
                    if side == Side::RemoteSource { RulePeer::SomePrivate } else { RulePeer::Unlisted };
                let more = self.has_gateway.then_some(behind_gateway);
                self.ranges.iter().copied().map(RulePeer::Range).chain(self.routed.clone()).chain(more).collect()
            }
            "internet" => vec![RulePeer::Internet],
            // Its probes come from one address of the platform's, which is no machine's.
            "azureloadbalancer" => Vec::new(),
            _ => vec![RulePeer::SomePublic],
        }
    }
}

/// Addresses and ports each have a singular and a plural field.
fn listed<'a>(rule: &'a Value, one: &str, many: &str) -> Vec<&'a str> {
    [&rule[one]].into_iter().chain(items(&rule[many])).map(text).filter(|word| !word.is_empty()).collect()
}

fn port_range(range: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = if range == "*" { ("0", "65535") } else { range.split_once('-').unwrap_or((range, range)) };
    Some(first.trim().parse().ok()?..=last.trim().parse().ok()?)
}

fn rule(named: &Value, network: &Network) -> SecurityRule {
    let rule = &named["properties"];
    let is_inbound = text(&rule["direction"]).eq_ignore_ascii_case("inbound");
    let (far, near) = if is_inbound { ("source", "destination") } else { ("destination", "source") };
    let prefixes = |side: &str| listed(rule, &format!("{side}AddressPrefix"), &format!("{side}AddressPrefixes"));
    let groups = |side: &str| items(&rule[format!("{side}ApplicationSecurityGroups")]);
    let ports = listed(rule, "destinationPortRange", "destinationPortRanges");
    let ranges: Option<Vec<_>> = ports.iter().copied().map(port_range).collect();
    let is_member = groups(near).iter().any(|group| network.memberships.contains(&text(&group["id"]).to_lowercase()));
    let local: Vec<RulePeer> = prefixes(near)
        .into_iter()
        .flat_map(|prefix| network.peers(prefix, Side::Local))
        .chain(is_member.then_some(RulePeer::Any))
        .collect();
    let remote_side = if is_inbound { Side::RemoteSource } else { Side::RemoteDestination };
    let remote = prefixes(far).into_iter().flat_map(|prefix| network.peers(prefix, remote_side));
    let peer_names =
        if groups(far).is_empty() { prefixes(far).join(", ") } else { "an application security group".to_owned() };
    SecurityRule {
        text: format!(
            "the rule {} (priority {}: {} {} {} {} {peer_names})",
            text(&named["name"]),
            rule["priority"],
            text(&rule["access"]),
            text(&rule["protocol"]),
            ports.join(","),
            if is_inbound { "from" } else { "to" }
        ),
        priority: rule["priority"].as_u64().and_then(|priority| priority.try_into().ok()),
        is_inbound,
        denies: !text(&rule["access"]).eq_ignore_ascii_case("allow"),
        protocol: protocol(text(&rule["protocol"])),
        // A rule for other machines alone matches nothing here.
        remote: if local.is_empty() {
            Vec::new()
        } else {
            remote.chain(groups(far).first().map(|_| RulePeer::Unlisted)).collect()
        },
        local,
        is_conditional: ranges.is_none()
            || !listed(rule, "sourcePortRange", "sourcePortRanges")
                .into_iter()
                .any(|range| port_range(range) == Some(0..=65535)),
        ports: ranges.unwrap_or_default(),
    }
}

pub fn rule_set(holder: &str, group: &Value, network: &Network, addresses: Vec<IpAddr>) -> RuleSet {
    let named = ["securityRules", "defaultSecurityRules"].iter().flat_map(|list| items(&group["properties"][list]));
    let mut rules: Vec<SecurityRule> = named.map(|named| rule(named, network)).collect();
    rules.sort_by_key(|rule| rule.priority);
    RuleSet {
        kind: RuleSetKind::AzureGroup,
        title: format!("the {holder}'s security group {}", text(&group["name"])),
        id: text(&group["id"]).to_owned(),
        addresses,
        exempt: Vec::new(),
        rules,
    }
}

/// A Standard public address lets nothing in until a group allows it.
pub fn closed_by_default(addresses: Vec<IpAddr>) -> RuleSet {
    let title = "a Standard public address with no security group".to_owned();
    RuleSet {
        kind: RuleSetKind::AzureGroup,
        title,
        id: String::new(),
        addresses,
        exempt: Vec::new(),
        rules: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(properties: Value) -> SecurityRule {
        let network = json!({"properties": {"addressSpace": {"addressPrefixes": ["10.0.0.0/16"]}}});
        let routes = json!({"properties": {"routes": [{"properties": {"addressPrefix": "0.0.0.0/0"}}]}});
        rule(
            &json!({"properties": properties}),
            &Network::new(Some(&network), Some(Ok(routes)), vec!["/web".to_owned()]),
        )
    }

    #[test]
    fn tags_groups_and_plural_fields() {
        let range = |text: &str| RulePeer::Range(text.parse().unwrap());
        let outward = read(json!({"direction": "Outbound", "sourceAddressPrefix": "*", "sourcePortRange": "*",
            "destinationAddressPrefixes": ["VirtualNetwork", "Storage.WestEurope", "10.9.0.1"], "destinationPortRanges": ["22", "80-81"]}));
        assert_eq!(
            outward.remote,
            [range("10.0.0.0/16"), range("0.0.0.0/0"), RulePeer::SomePublic, range("10.9.0.1/32")]
        );
        assert_eq!((outward.ports, outward.is_conditional), (vec![22..=22, 80..=81], false));
        for (group, peers) in [("/WEB", 1), ("/other", 0)] {
            let inward =
                read(json!({"direction": "Inbound", "sourceAddressPrefix": "Internet", "sourcePortRange": "53",
                "destinationApplicationSecurityGroups": [{"id": group}]}));
            assert_eq!((inward.remote.len(), inward.is_conditional), (peers, true));
        }
    }
}
