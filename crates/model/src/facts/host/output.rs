//! Splits what `collect.sh` printed into sections, and keeps track of what could not be read.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::{Host, Part, Section};

pub(super) const HEADER: &str = "\n@@joinctl ";
const SLOW: &str = "@@joinctl-slow\n";
pub(super) const FAILED: &str = "@@joinctl-failed ";
const MAX_REASON_CHARS: usize = 200;
/// The script reads no more of a file than this.
pub(super) const MAX_FILE_BYTES: usize = 256 << 10;

/// Without these no rule or plan could be trusted, since what they lack would read as "not there".
const VITAL: [Section; 11] = [
    Section::Basics,
    Section::Lock,
    Section::Paths,
    Section::Credentials,
    Section::Join,
    Section::Processes,
    Section::Units,
    Section::Proxies,
    Section::Packages,
    Section::Network,
    Section::Listeners,
];
/// The same, for sections that not every reading has.
const VITAL_IF_REQUESTED: [Section; 3] = [Section::KubeletUnit, Section::Kubelet, Section::Agents];

impl Host {
    pub fn from_output(output: &str) -> Self {
        let mut host = Self::default();
        for part in format!("\n{output}").split(HEADER).skip(1) {
            match name_and_text(part) {
                (name, Some(text)) => host.add_section(name, text),
                (name, None) => host.unfinished.push(name.to_owned()),
            }
        }
        if !is_config_dump(host.text(Section::RuntimeConfig)) {
            host.failed.insert(
                Section::RuntimeConfig.name().to_owned(),
                "containerd printed something other than TOML".to_owned(),
            );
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
        if name == Section::Files.name() {
            self.files = split_files(&text);
        } else {
            *self.sections.entry(name.to_owned()).or_default() += &text;
        }
    }

    /// Whether the section was read, and can be parsed. An empty one then means that there is none of what it lists.
    pub fn has_section(&self, section: Section) -> bool {
        self.section(section).is_some()
    }

    /// Whether reading the section was tried and came to nothing.
    pub(super) fn has_failed(&self, section: Section) -> bool {
        self.failed.contains_key(section.name())
            || self.unfinished.iter().any(|name| name == section.name())
            || self.coverage().is_garbled(section)
    }

    /// Why the part's command failed, if it did.
    pub fn failure(&self, part: Part) -> Option<&str> {
        self.failed.get(part.name()).map(String::as_str)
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
        self.host.has_section(Section::Basics)
            && (!self.host.files.is_empty() || self.host.basic("scope") == Some("peer"))
    }

    /// Whether everything was read that rules and plans rest on.
    pub fn is_whole(self) -> bool {
        let host = self.host;
        // A containerd that crashes is a fault to be found, and no reason to stop looking.
        let has_runtime_config =
            host.has_section(Section::RuntimeConfig) || host.failed.contains_key(Section::RuntimeConfig.name());
        let is_lost = |section| host.has_failed(section) || self.missing_sections().any(|missing| missing == section);
        has_runtime_config
            && host.has_files()
            && VITAL.into_iter().all(|section| host.has_section(section))
            && !VITAL_IF_REQUESTED.into_iter().any(is_lost)
            && host.looked_for().skipped_vital_paths().is_empty()
    }

    fn is_garbled(self, section: Section) -> bool {
        let Some(text) = self.host.sections.get(section.name()) else { return false };
        match section {
            Section::Network => self.host.network().interfaces.is_empty(),
            Section::Listeners => !text.trim().is_empty() && self.host.listeners().next().is_none(),
            Section::Units => !text.trim().is_empty() && !text.contains("Id="),
            _ => false,
        }
    }

    /// Those that were requested and left no trace, as when the script was ended before it printed them.
    pub fn missing_sections(self) -> impl Iterator<Item = Section> {
        let requested = self.host.looked_for().sections();
        requested.filter(move |section| !self.host.has_section(*section) && !self.host.has_failed(*section))
    }

    /// The paths that rules and plans rest on, and that were not looked for.
    pub fn skipped_paths(self) -> Vec<&'static str> {
        self.host.looked_for().skipped_vital_paths()
    }

    /// What was tried and could not be read, each with the reason.
    pub fn unknown_parts(self) -> Vec<(String, String)> {
        let hung =
            self.host.unfinished.iter().map(|name| (name.as_str(), "reading it timed out, or returned more than 4 MB"));
        let failed = self.host.failed.iter().map(|(name, reason)| (name.as_str(), reason.as_str()));
        let garbled = Section::ALL.iter().filter(|section| self.is_garbled(**section));
        let garbled = garbled.map(|section| (section.name(), "the command's output could not be parsed"));
        let parts = hung.chain(failed).chain(garbled).map(|(name, reason)| (name.replace('_', " "), reason.to_owned()));
        let long = self.host.files.iter().filter(|(_, text)| text.len() >= MAX_FILE_BYTES);
        parts.chain(long.map(|(path, _)| (path.clone(), "only its first 256 KiB were read".to_owned()))).collect()
    }
}

/// Takes apart what follows a `HEADER`. A section that hung or was cut short has no text.
pub(super) fn name_and_text(part: &str) -> (&str, Option<&str>) {
    let (name, rest) = part.split_once('\n').unwrap_or((part, ""));
    (name, rest.rsplit_once("\n@@joinctl-end").filter(|_| !rest.contains(SLOW)).map(|(text, _)| text))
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

/// The value of the first line of the form `key: value`.
pub fn field<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    let value = value.trim().trim_matches(['"', '\'']);
    if value.is_empty() { None } else { Some(value) }
}

/// The same, for a value in base64.
pub fn pem_field(text: &str, key: &str) -> Option<String> {
    String::from_utf8(STANDARD.decode(field(text, key)?).ok()?).ok()
}
