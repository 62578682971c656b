//! Compares with the programs of ansible-core. None of these calls connects to a host.

use std::collections::BTreeSet;
use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::{fixture, names, read, read_files, without_origins};

fn run(program: &str, inventory: &str, arguments: &[&str]) -> Option<String> {
    run_on(program, &fixture(inventory), arguments)
}

pub fn run_on(program: &str, inventory: &Path, arguments: &[&str]) -> Option<String> {
    let home = tempfile::tempdir().unwrap();
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("LC_ALL", "C.UTF-8");
    command.env("HOME", home.path()).current_dir(home.path()).arg("-i").arg(inventory).args(arguments);
    match command.output() {
        Err(error) if error.kind() == ErrorKind::NotFound => {
            assert!(std::env::var("CI").as_deref() != Ok("true"), "{program} is missing: install ansible-core");
            // Written past the test harness, which hides eprintln.
            writeln!(std::io::stderr(), "SKIPPED: {program} is missing: install ansible-core").unwrap();
            None
        }
        output => {
            let output = output.unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            Some(String::from_utf8(output.stdout).unwrap())
        }
    }
}

fn agrees_with_the_listing(inventory: &str) {
    let Some(listing) = run("ansible-inventory", inventory, &["--list"]) else { return };
    let mut ours = without_origins(read(&[fixture(inventory)]).unwrap());
    let parsed: Value = serde_json::from_str(&listing).unwrap();
    let hostvars = parsed["_meta"]["hostvars"].as_object().unwrap();
    let theirs: BTreeSet<_> = hostvars.keys().map(String::as_str).filter(|name| *name != "bastion").collect();
    assert_eq!(BTreeSet::from_iter(names(&ours)), theirs);
    for host in &ours {
        let variable = |name: &str| {
            let found = [name.replace("ansible_", "ansible_ssh_"), name.to_owned()];
            let value = found.iter().find_map(|name| hostvars[&host.name].get(name))?;
            Some(value.as_str().map_or(value.to_string(), str::to_owned))
        };
        assert_eq!(host.address, variable("ansible_host"), "{}", host.name);
        assert_eq!(host.user, variable("ansible_user"), "{}", host.name);
        assert_eq!(host.port.map(|port| port.to_string()), variable("ansible_port"), "{}", host.name);
        assert_eq!(host.ip.map(|ip| ip.to_string()), variable("ip"), "{}", host.name);
    }
    let mut listed = without_origins(read_files(&[("listing", listing)]).unwrap());
    for hosts in [&mut ours, &mut listed] {
        hosts.sort_by_key(|host| host.name.clone());
        hosts.iter_mut().for_each(|host| host.labels.sort());
    }
    assert_eq!(ours, listed);
}

#[test]
fn kubespray_ini() {
    agrees_with_the_listing("kubespray/inventory.ini");
}

#[test]
fn yaml_with_anchors() {
    agrees_with_the_listing("hosts.yaml");
}

#[test]
fn precedence_in_a_directory() {
    agrees_with_the_listing("precedence");
}

#[test]
fn limits() {
    let inventory = read(&[fixture("kubespray/inventory.ini")]).unwrap();
    for pattern in [
        "!w09:kube_node:&rack_*:!rack_b[-1]",
        "kube_node[0:2],etcd[1:],w-[!a].example.ne?",
        "~(cp|gpu)1, k8s_cluster[4], all[1]",
    ] {
        let arguments = ["all", "--list-hosts", "--limit", pattern];
        let Some(output) = run("ansible", "kubespray/inventory.ini", &arguments) else { return };
        let theirs: BTreeSet<_> = output.lines().skip(1).map(str::trim).collect();
        assert_eq!(BTreeSet::from_iter(names(inventory.limit(pattern).unwrap())), theirs, "{pattern}");
    }
}
