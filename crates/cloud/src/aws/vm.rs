//! One instance, as a diagnosis needs it.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use joinctl_model::facts::cloud::{RULES, Vm, VmId, VmState};
use serde_json::Value;

use super::client::{Ec2, Query};
use super::rules::private_addresses;
use crate::error::{CloudError, ErrorKind};
use crate::json::{items, number, or_gap, parsed, text};

const MAX_INTERFACES: usize = 4;

/// The state, and whether the instance is off with no memory kept.
pub fn state_of(instance: &Value) -> (VmState, bool) {
    let name = text(&instance["instanceState"]["name"]);
    let reason = text(&instance["stateReason"]["message"]);
    let has_failed =
        ["Server.Insufficient", "Server.InternalError", "Client.InternalError", "Client.Invalid", "Client.Volume"]
            .iter()
            .any(|start| reason.starts_with(start));
    let state = match name {
        "running" => VmState::Running,
        "pending" => VmState::Starting,
        _ if has_failed => VmState::Failed,
        "stopped" | "stopping" => VmState::Stopped,
        "terminated" | "shutting-down" => VmState::Absent,
        _ => VmState::Other,
    };
    let may_hibernate = reason.contains("Hibernate") || instance["hibernationOptions"]["configured"] == "true";
    (state, name == "terminated" || (name == "stopped" && !may_hibernate))
}

impl Ec2 {
    pub async fn vm(&self, id: &str) -> Result<Vm, CloudError> {
        let instance = self.instance(id).await?;
        let (state, is_off) = state_of(&instance);
        let name = text(&instance["instanceState"]["name"]);
        let state_text = match instance["stateReason"]["message"].as_str() {
            Some(reason) if state != VmState::Running => format!("{name} ({reason})"),
            _ => name.to_owned(),
        };
        let mut vm = Vm { name: id.to_owned(), state, is_off, state_text, ..Vm::default() };
        let mut nics: Vec<&Value> = items(&instance["networkInterfaceSet"]).iter().collect();
        nics.sort_by_key(|nic| number(&nic["attachment"]["deviceIndex"]));
        vm.private = nics.iter().copied().flat_map(private_addresses).collect();
        vm.public = parsed(nics.iter().map(|nic| &nic["association"]["publicIp"]));
        if state != VmState::Running {
            return Ok(vm);
        }
        nics.truncate(MAX_INTERFACES);
        let key = async {
            let name = instance["keyName"].as_str()?;
            let query = Query::new("DescribeKeyPairs").with("KeyName.1", name).with("IncludePublicKey", true);
            Some((name.to_owned(), self.shared(query, "keySet").await.ok()?.first()?["publicKey"].as_str()?.to_owned()))
        };
        let (key, host_fault, ()) =
            futures::join!(key, self.host_fault(id), self.read_network(&nics, text(&instance["vpcId"]), &mut vm));
        Ok(Vm { keys: key.into_iter().collect(), host_fault, ..vm })
    }

    pub async fn read_network(&self, nics: &[&Value], vpc: &str, vm: &mut Vm) {
        for nic in nics {
            for rule_set in <[_; 2]>::from(futures::join!(self.security_groups(nic), self.acl(nic))) {
                let rule_set = or_gap(vm, RULES, rule_set);
                vm.rule_sets.extend(rule_set);
            }
        }
        let networks = self.filtered("DescribeVpcs", "vpc-id", &[vpc], "vpcSet").await;
        let networks = or_gap(vm, "the VPC", networks).unwrap_or_default();
        let blocks = networks.iter().flat_map(|vpc| items(&vpc["cidrBlockAssociationSet"]));
        vm.networks = parsed(blocks.map(|block| &block["cidrBlock"]));
    }

    /// The system status check is about the physical host, and so is a scheduled event.
    async fn host_fault(&self, id: &str) -> Option<String> {
        let listed =
            self.list(Query::new("DescribeInstanceStatus").with("InstanceId.1", id), "instanceStatusSet").await;
        notice_in(listed.ok()?.first()?)
    }

    /// Only Nitro instances give the latest; the others give what was there at their last change of state.
    pub async fn console(&self, id: &str) -> Result<String, CloudError> {
        let query = Query::new("GetConsoleOutput").with("InstanceId", id);
        let found = match self.call(query.clone().with("Latest", true)).await {
            Err(error) if error.kind == ErrorKind::Unsupported => self.call(query).await,
            other => other,
        };
        let encoded: String = text(&found?["output"]).split_whitespace().collect();
        let bytes = STANDARD.decode(encoded).map_err(|_| "its console output is not Base64".to_owned())?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    }

    pub async fn vm_at(&self, near: &VmId, address: IpAddr) -> Result<Option<VmId>, CloudError> {
        let own = self.instance(&near.id).await?;
        let query = Query::new("DescribeInstances").filter("vpc-id", &[text(&own["vpcId"])]);
        let found = self.instances(query.filter("private-ip-address", &[&address.to_string()])).await?;
        let found = found.iter().find(|instance| instance["instanceState"]["name"] != "terminated");
        let found = found.and_then(|instance| text(&instance["instanceId"]).parse::<VmId>().ok());
        Ok(found.map(|id| VmId { region: near.region.clone(), ..id }))
    }
}

fn notice_in(status: &Value) -> Option<String> {
    let impaired = (status["systemStatus"]["status"] == "impaired").then(|| "its system status check fails".to_owned());
    // An event that is over stays listed for a week, with a prefix in brackets.
    let events = items(&status["eventsSet"]).iter().filter(|event| !text(&event["description"]).starts_with('['));
    let events = events.map(|event| format!("{} is scheduled: {}", text(&event["code"]), text(&event["description"])));
    Some(impaired.into_iter().chain(events).collect::<Vec<_>>().join("; ")).filter(|notice| !notice.is_empty())
}

#[cfg(test)]
mod tests {
    use super::super::xml;
    use super::*;

    #[test]
    fn a_fault_of_the_physical_host_is_noticed_and_one_of_the_instance_is_not() {
        let notice = |inner: &str| notice_in(&xml::parse(&format!("<item>{inner}</item>")));
        let event = |description: &str| {
            format!(
                "<eventsSet><item><code>instance-stop</code><description>{description}</description></item></eventsSet>"
            )
        };
        assert_eq!(
            notice("<systemStatus><status>impaired</status></systemStatus>").unwrap(),
            "its system status check fails"
        );
        assert_eq!(notice(&event("Degraded hardware")).unwrap(), "instance-stop is scheduled: Degraded hardware");
        assert_eq!(notice(&event("[Completed] Degraded hardware")), None);
        assert_eq!(notice("<instanceStatus><status>impaired</status></instanceStatus>"), None);
    }
}
