//! Makes and deletes a pool's virtual machines. Each resource is made by name, which makes a request safe to repeat.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use joinctl_model::facts::cloud::VmState;
use joinctl_model::pool::{AzureTemplate, Launch, Owner, Preview, Server, ServerState};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::preview::Names;
use super::vm::state_of;
use super::{Azure, COMPUTE, DISKS, NETWORK};
use crate::error::{CloudError, ErrorKind, OrAbsent};
use crate::json::{parsed, text};
use crate::machines::{CLUSTER_TAG, Leftovers, MACHINE_TAG, Machines, vm_id};

pub struct VirtualMachines {
    azure: Arc<Azure>,
    template: AzureTemplate,
    location: OnceCell<Value>,
}

/// The paths of one machine's resources, each with its API version.
struct Paths {
    vm: String,
    interface: String,
    address: String,
    disk: String,
}

fn is_owned(resource: &Value, owner: &Owner) -> bool {
    resource["tags"][CLUSTER_TAG] == *owner.cluster && resource["tags"][MACHINE_TAG] == *owner.machine
}

fn disk_name(machine: &str) -> String {
    format!("{machine}-os")
}

/// Azure takes a field that is null as a request to clear it.
fn without_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(without_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(without_nulls),
        _ => {}
    }
}

impl VirtualMachines {
    pub fn new(azure: Arc<Azure>, template: AzureTemplate) -> Self {
        Self { azure, template, location: OnceCell::new() }
    }

    fn names(&self) -> Names<'_> {
        Names(&self.template)
    }

    fn paths(&self, name: &str) -> Paths {
        let names = self.names();
        Paths {
            vm: format!("{}?{COMPUTE}", names.vm(name)),
            interface: format!("{}?{NETWORK}", names.id("Microsoft.Network/networkInterfaces", name)),
            address: format!("{}?{NETWORK}", names.id("Microsoft.Network/publicIPAddresses", name)),
            disk: format!("{}?{DISKS}", names.id("Microsoft.Compute/disks", &disk_name(name))),
        }
    }

    /// The ID is spelled as the template has it, since Azure changes the case of a group's name in its answers.
    fn server_of(&self, machine: &Value) -> Server {
        let state = match state_of(machine) {
            (VmState::Failed, _) if machine["properties"]["instanceView"].is_null() => ServerState::Other,
            (VmState::Failed, _) => ServerState::Failed,
            (_, true) => ServerState::Off,
            (VmState::Running, _) => ServerState::Running,
            (VmState::Starting, _) => ServerState::Starting,
            _ => ServerState::Other,
        };
        Server {
            provider_id: format!("azure://{}", self.names().vm(text(&machine["name"]))),
            machine: text(&machine["tags"][MACHINE_TAG]).to_owned(),
            state,
            private: Vec::new(),
            public: Vec::new(),
        }
    }

    /// The resource, which is made unless it exists. A PUT on one that is another's would change it.
    async fn ensure(&self, path: &str, owner: &Owner, mut body: Value) -> Result<Value, CloudError> {
        match self.azure.get(path).await.or_absent()? {
            Some(found) if is_owned(&found, owner) => return Ok(found),
            Some(found) => return Err(format!("{} exists, and joinctl did not make it", text(&found["id"])).into()),
            None => {}
        }
        let locate =
            || async { Ok::<_, CloudError>(self.azure.virtual_network(&self.template).await?["location"].clone()) };
        body["location"] = self.location.get_or_try_init(locate).await?.clone();
        body["tags"] = json!({CLUSTER_TAG: owner.cluster, MACHINE_TAG: owner.machine});
        without_nulls(&mut body);
        Box::pin(self.azure.call(Method::PUT, path, Some(&body))).await
    }

    /// `None` until other resources can refer to it.
    async fn ensure_ready(&self, path: &str, owner: &Owner, body: Value) -> Result<Option<Value>, CloudError> {
        let resource = self.ensure(path, owner, body).await?;
        match text(&resource["properties"]["provisioningState"]) {
            "Succeeded" => Ok(Some(resource)),
            "Failed" => Err(format!("Azure could not make {}", text(&resource["id"])).into()),
            _ => Ok(None),
        }
    }

    fn interface(&self, address: Option<&Value>) -> Value {
        let names = self.names();
        let settings = json!({
            "subnet": {"id": names.subnet()},
            "privateIPAllocationMethod": "Dynamic",
            "publicIPAddress": address.map(|address| json!({"id": address["id"]})),
        });
        json!({"properties": {
            "networkSecurityGroup": names.security_group().map(|id| json!({"id": id})),
            "ipConfigurations": [{"name": "primary", "properties": settings}],
        }})
    }

    fn machine(&self, launch: &Launch, interface: &Value) -> Value {
        let (template, names) = (&self.template, self.names());
        let volume = template.boot_volume.as_ref();
        let kind = volume.and_then(|volume| volume.kind.as_deref()).unwrap_or("StandardSSD_LRS");
        let key =
            json!({"path": format!("/home/{}/.ssh/authorized_keys", names.user()), "keyData": template.ssh_public_key});
        json!({
            "zones": template.zone.as_ref().map(|zone| [zone]),
            "properties": {
                "hardwareProfile": {"vmSize": template.size},
                "storageProfile": {
                    "imageReference": names.image(),
                    "osDisk": {
                        "name": disk_name(&launch.name),
                        "createOption": "FromImage",
                        "deleteOption": "Delete",
                        "diskSizeGB": volume.map(|volume| volume.size),
                        "managedDisk": {"storageAccountType": kind},
                    },
                },
                "osProfile": {
                    "computerName": launch.name,
                    "adminUsername": names.user(),
                    "customData": (!launch.user_data.is_empty()).then(|| STANDARD.encode(&launch.user_data)),
                    "linuxConfiguration": {"disablePasswordAuthentication": true, "ssh": {"publicKeys": [key]}},
                },
                "networkProfile": {"networkInterfaces": [{"id": interface["id"], "properties": {"deleteOption": "Delete"}}]},
                "diagnosticsProfile": {"bootDiagnostics": {"enabled": true}},
            },
        })
    }

    async fn make(&self, launch: &Launch) -> Result<Option<Server>, CloudError> {
        let (paths, owner) = (self.paths(&launch.name), &launch.owner);
        let mut address = None;
        if self.template.public_ip {
            let zones = self.template.zone.as_ref().map(|zone| [zone]);
            let body = json!({"sku": {"name": "Standard"}, "zones": zones, "properties": {"publicIPAllocationMethod": "Static"}});
            let Some(ready) = self.ensure_ready(&paths.address, owner, body).await? else { return Ok(None) };
            address = Some(ready);
        }
        let Some(interface) = self.ensure_ready(&paths.interface, owner, self.interface(address.as_ref())).await?
        else {
            return Ok(None);
        };
        let machine = self.ensure(&paths.vm, owner, self.machine(launch, &interface)).await?;
        Ok(machine["name"].is_string().then(|| Server {
            private: parsed([&interface["properties"]["ipConfigurations"][0]["properties"]["privateIPAddress"]]),
            public: parsed(address.iter().map(|address| &address["properties"]["ipAddress"])),
            ..self.server_of(&machine)
        }))
    }
}

