//! One virtual machine, as a diagnosis needs it.

use std::net::IpAddr;

use futures::future::{join_all, try_join_all};
use ipnet::IpNet;
use joinctl_model::facts::cloud::{PUBLIC_ADDRESS, RULES, Vm, VmId, VmState, azure_part};
use joinctl_model::shell::words;
use reqwest::Method;
use serde_json::Value;

use super::rules::{Network, closed_by_default, rule_set};
use super::{Azure, COMPUTE, NETWORK};
use crate::error::{CloudError, ErrorKind};
use crate::json::{items, or_gap, parsed, text};

const HEALTH: &str = "api-version=2020-05-01";

/// The state, and whether the VM is off with no memory kept. Without its instance view, it is never running or off.
pub fn state_of(machine: &Value) -> (VmState, bool) {
    let properties = &machine["properties"];
    let statuses = items(&properties["instanceView"]["statuses"]);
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
    let is_changing =
        codes.iter().any(|code| ["ProvisioningState/updating", "ProvisioningState/creating"].contains(code));
    let is_hibernated = codes.contains(&"HibernationState/Hibernated");
    (state, matches!(power, Some("stopped" | "deallocated")) && !is_changing && !is_hibernated)
}

impl Azure {
    pub(super) async fn machine(&self, id: &VmId) -> Result<Value, CloudError> {
        self.get(&format!("{}?{COMPUTE}&$expand=instanceView", id.id)).await
    }

    pub(super) async fn read_vm(&self, id: &VmId) -> Result<Vm, CloudError> {
        let (machine, host_fault) = futures::join!(self.machine(id), self.host_fault(id));
        let machine = machine?;
        let properties = &machine["properties"];
        let name = text(&machine["name"]).to_owned();
        let statuses = items(&properties["instanceView"]["statuses"]);
        let profile = &properties["osProfile"];
        let codes: Vec<&str> = statuses.iter().map(|status| text(&status["code"])).collect();
        let error = statuses.iter().find(|status| text(&status["code"]).starts_with("ProvisioningState/failed"));
        let (state, is_off) = state_of(&machine);
        let keys = items(&profile["linuxConfiguration"]["ssh"]["publicKeys"]).iter();
        let mut vm = Vm {
            state,
            is_off,
            host_fault,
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

    pub(super) async fn read_nic(&self, nic: &Value, vm: &mut Vm) {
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

    pub(super) async fn read_console(&self, id: &VmId, limit: usize) -> Result<String, CloudError> {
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
        let links = self.call(Method::POST, &path, None).await.map_err(|error| match error.kind {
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

    /// Resource Health needs a right of its own, so a refusal is passed over.
    async fn host_fault(&self, id: &VmId) -> Option<String> {
        let path = format!("{}/providers/Microsoft.ResourceHealth/availabilityStatuses/current?{HEALTH}", id.id);
        let health = self.get(&path).await.ok()?;
        let [state, reason, summary] =
            ["availabilityState", "reasonType", "summary"].map(|key| text(&health["properties"][key]));
        let is_own_doing = ["user", "customer"].iter().any(|word| reason.to_lowercase().starts_with(word));
        (["Unavailable", "Degraded"].contains(&state) && !is_own_doing)
            .then(|| format!("Resource Health says {state}: {summary}"))
    }

    pub(super) async fn find_vm(&self, near: &VmId, address: IpAddr) -> Result<Option<VmId>, CloudError> {
        let subscription = azure_part(&near.id, "subscriptions");
        let nics = self
            .list(&format!("/subscriptions/{subscription}/providers/Microsoft.Network/networkInterfaces?{NETWORK}"))
            .await?;
        let address = address.to_string();
        let mut found = Vec::new();
        let mut own_networks = Vec::new();
        for nic in nics.iter().map(|nic| &nic["properties"]) {
            let vm = text(&nic["virtualMachine"]["id"]);
            for settings in items(&nic["ipConfigurations"]).iter().map(|one| &one["properties"]) {
                let network = text(&settings["subnet"]["id"]).rsplitn(3, '/').last().unwrap_or_default().to_lowercase();
                if settings["privateIPAddress"] == address {
                    found.push((vm, network));
                } else if vm.eq_ignore_ascii_case(&near.id) {
                    own_networks.push(network);
                }
            }
        }
        // Networks that are not peered may use the same addresses.
        if found.len() > 1 {
            found.retain(|(_, network)| own_networks.contains(network));
        }
        Ok(found.first().and_then(|(vm, _)| vm.parse().ok()))
    }
}
