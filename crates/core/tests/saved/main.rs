//! Diagnosis and planning, over facts that were saved from real faults in the lab.

mod bundles;
mod drains;
mod faults;
mod hostile;
mod kubelet_port;
mod packages;
mod plans;
mod platforms;
mod real_hosts;
mod removals;
mod variations;

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use joinctl_core::facts::Facts;
use joinctl_core::facts::cluster::Cluster;
use joinctl_core::facts::host::Host;
use joinctl_core::report::HostReport;

const FOLDER: &str = "tests/data/faults";

#[derive(serde::Deserialize)]
struct Saved {
    /// Every blocker as `cause` or `cause link`, and warnings as `!cause`.
    expected: String,
    facts: Facts,
}

#[cfg(test)]
fn read(path: &Path) -> Saved {
    let mut text = String::new();
    flate2::read::GzDecoder::new(std::fs::File::open(path).unwrap()).read_to_string(&mut text).unwrap();
    serde_json::from_str(&text).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

#[cfg(test)]
fn files() -> Vec<PathBuf> {
    let mut files: Vec<_> = std::fs::read_dir(FOLDER).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

fn facts(name: &str) -> Facts {
    read(&Path::new(FOLDER).join(format!("{name}.json.gz"))).facts
}

#[cfg(test)]
fn host(facts: &mut Facts) -> &mut Host {
    facts.host.as_mut().unwrap()
}

#[cfg(test)]
fn cluster(facts: &mut Facts) -> &mut Cluster {
    Arc::make_mut(facts.cluster.as_mut().unwrap())
}

fn put_file(facts: &mut Facts, path: &str, text: &str) {
    host(facts).files.insert(path.to_owned(), text.to_owned());
}

#[cfg(test)]
fn edit_section(facts: &mut Facts, name: &str, old: &str, new: &str) {
    let section = host(facts).sections.get_mut(name).unwrap();
    assert!(section.contains(old), "{name} has no {old:?}");
    *section = section.replace(old, new);
}

#[cfg(test)]
fn edit_config_map(facts: &mut Facts, name: &str, old: &str, new: &str) {
    let data = cluster(facts).config_maps.get_mut(name).unwrap().as_mut().unwrap().as_mut().unwrap();
    assert!(data.values().any(|text| text.contains(old)), "{name} has no {old:?}");
    data.values_mut().for_each(|text| *text = text.replace(old, new));
}

fn set_version(facts: &mut Facts, version: &str) {
    edit_config_map(facts, "kubeadm-config", "v1.34.3", version);
    let cluster = cluster(facts);
    version.clone_into(&mut cluster.version);
    cluster
        .nodes
        .iter_mut()
        .flatten()
        .for_each(|node| (node.kubelet_version, node.pause_images) = (version.to_owned(), Vec::new()));
}

fn blockers(report: &HostReport) -> Vec<&str> {
    report.blockers().map(|finding| finding.cause.as_str()).collect()
}
