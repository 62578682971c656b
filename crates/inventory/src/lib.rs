//! Reads host lists and Ansible inventories. Nothing in them is run, and no error repeats a variable's value.

mod error;
mod files;
mod format;
mod home;
mod host;
mod host_name;
mod key_file;
mod kubespray;
mod limits;
mod pattern;
mod source;
mod ssh_args;
mod template;
mod text;
mod tree;
mod value;
mod variables;
mod vars_files;
mod vault;

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

pub use error::Error;
pub use vault::{Password, Vault};

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Inventory {
    /// In the order first named, without the bastion.
    pub hosts: Vec<Host>,
    names: pattern::Names,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Host {
    /// `inventory_hostname`. In a plain list it is the host part, which two lines with different ports may share.
    pub name: String,
    pub address: Option<String>,
    pub user: Option<String>,
    pub port: Option<u16>,
    /// The host's own keys, then those of its jump host.
    pub keys: Vec<PathBuf>,
    /// As for `ssh -J`, so it may be `none`.
    pub jump: Option<String>,
    /// Kubespray's `ip`.
    pub ip: Option<IpAddr>,
    /// `node_labels`, unvalidated.
    pub labels: Vec<(String, String)>,
    /// `node_taints`, unvalidated.
    pub taints: Vec<String>,
    pub is_control_plane: bool,
    /// Also true when the inventory has none of the Kubernetes groups, and for a host from a plain list.
    pub is_node: bool,
    pub is_etcd: bool,
    /// `name` is then only a way to reach the machine, and not a Node's name.
    pub is_from_host_list: bool,
    /// Where it is first named, as `FILE:LINE`.
    pub origin: String,
    /// `ansible_connection=local`: the machine that joinctl runs on.
    pub is_local: bool,
    /// Why the host's connection settings are unknown. If this is set, do not connect to the host.
    pub login_error: Option<Error>,
    /// What is wrong with `ip`, `node_labels` or `node_taints`.
    pub node_error: Option<Error>,
    /// The files and values that could change its settings, and need a vault password that was not given.
    pub unread: Vec<String>,
    /// The host's address, port or jump host is among the encrypted values.
    pub is_route_encrypted: bool,
}

impl Host {
    pub fn fault(&self) -> Option<&Error> {
        self.login_error.as_ref().or(self.node_error.as_ref())
    }
}

/// Reads files, directories and `-` for standard input into one inventory. A fault in one host's variables is no
/// error here: it is kept in that `Host`.
pub fn read(sources: &[PathBuf], vault: Vault) -> Result<Inventory, Error> {
    let Some(first) = sources.first() else { return Ok(Inventory::default()) };
    let mut reader = files::Reader::new(vault);
    let mut tree = tree::Tree::new();
    let mut vars_directories = Vec::new();
    for path in sources {
        vars_directories.extend(source::read(path, &mut reader, &mut tree)?);
    }
    if tree.hosts.is_empty()
        && let Some(file) = tree.unread.first()
    {
        let problem = "this file is encrypted with Ansible Vault. Give its password with --vault-password-file";
        return Err(error::Location::named(file).error(problem));
    }
    let inventory = Inventory::resolve(tree, vars_directories, reader)?;
    if inventory.hosts.is_empty() {
        return Err(error::Location::of_path(first).error("the inventory names no host to connect to"));
    }
    Ok(inventory)
}

impl Inventory {
    fn resolve(mut tree: tree::Tree, vars_directories: Vec<PathBuf>, reader: files::Reader) -> Result<Self, Error> {
        tree.finalize()?;
        let roles = kubespray::Roles::assign(&mut tree)?;
        let variables = Arc::new(variables::Variables::gather(tree, vars_directories, reader)?);
        let resolved = std::thread::scope(|scope| {
            let thread = std::thread::Builder::new().stack_size(limits::STACK_BYTES);
            thread.spawn_scoped(scope, || host::resolve_all(&roles, &variables)).ok()?.join().ok()
        });
        let (hosts, positions) =
            resolved.ok_or_else(|| error::Location::named("-i").error("the variables could not be evaluated"))?;
        Ok(Self { hosts, names: pattern::Names::new(&variables.tree, positions) })
    }

    /// The hosts that an Ansible pattern selects, in inventory order. A term that matches nothing is an error.
    pub fn limit(&self, pattern: &str) -> Result<Vec<&Host>, Error> {
        Ok(self.names.select(pattern)?.into_iter().filter_map(|position| self.hosts.get(position)).collect())
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

#[cfg(test)]
mod properties;
