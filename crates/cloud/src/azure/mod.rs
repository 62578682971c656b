//! Azure, through `az rest`: Resource Manager's own answers keep their shape from one `az` to the next.

mod bastion;
mod login;
mod rules;

use std::time::Duration;

use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use ipnet::IpNet;
use joinctl_model::facts::Fact;
use joinctl_model::facts::cloud::{PUBLIC_ADDRESS, RULES, Vm, VmId, VmState};
use joinctl_model::shell::words;
use serde_json::Value;

pub use self::bastion::BastionTunnel;
pub use self::login::ServicePrincipal;
use self::login::own_folder;
use self::rules::{Network, closed_by_default, rule_set};
use crate::Provider;
use crate::cli::Cli;
use crate::error::{CloudError, ErrorKind};
use crate::json::{items, or_gap, parsed, text};
use crate::shared_calls::SharedCalls;

const COMPUTE: &str = "api-version=2024-03-01";
const NETWORK: &str = "api-version=2023-11-01";
/// A scale set's interfaces are served by Compute, in this version only.
const SCALE_SET_NETWORK: &str = "api-version=2018-10-01";
const MAX_PAGES: usize = 50;

pub struct Azure {
    cli: Cli,
    principal: Option<ServicePrincipal>,
    login: SharedCalls,
}

impl Azure {
    pub(crate) fn new(principal: Option<ServicePrincipal>) -> Self {
        let quiet = [
            ("AZURE_EXTENSION_USE_DYNAMIC_INSTALL", "no"),
            ("AZURE_CORE_NO_COLOR", "true"),
            ("AZURE_CORE_COLLECT_TELEMETRY", "false"),
        ];
        let mut cli = Cli::new("az", &quiet);
        if let Some(principal) = &principal {
            let extensions =
                std::env::var_os("AZURE_EXTENSION_DIR").unwrap_or(own_folder().join("cliextensions").into());
            cli.environment
                .extend([("AZURE_CONFIG_DIR", principal.folder.clone().into()), ("AZURE_EXTENSION_DIR", extensions)]);
        }
        Self { cli, principal, login: SharedCalls::new(Duration::MAX) }
    }

