//! Hosts and groups as the sources declare them.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};

use crate::error::{Error, Location};
use crate::value::{Kind, Map, Value};
use crate::{host_name, limits};

pub type HostId = usize;
pub type GroupId = usize;
pub const ALL: GroupId = 0;
pub const UNGROUPED: GroupId = 1;

pub struct Tree {
    /// By name, or by `name:port` for a line of a plain list that has a port.
    pub hosts: IndexMap<String, HostEntry>,
    pub groups: IndexMap<String, Group>,
    /// The inventory files that are encrypted, when there is no password.
    pub unread: Vec<String>,
    memberships: usize,
}

pub struct HostEntry {
    pub name: String,
    pub location: Location,
    /// Later ones win. The hosts of a range share theirs.
    pub variables: Vec<Arc<Map>>,
    /// Set for a host that has a group's name, as `bastion` in `[bastion]`. Ansible gives these to the group, so
    /// they lose to `group_vars`. Here they lose too, but do not spread to the group's other hosts.
    pub group_name_variables: Vec<Arc<Map>>,
    pub groups: IndexSet<GroupId>,
    pub is_from_host_list: bool,
    /// Why the variables written next to its name cannot be read.
    pub error: Option<Error>,
    listed_user: Option<String>,
}

#[derive(Default)]
pub struct Group {
    pub name: String,
    pub hosts: Vec<HostId>,
    pub children: Vec<GroupId>,
    /// Each parent, with the location where it lists this group as a child.
    pub parents: IndexMap<GroupId, Location>,
    pub variables: Map,
    pub priority: Option<i64>,
    /// The longest path from `all`, known after `finalize`.
    pub depth: usize,
}

impl Tree {
    pub fn new() -> Self {
        let mut tree = Self { hosts: IndexMap::new(), groups: IndexMap::new(), unread: Vec::new(), memberships: 0 };
        tree.ensure_group("all");
        tree.ensure_group("ungrouped");
        tree.link(ALL, UNGROUPED, &Location::named("ungrouped"));
        tree
    }

    pub fn add_group(&mut self, name: &str, location: &Location) -> Result<GroupId, Error> {
        let is_odd = |character: char| character.is_whitespace() || character.is_control() || "=]".contains(character);
        if name.is_empty() || name.len() > limits::MAX_NAME_BYTES || name.contains(is_odd) {
            return Err(location.error("a group's name must be one word"));
        }
        let group = self.ensure_group(name);
        if group >= limits::MAX_GROUPS {
            return Err(location.error(format!("the inventory has more than {} groups", limits::MAX_GROUPS)));
        }
        Ok(group)
    }

    fn ensure_group(&mut self, name: &str) -> GroupId {
        let new = || Group { name: name.to_owned(), ..Group::default() };
        self.groups.get_index_of(name).unwrap_or_else(|| self.groups.insert_full(name.to_owned(), new()).0)
    }

    pub fn add_child(&mut self, parent: GroupId, child: GroupId, location: &Location) -> Result<(), Error> {
        if child == ALL {
            return Err(location.error("the group all cannot be a child"));
        }
        self.link(parent, child, location);
        Ok(())
    }

    fn link(&mut self, parent: GroupId, child: GroupId, location: &Location) {
        if self.groups[child].parents.insert(parent, location.clone()).is_none() {
            self.groups[parent].children.push(child);
        }
    }

    pub fn set_group_variables(&mut self, group: GroupId, variables: &Value) -> Result<(), Error> {
        let variables = variables.as_map("`vars`")?;
        variables.iter().try_for_each(|(name, value)| self.set_group_variable(group, name, value.clone()))
    }

    pub fn set_group_variable(&mut self, group: GroupId, name: &str, value: Value) -> Result<(), Error> {
        if name == "ansible_group_priority" {
            let priority = value.kind.as_text().ok().and_then(|text| text.parse().ok());
            let not_a_number = || value.location.error("ansible_group_priority must be a whole number");
            self.groups[group].priority = Some(priority.ok_or_else(not_a_number)?);
        } else {
            self.groups[group].variables.insert(name.to_owned(), value);
        }
        Ok(())
    }

    pub fn add_host(
        &mut self,
        name: &str,
        port: Option<u16>,
        group: GroupId,
        variables: &Result<Arc<Map>, Error>,
        location: &Location,
    ) -> Result<(), Error> {
        let (id, is_new) = self.ensure_host(name, name, location)?;
        let host = &mut self.hosts[id];
        host.is_from_host_list = false;
        // Ansible takes `host:port` only where the host is first named.
        if is_new && let Some(port) = port {
            host.variables.push(one_variable("ansible_port", &port.to_string(), location));
        }
        match variables {
            Err(error) => _ = host.error.get_or_insert_with(|| error.clone()),
            Ok(variables) if variables.is_empty() => {}
            Ok(variables) if self.groups.contains_key(name) => host.group_name_variables.push(variables.clone()),
            Ok(variables) => host.variables.push(variables.clone()),
        }
        self.add_to_group(id, group, location)
    }

