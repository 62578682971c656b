//! The crate as the CLI uses it.
#![cfg(test)]

mod against_ansible;
mod connection;
mod errors;
mod formats;
mod limit;
mod templates;

use std::fs;
use std::path::{Path, PathBuf};

use joinctl_inventory::{Host, Inventory, Vault};

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures").join(name)
}

/// Writes the files and reads the first component of the first one's path. Errors name them without the directory.
fn read_files(files: &[(&str, impl AsRef<[u8]>)]) -> Result<Inventory, String> {
    let directory = tempfile::tempdir().unwrap();
    for (name, content) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let source = directory.path().join(files[0].0.split('/').next().unwrap());
    let prefix = format!("{}/", directory.path().display());
    read(&[source]).map_err(|error| error.to_string().replace(&prefix, ""))
}

/// As for a command that works on every host.
fn read(sources: &[PathBuf]) -> Result<Inventory, joinctl_inventory::Error> {
    let inventory = joinctl_inventory::read(sources, Vault::default())?;
    inventory.hosts.iter().find_map(|host| host.fault().cloned()).map_or(Ok(inventory), Err)
}

fn read_text(text: &str) -> Result<Inventory, String> {
    read_files(&[("hosts", text)])
}

fn without_origins(inventory: Inventory) -> Vec<Host> {
    inventory.hosts.into_iter().map(|host| Host { origin: String::new(), ..host }).collect()
}

fn names<'a>(hosts: impl IntoIterator<Item = &'a Host>) -> Vec<&'a str> {
    hosts.into_iter().map(|host| host.name.as_str()).collect()
}
