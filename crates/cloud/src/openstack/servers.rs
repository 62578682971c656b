//! Makes and deletes a pool's servers.
//!
//! Nova has no key that makes a request safe to repeat. So the port is made first, and since a port serves only one
//! server, a second request cannot give a second machine.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use joinctl_model::facts::cloud::VmState;
use joinctl_model::pool::{BootVolume, Launch, OpenStackTemplate, Owner, Preview, Server, ServerState};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::OpenStack;
use super::client::{Client, Service};
use super::groups::fixed;
use super::preview::Resolved;
use super::vm::{addresses, state_of};
use crate::error::{CloudError, ErrorKind, OrAbsent};
use crate::json::{parsed, text};
use crate::machines::{CLUSTER_TAG, Leftovers, MACHINE_TAG, Machines, vm_id};

pub struct Servers {
    client: Arc<Client>,
    template: OpenStackTemplate,
    /// By the last preview, so that a launch need not wait for the names again.
    resolved: Mutex<Option<Arc<Resolved>>>,
}

pub fn provider_id(template: &OpenStackTemplate, id: &str) -> String {
    format!("openstack://{}/{id}", template.region.as_deref().unwrap_or_default())
}

/// Neutron's objects take a description when they are made, and tags only afterwards.
fn description(owner: &Owner) -> String {
    format!("{CLUSTER_TAG}={} {MACHINE_TAG}={}", owner.cluster, owner.machine)
}

fn metadata(owner: &Owner) -> Value {
    json!({CLUSTER_TAG: owner.cluster, MACHINE_TAG: owner.machine})
}

fn is_owned(object: &Value, owner: &Owner) -> bool {
    object["metadata"][CLUSTER_TAG] == *owner.cluster && object["metadata"][MACHINE_TAG] == *owner.machine
}

impl Servers {
    pub fn new(cloud: OpenStack, template: OpenStackTemplate) -> Self {
        Self { client: cloud.client(template.region.as_deref()), template, resolved: Mutex::default() }
    }

    async fn resolve(&self) -> Result<Arc<Resolved>, CloudError> {
        let resolved = Arc::new(Box::pin(self.client.resolve(&self.template)).await?);
        *self.resolved.lock() = Some(resolved.clone());
        Ok(resolved)
    }

    fn server_of(&self, server: &Value) -> Server {
        let state = match state_of(server) {
            (VmState::Absent, true) => ServerState::Gone,
            (_, true) => ServerState::Off,
            (VmState::Running, _) => ServerState::Running,
            (VmState::Starting, _) => ServerState::Starting,
            (VmState::Failed, _) => ServerState::Failed,
            _ => ServerState::Other,
        };
        Server {
            provider_id: provider_id(&self.template, text(&server["id"])),
            machine: text(&server["metadata"][MACHINE_TAG]).to_owned(),
            state,
            private: addresses(server, "fixed"),
            public: addresses(server, "floating"),
        }
    }

    /// By name, since a server that is still being scheduled cannot be found by a tag.
    async fn own_servers(&self, name: &str, owner: &Owner) -> Result<Vec<Value>, CloudError> {
        let mut servers = self.client.servers_named(name).await?;
        servers.retain(|server| is_owned(server, owner));
        servers.sort_by_key(|server| server["status"] == "ERROR");
        Ok(servers)
    }

    /// Those in use first.
    async fn own_in_neutron(&self, collection: &str, owner: &Owner) -> Result<Vec<Value>, CloudError> {
        let description = description(owner);
        let mut found = self.client.list(Service::Network, collection, &[("description", &description)]).await?;
        found.retain(|one| one["description"] == description);
        found.sort_by_key(|one| (text(&one["device_id"]).is_empty(), text(&one["id"]).to_owned()));
        Ok(found)
    }

    async fn own_volumes(&self, name: &str, owner: &Owner) -> Result<Vec<Value>, CloudError> {
        if self.template.boot_volume.is_none() {
            return Ok(Vec::new());
        }
        let mut volumes = self.client.list(Service::Volume, "volumes/detail", &[("name", name)]).await?;
        volumes.retain(|volume| is_owned(volume, owner));
        Ok(volumes)
    }

