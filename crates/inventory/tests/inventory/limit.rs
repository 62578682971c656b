//! `--limit`, where it goes beyond what Ansible can confirm.

use std::fs;

use crate::{fixture, names, read};

#[test]
fn a_term_that_matches_nothing_is_an_error() {
    let inventory = read(&[fixture("kubespray")]).unwrap();
    for pattern in
        ["cp1,cp9", "all:!cp9", "cp1,!", "etcd[3]", "etcd[2:1]", "~(", "~", "", ",", "bastion", "cp1:&rack_a"]
    {
        assert!(inventory.limit(pattern).unwrap_err().to_string().starts_with("--limit: "), "{pattern}");
    }
    assert_eq!(inventory.limit("!bastion:!calico_rr").unwrap().len(), inventory.hosts.len());
}

#[test]
fn addresses_and_ports_are_not_split() {
    let inventory = read(&[fixture("list")]).unwrap();
    assert_eq!(names(inventory.limit("2001:db8::9,worker-1").unwrap()), ["worker-1", "2001:db8::9"]);
    assert_eq!(inventory.limit("192.0.2.7").unwrap().len(), 2);
    assert_eq!(inventory.limit("192.0.2.7:2201").unwrap().len(), 1);
}

#[test]
fn a_file_gives_one_term_per_line() {
    let inventory = read(&[fixture("kubespray")]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    let limit = |content: &str| {
        fs::write(file.path(), content).unwrap();
        inventory.limit(&format!("@{},!cp1", file.path().display())).map(names).map_err(|error| error.to_string())
    };
    assert_eq!(limit("etcd\r\n\r\nw08\r\n").unwrap(), ["cp2", "cp3", "w08"]);
    assert!(limit("cp2\ncp9").unwrap_err().contains(":2: `cp9` matches no"));
    assert!(limit("\n").unwrap_err().ends_with("names no host"));
}
