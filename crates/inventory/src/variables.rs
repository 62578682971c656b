//! Which definition of a variable a host sees.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use indexmap::IndexSet;

use crate::error::Error;
use crate::files::Reader;
use crate::tree::{self, ALL, GroupId, HostId, Member, Tree};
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
    stacks: Vec<Stack>,
    group_members: Mutex<HashMap<GroupId, Kind>>,
    work: AtomicUsize,
}

/// All that applies to one host.
struct Stack {
    groups: Vec<GroupId>,
    /// From the weakest to the strongest.
    layers: Vec<Arc<Map>>,
    unread: Vec<String>,
    fault: Option<Error>,
}

impl Stack {
    fn push(&mut self, loaded: Option<&Loaded>) {
        let Some(loaded) = loaded else { return };
        self.layers.push(loaded.variables.clone());
        self.unread.extend(loaded.unread.iter().take(MAX_UNREAD.saturating_sub(self.unread.len())).cloned());
        self.fault = self.fault.take().or_else(|| loaded.fault.clone());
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
        let mut stacks = Vec::new();
        let mut memberships = 0;
        for host in tree.hosts.values() {
            let groups = groups_by_precedence(&tree, host, &mut memberships)?;
            let mut stack = Stack {
                groups: groups.iter().copied().collect(),
                layers: groups.iter().map(|group| inline[*group].clone()).collect(),
                unread: tree.unread.iter().take(MAX_UNREAD).cloned().collect(),
                fault: host.fault.clone(),
            };
            stack.layers.extend(host.namesake_variables.iter().cloned());
            for files in &mut group_files {
                stack.push(files.of("all", &mut reader));
            }
            for files in &mut group_files {
                for group in groups.iter().filter(|group| **group != ALL) {
                    stack.push(files.of(&tree.groups[*group].name, &mut reader));
                }
            }
            stack.layers.extend(host.variables.iter().cloned());
            for files in &mut host_files {
                stack.push(files.of(&host.name, &mut reader));
            }
            stack.layers.retain(|layer| !layer.is_empty());
            stacks.push(stack);
        }
        Ok(Self { tree, vault: reader.vault, directories, stacks, group_members: Mutex::default(), work: 0.into() })
    }

    pub fn find(&self, host: HostId, name: &str) -> Option<&Value> {
        let layers = &self.stacks[host].layers;
        self.spend(layers.len());
        layers.iter().rev().find_map(|layer| layer.get(name))
    }

    /// The encrypted files that apply to the host and could not be opened. Each could set any of its variables.
    pub fn unread(&self, host: HostId) -> &[String] {
        &self.stacks[host].unread
    }

    pub fn fault(&self, host: HostId) -> Option<&Error> {
        self.stacks[host].fault.as_ref()
    }

    pub fn group_names(&self, host: HostId) -> Vec<&str> {
        let groups = self.stacks[host].groups.iter().filter(|group| **group != ALL);
        let mut names: Vec<_> = groups.map(|group| self.tree.groups[*group].name.as_str()).collect();
        names.sort_unstable();
        names
    }

    /// The list of a group's host names.
    pub fn hosts_of(&self, name: &str) -> Option<Kind> {
        let group = self.tree.groups.get_index_of(name)?;
        let list = || {
            let hosts = self.tree.hosts_under(name).into_iter().map(|host| &self.tree.hosts[host]);
            self.spend(self.tree.groups.len() + hosts.len() * size_of::<Value>());
            Kind::List(hosts.map(|host| Value::new(Kind::Verbatim(host.name.as_str().into()), &host.place)).collect())
        };
        Some(lock(&self.group_members).entry(group).or_insert_with(list).clone())
    }

    /// The file that first names the host. A listing is not the file that Ansible read, and gives `None`.
    pub fn file_of(&self, host: HostId) -> Option<PathBuf> {
        let file = self.tree.hosts[host].place.file();
        let is_original = file.is_file() && self.directories.iter().any(|directory| file.starts_with(directory));
        std::path::absolute(file).ok().filter(|_| is_original)
    }

    /// False once resolving has cost more than its limit.
    pub fn spend(&self, work: usize) -> bool {
        self.work.fetch_add(work, Ordering::Relaxed) + work <= limits::RESOLVING_WORK
    }
}

fn groups_by_precedence(tree: &Tree, host: &Member, memberships: &mut usize) -> Result<IndexSet<GroupId>, Error> {
    let mut groups = host.groups.clone();
    let mut next = 0;
    while let Some(group) = groups.get_index(next) {
        let parents = &tree.groups[*group].parents;
        *memberships += parents.len();
        if *memberships > limits::MEMBERSHIPS {
            return Err(tree::too_many_memberships(&host.place));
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