    /// Two ports of one address are two machines, as behind a NAT.
    pub fn add_listed_host(
        &mut self,
        name: &str,
        user: Option<&str>,
        port: Option<u16>,
        location: &Location,
    ) -> Result<(), Error> {
        let key = match port {
            Some(port) if name.contains(':') => format!("[{name}]:{port}"),
            Some(port) => format!("{name}:{port}"),
            None => name.to_owned(),
        };
        let (id, is_new) = self.ensure_host(&key, name, location)?;
        let host = &mut self.hosts[id];
        if let Some(user) = user {
            if host.listed_user.replace(user.to_owned()).is_some_and(|earlier| earlier != user) {
                return Err(location.error(format!("{key} is listed with another user at {}", host.location)));
            }
            host.variables.push(one_variable("ansible_ssh_user", user, location));
        }
        if is_new && let Some(port) = port {
            host.variables.push(one_variable("ansible_ssh_port", &port.to_string(), location));
        }
        self.add_to_group(id, UNGROUPED, location)
    }

    fn ensure_host(&mut self, key: &str, name: &str, location: &Location) -> Result<(HostId, bool), Error> {
        if !host_name::is_host(name) {
            return Err(location.error(host_name::NOT_A_HOST));
        }
        if let Some(id) = self.hosts.get_index_of(key) {
            return Ok((id, false));
        }
        if self.hosts.len() == limits::MAX_HOSTS {
            return Err(location.error(format!("the inventory has more than {} hosts", limits::MAX_HOSTS)));
        }
        let host = HostEntry {
            name: name.to_owned(),
            location: location.clone(),
            variables: Vec::new(),
            group_name_variables: Vec::new(),
            groups: IndexSet::new(),
            is_from_host_list: true,
            error: None,
            listed_user: None,
        };
        Ok((self.hosts.insert_full(key.to_owned(), host).0, true))
    }

    pub fn add_to_group(&mut self, host: HostId, group: GroupId, location: &Location) -> Result<(), Error> {
        self.memberships += 1;
        if self.memberships > limits::MAX_MEMBERSHIPS {
            return Err(too_many_memberships(location));
        }
        if self.hosts[host].groups.insert(group) {
            self.groups[group].hosts.push(host);
        }
        Ok(())
    }

    /// A group under `all`, for use after `finalize`.
    pub fn ensure_top_group(&mut self, name: &str) -> GroupId {
        let group = self.ensure_group(name);
        if self.groups[group].parents.is_empty() {
            self.link(ALL, group, &Location::named(name));
            self.groups[group].depth = 1;
        }
        group
    }

    /// Computes `all`, `ungrouped` and the depths. Call it after every source has been read.
    pub fn finalize(&mut self) -> Result<(), Error> {
        for group in UNGROUPED..self.groups.len() {
            if self.groups[group].parents.is_empty() {
                self.link(ALL, group, &Location::named("all"));
            }
        }
        self.groups[UNGROUPED].hosts.clear();
        for (id, host) in self.hosts.values_mut().enumerate() {
            if host.groups.iter().any(|group| *group > UNGROUPED) {
                host.groups.swap_remove(&UNGROUPED);
            } else {
                host.groups.insert(UNGROUPED);
                self.groups[UNGROUPED].hosts.push(id);
            }
        }
        self.measure_depths()
    }

    fn measure_depths(&mut self) -> Result<(), Error> {
        let mut parents_left: Vec<usize> = self.groups.values().map(|group| group.parents.len()).collect();
        let mut ready = vec![ALL];
        while let Some(parent) = ready.pop() {
            let depth = self.groups[parent].depth + 1;
            for child in self.groups[parent].children.clone() {
                let group = &mut self.groups[child];
                group.depth = group.depth.max(depth);
                if depth > limits::MAX_NESTING
                    && let Some(location) = group.parents.get(&parent)
                {
                    return Err(location.error(format!("groups nest deeper than {} levels", limits::MAX_NESTING)));
                }
                parents_left[child] -= 1;
                if parents_left[child] == 0 {
                    ready.push(child);
                }
            }
        }
        // A group that was never reached lies on a cycle or below one, so climbing from it finds the cycle.
        let mut visited = HashSet::new();
        let mut at = parents_left.iter().position(|left| *left > 0);
        while let Some(id) = at {
            let group = &self.groups[id];
            let Some((parent, location)) = group.parents.iter().find(|(parent, _)| parents_left[**parent] > 0) else {
                break;
            };
            if !visited.insert(id) {
                return Err(location.error(format!("the group {} is among its own children", group.name)));
            }
            at = Some(*parent);
        }
        Ok(())
    }

    pub fn hosts_under(&self, name: &str) -> IndexSet<HostId> {
        let members = |group: GroupId| (&self.groups[group].hosts[..], &self.groups[group].children[..]);
        self.groups.get_index_of(name).map(|group| collect_hosts(group, members)).unwrap_or_default()
    }
}

/// A group's hosts in Ansible's order: its own, then its children's, level by level.
pub fn collect_hosts<'a>(top: GroupId, members: impl Fn(GroupId) -> (&'a [HostId], &'a [GroupId])) -> IndexSet<HostId> {
    let mut groups = IndexSet::from([top]);
    let mut hosts = IndexSet::new();
    let mut next = 0;
    while let Some(group) = groups.get_index(next) {
        let (own, children) = members(*group);
        hosts.extend(own);
        groups.extend(children);
        next += 1;
    }
    hosts
}

pub fn too_many_memberships(location: &Location) -> Error {
    location.error(format!("the inventory has more than {} group memberships", limits::MAX_MEMBERSHIPS))
}

fn one_variable(name: &str, text: &str, location: &Location) -> Arc<Map> {
    Arc::new(Map::from([(name.to_owned(), Value::new(Kind::Unsafe(text.into()), location))]))
}
