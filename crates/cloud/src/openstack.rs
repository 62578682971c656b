//! Nova, Neutron and Glance, through `openstack`, which pages by itself.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use ipnet::IpNet;
use joinctl_model::facts::Fact;
use joinctl_model::facts::cloud::{
    DeadEnd, RULES, RulePeer, RuleSet, RuleSetKind, SecurityRule, Vm, VmId, VmState, usual_user,
};
use joinctl_model::formats::version::Version;
use serde_json::Value;

use crate::Provider;
use crate::cli::Cli;
use crate::error::{CloudError, ErrorKind};
use crate::json::{items, or_gap, parsed, protocol, text};

pub struct OpenStack(Cli);

impl OpenStack {
    pub fn new() -> Self {
        Self(Cli::new("openstack", &[]))
    }
}

#[async_trait]
impl Provider for OpenStack {
    async fn vm(&self, id: &VmId) -> Result<Vm, CloudError> {
        vm(&self.0, id).await
    }

    async fn console(&self, id: &VmId, _limit: usize) -> Result<String, CloudError> {
        Ok(console(&self.0, id).await?)
    }
}

const CONSOLE_LINES: &str = "--lines=20000";
/// Before this release, the client takes `port list --security-group` and lists every port.
const FILTERS_BY_GROUP: Version = Version::new(6, 4, 0);

struct Client<'a> {
    cli: &'a Cli,
    region: Option<String>,
}

impl<'a> Client<'a> {
    fn new(cli: &'a Cli, id: &VmId) -> Self {
        Self { cli, region: id.region.as_ref().map(|region| format!("--os-region-name={region}")) }
    }