    /// `path` has no host, so that the token goes only to the Resource Manager of the user's cloud.
    async fn request<'a>(&self, method: &'a str, path: &'a str) -> Fact<[&'a str; 7]> {
        if let Some(principal) = &self.principal {
            self.login.get(&[], principal.log_in(&self.cli)).await?;
        }
        if !path.to_lowercase().starts_with("/subscriptions/") || path.contains("://") {
            return Err(format!("{path:?} is not a resource ID"));
        }
        Ok(["rest", "--method", method, "--url", path, "--output", "json"])
    }

    async fn call(&self, method: &str, path: &str) -> Result<Value, CloudError> {
        self.cli.json(&self.request(method, path).await?).await
    }

    async fn shared(&self, path: &str) -> Fact<Value> {
        self.cli.shared_json(&self.request("get", path).await?).await
    }

    pub(super) async fn network(&self, id: &str) -> Fact<Value> {
        let version = if id.to_lowercase().contains("/virtualmachinescalesets/") { SCALE_SET_NETWORK } else { NETWORK };
        self.shared(&format!("{id}?{version}")).await
    }

    pub(super) async fn list(&self, path: &str) -> Fact<Vec<Value>> {
        let mut found = Vec::new();
        let mut next = path.to_owned();
        for _ in 0..MAX_PAGES {
            let page = self.shared(&next).await?;
            found.extend_from_slice(items(&page["value"]));
            let Ok(link) = url::Url::parse(text(&page["nextLink"])) else { return Ok(found) };
            link[url::Position::BeforePath..].clone_into(&mut next);
        }
        Err(format!("the list has more than {MAX_PAGES} pages"))
    }

    async fn machine(&self, id: &VmId) -> Result<Value, CloudError> {
        self.call("get", &format!("{}?{COMPUTE}&$expand=instanceView", id.id)).await
    }

    async fn read_vm(&self, id: &VmId) -> Result<Vm, CloudError> {
        let machine = self.machine(id).await?;
        let properties = &machine["properties"];
        let name = text(&machine["name"]).to_owned();
        let statuses = items(&properties["instanceView"]["statuses"]);
        let profile = &properties["osProfile"];
        let codes: Vec<&str> = statuses.iter().map(|status| text(&status["code"])).collect();
        let power = codes.iter().find_map(|code| code.strip_prefix("PowerState/"));
        let error = statuses.iter().find(|status| text(&status["code"]).starts_with("ProvisioningState/failed"));
        let state = match power {
            Some("running") => VmState::Running,
            Some("starting") => VmState::Starting,
            // A VM that was stopped on purpose may also have an update that failed.
            Some("stopped" | "deallocated")
                if !codes.iter().any(|code| code.contains("Allocation") || code.contains("OSProvisioning")) =>
            {
                VmState::Stopped
            }
            _ if error.is_some() || properties["provisioningState"] == "Failed" => VmState::Failed,
            _ if properties["provisioningState"] == "Creating" => VmState::Starting,
            Some("stopped" | "stopping" | "deallocated" | "deallocating") => VmState::Stopped,
            _ => VmState::Other,
        };
        let keys = items(&profile["linuxConfiguration"]["ssh"]["publicKeys"]).iter();
        let is_changing =
            codes.iter().any(|code| ["ProvisioningState/updating", "ProvisioningState/creating"].contains(code));
        let is_hibernated = codes.contains(&"HibernationState/Hibernated");
        let mut vm = Vm {
            state,
            is_off: matches!(power, Some("stopped" | "deallocated")) && !is_changing && !is_hibernated,
            state_text: if codes.is_empty() {
                text(&properties["provisioningState"]).to_owned()
            } else {
                codes.join(", ")
            },
            fault: error.and_then(|status| status["message"].as_str()).map(str::to_owned),
            keys: keys.map(|key| ("its osProfile".to_owned(), text(&key["keyData"]).to_owned())).collect(),
            user: profile["adminUsername"]
                .as_str()
                .map(|user| (user.to_owned(), "that is its adminUsername".to_owned())),
            name,
            ..Vm::default()
        };
        let mut nics: Vec<&Value> = items(&properties["networkProfile"]["networkInterfaces"]).iter().take(8).collect();
        nics.sort_by_key(|nic| nic["properties"]["primary"] != true);
        for nic in join_all(nics.iter().map(|nic| self.network(text(&nic["id"])))).await {
            if let Some(nic) = or_gap(&mut vm, RULES, nic) {
                self.read_nic(&nic["properties"], &mut vm).await;
            }
        }
        Ok(vm)
    }

    async fn read_nic(&self, nic: &Value, vm: &mut Vm) {
        let settings: Vec<&Value> = items(&nic["ipConfigurations"]).iter().map(|one| &one["properties"]).collect();
        let subnet_id = settings.first().map_or("", |first| text(&first["subnet"]["id"]));
        let network_id = subnet_id.rsplitn(3, '/').last().unwrap_or_default();
        let public_ips =
            settings.iter().filter_map(|one| one["publicIPAddress"]["id"].as_str()).map(|id| self.network(id));
        let linked = async |link: &Value| match link["id"].as_str() {
            Some(id) => Some(self.network(id).await),
            None => None,
        };
        let of_subnet = async {
            let network = self.network(network_id).await?;
            let is_own = |subnet: &&Value| text(&subnet["id"]).eq_ignore_ascii_case(subnet_id);
            let subnet =
                items(&network["properties"]["subnets"]).iter().find(is_own).ok_or("its subnet is not listed")?;
            let subnet = subnet["properties"].clone();
            let (group, routes) =
                futures::join!(linked(&subnet["networkSecurityGroup"]), linked(&subnet["routeTable"]));
            Ok((group, routes, network))
        };
        let (public_ips, of_nic, of_subnet) =
            futures::join!(try_join_all(public_ips), linked(&nic["networkSecurityGroup"]), of_subnet);
        let private = parsed(settings.iter().map(|one| &one["privateIPAddress"]));
        let public_ips = or_gap(vm, PUBLIC_ADDRESS, public_ips).unwrap_or_default();
        let public = parsed(public_ips.iter().map(|one| &one["properties"]["ipAddress"]));
        let addresses = [&private[..], &public].concat();
        vm.private.extend(private);
        vm.public.extend(public);
        let (of_subnet, routes, network) = match or_gap(vm, RULES, of_subnet) {
            Some((group, routes, network)) => (group, routes, Some(network)),
            None => (None, None, None),
        };
        if network.is_some() && of_subnet.is_none() && of_nic.is_none() {
            let standard = public_ips.iter().filter(|one| text(&one["sku"]["name"]).starts_with("Standard"));
            vm.rule_sets.push(closed_by_default(parsed(standard.map(|one| &one["properties"]["ipAddress"]))));
        }
        let memberships = settings.iter().flat_map(|one| items(&one["applicationSecurityGroups"]));
        let network = Network::new(
            network.as_ref(),
            routes,
            memberships.map(|group| text(&group["id"]).to_lowercase()).collect(),
        );
        vm.networks.extend::<&[IpNet]>(&network.ranges);
        for (holder, group) in [("subnet", of_subnet), ("interface", of_nic)] {
            let group = group.and_then(|group| or_gap(vm, RULES, group));
            vm.rule_sets.extend(group.map(|group| rule_set(holder, &group, &network, addresses.clone())));
        }
    }

    async fn read_console(&self, id: &VmId, limit: usize) -> Result<String, CloudError> {
        if self.machine(id).await?["properties"]["diagnosticsProfile"]["bootDiagnostics"]["enabled"] != true {
            let setting = r#"virtualMachineProfile.diagnosticsProfile={"bootDiagnostics": {"enabled": true}}"#;
            let enable = match id.scale_set() {
                Some(set) => format!(
                    "az vmss update {set} {} && az vmss update-instances {set} {}",
                    words(["--set", setting]),
                    words(["--instance-ids", id.short_name()])
                ),
                None => words(["az", "vm", "boot-diagnostics", "enable", "--ids", &id.id]),
            };
            let message = format!("boot diagnostics were never enabled on this VM; for its next boot, run: {enable}");
            return Err(CloudError { kind: ErrorKind::NotEnabled, message });
        }
        let path = format!("{}/retrieveBootDiagnosticsData?{COMPUTE}&sasUriExpirationTimeInMinutes=5", id.id);
        let links = self.call("post", &path).await.map_err(|error| match error.kind {
            ErrorKind::Forbidden => {
                let set = if id.scale_set().is_some() { "virtualMachineScaleSets/" } else { "" };
                format!("the identity lacks Microsoft.Compute/{set}virtualMachines/retrieveBootDiagnosticsData/action")
            }
            _ => error.message,
        })?;
        // The link is signed, so it must reach no command line and no message.
        let log = joinctl_reach::http::tail(text(&links["serialConsoleLogBlobUri"]), limit).await;
        let log = log.map_err(|error| anyhow::Error::new(error).root_cause().to_string());
        Ok(log.map_err(|reason| format!("its log could not be downloaded from the storage account: {reason}"))?)
    }
}

#[async_trait]
impl Provider for Azure {
    async fn vm(&self, id: &VmId) -> Result<Vm, CloudError> {
        self.read_vm(id).await
    }

    async fn console(&self, id: &VmId, limit: usize) -> Result<String, CloudError> {
        self.read_console(id, limit).await
    }
}
