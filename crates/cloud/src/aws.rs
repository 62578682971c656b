//! EC2, through `aws`, which pages and retries by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use async_trait::async_trait;
use futures::future::join_all;
use ipnet::IpNet;
use joinctl_model::facts::Fact;
use joinctl_model::facts::cloud::{RULES, RulePeer, RuleSet, RuleSetKind, SecurityRule, Vm, VmId, VmState};
use serde_json::Value;

use crate::Provider;
use crate::cli::Cli;
use crate::error::{CloudError, ErrorKind};
use crate::json::{items, or_gap, parsed, protocol, text};

pub struct Aws(Cli);

impl Aws {
    pub fn new() -> Self {
        Self(Cli::new("aws", &[("AWS_PAGER", ""), ("AWS_CLI_AUTO_PROMPT", "off")]))
    }
}

#[async_trait]
impl Provider for Aws {
    async fn vm(&self, id: &VmId) -> Result<Vm, CloudError> {
        vm(&self.0, id).await
    }

    async fn console(&self, id: &VmId, _limit: usize) -> Result<String, CloudError> {
        Ok(console(&self.0, id).await?)
    }
}

struct Ec2<'a> {
    cli: &'a Cli,
    id: &'a VmId,
}

impl Ec2<'_> {
    fn words<'a>(&'a self, words: &[&'a str]) -> Vec<&'a str> {
        let region = self.id.region.iter().flat_map(|region| ["--region", region]);
        ["ec2"].iter().chain(words).copied().chain(region).chain(["--output", "json"]).collect()
    }

    async fn call(&self, words: &[&str]) -> Result<Value, CloudError> {
        self.cli.json(&self.words(words)).await
    }

    async fn shared(&self, words: &[&str]) -> Fact<Value> {
        self.cli.shared_json(&self.words(words)).await
    }

    async fn filtered(&self, command: &str, filter: &str, value: &str, list: &str) -> Fact<Vec<Value>> {
        let filters = serde_json::json!([{"Name": filter, "Values": value.split(',').collect::<Vec<_>>()}]).to_string();
        Ok(items(&self.shared(&[command, "--filters", &filters]).await?[list]).to_vec())
    }

    async fn security_groups(&self, nic: &Value) -> Fact<RuleSet> {
        let ids: Vec<&str> = items(&nic["Groups"]).iter().map(|group| text(&group["GroupId"])).collect();
        let groups = self.filtered("describe-security-groups", "group-id", &ids.join(","), "SecurityGroups").await?;
        if groups.len() < ids.len() || ids.is_empty() {
            return Err("EC2 does not list all of its groups".to_owned());
        }
        let directions =
            groups.iter().flat_map(|group| [(group, true, "IpPermissions"), (group, false, "IpPermissionsEgress")]);
        let permissions: Vec<_> = directions
            .flat_map(|(group, is_inbound, list)| items(&group[list]).iter().map(move |one| (group, is_inbound, one)))
            .collect();
        let pairs = permissions.iter().flat_map(|(.., one)| items(&one["UserIdGroupPairs"]));
        let named: BTreeSet<&str> = pairs.map(|pair| text(&pair["GroupId"])).collect();
        let members = join_all(named.into_iter().map(async |id| {
            let nics = self.filtered("describe-network-interfaces", "group-id", id, "NetworkInterfaces").await;
            (id, nics.map(|nics| nics.iter().flat_map(ranges_of).collect::<Vec<_>>()))
        }));
        let members: BTreeMap<_, _> = members.await.into_iter().collect();
        let rules = permissions.into_iter().map(|(group, is_inbound, one)| {
            let ranges = items(&one["IpRanges"]).iter().map(|range| &range["CidrIp"]);
            let ranges: Vec<IpNet> =
                parsed(ranges.chain(items(&one["Ipv6Ranges"]).iter().map(|range| &range["CidrIpv6"])));
            // Another account's members are not listed.
            let peers =
                items(&one["UserIdGroupPairs"]).iter().flat_map(|pair| match members.get(text(&pair["GroupId"])) {
                    Some(Ok(addresses)) if pair["UserId"].is_null() || pair["UserId"] == group["OwnerId"] => {
                        addresses.iter().copied().map(RulePeer::Range).collect()
                    }
                    _ => vec![RulePeer::Unlisted],
                });
            let lists = items(&one["PrefixListIds"]).iter();
            let peer_ids = items(&one["UserIdGroupPairs"])
                .iter()
                .map(|pair| &pair["GroupId"])
                .chain(lists.clone().map(|list| &list["PrefixListId"]));
            let peer_names: Vec<String> =
                ranges.iter().map(ToString::to_string).chain(peer_ids.map(|id| text(id).to_owned())).collect();
            let (ports, traffic) = traffic(&one["IpProtocol"], &one["FromPort"], &one["ToPort"]);
            SecurityRule {
                text: format!("{} allows {traffic} for {}", text(&group["GroupId"]), peer_names.join(", ")),
                is_inbound,
                protocol: protocol(text(&one["IpProtocol"])),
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

    async fn acl(&self, nic: &Value) -> Fact<RuleSet> {
        let id = text(&nic["SubnetId"]);
        let (acls, subnets) = futures::try_join!(
            self.filtered("describe-network-acls", "association.subnet-id", id, "NetworkAcls"),
            self.filtered("describe-subnets", "subnet-id", id, "Subnets")
        )?;
        let (acl, subnet) = acls.first().zip(subnets.first()).ok_or(format!("EC2 lists no network ACL for {id}"))?;
        let rules = items(&acl["Entries"]).iter().map(|entry| {
            let range = if entry["CidrBlock"].is_null() { &entry["Ipv6CidrBlock"] } else { &entry["CidrBlock"] };
            let (ports, traffic) = traffic(&entry["Protocol"], &entry["PortRange"]["From"], &entry["PortRange"]["To"]);
            let priority = entry["RuleNumber"].as_u64().and_then(|number| number.try_into().ok());
            let number =
                priority.filter(|number| *number < 32767).map_or("*".to_owned(), |number: u32| number.to_string());
            SecurityRule {
                text: format!("the rule {number} ({} {traffic} for {})", text(&entry["RuleAction"]), text(range)),
                priority,
                is_inbound: entry["Egress"] != true,
                denies: entry["RuleAction"] != "allow",
                protocol: protocol(text(&entry["Protocol"])),
                ports,
                remote: parsed([range]).into_iter().map(RulePeer::Range).collect(),
                ..SecurityRule::default()
            }
        });
        let mut rules: Vec<SecurityRule> = rules.collect();
        rules.sort_by_key(|rule| rule.priority);
        let more = items(&subnet["Ipv6CidrBlockAssociationSet"]).iter().map(|block| &block["Ipv6CidrBlock"]);
        Ok(RuleSet {
            kind: RuleSetKind::Ec2Acl,
            title: format!("the network ACL {}", text(&acl["NetworkAclId"])),
            id: text(&acl["NetworkAclId"]).to_owned(),
            addresses: addresses(nic),
            exempt: parsed(more.chain([&subnet["CidrBlock"]])),
            rules,
        })
    }
}

/// The ports, and the protocol and ports in words. Only TCP and UDP have any.
fn traffic(name: &Value, first: &Value, last: &Value) -> (Vec<std::ops::RangeInclusive<u16>>, String) {
    let port = |value: &Value| u16::try_from(value.as_u64()?).ok();
    match (protocol(text(name)), port(first).zip(port(last))) {
        (Some(number @ (6 | 17)), Some((first, last))) => {
            let ports = if first == last { first.to_string() } else { format!("{first}-{last}") };
            (vec![first..=last], format!("{} {ports}", if number == 6 { "TCP" } else { "UDP" }))
        }
        (None, _) => (Vec::new(), "all traffic".to_owned()),
        _ => (Vec::new(), format!("the protocol {}", text(name))),
    }
}

fn private_addresses(nic: &Value) -> Vec<IpAddr> {
    let more = items(&nic["PrivateIpAddresses"]).iter().map(|one| &one["PrivateIpAddress"]);
    let of_v6 = items(&nic["Ipv6Addresses"]).iter().map(|one| &one["Ipv6Address"]);
    let mut addresses = parsed([&nic["PrivateIpAddress"]].into_iter().chain(more).chain(of_v6));
    addresses.dedup();
    addresses
}

/// With the prefixes that it holds for pods.
fn ranges_of(nic: &Value) -> Vec<IpNet> {
    let prefixes = ["Ipv4Prefix", "Ipv6Prefix"]
        .iter()
        .flat_map(|key| items(&nic[format!("{key}es")]).iter().map(move |one| &one[key]));
    private_addresses(nic).into_iter().map(IpNet::from).chain(parsed(prefixes)).collect()
}

fn addresses(nic: &Value) -> Vec<IpAddr> {
    [private_addresses(nic), parsed([&nic["Association"]["PublicIp"]])].concat()
}

async fn vm(cli: &Cli, id: &VmId) -> Result<Vm, CloudError> {
    let ec2 = Ec2 { cli, id };
    let found = ec2.call(&["describe-instances", "--instance-ids", &id.id]).await?;
    let instance = &found["Reservations"][0]["Instances"][0];
    if !instance.is_object() {
        return Err(CloudError { kind: ErrorKind::NotFound, message: "EC2 lists no such instance".to_owned() });
    }
    let state_name = text(&instance["State"]["Name"]);
    let reason = text(&instance["StateReason"]["Message"]);
    let has_failed =
        ["Server.Insufficient", "Server.InternalError", "Client.InternalError", "Client.Invalid", "Client.Volume"]
            .iter()
            .any(|start| reason.starts_with(start));
    let state = match state_name {
        "running" => VmState::Running,
        "pending" => VmState::Starting,
        _ if has_failed => VmState::Failed,
        "stopped" | "stopping" => VmState::Stopped,
        "terminated" | "shutting-down" => VmState::Absent,
        _ => VmState::Other,
    };
    let may_hibernate = reason.contains("Hibernate") || instance["HibernationOptions"]["Configured"] == true;
    let is_off = state_name == "terminated" || (state_name == "stopped" && !may_hibernate);
    let state_text = if reason.is_empty() || state == VmState::Running {
        state_name.to_owned()
    } else {
        format!("{state_name} ({reason})")
    };
    let mut vm = Vm { name: id.id.clone(), state, is_off, state_text, ..Vm::default() };
    let mut nics: Vec<&Value> = items(&instance["NetworkInterfaces"]).iter().collect();
    nics.sort_by_key(|nic| nic["Attachment"]["DeviceIndex"].as_u64());
    vm.private = nics.iter().copied().flat_map(private_addresses).collect();
    vm.public = parsed(nics.iter().map(|nic| &nic["Association"]["PublicIp"]));
    if state != VmState::Running {
        return Ok(vm);
    }
    let rule_sets =
        nics.iter().take(4).map(async |nic| <[_; 2]>::from(futures::join!(ec2.security_groups(nic), ec2.acl(nic))));
    let key = async {
        let name = instance["KeyName"].as_str()?;
        let pairs =
            ec2.shared(&["describe-key-pairs", "--include-public-key", &format!("--key-names={name}")]).await.ok()?;
        Some((name.to_owned(), pairs["KeyPairs"][0]["PublicKey"].as_str()?.to_owned()))
    };
    let networks = ec2.filtered("describe-vpcs", "vpc-id", text(&instance["VpcId"]), "Vpcs");
    let (rule_sets, key, networks) = futures::join!(join_all(rule_sets), key, networks);
    for rule_set in rule_sets.into_iter().flatten() {
        let rule_set = or_gap(&mut vm, RULES, rule_set);
        vm.rule_sets.extend(rule_set);
    }
    let networks = or_gap(&mut vm, "the VPC", networks).unwrap_or_default();
    vm.networks =
        parsed(networks.iter().flat_map(|vpc| items(&vpc["CidrBlockAssociationSet"])).map(|block| &block["CidrBlock"]));
    vm.keys.extend(key);
    Ok(vm)
}

/// Only Nitro instances give the latest; the others give what was there at their last change of state.
async fn console(cli: &Cli, id: &VmId) -> Fact<String> {
    let ec2 = Ec2 { cli, id };
    let words = ["get-console-output", "--instance-id", &id.id, "--latest"];
    let found = match ec2.call(&words).await {
        Err(error) if error.kind == ErrorKind::Unsupported => ec2.call(&words[..3]).await,
        other => other,
    };
    Ok(text(&found?["Output"]).to_owned())
}
