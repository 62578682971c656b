//! Asks the clouds about VMs, through their own command lines. Every call only reads.

mod aws;
mod azure;
mod azure_login;
mod azure_rules;
pub mod bastion;
mod cli;
mod failure;
mod openstack;
mod recent;

use std::path::Path;

use joinctl_core::facts::Fact;
use joinctl_core::facts::cloud::{Cloud, Vm, VmId, VmState};
use serde_json::Value;

use self::azure::Azure;
pub use self::azure::NEVER_ENABLED;
use self::cli::Cli;
use self::failure::Kind;

pub struct Clouds {
    pub azure: Azure,
    aws: Cli,
    openstack: Cli,
}

impl Clouds {
    pub fn new(azure_credentials: Option<&Path>, verbose: bool) -> anyhow::Result<Self> {
        Ok(Self {
            azure: Azure::new(azure_credentials, verbose)?,
            aws: Cli::new("aws", &[("AWS_PAGER", ""), ("AWS_CLI_AUTO_PROMPT", "off")], verbose),
            openstack: Cli::new("openstack", &[], verbose),
        })
    }

    /// Its state is always read afresh.
    pub async fn vm(&self, id: &VmId) -> Fact<Vm> {
        let found = match id.cloud {
            Cloud::Azure => self.azure.vm(id).await,
            Cloud::Aws => aws::vm(&self.aws, id).await,
            Cloud::OpenStack => openstack::vm(&self.openstack, id).await,
        };
        match found {
            Err(failure) if failure.kind == Kind::NotFound => Ok(Vm {
                name: id.short_name().to_owned(),
                state: VmState::Absent,
                said: failure.message,
                ..Vm::default()
            }),
            other => Ok(other?),
        }
    }

    /// The last `limit` bytes of its serial console's log.
    pub async fn console(&self, id: &VmId, limit: usize) -> Fact<String> {
        let log = match id.cloud {
            Cloud::Azure => self.azure.console(id, limit).await,
            Cloud::Aws => aws::console(&self.aws, id).await,
            Cloud::OpenStack => openstack::console(&self.openstack, id).await,
        };
        // A serial line has noise, which would make its log pass for binary.
        let mut log = log?.replace('\0', "");
        log.drain(..log.floor_char_boundary(log.len().saturating_sub(limit)));
        Ok(log)
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn parsed<'a, T: std::str::FromStr>(values: impl IntoIterator<Item = &'a Value>) -> Vec<T> {
    values.into_iter().filter_map(|value| text(value).parse().ok()).collect()
}

/// The value; or nothing, and a note on the VM of what is missing.
fn or_gap<T>(vm: &mut Vm, what: &str, found: Fact<T>) -> Option<T> {
    found.map_err(|reason| vm.gaps.push((what.to_owned(), reason))).ok()
}

/// A protocol as the clouds write it. `None` for any.
fn protocol(name: &str) -> Option<u8> {
    match name.to_lowercase().as_str() {
        "" | "*" | "-1" | "any" | "0" => None,
        "tcp" => Some(6),
        "udp" => Some(17),
        "ipip" => Some(4),
        // ICMP and the rest carry none of a cluster's links, and 255 is no protocol's number.
        other => other.parse().ok().or(Some(255)),
    }
}
