//! One client for each cloud. [`Clouds`] reads VMs for a diagnosis, and [`Machines`] makes and deletes a pool's.

mod aws;
mod azure;
mod cli;
mod error;
mod json;
mod logins;
mod machines;
mod openstack;
mod shared_calls;
mod transport;

use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use joinctl_model::facts::cloud::{Cloud, Vm, VmId, VmState};
use joinctl_model::pool::{CloudTemplate, Text};

use self::aws::Aws;
pub use self::azure::{Azure, BastionTunnel, ServicePrincipal};
pub use self::error::{CloudError, ErrorKind};
pub use self::machines::{Leftovers, Machines};
use self::openstack::OpenStack;

/// What each cloud implements for a diagnosis. Every call only reads.
#[async_trait]
trait Provider: Send + Sync {
    async fn vm(&self, id: &VmId) -> Result<Vm, CloudError>;

    /// The end of its serial console's log. Nothing before the last `limit` bytes has to be fetched.
    async fn console(&self, id: &VmId, limit: usize) -> Result<String, CloudError>;

    /// The VM that has this private address in the network of `near`.
    async fn vm_at(&self, near: &VmId, address: IpAddr) -> Result<Option<VmId>, CloudError>;
}

/// Clones share their logins.
#[derive(Clone)]
pub struct Clouds {
    aws: Aws,
    azure: Arc<Azure>,
    openstack: OpenStack,
}

impl Clouds {
    /// Without a service principal, Azure is asked under the login of `az`.
    pub fn new(azure_login: Option<ServicePrincipal>) -> Self {
        Self { aws: Aws::default(), azure: Arc::new(Azure::new(azure_login)), openstack: OpenStack::default() }
    }

    /// With the template's entry of clouds.yaml, or its profile, in place of the environment's.
    pub fn for_template(&self, template: &CloudTemplate) -> Self {
        let owned = |name: &Option<Text>| name.as_ref().map(ToString::to_string);
        match template {
            CloudTemplate::OpenStack(template) => {
                Self { openstack: self.openstack.with_entry(owned(&template.cloud)), ..self.clone() }
            }
            CloudTemplate::Aws(template) => {
                Self { aws: self.aws.with_profile(owned(&template.profile)), ..self.clone() }
            }
            CloudTemplate::Azure(_) => self.clone(),
        }
    }

    pub fn machines(&self, template: &CloudTemplate) -> Arc<dyn Machines> {
        let Self { aws, azure, openstack } = self.for_template(template);
        match template.clone() {
            CloudTemplate::OpenStack(template) => Arc::new(openstack::Servers::new(openstack, template)),
            CloudTemplate::Aws(template) => Arc::new(aws::Instances::new(aws, template)),
            CloudTemplate::Azure(template) => Arc::new(azure::VirtualMachines::new(azure, template)),
        }
    }

    pub fn azure(&self) -> &Azure {
        &self.azure
    }

    fn provider(&self, cloud: Cloud) -> &dyn Provider {
        match cloud {
            Cloud::Aws => &self.aws,
            Cloud::Azure => &*self.azure,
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

    pub async fn vm_at(&self, near: &VmId, address: IpAddr) -> Result<Option<VmId>, CloudError> {
        self.provider(near.cloud).vm_at(near, address).await
    }

    /// The last `limit` bytes of its serial console's log.
    pub async fn console(&self, id: &VmId, limit: usize) -> Result<String, CloudError> {
        // A serial line has noise, which would make its log pass for binary data.
        let mut log = self.provider(id.cloud).console(id, limit).await?.replace('\0', "");
        log.drain(..log.floor_char_boundary(log.len().saturating_sub(limit)));
        Ok(log)
    }
}