    /// `kind` is `port` or `floatingip`. One that was made before is used again.
    async fn ensure(&self, kind: &str, owner: &Owner, mut fields: Value) -> Result<Value, CloudError> {
        let collection = format!("{kind}s");
        if let Some(found) = self.own_in_neutron(&collection, owner).await?.into_iter().next() {
            return Ok(found);
        }
        fields["description"] = description(owner).into();
        Ok(self.client.post(Service::Network, &collection, json!({kind: fields})).await?[kind].clone())
    }

    /// Its ID, once it can be booted from. Nova would make one without tags, and leave it behind after a failure.
    async fn volume(&self, launch: &Launch, wanted: &BootVolume, image: &Value) -> Result<Option<Value>, CloudError> {
        if let Some(volume) = self.own_volumes(&launch.name, &launch.owner).await?.first() {
            return match text(&volume["status"]) {
                "available" => Ok(Some(volume["id"].clone())),
                "error" => Err(format!("Cinder could not make the boot volume {}", text(&volume["id"])).into()),
                _ => Ok(None),
            };
        }
        let mut fields = json!({
            "name": launch.name, "size": wanted.size, "imageRef": image["id"], "volume_type": wanted.kind,
            "metadata": metadata(&launch.owner),
        });
        if let Some(zone) = &self.template.zone
            && self.client.zones(Service::Volume).await?.iter().any(|name| name == zone.as_str())
        {
            fields["availability_zone"] = json!(zone);
        }
        self.client.post(Service::Volume, "volumes", json!({"volume": fields})).await?;
        Ok(None)
    }

    fn request(&self, launch: &Launch, resolved: &Resolved, port: &Value, volume: Option<Value>) -> Value {
        let mut server = json!({
            "name": launch.name,
            "flavorRef": resolved.flavor["id"],
            "networks": [{"port": port["id"]}],
            "user_data": STANDARD.encode(&launch.user_data),
            "metadata": metadata(&launch.owner),
            "tags": description(&launch.owner).split(' ').collect::<Vec<_>>(),
        });
        let disk = |id| json!([{"uuid": id, "source_type": "volume", "destination_type": "volume", "boot_index": 0, "delete_on_termination": true}]);
        let optional = [
            ("imageRef", volume.is_none().then(|| resolved.image["id"].clone())),
            ("block_device_mapping_v2", volume.map(disk)),
            ("key_name", self.template.key_pair.as_ref().map(|name| json!(name))),
            ("availability_zone", self.template.zone.as_ref().map(|name| json!(name))),
            ("config_drive", self.template.config_drive.then_some(json!(true))),
        ];
        for (name, value) in optional.into_iter().filter_map(|(name, value)| Some((name, value?))) {
            server[name] = value;
        }
        let mut request = json!({"server": server});
        if let Some(group) = &resolved.server_group {
            request["os:scheduler_hints"] = json!({"group": group["id"]});
        }
        request
    }
}

#[async_trait]
impl Machines for Servers {
    async fn account(&self) -> Result<String, CloudError> {
        let login = self.client.login().await?;
        Ok(format!("{} in {}", login.project, login.region))
    }

    async fn preview(&self) -> Result<Preview, CloudError> {
        self.client.preview(&self.template, &*self.resolve().await?).await
    }