#[async_trait]
impl Machines for VirtualMachines {
    async fn account(&self) -> Result<String, CloudError> {
        Ok(self.template.subscription.to_lowercase())
    }

    async fn preview(&self) -> Result<Preview, CloudError> {
        self.azure.preview(&self.template).await
    }

    async fn launch(&self, launch: &Launch) -> Result<Option<Server>, CloudError> {
        match self.make(launch).await {
            Err(error) if error.kind == ErrorKind::Conflict => Ok(None),
            other => other,
        }
    }

    async fn list(&self, cluster: &str) -> Result<Vec<Server>, CloudError> {
        let path = format!("{}?{COMPUTE}", self.names().vm("").trim_end_matches('/'));
        let machines = self.azure.list(&path).await.or_absent()?.unwrap_or_default();
        let own = machines.iter().filter(|machine| machine["tags"][CLUSTER_TAG] == cluster);
        Ok(own.map(|machine| self.server_of(machine)).collect())
    }

    async fn server(&self, provider_id: &str) -> Result<Option<Server>, CloudError> {
        Ok(self.azure.machine(&vm_id(provider_id)?).await.or_absent()?.map(|machine| self.server_of(&machine)))
    }

    async fn destroy(&self, name: &str, provider_id: Option<&str>, owner: &Owner) -> Result<Leftovers, CloudError> {
        let Paths { vm, interface, address, disk } = self.paths(name);
        // Each can go only when the one before it has.
        for path in [&vm, &interface, &address, &disk] {
            let Some(resource) = self.azure.get(path).await.or_absent()? else { continue };
            if !is_owned(&resource, owner) {
                if *path == vm && provider_id.is_some() {
                    return Err(format!("the VM {name} no longer has joinctl's tags, so joinctl leaves it").into());
                }
                continue;
            }
            if resource["properties"]["provisioningState"] != "Deleting" {
                match self.azure.call(Method::DELETE, path, None).await.or_absent() {
                    Err(error) if error.kind != ErrorKind::Conflict => return Err(error),
                    _ => {}
                }
            }
            return Ok(if *path == vm { Leftovers::Server } else { Leftovers::Others });
        }
        Ok(Leftovers::None)
    }
}
