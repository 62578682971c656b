//! What a pool's machines are made from, in each cloud's own words. None of it is a credential.

use std::num::NonZeroU16;

use serde::{Deserialize, Serialize};

use super::Text;
use crate::facts::cloud::Cloud;
use crate::formats::os::Os;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CloudTemplate {
    OpenStack(OpenStackTemplate),
    Aws(AwsTemplate),
    Azure(AzureTemplate),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct OpenStackTemplate {
    /// An entry of clouds.yaml.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloud: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<Text>,
    pub flavor: Text,
    pub image: Text,
    pub network: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_pair: Option<Text>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub security_groups: Vec<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub floating_ip_pool: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server_group: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot_volume: Option<BootVolume>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub config_drive: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_user: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os: Option<Os>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct AwsTemplate {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub profile: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub region: Option<Text>,
    pub instance_type: Text,
    /// An AMI's ID. A name would do for anyone's public image.
    pub image: Text,
    pub subnet: Text,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_pair: Option<Text>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub security_groups: Vec<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_profile: Option<Text>,
    /// `None` leaves it to the subnet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_ip: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot_volume: Option<BootVolume>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_user: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os: Option<Os>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct AzureTemplate {
    pub subscription: Text,
    pub resource_group: Text,
    pub size: Text,
    /// `PUBLISHER:OFFER:SKU:VERSION`, or an image's resource ID.
    pub image: Text,
    /// `NETWORK/SUBNET` in the resource group, or a resource ID. The machines are in its network's location.
    pub subnet: Text,
    /// Azure makes no Linux VM without a key or a password.
    pub ssh_public_key: PublicKey,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub security_group: Option<Text>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub public_ip: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub boot_volume: Option<BootVolume>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_user: Option<Text>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub os: Option<Os>,
}

/// One line of authorized_keys.
#[derive(Clone, Debug, PartialEq)]
pub struct PublicKey(String);

crate::spec::text::text_newtype!(PublicKey);

impl std::str::FromStr for PublicKey {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let is_key = text.starts_with("ssh-") && crate::facts::cloud::fingerprint(text).is_some();
        if !is_key || text.len() > 4096 || text.contains(char::is_control) {
            return Err("give the one line of a .pub file, which starts with ssh-ed25519 or ssh-rsa".into());
        }
        Ok(Self(text.to_owned()))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct BootVolume {
    /// In GiB.
    pub size: NonZeroU16,
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<Text>,
}

impl CloudTemplate {
    pub fn cloud(&self) -> Cloud {
        match self {
            Self::OpenStack(_) => Cloud::OpenStack,
            Self::Aws(_) => Cloud::Aws,
            Self::Azure(_) => Cloud::Azure,
        }
    }

    /// Its field in a Pool's spec.
    pub fn field(&self) -> &'static str {
        match self {
            Self::OpenStack(_) => "openstack",
            Self::Aws(_) => "aws",
            Self::Azure(_) => "azure",
        }
    }

    /// Templates with the same place have their servers in one listing.
    pub fn place(&self) -> String {
        let parts = match self {
            Self::OpenStack(template) => [template.cloud.as_ref(), template.region.as_ref()],
            Self::Aws(template) => [template.profile.as_ref(), template.region.as_ref()],
            Self::Azure(template) => [Some(&template.subscription), Some(&template.resource_group)],
        };
        let [first, second] = parts.map(|part| part.map_or("", Text::as_str));
        format!("{}/{first}/{second}", self.field())
    }

    pub fn ssh_user(&self) -> Option<&Text> {
        match self {
            Self::OpenStack(template) => template.ssh_user.as_ref(),
            Self::Aws(template) => template.ssh_user.as_ref(),
            Self::Azure(template) => template.ssh_user.as_ref(),
        }
    }

    pub fn os(&self) -> Option<&Os> {
        match self {
            Self::OpenStack(template) => template.os.as_ref(),
            Self::Aws(template) => template.os.as_ref(),
            Self::Azure(template) => template.os.as_ref(),
        }
    }

    /// For people: `small, from debian-13, in OpenStack`.
    pub fn describe(&self) -> String {
        let (size, image) = match self {
            Self::OpenStack(template) => (&template.flavor, &template.image),
            Self::Aws(template) => (&template.instance_type, &template.image),
            Self::Azure(template) => (&template.size, &template.image),
        };
        format!("{size}, from {image}, in {}", self.cloud().name())
    }

    /// The faults that no single value shows. Each names its field.
    pub(super) fn check(&self) -> Result<(), String> {
        let is_plain = |text: &str| text.chars().all(|c| c.is_alphanumeric() || "-_.()".contains(c)) && text != "..";
        let is_path =
            |text: &str| text.trim_start_matches('/').split('/').all(|part| !part.is_empty() && is_plain(part));
        let is_id = |text: &str| text.to_lowercase().starts_with("/subscriptions/") && is_path(text);
        let require = |holds: bool, field: &str, rule: &str| match holds {
            true => Ok(()),
            false => Err(format!("spec.{}.{field}: {rule}", self.field())),
        };
        match self {
            Self::OpenStack(_) => Ok(()),
            Self::Aws(template) => {
                let is_region =
                    template.region.as_ref().is_none_or(|region| crate::spec::text::is_word(region, 32, "-"));
                require(is_region, "region", "give a region such as eu-west-1")?;
                require(template.image.starts_with("ami-"), "image", "give an AMI's ID, which starts with ami-")
            }
            Self::Azure(template) => {
                require(is_plain(&template.subscription), "subscription", "give the subscription's ID")?;
                require(is_plain(&template.resource_group), "resourceGroup", "give the group's name")?;
                require(is_plain(&template.size), "size", "give a size such as Standard_D2s_v5")?;
                let is_urn = template.image.split(':').count() == 4 && is_path(&template.image.replace(':', "/"));
                let rule = "give PUBLISHER:OFFER:SKU:VERSION, or an image's resource ID";
                require(is_urn || is_id(&template.image), "image", rule)?;
                let is_pair = template.subnet.split('/').count() == 2 && is_path(&template.subnet);
                require(is_pair || is_id(&template.subnet), "subnet", "give NETWORK/SUBNET, or a resource ID")?;
                let is_group = template.security_group.as_ref().is_none_or(|group| is_plain(group) || is_id(group));
                require(is_group, "securityGroup", "give a name, or a resource ID")
            }
        }
    }
}
