//! Asks the clouds about VMs, through their own command lines. Every call only reads.

mod aws;
mod azure;
mod cli;
mod error;
mod json;
mod openstack;
mod shared_calls;

use async_trait::async_trait;
use joinctl_model::facts::cloud::{Cloud, Vm, VmId, VmState};

use self::aws::Aws;
pub use self::azure::{Azure, BastionTunnel, ServicePrincipal};
pub use self::error::{CloudError, ErrorKind};
use self::openstack::OpenStack;

/// What each cloud implements.
#[async_trait]
trait Provider: Send + Sync {
    async fn vm(&self, id: &VmId) -> Result<Vm, CloudError>;

    /// The end of its serial console's log. Nothing before the last `limit` bytes has to be fetched.
    async fn console(&self, id: &VmId, limit: usize) -> Result<String, CloudError>;
}

pub struct Clouds {
    aws: Aws,
    azure: Azure,
    openstack: OpenStack,
}

impl Clouds {
    /// Without a service principal, `az` uses its own login.
    pub fn new(azure_login: Option<ServicePrincipal>) -> Self {
        Self { aws: Aws::new(), azure: Azure::new(azure_login), openstack: OpenStack::new() }
    }

    pub fn azure(&self) -> &Azure {
        &self.azure
    }

    fn provider(&self, cloud: Cloud) -> &dyn Provider {
        match cloud {
            Cloud::Aws => &self.aws,
            Cloud::Azure => &self.azure,
            Cloud::OpenStack => &self.openstack,
        }
    }

    /// Its state is never taken from an earlier call.
    pub async fn vm(&self, id: &VmId) -> Result<Vm, CloudError> {
        match self.provider(id.cloud).vm(id).await {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(Vm {
                name: id.short_name().to_owned(),
                state: VmState::Absent,
                state_text: error.message,
                ..Vm::default()
            }),
            other => other,
        }
    }

    /// The last `limit` bytes of its serial console's log.
    pub async fn console(&self, id: &VmId, limit: usize) -> Result<String, CloudError> {
        // A serial line has noise, which would make its log pass for binary data.
        let mut log = self.provider(id.cloud).console(id, limit).await?.replace('\0', "");
        log.drain(..log.floor_char_boundary(log.len().saturating_sub(limit)));
        Ok(log)
    }
}
