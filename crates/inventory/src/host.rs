//! Turns a host's variables into a `Host`.

use std::sync::Arc;

use indexmap::IndexSet;

use crate::error::Error;
use crate::home::expand_home;
use crate::kubespray::Roles;
use crate::ssh_args::{self, SshArgs};
use crate::template::Resolved;
use crate::tree::HostId;
use crate::value::{Kind, Value};
use crate::variables::{MAX_UNREAD, Variables};
use crate::{Host, host_name, template};

// Where a host has both spellings, Ansible takes the one with `ssh`, wherever each is set.
const ADDRESS: [&str; 2] = ["ansible_ssh_host", "ansible_host"];
const USER: [&str; 2] = ["ansible_ssh_user", "ansible_user"];
const PORT: [&str; 2] = ["ansible_ssh_port", "ansible_port"];
const KEY: [&str; 2] = ["ansible_ssh_private_key_file", "ansible_private_key_file"];
const ARGUMENTS: [&str; 3] = ["ansible_ssh_args", "ansible_ssh_common_args", "ansible_ssh_extra_args"];
const CONNECTION: &str = "ansible_connection";
const SSH_CONNECTIONS: [&str; 4] = ["ssh", "smart", "paramiko", "paramiko_ssh"];
const LOOPBACK_NAMES: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

#[derive(PartialEq)]
enum Connection {
    Ssh,
    Local,
    /// Any other connection plugin. joinctl does not support these.
    Other,
}

/// A jump host, and its keys.
type Jump = (String, Vec<String>);

struct Bastion<'a> {
    jump: Result<Jump, Error>,
    settings: Settings<'a>,
}

/// Returns the hosts to work on, and each inventory host's index in that list.
pub fn resolve_all(roles: &Roles, variables: &Arc<Variables>) -> (Vec<Host>, Vec<Option<usize>>) {
    let tree = &variables.tree;
    let bastion = roles.bastions.first().map(|id| {
        let mut settings = Settings::new(variables, *id);
        Bastion { jump: settings.jump_host(), settings }
    });
    let mut hosts = Vec::new();
    let mut positions = vec![None; tree.hosts.len()];
    for (id, entry) in tree.hosts.values().enumerate() {
        let is_bastion = roles.bastions.contains(&id);
        let is_node = roles.nodes.contains(&id) || !roles.has_kubernetes_groups || entry.is_from_host_list;
        // Among other hosts, localhost is usually the workstation that runs the playbooks.
        let is_workstation = LOOPBACK_NAMES.contains(&entry.name.as_str()) && tree.hosts.len() > 1;
        let is_unrelated = !roles.is_in_cluster(id) && (!is_node || is_workstation);
        if is_bastion && !roles.is_in_cluster(id) {
            continue;
        }
        let mut settings = Settings::new(variables, id);
        let connection = settings.connection();
        if is_unrelated && connection.as_ref().is_ok_and(|connection| *connection != Connection::Ssh) {
            continue;
        }
        let mut host = Host {
            name: entry.name.clone(),
            is_control_plane: roles.control_plane.contains(&id),
            is_node,
            is_etcd: roles.etcd.contains(&id),
            is_from_host_list: entry.is_from_host_list,
            origin: entry.location.to_string(),
            ..Host::default()
        };
        let bastion = bastion.as_ref().filter(|_| !is_bastion);
        host.login_error = connection.and_then(|connection| settings.read_login(connection, bastion, &mut host)).err();
        host.node_error = settings.read_node(&mut host).err();
        settings.note_encrypted_files(&mut host);
        positions[id] = Some(hosts.len());
        hosts.push(host);
    }
    (hosts, positions)
}

struct Settings<'a> {
    variables: &'a Arc<Variables>,
    id: HostId,
    /// The hosts whose variables these settings depend on.
    hosts_read: IndexSet<HostId>,
    /// The variables that need a vault password, each with where it is set.
    encrypted: Vec<(&'static str, String)>,
}

impl<'a> Settings<'a> {
    fn new(variables: &'a Arc<Variables>, id: HostId) -> Self {
        Self { variables, id, hosts_read: [id].into(), encrypted: Vec::new() }
    }

    fn name(&self) -> &str {
        &self.variables.tree.hosts[self.id].name
    }

    fn read_login(&mut self, connection: Connection, bastion: Option<&Bastion>, host: &mut Host) -> Result<(), Error> {
        if connection == Connection::Local {
            host.is_local = true;
            host.address = self.address()?;
            return Ok(());
        }
        if connection == Connection::Other {
            let entry = &self.variables.tree.hosts[self.id];
            let location = self.variables.find(self.id, CONNECTION).map_or(&entry.location, |value| &value.location);
            return Err(location.error(format!("{CONNECTION} of {} is neither ssh nor local", entry.name)));
        }
        let mut ssh = self.ssh()?;
        if ssh.jump.is_none()
            && let Some(Bastion { jump, settings }) = bastion
        {
            let (jump, keys) = jump.clone()?;
            ssh.jump = Some(jump);
            ssh.jump_keys = keys;
            self.hosts_read.extend(&settings.hosts_read);
            self.encrypted.extend_from_slice(&settings.encrypted);
        }
        let keys: IndexSet<_> = ssh.keys.iter().chain(&ssh.jump_keys).map(|key| expand_home(key)).collect();
        host.keys = keys.into_iter().collect();
        host.address = ssh.address;
        host.user = ssh.user;
        host.port = ssh.port;
        host.jump = ssh.jump;
        Ok(())
    }

