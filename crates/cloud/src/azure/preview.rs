//! Looks up a template's names, and reads what its virtual machines would be like.

use ipnet::IpNet;
use joinctl_model::facts::cloud::{Cloud, Vm, VmId};
use joinctl_model::formats::os::Os;
use joinctl_model::pool::{AzureTemplate, Preview, Quota, Shape};
use serde_json::{Value, json};

use super::{Azure, COMPUTE, NETWORK};
use crate::error::{CloudError, ErrorKind};
use crate::json::{items, number, parsed, text};
use crate::machines::{address_in, labels, unknown};

/// The size of the marketplace's Linux images.
const USUAL_DISK_GIB: u64 = 30;

/// The resource IDs that a template's names stand for.
pub struct Names<'a>(pub &'a AzureTemplate);

impl Names<'_> {
    /// `kind` is such as `Microsoft.Compute/virtualMachines`. A `name` that is an ID stays as it is.
    pub fn id(&self, kind: &str, name: &str) -> String {
        let AzureTemplate { subscription, resource_group, .. } = self.0;
        match name.starts_with('/') {
            true => name.to_owned(),
            false => format!("/subscriptions/{subscription}/resourceGroups/{resource_group}/providers/{kind}/{name}"),
        }
    }

    pub fn vm(&self, name: &str) -> String {
        self.id("Microsoft.Compute/virtualMachines", name)
    }

    pub fn subnet(&self) -> String {
        let name = if self.0.subnet.starts_with('/') {
            self.0.subnet.to_string()
        } else {
            self.0.subnet.replace('/', "/subnets/")
        };
        self.id("Microsoft.Network/virtualNetworks", &name)
    }

    pub fn security_group(&self) -> Option<String> {
        Some(self.id("Microsoft.Network/networkSecurityGroups", self.0.security_group.as_ref()?))
    }

    pub fn image(&self) -> Value {
        match self.0.image.split(':').collect::<Vec<_>>()[..] {
            [publisher, offer, sku, version] => {
                json!({"publisher": publisher, "offer": offer, "sku": sku, "version": version})
            }
            _ => json!({"id": self.0.image}),
        }
    }

    pub fn user(&self) -> &str {
        self.0.ssh_user.as_deref().unwrap_or("azureuser")
    }
}

impl Azure {
    async fn named(&self, field: &'static str, path: &str) -> Result<Value, CloudError> {
        self.get(path).await.map_err(|error| match error.kind {
            ErrorKind::NotFound | ErrorKind::Other => CloudError::new(ErrorKind::BadField(field), error.message),
            _ => error,
        })
    }

    /// The subnet's virtual network, which also gives the location.
    pub(super) async fn virtual_network(&self, template: &AzureTemplate) -> Result<Value, CloudError> {
        let subnet = Names(template).subnet();
        self.named("subnet", &format!("{}?{NETWORK}", subnet.rsplitn(3, '/').last().unwrap_or_default())).await
    }

