//! The things that an error names.

use std::net::IpAddr;
use std::sync::LazyLock;

use regex::Regex;

const MAX_NAME_BYTES: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Absolute.
    Path(String),
    /// Something that was to be run: an absolute path, or a name to look for on the PATH.
    Program(String),
    Unit(String),
    /// A network device.
    Device(String),
    Address(IpAddr),
}

type Constructor = fn(&str) -> Option<Subject>;

/// The first group of each is the name. Where two find the same name, the earlier one decides what it is.
const FINDERS: [(&str, Constructor); 9] = [
    (r"(?:fork/exec|\bexecve?|spawning|[Ff]ailed to (?:execute|locate executable)) (/[\w./+@-]+)", program),
    (r#"(?:exec:|binary not installed|failed to find plugin) "([\w./+@-]+)""#, program),
    (r"([\w./+@-]+): (?:error while loading shared libraries|symbol lookup error|command not found)", program),
    (r"(?:^|[ :])([\w./+@-]+) did not terminate successfully", program),
    (r#"(?:^|[\s"'`(\[=,]|unix://)(/[\w.+@~-]+(?:/[\w.+@~:-]*[\w+@~-])*)"#, path),
    (r"(?:^|[\s\x22'(])([\w@.\\-]+\.(?:service|mount|socket|slice))\b", unit),
    (r#"(?i:\b(?:interface|device|link|bridge|dev)(?: named?)?) "([\w.-]{2,15})""#, device),
    (
        r#"\b((?:cni|eth|ens|eno|bond|br|tunl|vx|wg|docker)\d[\w.]*|enp\d\w+|(?:flannel|vxlan)\.\w+|cilium_\w+)\b"#,
        device,
    ),
    (r"\b(?:tcp|udp)[46]? (?:\S+->)?\[?([0-9a-fA-F:.]+)\]?:\d+\b", address),
];

static COMPILED: LazyLock<Vec<(Regex, Constructor)>> = LazyLock::new(|| {
    FINDERS.into_iter().filter_map(|(source, construct)| Some((Regex::new(source).ok()?, construct))).collect()
});

fn program(name: &str) -> Option<Subject> {
    let is_relative_path = name.contains('/') && !name.starts_with('/');
    (!is_relative_path && !name.starts_with('-')).then(|| Subject::Program(name.trim_end_matches('.').to_owned()))
}

fn path(name: &str) -> Option<Subject> {
    // The paths of URLs and of gRPC's methods look the same.
    const ROOTS: [&str; 19] = [
        "bin", "boot", "data", "dev", "etc", "home", "lib", "lib64", "media", "mnt", "opt", "proc", "root", "run",
        "sbin", "srv", "sys", "tmp", "usr",
    ];
    let root = name.split('/').nth(1)?;
    let is_request = ["api", "apis", "v1", "v2", "healthz", "readyz", "livez"].contains(&root) || root.contains('.');
    let is_file = root == "var" || ROOTS.contains(&root) || (!is_request && name.matches('/').count() > 1);
    (is_file && !name.split('/').any(|part| part == "..")).then(|| Subject::Path(name.trim_end_matches('.').to_owned()))
}

fn unit(name: &str) -> Option<Subject> {
    (!name.starts_with('-')).then(|| Subject::Unit(name.to_owned()))
}

fn device(name: &str) -> Option<Subject> {
    (!name.starts_with('-')).then(|| Subject::Device(name.trim_end_matches('.').to_owned()))
}

fn address(name: &str) -> Option<Subject> {
    name.parse().ok().map(Subject::Address)
}

/// Each with the byte at which it is last named, the last first.
pub(super) fn find(text: &str) -> Vec<(usize, Subject)> {
    let mut found: Vec<(usize, &str, Subject)> = Vec::new();
    for (regex, construct) in COMPILED.iter() {
        let names = regex.captures_iter(text).filter_map(|captures| captures.get(1));
        for name in names.filter(|name| name.len() <= MAX_NAME_BYTES) {
            match found.iter_mut().find(|(_, known, _)| *known == name.as_str()) {
                Some((position, ..)) => *position = name.start().max(*position),
                None => found.extend(construct(name.as_str()).map(|subject| (name.start(), name.as_str(), subject))),
            }
        }
    }
    found.sort_by_key(|(position, ..)| std::cmp::Reverse(*position));
    found.into_iter().map(|(position, _, subject)| (position, subject)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_finder_compiles() {
        assert_eq!(COMPILED.len(), FINDERS.len());
    }
}