    fn words<'b>(&'b self, command: &'b str, rest: &[&'b str]) -> Vec<&'b str> {
        self.region.as_deref().into_iter().chain(command.split(' ')).chain(rest.iter().copied()).collect()
    }

    async fn show(&self, kind: &str, id: &str) -> Fact<Value> {
        self.cli.shared_json(&self.words(kind, &["show", "--format=json", "--", id])).await
    }

    async fn ports(&self, filter: &str, id: &str) -> Fact<Vec<Value>> {
        let filter = format!("--{filter}={id}");
        Ok(items(&self.cli.shared_json(&self.words("port list --long --format=json", &[&filter])).await?).to_vec())
    }

    /// A name is looked up in Nova's list, which leaves out the fault of a server that was never scheduled.
    async fn server(&self, id: &str) -> Result<Value, CloudError> {
        let show = async |id: &str| self.cli.json(&self.words("server show --format=json --", &[id])).await;
        let server = show(id).await?;
        if server["status"] == "ERROR" && server["fault"].is_null() && server["id"] != id {
            return Ok(show(text(&server["id"])).await.unwrap_or(server));
        }
        Ok(server)
    }

    /// From 5.5 to 7.2 the client leaves the column of groups empty, so there only its filter can be relied on.
    async fn members(&self, group: &str) -> Fact<Vec<Value>> {
        let mut ports = self.ports("security-group", group).await?;
        if ports.iter().all(|port| port["Security Groups"].is_array()) {
            ports.retain(|port| items(&port["Security Groups"]).iter().any(|id| id == group));
            return Ok(ports);
        }
        let version = Version::find_in(&self.cli.shared_text(&["--version"]).await?);
        match version.is_some_and(|version| version >= FILTERS_BY_GROUP) {
            true => Ok(ports),
            false => Err(format!("openstack lists them only from release {FILTERS_BY_GROUP}")),
        }
    }

    async fn security_groups(&self, port: &Value, addresses: Vec<IpAddr>) -> Fact<RuleSet> {
        let groups =
            try_join_all(items(&port["security_group_ids"]).iter().map(|id| self.show("security group", text(id))))
                .await?;
        let listed: Vec<_> =
            groups.iter().flat_map(|group| items(&group["rules"]).iter().map(move |rule| (group, rule))).collect();
        let named: BTreeSet<&str> = listed.iter().filter_map(|(_, rule)| rule["remote_group_id"].as_str()).collect();
        let members = join_all(named.into_iter().map(async |id| (id, self.members(id).await)));
        let members: BTreeMap<_, _> = members.await.into_iter().collect();
        let rules = listed.into_iter().map(|(group, rule)| {
            let any_address = if rule["ethertype"] == "IPv6" { "::/0" } else { "0.0.0.0/0" };
            let prefix = rule["remote_ip_prefix"].as_str().unwrap_or(any_address);
            let range = prefix.parse().or_else(|_| prefix.parse::<IpAddr>().map(IpNet::from));
            let (peer_name, remote) = match members.get(text(&rule["remote_group_id"])) {
                Some(Ok(ports)) => {
                    let addresses = ports.iter().flat_map(|port| fixed(&port["Fixed IP Addresses"]));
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

    /// On a network of another project's, a router would not be listed.
    async fn dead_end(&self, port: &Value) -> Fact<Option<DeadEnd>> {
        let id = text(&port["network_id"]);
        let subnet = text(&port["fixed_ips"][0]["subnet_id"]);
        let (network, ports) = futures::try_join!(self.show("network", id), self.ports("network", id))?;
        let is_provided =
            network["router:external"] == true || network["router:external"] == "External" || network["shared"] == true;
        if is_provided || network["project_id"] != port["project_id"] {
            return Ok(None);
        }
        let is_routers = |other: &&Value| {
            text(&other["Device Owner"]).contains("router_")
                && items(&other["Fixed IP Addresses"]).iter().any(|one| one["subnet_id"] == subnet)
        };
        let Some(routers) = ports.iter().find(is_routers) else {
            return Ok(Some(DeadEnd { subnet: subnet.to_owned(), router: None }));
        };
        let router = self.show("router", text(&self.show("port", text(&routers["ID"])).await?["device_id"])).await?;
        let dead_end = DeadEnd { subnet: subnet.to_owned(), router: Some(text(&router["id"]).to_owned()) };
        Ok(router["external_gateway_info"].is_null().then_some(dead_end))
    }

    async fn read_network(&self, server: &Value, vm: &mut Vm) {
        let ports = async {
            let listed = self.ports("device-id", text(&server["id"])).await?;
            try_join_all(listed.iter().take(4).map(|port| self.show("port", text(&port["ID"])))).await
        };
        let Some(ports) = or_gap(vm, RULES, ports.await) else { return };
        // The server's list does not say which of its addresses float.
        let all = std::mem::replace(&mut vm.private, ports.iter().flat_map(|port| fixed(&port["fixed_ips"])).collect());
        vm.public = all.into_iter().filter(|address| !vm.private.contains(address)).collect();
        let public = if ports.len() == 1 { vm.public.clone() } else { Vec::new() };
        let secured = ports.iter().filter(|port| port["port_security_enabled"] != false);
        let rule_sets =
            secured.map(|port| self.security_groups(port, [fixed(&port["fixed_ips"]), public.clone()].concat()));
        let subnets = ports
            .iter()
            .flat_map(|port| items(&port["fixed_ips"]))
            .map(|one| self.show("subnet", text(&one["subnet_id"])));
        let dead_end = async {
            match &ports[..] {
                [only] if public.is_empty() => self.dead_end(only).await,
                _ => Ok(None),
            }
        };
        let (rule_sets, subnets, dead_end) = futures::join!(join_all(rule_sets), try_join_all(subnets), dead_end);
        vm.rule_sets = rule_sets.into_iter().filter_map(|rule_set| or_gap(vm, RULES, rule_set)).collect();
        vm.networks = parsed(or_gap(vm, "the subnet", subnets).iter().flatten().map(|subnet| &subnet["cidr"]));
        vm.dead_end = or_gap(vm, "the router", dead_end).flatten();
    }

    /// The server shows its image as `name (id)`.
    async fn user(&self, server: &Value) -> Option<(String, String)> {
        let (name, id) =
            text(&server["image"]).strip_suffix(')')?.rsplit_once(" (").filter(|(name, _)| *name != "N/A")?;
        let image = self.show("image", id).await.unwrap_or_default();
        let declared =
            image["properties"]["os_admin_user"].as_str().map(|user| (user, format!("the image {name} says so")));
        let usual = || usual_user(&format!("{} {name}", text(&image["properties"]["os_distro"])));
        let (user, source) =
            declared.or_else(|| Some((usual()?, format!("that is usual for an image like {name}"))))?;
        Some((user.to_owned(), source))
    }
}

fn fixed(list: &Value) -> Vec<IpAddr> {
    parsed(items(list).iter().map(|one| &one["ip_address"]))
}

/// By network. Older clients print them as one text: `net=10.0.0.4, 203.0.113.4; other=10.1.0.4`.
fn addresses(server: &Value) -> Vec<IpAddr> {
    match &server["addresses"] {
        Value::Object(networks) => parsed(networks.values().flat_map(items).map(|one| one.get("addr").unwrap_or(one))),
        other => {
            let lists = text(other).split(';').filter_map(|network| Some(network.rsplit_once('=')?.1));
            lists.flat_map(|list| list.split(',')).filter_map(|address| address.trim().parse().ok()).collect()
        }
    }
}

async fn vm(cli: &Cli, id: &VmId) -> Result<Vm, CloudError> {
    let cloud = Client::new(cli, id);
    let server = cloud.server(&id.id).await?;
    let server_status = text(&server["status"]).to_owned();
    let power = &server["OS-EXT-STS:power_state"];
    let is_powered = power == 1 || power == "Running";
    let state = match server_status.as_str() {
        "ACTIVE" => VmState::Running,
        "BUILD" | "REBOOT" | "HARD_REBOOT" | "REBUILD" => VmState::Starting,
        "SHUTOFF" | "PAUSED" | "SUSPENDED" | "SHELVED" | "SHELVED_OFFLOADED" => VmState::Stopped,
        // After a failed migration, the guest runs on.
        "ERROR" if !is_powered => VmState::Failed,
        "DELETED" | "SOFT_DELETED" => VmState::Absent,
        _ => VmState::Other,
    };
    let is_down =
        matches!(server_status.as_str(), "SHUTOFF" | "SHELVED" | "SHELVED_OFFLOADED" | "DELETED" | "SOFT_DELETED");
    let mut vm = Vm {
        // A task, such as powering on, runs under the old status.
        is_off: is_down && !is_powered && server["OS-EXT-STS:task_state"].is_null(),
        name: text(&server["name"]).to_owned(),
        state,
        state_text: server_status,
        fault: server["fault"]["message"].as_str().map(|message| format!("Nova's fault: {message}")),
        private: addresses(&server),
        ..Vm::default()
    };
    if state != VmState::Running {
        return Ok(vm);
    }
    // A key pair is its owner's alone to read.
    let key = async {
        let name = server["key_name"].as_str()?;
        Some(
            cli.shared_text(&cloud.words("keypair show --public-key --", &[name]))
                .await
                .map(|key| (name.to_owned(), key)),
        )
    };
    let (key, user, ()) = futures::join!(key, cloud.user(&server), cloud.read_network(&server, &mut vm));
    let key = key.and_then(|key| or_gap(&mut vm, "the key pair", key));
    Ok(Vm { keys: key.into_iter().collect(), user, ..vm })
}

async fn console(cli: &Cli, id: &VmId) -> Fact<String> {
    let log = cli.text(&Client::new(cli, id).words("console log show", &[CONSOLE_LINES, "--", &id.id])).await;
    log.map_err(|error| match error.kind {
        ErrorKind::Conflict => "the server is on no hypervisor, so it has none".to_owned(),
        _ => error.message,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    #[test]
    fn a_floating_address_is_read_as_each_client_prints_it() {
        for printed in [
            json!({"a=b": ["10.0.0.4", "203.0.113.4"], "v6": ["2001:db8::4"]}),
            json!({"a=b": [{"addr": "10.0.0.4"}, {"addr": "203.0.113.4"}], "v6": [{"addr": "2001:db8::4"}]}),
            json!("a=b=10.0.0.4, 203.0.113.4; v6=2001:db8::4"),
        ] {
            let found = super::addresses(&json!({"addresses": printed}));
            assert_eq!(format!("{found:?}"), "[10.0.0.4, 203.0.113.4, 2001:db8::4]");
        }
    }
}
