//! Keystone, Nova, Neutron, Glance and Cinder.

mod client;
mod config;
mod groups;
mod login;
mod preview;
mod servers;
mod vm;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use async_trait::async_trait;
use joinctl_model::facts::cloud::{Vm, VmId};
use parking_lot::Mutex;

use self::client::Client;
pub use self::servers::Servers;
use crate::Provider;
use crate::error::CloudError;

/// An entry of clouds.yaml, and a region. `None` leaves each to the environment.
type Place = (Option<String>, Option<String>);

#[derive(Clone, Default)]
pub struct OpenStack {
    entry: Option<String>,
    clients: Arc<Mutex<HashMap<Place, Arc<Client>>>>,
}

impl OpenStack {
    pub fn with_entry(&self, entry: Option<String>) -> Self {
        Self { entry, clients: self.clients.clone() }
    }

    fn client(&self, region: Option<&str>) -> Arc<Client> {
        let place = (self.entry.clone(), region.map(str::to_owned));
        self.clients.lock().entry(place.clone()).or_insert_with(|| Arc::new(Client::new(place))).clone()
    }
}

#[async_trait]
impl Provider for OpenStack {
    async fn vm(&self, id: &VmId) -> Result<Vm, CloudError> {
        self.client(id.region.as_deref()).vm(id).await
    }

    async fn console(&self, id: &VmId, _limit: usize) -> Result<String, CloudError> {
        self.client(id.region.as_deref()).console(id).await
    }

    async fn vm_at(&self, near: &VmId, address: IpAddr) -> Result<Option<VmId>, CloudError> {
        self.client(near.region.as_deref()).vm_at(near, address).await
    }
}
