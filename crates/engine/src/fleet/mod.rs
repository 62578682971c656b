//! The machines that an operation works on, named one by one or by an inventory.

mod host_ref;
mod local;

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, anyhow, bail, ensure};
use joinctl_inventory::{Host as InventoryEntry, Inventory};
use joinctl_model::facts::InventoryHost;
use joinctl_reach::{HostOverrides, Target};

pub use self::host_ref::HostRef;
use crate::error::Error;
use crate::progress::{Event, Progress};

const GIVE_PASSWORD: &str = "Give the password with --vault-password-file or ANSIBLE_VAULT_PASSWORD_FILE";

/// What the operation does to its hosts.
#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    /// It can go on without a vault password.
    Read,
    Change,
}

#[derive(Clone, Default)]
pub struct Fleet {
    pub chosen: Vec<HostRef>,
    /// The whole inventory.
    pub known: Vec<HostRef>,
}

impl Fleet {
    /// A host that is named twice is taken once.
    pub fn named(targets: &[Target]) -> Self {
        let mut seen = HashSet::new();
        let chosen = targets.iter().filter(|target| seen.insert(*target)).cloned().map(HostRef::from).collect();
        Self { chosen, known: Vec::new() }
    }

    /// `limit` is an Ansible pattern. Without one, the hosts of Kubernetes' groups are chosen.
    pub fn from_inventory(
        inventory: &Inventory,
        limit: Option<&str>,
        access: Access,
        progress: &dyn Progress,
    ) -> anyhow::Result<Self> {
        let chosen = match limit {
            Some(pattern) => inventory.limit(pattern)?,
            None => {
                inventory.hosts.iter().filter(|host| host.is_node || host.is_control_plane || host.is_etcd).collect()
            }
        };
        ensure!(!chosen.is_empty(), "the inventory has no host in kube_node, kube_control_plane or etcd");
        check(&chosen, access, progress)?;
        Ok(Self {
            chosen: chosen.into_iter().map(|entry| host_ref(entry, access)).collect(),
            known: inventory.hosts.iter().map(|entry| host_ref(entry, access)).collect(),
        })
    }

    /// The inventory's control planes and etcd members.
    pub fn servers(&self) -> Vec<InventoryHost> {
        let entries = self.known.iter().filter_map(|host| host.entry.as_ref());
        let servers = entries.filter(|entry| entry.is_etcd || entry.is_control_plane).map(|entry| InventoryHost {
            name: entry.name.clone(),
            address: entry.ip,
            is_etcd: entry.is_etcd,
            is_control_plane: entry.is_control_plane,
        });
        servers.collect()
    }

    /// Leaves out the machines that run only etcd, or that are in no Kubernetes group.
    pub fn retain_nodes(&mut self, progress: &dyn Progress) -> Result<(), Error> {
        self.chosen.retain(|host| {
            let is_node = host.entry.as_ref().is_none_or(|entry| entry.is_node || entry.is_control_plane);
            if !is_node {
                let notice =
                    format!("{}: left out, since it is in neither kube_node nor kube_control_plane", host.name);
                progress.report(Event::Notice(&notice));
            }
            is_node
        });
        if self.chosen.is_empty() {
            return Err(Error::Invalid("none of these hosts is to be a node".to_owned()));
        }
        Ok(())
    }
}

fn host_ref(entry: &InventoryEntry, access: Access) -> HostRef {
    let login = check_login(entry);
    let login_obstacle = match login {
        Err(_) => Some("the inventory's settings for it have a fault"),
        Ok(()) => entry.is_route_encrypted.then_some("its connection settings are encrypted with Ansible Vault"),
    };
    let usable = match access {
        Access::Read => login,
        Access::Change => login.and_then(|()| check_for_change(entry)),
    };
    let obstacle = usable.err().map(|error| format!("{error:#}")).or_else(|| local::contradiction(entry));
    HostRef {
        name: entry.name.clone(),
        overrides: HostOverrides { jump: entry.jump.clone(), keys: entry.keys.clone(), ..HostOverrides::default() },
        entry: Some(entry.clone()),
        login_obstacle,
        peer_obstacle: obstacle.or(login_obstacle.map(str::to_owned)),
        ..target_of(entry).into()
    }
}

fn target_of(entry: &InventoryEntry) -> Target {
    Target {
        user: entry.user.clone(),
        host: entry.address.clone().unwrap_or_else(|| entry.name.clone()),
        port: entry.port,
    }
}

fn check_login(entry: &InventoryEntry) -> anyhow::Result<()> {
    if let Some(fault) = &entry.login_error {
        return Err(fault.clone().into());
    }
    target_of(entry).to_string().parse::<Target>().with_context(|| entry.origin.clone()).map(drop)
}

fn check_for_change(entry: &InventoryEntry) -> anyhow::Result<()> {
    ensure!(
        entry.unread.is_empty(),
        "cannot read what Ansible Vault has encrypted, which could change the settings of {}: {}. {GIVE_PASSWORD}",
        entry.name,
        entry.unread.join(", ")
    );
    local::contradiction(entry).map_or(Ok(()), |why| Err(anyhow!(why)))
}

/// Only the hosts that the command works on can stop it.
fn check(chosen: &[&InventoryEntry], access: Access, progress: &dyn Progress) -> anyhow::Result<()> {
    for entry in chosen {
        check_login(entry)?;
        if let Some(fault) = &entry.node_error {
            return Err(fault.clone().into());
        }
    }
    if access == Access::Change {
        let mut local = chosen.iter().filter(|entry| entry.is_local);
        if let (Some(one), Some(other)) = (local.next(), local.next()) {
            bail!(
                "{} and {} both have ansible_connection=local. Name the one that is this machine",
                one.name,
                other.name
            );
        }
        return chosen.iter().try_for_each(|entry| check_for_change(entry));
    }
    for unread in chosen.iter().flat_map(|entry| &entry.unread).collect::<BTreeSet<_>>() {
        let notice = format!("Going on without {unread}, which is encrypted with Ansible Vault. {GIVE_PASSWORD}.");
        progress.report(Event::Notice(&notice));
    }
    for contradiction in chosen.iter().filter_map(|entry| local::contradiction(entry)) {
        progress.report(Event::Notice(&contradiction));
    }
    Ok(())
}
