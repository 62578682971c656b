//! What a cloud is asked for, and what it answers, in the same terms for every cloud.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use crate::facts::cloud::{Vm, VmId};
use crate::formats::os::Os;

/// The two tags on everything that joinctl makes in a cloud. Only what has both is ever deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    /// The UID of the cluster's kube-system namespace.
    pub cluster: String,
    /// The UID of the record.
    pub machine: String,
}

#[derive(Clone)]
pub struct Launch {
    pub name: String,
    pub owner: Owner,
    /// It holds a token.
    pub user_data: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Server {
    pub provider_id: String,
    /// Its second tag.
    pub machine: String,
    pub state: ServerState,
    pub private: Vec<IpAddr>,
    pub public: Vec<IpAddr>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerState {
    Starting,
    Running,
    /// Powered off, with no memory kept.
    Off,
    /// The cloud could not build or start it.
    Failed,
    /// The cloud says so when it is asked for this very server.
    Gone,
    /// Paused, stopping, migrating and the like. Its programs may still run.
    Other,
}

/// What can be known of a template's machines before there is one.
#[derive(Clone, Debug)]
pub struct Preview {
    pub account: String,
    pub shape: Shape,
    /// The image's name, and whatever else says what it holds.
    pub image: String,
    pub os: Option<Os>,
    pub ssh_user: Option<String>,
    /// All of a machine's provider ID but its own ID, or on Azure its name.
    pub provider_id_prefix: String,
    /// A machine at some address of the subnet, with the rules that it would have.
    pub vm: Vm,
    /// For the cloud and region of commands.
    pub vm_id: VmId,
    /// `None` where everything may be reached, or the routes could not be read.
    pub routes: Option<Routes>,
    pub quotas: Vec<Quota>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    pub cores: u32,
    pub memory_mib: u64,
    pub disk_gib: u64,
    /// Those that its Node will have, such as its architecture.
    pub labels: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct Routes {
    /// All that the subnet has a route to.
    pub destinations: Vec<IpNet>,
    /// Why there are no more.
    pub reason: String,
    pub command: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Quota {
    /// For people: `cores`.
    pub resource: String,
    pub limit: u64,
    pub used: u64,
    pub per_machine: u64,
    /// The command that raises it, up to the new limit.
    pub raise: Option<String>,
}

impl Quota {
    /// How many more machines it allows.
    pub fn room(&self) -> u32 {
        let room = self.limit.saturating_sub(self.used).checked_div(self.per_machine);
        room.and_then(|room| room.try_into().ok()).unwrap_or(u32::MAX)
    }
}
