//! Makes and deletes a pool's instances. The record's UID is the client token, which makes a request safe to repeat.

use std::sync::Arc;

use async_trait::async_trait;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use joinctl_model::facts::cloud::VmState;
use joinctl_model::pool::{AwsTemplate, Launch, Owner, Preview, Server, ServerState};
use parking_lot::Mutex;
use serde_json::Value;

use super::Aws;
use super::client::{Ec2, Query};
use super::preview::Resolved;
use super::vm::state_of;
use crate::error::{CloudError, ErrorKind, OrAbsent};
use crate::json::{items, parsed, text};
use crate::machines::{CLUSTER_TAG, Leftovers, MACHINE_TAG, Machines, vm_id};

pub struct Instances {
    ec2: Arc<Ec2>,
    template: AwsTemplate,
    /// By the last preview, so that a launch need not wait for the names again.
    resolved: Mutex<Option<Arc<Resolved>>>,
}

fn tag<'a>(instance: &'a Value, key: &str) -> &'a str {
    items(&instance["tagSet"]).iter().find(|tag| tag["key"] == key).map_or("", |tag| text(&tag["value"]))
}

fn is_owned(instance: &Value, owner: &Owner) -> bool {
    tag(instance, CLUSTER_TAG) == owner.cluster && tag(instance, MACHINE_TAG) == owner.machine
}

fn is_terminated(instance: &Value) -> bool {
    instance["instanceState"]["name"] == "terminated"
}

fn server_of(instance: &Value) -> Server {
    let state = match state_of(instance) {
        _ if is_terminated(instance) => ServerState::Gone,
        (_, true) => ServerState::Off,
        (VmState::Running, _) => ServerState::Running,
        (VmState::Starting, _) => ServerState::Starting,
        _ => ServerState::Other,
    };
    let zone = text(&instance["placement"]["availabilityZone"]);
    Server {
        provider_id: format!("aws:///{zone}/{}", text(&instance["instanceId"])),
        machine: tag(instance, MACHINE_TAG).to_owned(),
        state,
        private: parsed([&instance["privateIpAddress"]]),
        public: parsed([&instance["ipAddress"]]),
    }
}

impl Instances {
    pub fn new(cloud: Aws, template: AwsTemplate) -> Self {
        Self { ec2: cloud.client(template.region.as_deref()), template, resolved: Mutex::default() }
    }

    async fn resolve(&self) -> Result<Arc<Resolved>, CloudError> {
        let resolved = Arc::new(Box::pin(self.ec2.resolve(&self.template)).await?);
        *self.resolved.lock() = Some(resolved.clone());
        Ok(resolved)
    }

    async fn own(&self, owner: &Owner) -> Result<Vec<Value>, CloudError> {
        let query = Query::new("DescribeInstances").filter(&format!("tag:{MACHINE_TAG}"), &[&owner.machine]);
        let mut instances = self.ec2.instances(query).await?;
        instances.retain(|instance| is_owned(instance, owner));
        instances.sort_by_key(is_terminated);
        Ok(instances)
    }

