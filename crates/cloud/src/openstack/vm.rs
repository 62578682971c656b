//! One server, as a diagnosis needs it.

use std::net::IpAddr;

use futures::future::{join_all, try_join_all};
use joinctl_model::facts::Fact;
use joinctl_model::facts::cloud::{DeadEnd, RULES, Vm, VmId, VmState, usual_user};
use serde_json::{Value, json};

use super::client::{Client, Service};
use super::groups::fixed;
use crate::error::{CloudError, ErrorKind};
use crate::json::{items, or_gap, parsed, text};
use crate::transport::escaped;

const CONSOLE_LINES: u32 = 20_000;
const MAX_PORTS: usize = 4;

/// The state, and whether the server is off with no memory kept.
pub fn state_of(server: &Value) -> (VmState, bool) {
    let status = text(&server["status"]);
    let is_powered = server["OS-EXT-STS:power_state"] == 1;
    let state = match status {
        "ACTIVE" => VmState::Running,
        "BUILD" | "REBOOT" | "HARD_REBOOT" | "REBUILD" => VmState::Starting,
        "SHUTOFF" | "PAUSED" | "SUSPENDED" | "SHELVED" | "SHELVED_OFFLOADED" => VmState::Stopped,
        // After a failed migration, the guest runs on.
        "ERROR" if !is_powered => VmState::Failed,
        "DELETED" | "SOFT_DELETED" => VmState::Absent,
        _ => VmState::Other,
    };
    let is_down = matches!(status, "SHUTOFF" | "SHELVED" | "SHELVED_OFFLOADED" | "DELETED" | "SOFT_DELETED");
    // A task, such as powering on, runs under the old status.
    (state, is_down && !is_powered && server["OS-EXT-STS:task_state"].is_null())
}

/// `kind` is `fixed` or `floating`.
pub fn addresses(server: &Value, kind: &str) -> Vec<IpAddr> {
    let all = server["addresses"].as_object().into_iter().flatten().flat_map(|(_, network)| items(network));
    parsed(all.filter(|one| one["OS-EXT-IPS:type"].as_str().unwrap_or("fixed") == kind).map(|one| &one["addr"]))
}

/// The user that an image gives the key to, and what says so.
pub fn user_of(image: &Value) -> Option<(String, String)> {
    let name = text(&image["name"]);
    let declared = image["os_admin_user"].as_str().map(|user| (user, format!("the image {name} says so")));
    let usual = || usual_user(&format!("{} {name}", text(&image["os_distro"])));
    let (user, source) = declared.or_else(|| Some((usual()?, format!("that is usual for an image like {name}"))))?;
    Some((user.to_owned(), source))
}

impl Client {
    pub async fn server(&self, id: &str) -> Result<Value, CloudError> {
        let found = self.get(Service::Compute, &format!("servers/{}", escaped(id))).await?;
        Ok(found.get("server").cloned().ok_or_else(|| "Nova's answer has no server in it".to_owned())?)
    }

    /// Nova's filter is a regular expression, in its database's dialect.
    pub async fn servers_named(&self, name: &str) -> Result<Vec<Value>, CloudError> {
        let pattern: String = name.chars().map(|c| if c.is_alphanumeric() || c == '-' { c } else { '.' }).collect();
        let mut servers = self.list(Service::Compute, "servers/detail", &[("name", &format!("^{pattern}$"))]).await?;
        servers.retain(|server| server["name"] == name);
        Ok(servers)
    }

    async fn server_id(&self, id: &VmId) -> Result<String, CloudError> {
        if id.is_unique() {
            return Ok(id.id.clone());
        }
        match &self.servers_named(&id.id).await?[..] {
            [only] => Ok(text(&only["id"]).to_owned()),
            [] => Err(CloudError::new(ErrorKind::NotFound, format!("Nova lists no server called {}", id.id))),
            several => Err(format!("{} servers are called {}; name one by its ID", several.len(), id.id).into()),
        }
    }

    pub async fn vm(&self, id: &VmId) -> Result<Vm, CloudError> {
        let server = self.server(&self.server_id(id).await?).await?;
        let (state, is_off) = state_of(&server);
        let host_status = server["host_status"].as_str().filter(|status| ["DOWN", "UNKNOWN"].contains(status));
        let host_status = host_status.or(server["status"].as_str().filter(|status| *status == "UNKNOWN"));
        let mut vm = Vm {
            name: text(&server["name"]).to_owned(),
            state,
            is_off,
            state_text: text(&server["status"]).to_owned(),
            fault: server["fault"]["message"].as_str().map(|message| format!("Nova's fault: {message}")),
            host_fault: host_status.map(|status| format!("Nova gives its hypervisor the status {status}")),
            private: addresses(&server, "fixed"),
            public: addresses(&server, "floating"),
            ..Vm::default()
        };
        if state != VmState::Running {
            return Ok(vm);
        }
        // A key pair is its owner's alone to read.
        let key = async {
            let name = server["key_name"].as_str()?;
            let pair = self.show(Service::Compute, "os-keypairs", name).await;
            Some(pair.map(|pair| (name.to_owned(), text(&pair["public_key"]).to_owned())).map_err(String::from))
        };
        let user = async { user_of(&self.show(Service::Image, "images", server["image"]["id"].as_str()?).await.ok()?) };
        let (key, user, ()) = futures::join!(key, user, self.read_network(&server, &mut vm));
        let key = key.and_then(|key| or_gap(&mut vm, "the key pair", key));
        Ok(Vm { keys: key.into_iter().collect(), user, ..vm })
    }

