//! Looks up a template's names, and reads what its instances would be like.

use ipnet::IpNet;
use joinctl_model::facts::cloud::{Cloud, Vm, VmId};
use joinctl_model::formats::os::Os;
use joinctl_model::pool::{AwsTemplate, Preview, Quota, Routes, Shape};
use joinctl_model::shell::quote;
use serde_json::{Value, json};

use super::client::{Ec2, Query};
use crate::error::{CloudError, ErrorKind};
use crate::json::{items, number, parsed, text};
use crate::machines::{address_in, architecture, labels, unknown};

/// The objects that a template names.
pub struct Resolved {
    pub image: Value,
    pub subnet: Value,
    /// Their IDs.
    pub security_groups: Vec<String>,
}

impl Ec2 {
    /// EC2 refuses a request for an ID that it does not have.
    async fn named(&self, field: &'static str, query: Query, set: &str, name: &str) -> Result<Value, CloudError> {
        match self.list(query, set).await {
            Err(error) if matches!(error.kind, ErrorKind::NotFound | ErrorKind::Other) => {
                Err(CloudError::new(ErrorKind::BadField(field), error.message))
            }
            listed => listed?.into_iter().next().ok_or_else(|| unknown(field, name, [])),
        }
    }

    pub async fn resolve(&self, template: &AwsTemplate) -> Result<Resolved, CloudError> {
        let subnets = match template.subnet.starts_with("subnet-") {
            true => Query::new("DescribeSubnets").with("SubnetId.1", &template.subnet),
            false => Query::new("DescribeSubnets").filter("tag:Name", &[&template.subnet]),
        };
        if !template.subnet.starts_with("subnet-") && self.list(subnets.clone(), "subnetSet").await?.len() > 1 {
            return Err(CloudError::new(ErrorKind::BadField("subnet"), "several have that name, so give an ID"));
        }
        let images = Query::new("DescribeImages").with("ImageId.1", &template.image);
        let (image, subnet) = futures::try_join!(
            self.named("image", images, "imagesSet", &template.image),
            self.named("subnet", subnets, "subnetSet", &template.subnet),
        )?;
        let in_vpc = Query::new("DescribeSecurityGroups").filter("vpc-id", &[text(&subnet["vpcId"])]);
        let groups = self.list(in_vpc, "securityGroupInfo").await?;
        let mut wanted: Vec<&str> = template.security_groups.iter().map(|name| name.as_str()).collect();
        wanted.extend(wanted.is_empty().then_some("default"));
        let mut security_groups = Vec::new();
        for name in wanted {
            let group = groups.iter().find(|group| group["groupId"] == name || group["groupName"] == name);
            let choices = groups.iter().map(|group| text(&group["groupName"]));
            security_groups
                .push(text(&group.ok_or_else(|| unknown("securityGroups", name, choices))?["groupId"]).to_owned());
        }
        Ok(Resolved { image, subnet, security_groups })
    }