    async fn launch(&self, launch: &Launch) -> Result<Option<Server>, CloudError> {
        let Launch { name, owner, .. } = launch;
        let known = self.resolved.lock().clone();
        let resolved = match known {
            Some(resolved) => resolved,
            None => self.resolve().await?,
        };
        let mut fields = json!({"name": name, "network_id": resolved.network["id"]});
        if let Some(groups) = &resolved.security_groups {
            fields["security_groups"] = json!(groups);
        }
        let (port, servers) = futures::try_join!(self.ensure("port", owner, fields), self.own_servers(name, owner))?;
        let mut public = Vec::new();
        if let Some(network) = &resolved.floating_network {
            let fields = json!({"floating_network_id": network["id"], "port_id": port["id"]});
            public = parsed([&self.ensure("floatingip", owner, fields).await?["floating_ip_address"]]);
        }
        let server = match servers.first() {
            Some(server) => self.server_of(server),
            // It has been renamed.
            None if !text(&port["device_id"]).is_empty() => {
                let server = self.client.server(text(&port["device_id"])).await?;
                self.server_of(
                    Some(&server)
                        .filter(|server| is_owned(server, owner))
                        .ok_or("its port is another server's".to_owned())?,
                )
            }
            None => {
                let volume = match &self.template.boot_volume {
                    Some(wanted) => match self.volume(launch, wanted, &resolved.image).await? {
                        None => return Ok(None),
                        ready => ready,
                    },
                    None => None,
                };
                let request = self.request(launch, &resolved, &port, volume);
                let made = match self.client.post(Service::NewServers, "servers", request).await {
                    // An earlier request has taken the port.
                    Err(error) if error.kind == ErrorKind::Conflict => return Ok(None),
                    other => other?,
                };
                let Some(id) = made["server"]["id"].as_str() else { return Ok(None) };
                self.server_of(&json!({"id": id, "status": "BUILD", "metadata": metadata(owner)}))
            }
        };
        Ok(Some(Server { private: fixed(&port), public, ..server }))
    }

    async fn list(&self, cluster: &str) -> Result<Vec<Server>, CloudError> {
        let tag = format!("{CLUSTER_TAG}={cluster}");
        let servers = self.client.list(Service::Compute, "servers/detail", &[("tags", &tag)]).await?;
        let own = servers.iter().filter(|server| server["metadata"][CLUSTER_TAG] == cluster);
        Ok(own.map(|server| self.server_of(server)).collect())
    }

    async fn server(&self, provider_id: &str) -> Result<Option<Server>, CloudError> {
        Ok(self.client.server(&vm_id(provider_id)?.id).await.or_absent()?.map(|server| self.server_of(&server)))
    }

    async fn destroy(&self, name: &str, provider_id: Option<&str>, owner: &Owner) -> Result<Leftovers, CloudError> {
        let mut servers = self.own_servers(name, owner).await?;
        if let Some(provider_id) = provider_id.filter(|_| servers.is_empty()) {
            servers.extend(self.client.server(&vm_id(provider_id)?.id).await.or_absent()?);
        }
        // Such a cloud keeps a deleted server for a while, powered off.
        servers.retain(|server| server["status"] != "SOFT_DELETED");
        for server in &servers {
            if !is_owned(server, owner) {
                return Err(format!(
                    "the server {} no longer has joinctl's tags, so joinctl leaves it",
                    text(&server["id"])
                )
                .into());
            }
            if server["OS-EXT-STS:task_state"] != "deleting" && server["status"] != "DELETED" {
                self.client.delete(Service::Compute, "servers", text(&server["id"])).await?;
            }
        }
        if !servers.is_empty() {
            return Ok(Leftovers::Server);
        }
        for collection in ["floatingips", "ports"] {
            for one in self.own_in_neutron(collection, owner).await? {
                // Nova may still be building a server on it, after a request whose reply was lost.
                if let Some(server) = one["device_id"].as_str().filter(|id| !id.is_empty())
                    && let Some(server) =
                        self.client.server(server).await.or_absent()?.filter(|one| is_owned(one, owner))
                {
                    self.client.delete(Service::Compute, "servers", text(&server["id"])).await?;
                    return Ok(Leftovers::Server);
                }
                self.client.delete(Service::Network, collection, text(&one["id"])).await?;
            }
        }
        let volumes = self.own_volumes(name, owner).await?;
        for volume in volumes.iter().filter(|volume| ["available", "error"].contains(&text(&volume["status"]))) {
            self.client.delete(Service::Volume, "volumes", text(&volume["id"])).await?;
        }
        Ok(if volumes.is_empty() { Leftovers::None } else { Leftovers::Others })
    }

    async fn delete_duplicate(&self, provider_id: &str, owner: &Owner) -> Result<(), CloudError> {
        let server = self.client.server(&vm_id(provider_id)?.id).await.or_absent()?;
        let Some(server) = server.filter(|server| is_owned(server, owner)) else { return Ok(()) };
        self.client.delete(Service::Compute, "servers", text(&server["id"])).await
    }
}
