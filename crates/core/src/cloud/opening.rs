//! The command that lets one connection, and nothing else, through a guard.

use ipnet::IpNet;

use super::{Passage, Remote, azure_part};
use crate::facts::cloud::{Guard, GuardKind, Rule, VmId};
use crate::shell::quote;

/// `None` when there is no group to add to, or no priority is free ahead of the rule that denies.
pub(super) fn command(vm: &VmId, guard: &Guard, passage: &Passage, denial: Option<&Rule>) -> Option<String> {
    let remote = match passage.remote {
        Remote::At(address) => IpNet::from(address).to_string(),
        Remote::Outside => "YOUR-PUBLIC-ADDRESS/32".to_owned(),
        Remote::Unknown => "ITS-ADDRESS/32".to_owned(),
    };
    let (id, protocol, is_v4) = (quote(&guard.id), passage.protocol_name(), passage.local.is_ipv4());
    let ports = passage.ports.as_ref().map(|ports| (*ports.start(), *ports.end()));
    let with_ports = |words: fn(u16, u16) -> String| ports.map(|(first, last)| words(first, last)).unwrap_or_default();
    let way = if passage.is_inbound { "ingress" } else { "egress" };
    let region = vm.region_flag();
    let free_priority = |lowest: u32, highest: u32| {
        let ceiling = denial.and_then(|rule| rule.priority).unwrap_or(u32::MAX).min(highest + 1);
        let is_taken = |number| {
            guard.rules.iter().any(|rule| rule.is_inbound == passage.is_inbound && rule.priority == Some(number))
        };
        (lowest..ceiling).rev().find(|number| !is_taken(*number))
    };
    Some(match guard.kind {
        GuardKind::AzureGroup if guard.id.is_empty() => return None,
        GuardKind::AzureGroup => {
            let ((port, _), priority) = (ports?, free_priority(100, 4096)?);
            let (direction, side) =
                if passage.is_inbound { ("Inbound", "source") } else { ("Outbound", "destination") };
            let [subscription, group, name] = ["subscriptions", "resourceGroups", "networkSecurityGroups"]
                .map(|word| quote(azure_part(&guard.id, word)));
            format!(
                "az network nsg rule create --subscription {subscription} --resource-group {group} --nsg-name {name} \
                 --name allow-{protocol}-{port}-{way}-{priority} --priority {priority} --direction {direction} --access Allow \
                 --protocol {} --{side}-address-prefixes {remote} --destination-port-ranges {port}",
                if passage.protocol == 6 { "Tcp" } else { "Udp" }
            )
        }
        GuardKind::Ec2Groups => format!(
            "aws ec2 authorize-security-group-{way}{region} --group-id {id} --ip-permissions 'IpProtocol={protocol}{},{}={remote}}}]'",
            with_ports(|first, last| format!(",FromPort={first},ToPort={last}")),
            if is_v4 { "IpRanges=[{CidrIp" } else { "Ipv6Ranges=[{CidrIpv6" }
        ),
        GuardKind::Ec2Acl => format!(
            "aws ec2 create-network-acl-entry{region} --network-acl-id {id} --{way} --rule-number {} --rule-action allow \
             --protocol {}{} --{}cidr-block {remote}",
            free_priority(1, 32766)?,
            passage.protocol,
            with_ports(|first, last| format!(" --port-range From={first},To={last}")),
            if is_v4 { "" } else { "ipv6-" }
        ),
        GuardKind::NeutronGroups => format!(
            "openstack{region} security group rule create --{way} --ethertype {} --protocol {protocol}{} --remote-ip {remote} {id}",
            if is_v4 { "IPv4" } else { "IPv6" },
            with_ports(|first, _| format!(" --dst-port {first}"))
        ),
    })
}
