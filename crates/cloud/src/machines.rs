//! What each cloud implements for a pool.

use std::net::IpAddr;

use async_trait::async_trait;
use ipnet::IpNet;
use joinctl_model::facts::cloud::VmId;
use joinctl_model::pool::{Launch, Owner, Preview, Server};

use crate::error::{CloudError, ErrorKind};

pub(crate) const CLUSTER_TAG: &str = "joinctl-cluster";
pub(crate) const MACHINE_TAG: &str = "joinctl-machine";
const MAX_CHOICES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Leftovers {
    None,
    /// Their deletion has been asked for.
    Others,
    /// The server itself is still there.
    Server,
}

/// The machines of one template. Every call is safe to repeat, also after its reply was lost.
#[async_trait]
pub trait Machines: Send + Sync {
    /// The project, account or subscription that the login is for, with its region.
    async fn account(&self) -> Result<String, CloudError>;

    /// Looks up every name in the template, and changes nothing.
    async fn preview(&self) -> Result<Preview, CloudError>;

    /// Finds the owner's server, or makes what is missing of it. `None` means that it has to be called again.
    async fn launch(&self, launch: &Launch) -> Result<Option<Server>, CloudError>;

    /// Those with the cluster's tag. One that is missing may still exist.
    async fn list(&self, cluster: &str) -> Result<Vec<Server>, CloudError>;

    /// `None` when the cloud answers that there is no such server.
    async fn server(&self, provider_id: &str) -> Result<Option<Server>, CloudError>;

    /// Deletes the next of the things that have the owner's tags. It needs none of the template's names to exist.
    async fn destroy(&self, name: &str, provider_id: Option<&str>, owner: &Owner) -> Result<Leftovers, CloudError>;

    /// For a second server that one request has led to. The other clouds' requests cannot.
    async fn delete_duplicate(&self, provider_id: &str, _: &Owner) -> Result<(), CloudError> {
        Err(format!("{provider_id} has a machine's tags, but joinctl did not make it").into())
    }
}

/// For a name in a template that matches nothing.
pub(crate) fn unknown<'a>(field: &'static str, name: &str, choices: impl IntoIterator<Item = &'a str>) -> CloudError {
    let mut choices: Vec<&str> = choices.into_iter().filter(|choice| !choice.is_empty()).collect();
    choices.sort_by_key(|choice| (!choice.to_lowercase().contains(&name.to_lowercase()), *choice));
    choices.dedup();
    let more = if choices.len() > MAX_CHOICES { ", and more" } else { "" };
    choices.truncate(MAX_CHOICES);
    let listed = if choices.is_empty() { String::new() } else { format!("; there are {}{more}", choices.join(", ")) };
    CloudError::new(ErrorKind::BadField(field), format!("this login sees none called {name}{listed}"))
}

pub(crate) fn vm_id(provider_id: &str) -> Result<VmId, CloudError> {
    Ok(VmId::of_provider(provider_id).ok_or_else(|| format!("{provider_id:?} is not a provider ID"))?)
}

/// One that a new machine could get.
pub(crate) fn address_in(subnet: IpNet) -> IpAddr {
    subnet.hosts().nth_back(1).unwrap_or(subnet.addr())
}

pub(crate) fn labels<const N: usize>(pairs: [(&str, Option<&str>); N]) -> std::collections::BTreeMap<String, String> {
    pairs.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?.to_owned()))).collect()
}

/// As Kubernetes names it.
pub(crate) fn architecture(name: &str) -> Option<&'static str> {
    match name {
        "x86_64" => Some("amd64"),
        "aarch64" | "arm64" => Some("arm64"),
        _ => None,
    }
}
