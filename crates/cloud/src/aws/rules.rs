//! An interface's security groups, and its subnet's network ACL, as rule sets.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use futures::future::join_all;
use ipnet::IpNet;
use joinctl_model::facts::Fact;
use joinctl_model::facts::cloud::{RulePeer, RuleSet, RuleSetKind, SecurityRule};
use serde_json::Value;

use super::client::{Ec2, Query};
use crate::json::{items, number, parsed, protocol, text};

impl Ec2 {
    pub async fn filtered(&self, action: &str, filter: &str, values: &[&str], set: &str) -> Fact<Vec<Value>> {
        Ok(self.shared(Query::new(action).filter(filter, values), set).await?)
    }

    pub async fn security_groups(&self, nic: &Value) -> Fact<RuleSet> {
        let ids: Vec<&str> = items(&nic["groupSet"]).iter().map(|group| text(&group["groupId"])).collect();
        let groups = self.filtered("DescribeSecurityGroups", "group-id", &ids, "securityGroupInfo").await?;
        if groups.len() < ids.len() || ids.is_empty() {
            return Err("EC2 does not list all of its groups".to_owned());
        }
        let directions =
            groups.iter().flat_map(|group| [(group, true, "ipPermissions"), (group, false, "ipPermissionsEgress")]);
        let permissions: Vec<_> = directions
            .flat_map(|(group, is_inbound, list)| items(&group[list]).iter().map(move |one| (group, is_inbound, one)))
            .collect();
        let pairs = permissions.iter().flat_map(|(.., one)| items(&one["groups"]));
        let named: BTreeSet<&str> = pairs.map(|pair| text(&pair["groupId"])).collect();
        let members = join_all(named.into_iter().map(|id| async move {
            let nics = self.filtered("DescribeNetworkInterfaces", "group-id", &[id], "networkInterfaceSet").await;
            (id, nics.map(|nics| nics.iter().flat_map(ranges_of).collect::<Vec<_>>()))
        }));
        let members: BTreeMap<_, _> = members.await.into_iter().collect();
        let rules = permissions.into_iter().map(|(group, is_inbound, one)| {
            let ranges = items(&one["ipRanges"]).iter().map(|range| &range["cidrIp"]);
            let ranges: Vec<IpNet> =
                parsed(ranges.chain(items(&one["ipv6Ranges"]).iter().map(|range| &range["cidrIpv6"])));
            // Another account's members are not listed.
            let peers = items(&one["groups"]).iter().flat_map(|pair| match members.get(text(&pair["groupId"])) {
                Some(Ok(addresses)) if pair["userId"].is_null() || pair["userId"] == group["ownerId"] => {
                    addresses.iter().copied().map(RulePeer::Range).collect()
                }
                _ => vec![RulePeer::Unlisted],
            });
            let lists = items(&one["prefixListIds"]).iter();
            let peer_ids = items(&one["groups"])
                .iter()
                .map(|pair| &pair["groupId"])
                .chain(lists.clone().map(|list| &list["prefixListId"]));
            let peer_names: Vec<String> =
                ranges.iter().map(ToString::to_string).chain(peer_ids.map(|id| text(id).to_owned())).collect();
            let (ports, traffic) = traffic(&one["ipProtocol"], &one["fromPort"], &one["toPort"]);
            SecurityRule {
                text: format!("{} allows {traffic} for {}", text(&group["groupId"]), peer_names.join(", ")),
                is_inbound,
                protocol: protocol(text(&one["ipProtocol"])),
                ports,
                remote: ranges
                    .into_iter()
                    .map(RulePeer::Range)
                    .chain(peers)
                    .chain(lists.map(|_| RulePeer::Unlisted))
                    .collect(),
                ..SecurityRule::default()
            }
        });
        Ok(RuleSet {
            kind: RuleSetKind::Ec2Groups,
            title: format!("the security group {}", ids.join(" and ")),
            id: ids.first().copied().unwrap_or_default().to_owned(),
            addresses: addresses(nic),
            exempt: Vec::new(),
            rules: rules.collect(),
        })
    }