    fn request(&self, launch: &Launch, resolved: &Resolved) -> Query {
        let template = &self.template;
        let volume = template.boot_volume.as_ref();
        let mut query = Query::new("RunInstances")
            .with("ImageId", &template.image)
            .with("InstanceType", &template.instance_type)
            .with("MinCount", 1)
            .with("MaxCount", 1)
            .with("ClientToken", &launch.owner.machine)
            .with_optional("UserData", (!launch.user_data.is_empty()).then(|| STANDARD.encode(&launch.user_data)))
            .with_optional("KeyName", template.key_pair.as_ref())
            .with_optional("IamInstanceProfile.Name", template.instance_profile.as_ref())
            // A pod is one hop further, so it cannot read the user data or the instance's role.
            .with("MetadataOptions.HttpTokens", "required")
            .with("MetadataOptions.HttpPutResponseHopLimit", 1)
            .with("NetworkInterface.1.DeviceIndex", 0)
            .with("NetworkInterface.1.SubnetId", text(&resolved.subnet["subnetId"]))
            .with("NetworkInterface.1.DeleteOnTermination", true)
            .with_optional("NetworkInterface.1.AssociatePublicIpAddress", template.public_ip);
        for (group, number) in resolved.security_groups.iter().zip(1..) {
            query = query.with(&format!("NetworkInterface.1.SecurityGroupId.{number}"), group);
        }
        // Some images ask for their volumes to outlive the instance.
        let disks = items(&resolved.image["blockDeviceMapping"]).iter().filter(|disk| disk["ebs"].is_object());
        for (disk, number) in disks.zip(1..) {
            let wanted = volume.filter(|_| disk["deviceName"] == resolved.image["rootDeviceName"]);
            let field = |name: &str| format!("BlockDeviceMapping.{number}.{name}");
            query = query
                .with(&field("DeviceName"), text(&disk["deviceName"]))
                .with(&field("Ebs.DeleteOnTermination"), true)
                .with_optional(
                    &field("Ebs.VolumeSize"),
                    wanted
                        .map(|volume| volume.size.to_string())
                        .or(disk["ebs"]["volumeSize"].as_str().map(str::to_owned)),
                )
                .with_optional(&field("Ebs.VolumeType"), wanted.and_then(|volume| volume.kind.as_ref()));
        }
        let tags = [("Name", &launch.name), (CLUSTER_TAG, &launch.owner.cluster), (MACHINE_TAG, &launch.owner.machine)];
        for (kind, number) in ["instance", "volume", "network-interface"].into_iter().zip(1..) {
            query = query.with(&format!("TagSpecification.{number}.ResourceType"), kind);
            for ((key, value), at) in tags.iter().zip(1..) {
                let tag = format!("TagSpecification.{number}.Tag.{at}");
                query = query.with(&format!("{tag}.Key"), key).with(&format!("{tag}.Value"), value);
            }
        }
        query
    }
}

#[async_trait]
impl Machines for Instances {
    async fn account(&self) -> Result<String, CloudError> {
        self.ec2.account().await
    }

    async fn preview(&self) -> Result<Preview, CloudError> {
        let resolved = self.resolve().await?;
        let preview = self.ec2.preview(&self.template, &resolved).await?;
        let owner = Owner { cluster: "dry-run".to_owned(), machine: "dry-run".to_owned() };
        let trial = Launch { name: "dry-run".to_owned(), owner, user_data: Vec::new() };
        match self.ec2.call(self.request(&trial, &resolved).with("DryRun", true)).await {
            Err(error) if error.kind != ErrorKind::Conflict => Err(error),
            _ => Ok(preview),
        }
    }

    async fn launch(&self, launch: &Launch) -> Result<Option<Server>, CloudError> {
        if let Some(instance) = self.own(&launch.owner).await?.first() {
            return Ok(Some(server_of(instance)));
        }
        let known = self.resolved.lock().clone();
        let resolved = match known {
            Some(resolved) => resolved,
            None => self.resolve().await?,
        };
        match self.ec2.call(self.request(launch, &resolved)).await {
            Ok(made) => Ok(items(&made["instancesSet"]).first().map(server_of)),
            // An earlier request has made it, and it is not listed yet.
            Err(error) if error.kind == ErrorKind::Conflict => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn list(&self, cluster: &str) -> Result<Vec<Server>, CloudError> {
        let query = Query::new("DescribeInstances").filter(&format!("tag:{CLUSTER_TAG}"), &[cluster]);
        let instances = self.ec2.instances(query.with("MaxResults", 1000)).await?;
        Ok(instances.iter().filter(|instance| tag(instance, CLUSTER_TAG) == cluster).map(server_of).collect())
    }

    async fn server(&self, provider_id: &str) -> Result<Option<Server>, CloudError> {
        Ok(self.ec2.instance(&vm_id(provider_id)?.id).await.or_absent()?.as_ref().map(server_of))
    }

    async fn destroy(&self, _: &str, provider_id: Option<&str>, owner: &Owner) -> Result<Leftovers, CloudError> {
        let mut instances = self.own(owner).await?;
        if let Some(provider_id) = provider_id.filter(|_| instances.is_empty()) {
            instances.extend(self.ec2.instance(&vm_id(provider_id)?.id).await.or_absent()?);
        }
        instances.retain(|instance| !is_terminated(instance));
        for instance in &instances {
            let id = text(&instance["instanceId"]);
            if !is_owned(instance, owner) {
                return Err(format!("the instance {id} no longer has joinctl's tags, so joinctl leaves it").into());
            }
            if instance["instanceState"]["name"] != "shutting-down" {
                self.ec2.call(Query::new("TerminateInstances").with("InstanceId.1", id)).await.or_absent()?;
            }
        }
        Ok(if instances.is_empty() { Leftovers::None } else { Leftovers::Server })
    }
}
