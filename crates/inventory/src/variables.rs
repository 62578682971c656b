//! Variable precedence: which definition of a variable applies to a host.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use indexmap::IndexSet;

use crate::error::Error;
use crate::files::Reader;
use crate::tree::{self, ALL, GroupId, HostEntry, HostId, Tree};
use crate::value::{Kind, Map, Value};
use crate::vars_files::{Loaded, VarsFiles};
use crate::vault::Vault;
use crate::{limits, lock};

/// How many of a host's unread files are named.
pub const MAX_UNREAD: usize = 16;

pub struct Variables {
    pub tree: Tree,
    pub vault: Vault,
    directories: Vec<PathBuf>,
    by_host: Vec<HostLayers>,
    group_members: Mutex<HashMap<GroupId, Kind>>,
    work: AtomicUsize,
}

/// The groups and variables that apply to one host.
struct HostLayers {
    groups: Vec<GroupId>,
    /// From the lowest precedence to the highest.
    layers: Vec<Arc<Map>>,
    unread: Vec<String>,
    error: Option<Error>,
}

impl HostLayers {
    fn push(&mut self, loaded: Option<&Loaded>) {
        let Some(loaded) = loaded else { return };
        self.layers.push(loaded.variables.clone());
        self.unread.extend(loaded.unread.iter().take(MAX_UNREAD.saturating_sub(self.unread.len())).cloned());
        self.error = self.error.take().or_else(|| loaded.error.clone());
    }
}

impl Variables {
    pub fn gather(tree: Tree, directories: Vec<PathBuf>, mut reader: Reader) -> Result<Self, Error> {
        let mut open = |name: &str| -> Result<Vec<_>, Error> {
            directories.iter().map(|directory| VarsFiles::open(&directory.join(name), &mut reader)).collect()
        };
        let mut group_files = open("group_vars")?;
        let mut host_files = open("host_vars")?;
        let inline: Vec<_> = tree.groups.values().map(|group| Arc::new(group.variables.clone())).collect();
        let mut by_host = Vec::new();
        let mut memberships = 0;
        for host in tree.hosts.values() {
            let groups = groups_by_precedence(&tree, host, &mut memberships)?;
            let mut host_layers = HostLayers {
                groups: groups.iter().copied().collect(),
                layers: groups.iter().map(|group| inline[*group].clone()).collect(),
                unread: tree.unread.iter().take(MAX_UNREAD).cloned().collect(),
                error: host.error.clone(),
            };
            host_layers.layers.extend(host.group_name_variables.iter().cloned());
            for files in &mut group_files {
                host_layers.push(files.of("all", &mut reader));
            }
            for files in &mut group_files {
                for group in groups.iter().filter(|group| **group != ALL) {
                    host_layers.push(files.of(&tree.groups[*group].name, &mut reader));
                }
            }
            host_layers.layers.extend(host.variables.iter().cloned());
            for files in &mut host_files {
                host_layers.push(files.of(&host.name, &mut reader));
            }
            host_layers.layers.retain(|layer| !layer.is_empty());
            by_host.push(host_layers);
        }
        Ok(Self { tree, vault: reader.vault, directories, by_host, group_members: Mutex::default(), work: 0.into() })
    }

    pub fn find(&self, host: HostId, name: &str) -> Option<&Value> {
        let layers = &self.by_host[host].layers;
        self.add_work(layers.len());
        layers.iter().rev().find_map(|layer| layer.get(name))
    }

    /// The encrypted files that apply to the host and could not be opened. Each could set any of its variables.
    pub fn unread(&self, host: HostId) -> &[String] {
        &self.by_host[host].unread
    }

    pub fn error(&self, host: HostId) -> Option<&Error> {
        self.by_host[host].error.as_ref()
    }

    pub fn group_names(&self, host: HostId) -> Vec<&str> {
        let groups = self.by_host[host].groups.iter().filter(|group| **group != ALL);
        let mut names: Vec<_> = groups.map(|group| self.tree.groups[*group].name.as_str()).collect();
        names.sort_unstable();
        names
    }

    /// The list of a group's host names.
    pub fn hosts_of(&self, name: &str) -> Option<Kind> {
        let group = self.tree.groups.get_index_of(name)?;
        let list = || {
            let hosts = self.tree.hosts_under(name).into_iter().map(|host| &self.tree.hosts[host]);
            self.add_work(self.tree.groups.len() + hosts.len() * size_of::<Value>());
            Kind::List(hosts.map(|host| Value::new(Kind::Unsafe(host.name.as_str().into()), &host.location)).collect())
        };
        Some(lock(&self.group_members).entry(group).or_insert_with(list).clone())
    }

    /// The file that first names the host. A listing is not the file that Ansible read, and gives `None`.
    pub fn file_of(&self, host: HostId) -> Option<PathBuf> {
        let file = self.tree.hosts[host].location.file();
        let is_original = file.is_file() && self.directories.iter().any(|directory| file.starts_with(directory));
        std::path::absolute(file).ok().filter(|_| is_original)
    }

    /// False once resolving has cost more than its limit.
    pub fn add_work(&self, work: usize) -> bool {
        self.work.fetch_add(work, Ordering::Relaxed) + work <= limits::MAX_TOTAL_WORK
    }
}

fn groups_by_precedence(tree: &Tree, host: &HostEntry, memberships: &mut usize) -> Result<IndexSet<GroupId>, Error> {
    let mut groups = host.groups.clone();
    let mut next = 0;
    while let Some(group) = groups.get_index(next) {
        let parents = &tree.groups[*group].parents;
        *memberships += parents.len();
        if *memberships > limits::MAX_MEMBERSHIPS {
            return Err(tree::too_many_memberships(&host.location));
        }
        groups.extend(parents.keys());
        next += 1;
    }
    let rank = |group: &GroupId| {
        let group = &tree.groups[*group];
        (group.depth, group.priority.unwrap_or(1), &group.name)
    };
    groups.sort_by(|left, right| rank(left).cmp(&rank(right)));
    Ok(groups)
}