    pub async fn acl(&self, nic: &Value) -> Fact<RuleSet> {
        let id = text(&nic["subnetId"]);
        let ids = [id];
        let (acls, subnets) = futures::try_join!(
            self.filtered("DescribeNetworkAcls", "association.subnet-id", &ids, "networkAclSet"),
            self.filtered("DescribeSubnets", "subnet-id", &ids, "subnetSet")
        )?;
        let (acl, subnet) = acls.first().zip(subnets.first()).ok_or(format!("EC2 lists no network ACL for {id}"))?;
        let rules = items(&acl["entrySet"]).iter().map(|entry| {
            let range = if entry["cidrBlock"].is_null() { &entry["ipv6CidrBlock"] } else { &entry["cidrBlock"] };
            let (ports, traffic) = traffic(&entry["protocol"], &entry["portRange"]["from"], &entry["portRange"]["to"]);
            let priority = number(&entry["ruleNumber"]).and_then(|number| number.try_into().ok());
            let number =
                priority.filter(|number| *number < 32767).map_or("*".to_owned(), |number: u32| number.to_string());
            SecurityRule {
                text: format!("the rule {number} ({} {traffic} for {})", text(&entry["ruleAction"]), text(range)),
                priority,
                is_inbound: entry["egress"] != "true",
                denies: entry["ruleAction"] != "allow",
                protocol: protocol(text(&entry["protocol"])),
                ports,
                remote: parsed([range]).into_iter().map(RulePeer::Range).collect(),
                ..SecurityRule::default()
            }
        });
        let mut rules: Vec<SecurityRule> = rules.collect();
        rules.sort_by_key(|rule| rule.priority);
        let more = items(&subnet["ipv6CidrBlockAssociationSet"]).iter().map(|block| &block["ipv6CidrBlock"]);
        Ok(RuleSet {
            kind: RuleSetKind::Ec2Acl,
            title: format!("the network ACL {}", text(&acl["networkAclId"])),
            id: text(&acl["networkAclId"]).to_owned(),
            addresses: addresses(nic),
            exempt: parsed(more.chain([&subnet["cidrBlock"]])),
            rules,
        })
    }
}

/// The ports, and the protocol and ports in words. Only TCP and UDP have any.
fn traffic(name: &Value, first: &Value, last: &Value) -> (Vec<std::ops::RangeInclusive<u16>>, String) {
    let port = |value: &Value| u16::try_from(number(value)?).ok();
    match (protocol(text(name)), port(first).zip(port(last))) {
        (Some(number @ (6 | 17)), Some((first, last))) => {
            let ports = if first == last { first.to_string() } else { format!("{first}-{last}") };
            (vec![first..=last], format!("{} {ports}", if number == 6 { "TCP" } else { "UDP" }))
        }
        (None, _) => (Vec::new(), "all traffic".to_owned()),
        _ => (Vec::new(), format!("the protocol {}", text(name))),
    }
}

pub fn private_addresses(nic: &Value) -> Vec<IpAddr> {
    let more = items(&nic["privateIpAddressesSet"]).iter().map(|one| &one["privateIpAddress"]);
    let of_v6 = items(&nic["ipv6AddressesSet"]).iter().map(|one| &one["ipv6Address"]);
    let mut addresses = parsed([&nic["privateIpAddress"]].into_iter().chain(more).chain(of_v6));
    addresses.dedup();
    addresses
}

/// With the prefixes that it holds for pods.
fn ranges_of(nic: &Value) -> Vec<IpNet> {
    let prefixes = ["ipv4Prefix", "ipv6Prefix"]
        .iter()
        .flat_map(|key| items(&nic[format!("{key}Set")]).iter().map(move |one| &one[key]));
    private_addresses(nic).into_iter().map(IpNet::from).chain(parsed(prefixes)).collect()
}

fn addresses(nic: &Value) -> Vec<IpAddr> {
    [private_addresses(nic), parsed([&nic["association"]["publicIp"]])].concat()
}