    pub(super) async fn preview(&self, template: &AzureTemplate) -> Result<Preview, CloudError> {
        let names = Names(template);
        let network = self.virtual_network(template).await?;
        let subnets = items(&network["properties"]["subnets"]);
        let subnet = subnets.iter().find(|subnet| text(&subnet["id"]).eq_ignore_ascii_case(&names.subnet()));
        let subnet =
            subnet.ok_or_else(|| unknown("subnet", &template.subnet, subnets.iter().map(|one| text(&one["name"]))))?;
        let location = text(&network["location"]);
        let in_location =
            format!("/subscriptions/{}/providers/Microsoft.Compute/locations/{location}", template.subscription);
        self.check_names(template, &in_location).await?;
        let sizes = self.list(&format!("{in_location}/vmSizes?{COMPUTE}")).await?;
        let size = sizes.iter().find(|size| text(&size["name"]).eq_ignore_ascii_case(&template.size));
        let size = size.ok_or_else(|| unknown("size", &template.size, sizes.iter().map(|size| text(&size["name"]))))?;
        let cores = number(&size["numberOfCores"]).unwrap_or_default();

        let settings = &subnet["properties"];
        let ranges: Vec<IpNet> =
            parsed([&settings["addressPrefix"]].into_iter().chain(items(&settings["addressPrefixes"])));
        let address = ranges.into_iter().map(address_in).next();
        let nic = json!({
            "networkSecurityGroup": {"id": names.security_group()},
            "ipConfigurations": [{"properties": {"privateIPAddress": address, "subnet": {"id": names.subnet()}}}],
        });
        let mut vm = Vm::default();
        self.read_nic(&nic, &mut vm).await;

        let zone = template.zone.as_ref().map(|zone| format!("{location}-{zone}"));
        let shape = Shape {
            cores: cores.try_into().unwrap_or(u32::MAX),
            memory_mib: number(&size["memoryInMB"]).unwrap_or_default(),
            disk_gib: template.boot_volume.as_ref().map_or(USUAL_DISK_GIB, |volume| volume.size.get().into()),
            labels: labels([
                ("node.kubernetes.io/instance-type", size["name"].as_str()),
                ("topology.kubernetes.io/region", Some(location)),
                ("topology.kubernetes.io/zone", zone.as_deref()),
            ]),
        };
        Ok(Preview {
            account: template.subscription.to_lowercase(),
            shape,
            image: template.image.to_string(),
            os: Os::of_image(template.image.rsplit_once("/providers/").map_or(&template.image, |(_, own)| own)),
            ssh_user: Some(names.user().to_owned()),
            provider_id_prefix: format!("azure://{}", names.vm("")),
            vm,
            vm_id: VmId { cloud: Cloud::Azure, id: String::new(), region: None },
            routes: None,
            quotas: self.quotas(&in_location, cores).await,
        })
    }

    async fn check_names(&self, template: &AzureTemplate, in_location: &str) -> Result<(), CloudError> {
        let names = Names(template);
        self.named("resourceGroup", &format!("{}?{COMPUTE}", names.vm("").trim_end_matches('/'))).await?;
        if let Some(group) = names.security_group() {
            self.named("securityGroup", &format!("{group}?{NETWORK}")).await?;
        }
        // Each kind of image ID has an API version of its own, so Azure judges those when the VM is made.
        let image = names.image();
        let [publisher, offer, sku, version] = ["publisher", "offer", "sku", "version"].map(|key| text(&image[key]));
        if publisher.is_empty() {
            return Ok(());
        }
        let path = format!(
            "{in_location}/publishers/{publisher}/artifacttypes/vmimage/offers/{offer}/skus/{sku}/versions?{COMPUTE}"
        );
        let listed = self.named("image", &path).await?;
        let versions: Vec<&str> = items(&listed).iter().map(|one| text(&one["name"])).collect();
        let exists = versions.contains(&version) || (version.eq_ignore_ascii_case("latest") && !versions.is_empty());
        if exists { Ok(()) } else { Err(unknown("image", &template.image, versions)) }
    }

    /// A quota that cannot be read refuses nothing: the request for the VM will say.
    async fn quotas(&self, in_location: &str, cores: u64) -> Vec<Quota> {
        let usages = self.list(&format!("{in_location}/usages?{COMPUTE}")).await.unwrap_or_default();
        let quotas = usages.iter().filter_map(|usage| {
            let (resource, per_machine) = match text(&usage["name"]["value"]) {
                "cores" => ("regional vCPUs", cores),
                "virtualMachines" => ("virtual machines", 1),
                _ => return None,
            };
            let (limit, used) = number(&usage["limit"]).zip(number(&usage["currentValue"]))?;
            Some(Quota { resource: resource.to_owned(), limit, used, per_machine, raise: None })
        });
        quotas.collect()
    }
}