    fn read_node(&mut self, host: &mut Host) -> Result<(), Error> {
        host.ip = self.word(&["ip"], |text| text.parse().map_err(|_| "is not an IP address"))?;
        host.labels = self.labels()?;
        host.taints = self.taints()?;
        Ok(())
    }

    fn note_encrypted_files(&self, host: &mut Host) {
        let files = self.hosts_read.iter().flat_map(|id| self.variables.unread(*id));
        let unread: IndexSet<_> = files.chain(self.encrypted.iter().map(|(_, location)| location)).collect();
        host.unread = unread.into_iter().take(MAX_UNREAD).cloned().collect();
        let route = [&ADDRESS[..], &PORT, &ARGUMENTS, &[CONNECTION]].concat();
        host.is_route_encrypted = !host.is_local && self.encrypted.iter().any(|(name, _)| route.contains(name));
    }

    /// Converts the first of `names` that is set and not empty.
    fn read<T>(
        &mut self,
        names: &[&'static str],
        convert: impl FnOnce(&Kind) -> Result<T, &'static str>,
    ) -> Result<Option<T>, Error> {
        if let Some(error) = self.variables.error(self.id) {
            return Err(error.clone());
        }
        for name in names {
            match template::resolve(self.variables, self.id, name, &mut self.hosts_read)? {
                Resolved::Value(Value { kind, location }) if kind.as_text() != Ok("") => {
                    let invalid = |why| location.error(format!("{name} of {} {why}", self.name()));
                    return convert(&kind).map(Some).map_err(invalid);
                }
                Resolved::Encrypted(location) => {
                    self.encrypted.push((name, location));
                    break;
                }
                Resolved::Value(_) | Resolved::Unset => {}
            }
        }
        Ok(None)
    }

    fn scalar<T>(
        &mut self,
        names: &[&'static str],
        convert: impl FnOnce(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>, Error> {
        self.read(names, |kind| convert(kind.as_text()?.trim()))
    }

    /// Reads a setting that cannot contain spaces, and drops the comment that `[group:vars]` leaves in the value.
    fn word<T>(
        &mut self,
        names: &[&'static str],
        convert: impl FnOnce(&str) -> Result<T, &'static str>,
    ) -> Result<Option<T>, Error> {
        self.scalar(names, |text| match text.split_once([' ', '\t']) {
            Some((word, rest)) if rest.trim_start().starts_with(['#', ';']) => convert(word),
            _ => convert(text),
        })
    }

    fn connection(&mut self) -> Result<Connection, Error> {
        let connection = self.word(&[CONNECTION], |plugin| {
            let plugin = plugin.trim_start_matches("ansible.builtin.").trim_start_matches("ansible.legacy.");
            Ok(match plugin {
                "local" => Connection::Local,
                _ if SSH_CONNECTIONS.contains(&plugin) => Connection::Ssh,
                _ => Connection::Other,
            })
        })?;
        Ok(connection.unwrap_or(Connection::Ssh))
    }

    fn address(&mut self) -> Result<Option<String>, Error> {
        self.word(&ADDRESS, validator(host_name::is_host, "is not a host name or an address"))
    }

    /// Reads in the order of Ansible's ssh command line, where the first value wins.
    fn ssh(&mut self) -> Result<SshArgs, Error> {
        let [first, common, extra] = ARGUMENTS;
        let mut ssh = SshArgs::default();
        self.scalar(&[first], |text| ssh.read(text))?;
        ssh.user = ssh.user.or(self.word(&USER, validator(host_name::is_user, "is not a user name"))?);
        let port = |text: &str| host_name::parse_port(text).ok_or("is not a port from 1 to 65535");
        ssh.port = ssh.port.or(self.word(&PORT, port)?);
        ssh.keys.extend(self.scalar(&KEY, validator(is_path, "must be a file's path, and not a key itself"))?);
        self.scalar(&[common], |text| ssh.read(text))?;
        self.scalar(&[extra], |text| ssh.read(text))?;
        ssh.address = ssh.address.or(self.address()?);
        Ok(ssh)
    }

    /// The bastion's own ProxyJump is not followed: set for `all`, it would lead through the bastion itself.
    fn jump_host(&mut self) -> Result<Jump, Error> {
        let ssh = self.ssh()?;
        Ok((ssh_args::hop(ssh.user.as_deref(), ssh.address.as_deref().unwrap_or(self.name()), ssh.port), ssh.keys))
    }

    fn labels(&mut self) -> Result<Vec<(String, String)>, Error> {
        let labels = self.read(&["node_labels"], |kind| match kind {
            Kind::Map(map) => map.iter().map(|(key, value)| Ok((key.clone(), value.kind.as_text()?.into()))).collect(),
            _ => Err("must be a mapping. On an INI host line, write node_labels=\"{'key':'value'}\""),
        })?;
        Ok(labels.unwrap_or_default())
    }

    fn taints(&mut self) -> Result<Vec<String>, Error> {
        let taints = self.read(&["node_taints"], |kind| match kind {
            Kind::List(items) => items.iter().map(|item| item.kind.as_text().map(str::to_owned)).collect(),
            _ => Err("must be a list. On an INI host line, write node_taints=\"['key=value:NoSchedule']\""),
        })?;
        Ok(taints.unwrap_or_default())
    }
}

fn validator(is_valid: fn(&str) -> bool, why: &'static str) -> impl Fn(&str) -> Result<String, &'static str> {
    move |text| if is_valid(text) { Ok(text.into()) } else { Err(why) }
}

/// Messages print paths, so the text of a key must never be accepted as a path.
fn is_path(text: &str) -> bool {
    !text.contains(char::is_control) && !text.contains("PRIVATE KEY")
}
