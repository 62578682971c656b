//! The command that lets one connection, and nothing else, through a rule set.

use ipnet::IpNet;
use joinctl_model::facts::cloud::{RuleSet, RuleSetKind, SecurityRule, VmId, azure_part};
use joinctl_model::shell::quote;

use super::rules::{Connection, Remote};

/// `None` when there is no group to add to, or no priority is free ahead of the rule that denies.
pub(super) fn command(
    vm: &VmId,
    rule_set: &RuleSet,
    connection: &Connection,
    denial: Option<&SecurityRule>,
) -> Option<String> {
    let remote = match connection.remote {
        Remote::At(address) => IpNet::from(address).to_string(),
        Remote::Outside => "YOUR-PUBLIC-ADDRESS/32".to_owned(),
        Remote::Unknown => "ITS-ADDRESS/32".to_owned(),
    };
    let id = quote(&rule_set.id);
    let protocol = connection.protocol_name();
    let is_v4 = connection.local.is_ipv4();
    let ports = connection.ports.as_ref().map(|ports| (*ports.start(), *ports.end()));
    let with_ports = |words: fn(u16, u16) -> String| ports.map(|(first, last)| words(first, last)).unwrap_or_default();
    let way = if connection.is_inbound { "ingress" } else { "egress" };
    let region = vm.region_flag();
    let free_priority = |lowest: u32, highest: u32| {
        let ceiling = denial.and_then(|rule| rule.priority).unwrap_or(u32::MAX).min(highest + 1);
        let is_taken = |number| {
            rule_set.rules.iter().any(|rule| rule.is_inbound == connection.is_inbound && rule.priority == Some(number))
        };
        (lowest..ceiling).rev().find(|number| !is_taken(*number))
    };
    Some(match rule_set.kind {
        RuleSetKind::AzureGroup if rule_set.id.is_empty() => return None,
        RuleSetKind::AzureGroup => {
            let (port, _) = ports?;
            let priority = free_priority(100, 4096)?;
            let (direction, side) =
                if connection.is_inbound { ("Inbound", "source") } else { ("Outbound", "destination") };
            let [subscription, group, name] = ["subscriptions", "resourceGroups", "networkSecurityGroups"]
                .map(|word| quote(azure_part(&rule_set.id, word)));
            format!(
                "az network nsg rule create --subscription {subscription} --resource-group {group} --nsg-name {name} \
                 --name allow-{protocol}-{port}-{way}-{priority} --priority {priority} --direction {direction} --access Allow \
                 --protocol {} --{side}-address-prefixes {remote} --destination-port-ranges {port}",
                if connection.protocol == 6 { "Tcp" } else { "Udp" }
            )
        }
        RuleSetKind::Ec2Groups => format!(
            "aws ec2 authorize-security-group-{way}{region} --group-id {id} --ip-permissions 'IpProtocol={protocol}{},{}={remote}}}]'",
            with_ports(|first, last| format!(",FromPort={first},ToPort={last}")),
            if is_v4 { "IpRanges=[{CidrIp" } else { "Ipv6Ranges=[{CidrIpv6" }
        ),
        RuleSetKind::Ec2Acl => format!(
            "aws ec2 create-network-acl-entry{region} --network-acl-id {id} --{way} --rule-number {} --rule-action allow \
             --protocol {}{} --{}cidr-block {remote}",
            free_priority(1, 32766)?,
            connection.protocol,
            with_ports(|first, last| format!(" --port-range From={first},To={last}")),
            if is_v4 { "" } else { "ipv6-" }
        ),
        RuleSetKind::NeutronGroups => format!(
            "openstack{region} security group rule create --{way} --ethertype {} --protocol {protocol}{} --remote-ip {remote} {id}",
            if is_v4 { "IPv4" } else { "IPv6" },
            with_ports(|first, _| format!(" --dst-port {first}"))
        ),
    })
}