    async fn read_network(&self, server: &Value, vm: &mut Vm) {
        let ports = self.ports("device_id", text(&server["id"])).await.map_err(String::from);
        let Some(mut ports) = or_gap(vm, RULES, ports) else { return };
        ports.truncate(MAX_PORTS);
        let public = if ports.len() == 1 { vm.public.clone() } else { Vec::new() };
        let mut rule_sets = Vec::new();
        let mut subnets = Vec::new();
        for port in &ports {
            if port["port_security_enabled"] != false {
                let addresses = [fixed(port), public.clone()].concat();
                rule_sets.push(self.security_groups(items(&port["security_groups"]), addresses));
            }
            for address in items(&port["fixed_ips"]) {
                subnets.push(self.show(Service::Network, "subnets", text(&address["subnet_id"])));
            }
        }
        let dead_end = async {
            match &ports[..] {
                [only] if public.is_empty() => {
                    let subnet = text(&only["fixed_ips"][0]["subnet_id"]);
                    self.dead_end(text(&only["network_id"]), subnet, text(&only["project_id"])).await
                }
                _ => Ok(None),
            }
        };
        let (rule_sets, subnets, dead_end) = futures::join!(join_all(rule_sets), try_join_all(subnets), dead_end);
        vm.rule_sets = rule_sets.into_iter().filter_map(|rule_set| or_gap(vm, RULES, rule_set)).collect();
        let subnets = or_gap(vm, "the subnet", subnets.map_err(String::from)).unwrap_or_default();
        vm.networks = parsed(subnets.iter().map(|subnet| &subnet["cidr"]));
        vm.dead_end = or_gap(vm, "the router", dead_end).flatten();
    }

    /// On a network of another project's, a router would not be listed.
    pub async fn dead_end(&self, network: &str, subnet: &str, project: &str) -> Fact<Option<DeadEnd>> {
        let (network, ports) =
            futures::try_join!(self.show(Service::Network, "networks", network), self.ports("network_id", network))?;
        if network["router:external"] == true || network["shared"] == true || network["project_id"] != project {
            return Ok(None);
        }
        let is_routers = |port: &&Value| {
            text(&port["device_owner"]).contains("router_")
                && items(&port["fixed_ips"]).iter().any(|one| one["subnet_id"] == subnet)
        };
        let Some(routers) = ports.iter().find(is_routers) else {
            return Ok(Some(DeadEnd { subnet: subnet.to_owned(), router: None }));
        };
        let router = self.show(Service::Network, "routers", text(&routers["device_id"])).await?;
        let dead_end = DeadEnd { subnet: subnet.to_owned(), router: Some(text(&router["id"]).to_owned()) };
        Ok(router["external_gateway_info"].is_null().then_some(dead_end))
    }

    pub async fn console(&self, id: &VmId) -> Result<String, CloudError> {
        let path = format!("servers/{}/action", escaped(&self.server_id(id).await?));
        match self.post(Service::Compute, &path, json!({"os-getConsoleOutput": {"length": CONSOLE_LINES}})).await {
            Ok(log) => Ok(text(&log["output"]).to_owned()),
            Err(error) if error.kind == ErrorKind::Conflict => {
                Err(CloudError::new(error.kind, "the server is on no hypervisor, so it has none"))
            }
            Err(error) => Err(error),
        }
    }

    pub async fn vm_at(&self, near: &VmId, address: IpAddr) -> Result<Option<VmId>, CloudError> {
        let own = self.ports("device_id", &self.server_id(near).await?).await?;
        let ports = self.ports("fixed_ips", &format!("ip_address={address}")).await?;
        let found = ports.iter().find(|port| {
            fixed(port).contains(&address)
                && text(&port["device_owner"]).starts_with("compute:")
                && own.iter().any(|own| own["network_id"] == port["network_id"])
        });
        let found = found.and_then(|port| text(&port["device_id"]).parse::<VmId>().ok());
        Ok(found.map(|id| VmId { region: near.region.clone(), ..id }))
    }
}