    pub async fn preview(&self, template: &AwsTemplate, resolved: &Resolved) -> Result<Preview, CloudError> {
        let Resolved { image, subnet, security_groups } = resolved;
        let types = Query::new("DescribeInstanceTypes").with("InstanceType.1", &template.instance_type);
        let kind = self.named("instanceType", types, "instanceTypeSet", &template.instance_type).await?;
        let architectures = items(&kind["processorInfo"]["supportedArchitectures"]);
        if !architectures.is_empty() && !architectures.contains(&image["architecture"]) {
            let message = format!("it is for {}, and {} is not", text(&image["architecture"]), template.instance_type);
            return Err(CloudError::new(ErrorKind::BadField("image"), message));
        }
        if let Some(name) = &template.key_pair {
            self.named("keyPair", Query::new("DescribeKeyPairs").with("KeyName.1", name), "keySet", name).await?;
        }
        let address = parsed::<IpNet>([&subnet["cidrBlock"]]).into_iter().map(address_in).next();
        let groups: Vec<Value> = security_groups.iter().map(|id| json!({"groupId": id})).collect();
        let nic = json!({"subnetId": subnet["subnetId"], "groupSet": groups, "privateIpAddress": address});
        let mut vm = Vm { private: address.into_iter().collect(), ..Vm::default() };
        self.read_network(&[&nic], text(&subnet["vpcId"]), &mut vm).await;

        let region = self.login().await?.region.clone();
        let zone = text(&subnet["availabilityZone"]);
        let root =
            items(&image["blockDeviceMapping"]).iter().find(|disk| disk["deviceName"] == image["rootDeviceName"]);
        let image_gib = root.and_then(|disk| number(&disk["ebs"]["volumeSize"])).unwrap_or_default();
        let shape = Shape {
            cores: number(&kind["vCpuInfo"]["defaultVCpus"])
                .and_then(|cores| cores.try_into().ok())
                .unwrap_or_default(),
            memory_mib: number(&kind["memoryInfo"]["sizeInMiB"]).unwrap_or_default(),
            disk_gib: template.boot_volume.as_ref().map_or(image_gib, |volume| volume.size.get().into()),
            labels: labels([
                ("kubernetes.io/arch", architecture(text(&image["architecture"]))),
                ("node.kubernetes.io/instance-type", Some(&template.instance_type)),
                ("topology.kubernetes.io/region", Some(&region)),
                ("topology.kubernetes.io/zone", Some(zone)),
            ]),
        };
        let free = number(&subnet["availableIpAddressCount"]);
        let resource = format!("free addresses in {}", text(&subnet["subnetId"]));
        let os = Os::of_image(text(&image["name"])).or_else(|| Os::of_image(text(&image["description"])));
        Ok(Preview {
            account: self.account().await?,
            shape,
            image: text(&image["name"]).to_owned(),
            ssh_user: template.os.as_ref().or(os.as_ref()).map(|os| user_of(os).to_owned()),
            os,
            provider_id_prefix: format!("aws:///{zone}/"),
            vm,
            routes: self.routes(subnet, &region).await,
            vm_id: VmId { cloud: Cloud::Aws, id: String::new(), region: Some(region) },
            quotas: free
                .map(|limit| Quota { resource, limit, used: 0, per_machine: 1, raise: None })
                .into_iter()
                .collect(),
        })
    }

    /// `None` also when a route names a prefix list, whose ranges are not read.
    async fn routes(&self, subnet: &Value, region: &str) -> Option<Routes> {
        let tables =
            self.filtered("DescribeRouteTables", "vpc-id", &[text(&subnet["vpcId"])], "routeTableSet").await.ok()?;
        let with = |field: &str, value: &Value| {
            tables.iter().find(|table| items(&table["associationSet"]).iter().any(|one| one[field] == *value))
        };
        let table = with("subnetId", &subnet["subnetId"]).or_else(|| with("main", &json!("true")))?;
        let routes = || items(&table["routeSet"]).iter().filter(|route| route["state"] != "blackhole");
        let is_endpoint = |route: &Value| text(&route["gatewayId"]).starts_with("vpce-");
        if routes().any(|route| route["destinationPrefixListId"].is_string() && !is_endpoint(route)) {
            return None;
        }
        let id = text(&table["routeTableId"]);
        Some(Routes {
            destinations: parsed(
                routes().flat_map(|route| [&route["destinationCidrBlock"], &route["destinationIpv6CidrBlock"]]),
            ),
            reason: format!("the route table {id} has no working route there"),
            command: format!(
                "aws ec2 create-route --region {region} --route-table-id {} --destination-cidr-block 0.0.0.0/0 --nat-gateway-id GATEWAY",
                quote(id)
            ),
        })
    }
}

/// The distributions name their users differently on EC2.
fn user_of(os: &Os) -> &'static str {
    match os.id.as_str() {
        "ubuntu" => "ubuntu",
        "debian" => "admin",
        "rocky" => "rocky",
        _ => "ec2-user",
    }
}
