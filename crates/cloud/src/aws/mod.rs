//! EC2, through its Query API.

mod client;
mod instances;
mod login;
mod preview;
mod rules;
mod vm;
mod xml;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use joinctl_model::facts::cloud::{Vm, VmId};
use parking_lot::Mutex;

use self::client::Ec2;
pub use self::instances::Instances;
use crate::Provider;
use crate::error::CloudError;

/// A profile and a region. `None` leaves each to the environment.
type Place = (Option<String>, Option<String>);

#[derive(Clone, Default)]
pub struct Aws {
    profile: Option<String>,
    clients: Arc<Mutex<HashMap<Place, Arc<Ec2>>>>,
}

impl Aws {
    pub fn with_profile(&self, profile: Option<String>) -> Self {
        Self { profile, clients: self.clients.clone() }
    }

    fn client(&self, region: Option<&str>) -> Arc<Ec2> {
        let place = (self.profile.clone(), region.map(str::to_owned));
        self.clients.lock().entry(place.clone()).or_insert_with(|| Arc::new(Ec2::new(place))).clone()
    }
}

#[async_trait]
impl Provider for Aws {
    async fn vm(&self, id: &VmId) -> Result<Vm, CloudError> {
        self.client(id.region.as_deref()).vm(&id.id).await
    }

    async fn console(&self, id: &VmId, _limit: usize) -> Result<String, CloudError> {
        self.client(id.region.as_deref()).console(&id.id).await
    }

    async fn vm_at(&self, near: &VmId, address: IpAddr) -> Result<Option<VmId>, CloudError> {
        self.client(near.region.as_deref()).vm_at(near, address).await
    }
}
