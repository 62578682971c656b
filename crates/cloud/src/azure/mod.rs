//! Azure, through Resource Manager.

mod az;
mod bastion;
mod client;
mod login;
mod machines;
mod preview;
mod rules;
mod vm;

use std::net::IpAddr;

use async_trait::async_trait;
use joinctl_model::facts::cloud::{Vm, VmId};

pub use self::bastion::BastionTunnel;
pub use self::client::Azure;
pub use self::login::ServicePrincipal;
pub use self::machines::VirtualMachines;
use crate::Provider;
use crate::error::CloudError;

const COMPUTE: &str = "api-version=2024-03-01";
const DISKS: &str = "api-version=2023-10-02";
const NETWORK: &str = "api-version=2023-11-01";
/// A scale set's interfaces are served by Compute, in this version only.
const SCALE_SET_NETWORK: &str = "api-version=2018-10-01";

#[async_trait]
impl Provider for Azure {
    async fn vm(&self, id: &VmId) -> Result<Vm, CloudError> {
        self.read_vm(id).await
    }

    async fn console(&self, id: &VmId, limit: usize) -> Result<String, CloudError> {
        self.read_console(id, limit).await
    }

    async fn vm_at(&self, near: &VmId, address: IpAddr) -> Result<Option<VmId>, CloudError> {
        self.find_vm(near, address).await
    }
}
