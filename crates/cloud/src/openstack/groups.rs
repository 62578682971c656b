//! Security groups as a rule set.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use futures::future::{FutureExt, join_all, try_join_all};
use ipnet::IpNet;
use joinctl_model::facts::Fact;
use joinctl_model::facts::cloud::{RulePeer, RuleSet, RuleSetKind, SecurityRule};
use serde_json::Value;

use super::client::{Client, Service};
use crate::json::{items, parsed, protocol, text};

/// A port's addresses.
pub fn fixed(port: &Value) -> Vec<IpAddr> {
    parsed(items(&port["fixed_ips"]).iter().map(|one| &one["ip_address"]))
}

impl Client {
    async fn members(&self, group: &str) -> Fact<Vec<Value>> {
        let mut ports = self.ports("security_groups", group).await?;
        ports.retain(|port| items(&port["security_groups"]).iter().any(|id| id == group));
        Ok(ports)
    }

    pub async fn security_groups(&self, ids: &[Value], addresses: Vec<IpAddr>) -> Fact<RuleSet> {
        let groups =
            try_join_all(ids.iter().map(|id| self.show(Service::Network, "security-groups", text(id)))).await?;
        let listed: Vec<_> = groups
            .iter()
            .flat_map(|group| items(&group["security_group_rules"]).iter().map(move |rule| (group, rule)))
            .collect();
        let named: BTreeSet<&str> = listed.iter().filter_map(|(_, rule)| rule["remote_group_id"].as_str()).collect();
        let members = join_all(named.into_iter().map(|id| self.members(id).map(move |ports| (id, ports))));
        let members: BTreeMap<_, _> = members.await.into_iter().collect();
        let rules = listed.into_iter().map(|(group, rule)| {
            let any_address = if rule["ethertype"] == "IPv6" { "::/0" } else { "0.0.0.0/0" };
            let prefix = rule["remote_ip_prefix"].as_str().unwrap_or(any_address);
            let range = prefix.parse().or_else(|_| prefix.parse::<IpAddr>().map(IpNet::from));
            let (peer_name, remote) = match members.get(text(&rule["remote_group_id"])) {
                Some(Ok(ports)) => {
                    let addresses = ports.iter().flat_map(fixed);
                    let own_family = addresses.filter(|address| address.is_ipv6() == (rule["ethertype"] == "IPv6"));
                    ("a group", own_family.map(|address| RulePeer::Range(address.into())).collect())
                }
                None if rule["remote_address_group_id"].is_null() => {
                    (prefix, vec![range.map_or(RulePeer::Unlisted, RulePeer::Range)])
                }
                _ => ("a group", vec![RulePeer::Unlisted]),
            };
            let port = |key: &str| rule[key].as_u64().and_then(|port| u16::try_from(port).ok());
            let name = text(&rule["protocol"]);
            let ports = port("port_range_min").zip(port("port_range_max"));
            let traffic = ports.map(|(first, last)| format!(" {first}-{last}")).unwrap_or_default();
            SecurityRule {
                text: format!(
                    "{} allows {}{traffic} for {peer_name}",
                    text(&group["name"]),
                    if name.is_empty() { "all" } else { name }
                ),
                is_inbound: rule["direction"] == "ingress",
                protocol: protocol(name),
                ports: ports.map(|(first, last)| first..=last).into_iter().collect(),
                remote,
                ..SecurityRule::default()
            }
        });
        let names: Vec<&str> = groups.iter().map(|group| text(&group["name"])).collect();
        Ok(RuleSet {
            kind: RuleSetKind::NeutronGroups,
            title: if names.is_empty() {
                "a port with no security group".to_owned()
            } else {
                format!("the security group {}", names.join(" and "))
            },
            id: groups.first().map_or("GROUP", |group| text(&group["id"])).to_owned(),
            addresses,
            exempt: Vec::new(),
            rules: rules.collect(),
        })
    }
}
