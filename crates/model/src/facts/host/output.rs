//! Splits what `collect.sh` printed into sections, and keeps track of what could not be read.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::Host;

const SLOW: &str = "@@joinctl-slow\n";
const FAILED: &str = "@@joinctl-failed ";
const MAX_REASON_CHARS: usize = 200;
/// The script reads no more of a file than this.
pub(super) const MAX_FILE_BYTES: usize = 256 << 10;

/// Without these no rule or plan could be trusted, since what they lack would read as "not there".
const VITAL: [&str; 10] =
    ["lock", "paths", "credentials", "join", "processes", "units", "proxies", "packages", "network", "listeners"];
/// The same, for parts that not every reading has.
const VITAL_IF_READ: [&str; 3] = ["config_files", "kubelet_unit", "agents"];

impl Host {
    pub fn from_output(output: &str) -> Self {
        let mut host = Self::default();
        for part in format!("\n{output}").split("\n@@joinctl ").skip(1) {
            let (name, rest) = part.split_once('\n').unwrap_or((part, ""));
            match rest.rsplit_once("\n@@joinctl-end").filter(|_| !rest.contains(SLOW)) {
                Some((text, _)) => host.add_section(name, text),
                None => host.unfinished.push(name.to_owned()),
            }
        }
        if !is_config_dump(host.section("runtime_config")) {
            host.failed.insert("runtime_config".to_owned(), "containerd printed something other than TOML".to_owned());
        }
        host.sections.retain(|name, _| !host.unfinished.contains(name) && !host.failed.contains_key(name));
        host.summarize_kubelet();
        host
    }

    fn add_section(&mut self, name: &str, marked: &str) {
        // A mark can land in the middle of another command's line.
        let mut pieces = marked.split(FAILED);
        let mut text = pieces.next().unwrap_or_default().to_owned();
        for piece in pieces {
            let (mark, rest) = piece.split_once('\n').unwrap_or((piece, ""));
            let (part, reason) = mark.split_once(' ').unwrap_or((mark, ""));
            self.failed.entry(part.to_owned()).or_insert_with(|| reason.chars().take(MAX_REASON_CHARS).collect());
            text += rest;
        }
        if name == "files" {
            self.files = split_files(&text);
        } else {
            *self.sections.entry(name.to_owned()).or_default() += &text;
        }
    }

    /// Whether the section was read, and can be parsed. An empty one then means that there is none of what it lists.
    pub fn has_section(&self, name: &str) -> bool {
        self.sections.contains_key(name) && !self.coverage().is_garbled(name)
    }

    /// Whether reading a section, or a named part of one, was tried and came to nothing.
    pub fn is_unknown(&self, part: &str) -> bool {
        self.failed.contains_key(part)
            || self.unfinished.iter().any(|name| name == part)
            || self.coverage().is_garbled(part)
    }
}

/// How much of the host could be read.
#[derive(Clone, Copy)]
pub struct Coverage<'a> {
    pub(super) host: &'a Host,
}

impl<'a> Coverage<'a> {
    /// Whether enough came back to say anything.
    pub fn is_readable(self) -> bool {
        self.host.sections.contains_key("basics")
            && (!self.host.files.is_empty() || self.host.basic("scope") == Some("peer"))
    }

    /// Whether everything was read that rules and plans rest on.
    pub fn is_whole(self) -> bool {
        // A containerd that crashes is a fault to be found, and no reason to stop looking.
        let has_runtime_config =
            self.host.has_section("runtime_config") || self.host.failed.contains_key("runtime_config");
        has_runtime_config
            && VITAL.iter().all(|name| self.host.has_section(name))
            && !VITAL_IF_READ.iter().any(|name| self.host.is_unknown(name))
    }

    fn is_garbled(self, name: &str) -> bool {
        let Some(text) = self.host.sections.get(name) else { return false };
        match name {
            "network" => self.host.network().interfaces.is_empty(),
            "listeners" => !text.trim().is_empty() && self.host.listeners().next().is_none(),
            "units" => !text.trim().is_empty() && !text.contains("Id="),
            _ => false,
        }
    }

    /// What could not be read, each with the reason.
    pub fn unknown_parts(self) -> Vec<(String, String)> {
        let hung = self.host.unfinished.iter().map(|name| (name, "reading it hung, or gave over 4 MB"));
        let failed = self.host.failed.iter().map(|(name, reason)| (name, reason.as_str()));
        let garbled = self.host.sections.keys().filter(|name| self.is_garbled(name));
        let garbled = garbled.map(|name| (name, "what the command printed could not be parsed"));
        let parts = hung.chain(failed).chain(garbled).map(|(name, reason)| (name.replace('_', " "), reason.to_owned()));
        let long = self.host.files.iter().filter(|(_, text)| text.len() >= MAX_FILE_BYTES);
        parts.chain(long.map(|(path, _)| (path.clone(), "only its first 256 KiB were read".to_owned()))).collect()
    }
}

fn is_config_dump(text: &str) -> bool {
    text.starts_with("containerd: ") || text.parse::<toml_edit::DocumentMut>().is_ok()
}

/// Splits what `head -v` printed.
pub(super) fn split_files(text: &str) -> BTreeMap<String, String> {
    let text = format!("\n{text}");
    let files = text.split("\n==> /").skip(1).filter_map(|part| part.split_once(" <==\n"));
    files.map(|(path, content)| (format!("/{path}"), content.to_owned())).collect()
}

pub(super) fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    Some(value.trim().trim_matches(['"', '\''])).filter(|value| !value.is_empty())
}

pub(super) fn pem_field(text: &str, key: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(field(text, key)?).ok()?).ok()
}
