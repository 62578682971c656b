//! Changes flags in the EnvironmentFiles that the kubelet's unit reads.

use regex::Regex;

use super::Kubelet;
use super::flags::{self, Flags};
use super::launch::{Files, Launch};
use crate::facts::host::Section;
use crate::facts::host::output::{MAX_FILE_BYTES, split_files};

/// Where kubeadm, installers and the packages keep a node's own flags. Any other variable is tried after these.
const USUAL_VARIABLES: [&str; 3] = ["KUBELET_KUBEADM_ARGS", "KUBELET_ARGS", "KUBELET_EXTRA_ARGS"];

#[derive(Clone, Debug, PartialEq)]
pub struct FileEdit {
    pub path: String,
    pub old: String,
    pub new: String,
}

impl<'a> Kubelet<'a> {
    /// The edits after which the unit starts the kubelet with these flags, and with every other as before.
    /// `None` when no edit of its EnvironmentFiles does that.
    pub fn edits(self, wanted: &[(&str, String)]) -> Option<Vec<FileEdit>> {
        let launch = Launch::of(self.host.text(Section::KubeletUnit))?;
        let before = split_files(self.host.text(Section::KubeletFiles));
        if !self.is_started_by_its_unit(&launch.flags(&before)) {
            return None;
        }
        let mut files = before.clone();
        for (name, value) in wanted {
            files = with_flag(launch, &files, name, value)?;
        }
        let changed = before.into_iter().zip(files.into_values()).filter(|((_, old), new)| old != new);
        let edits: Vec<FileEdit> = changed.map(|((path, old), new)| FileEdit { path, old, new }).collect();
        let is_exact =
            |edit: &FileEdit| edit.old.len() < MAX_FILE_BYTES && !edit.old.contains(char::REPLACEMENT_CHARACTER);
        edits.iter().all(is_exact).then_some(edits)
    }

    /// A platform may run a kubelet of its own beside a unit that is only installed.
    fn is_started_by_its_unit(self, configured: &Flags) -> bool {
        let is_followed = self.summary().is_some_and(|summary| summary.opaque_wrapper.is_none());
        let running = self.process().map(|process| flags::of_command(process.command));
        is_followed
            && self.host.systemd().service("kubelet").is_some()
            && !self.is_embedded()
            && running.is_none_or(|running| running.get("kubeconfig") == configured.get("kubeconfig"))
    }
}

/// Each way is judged by working the unit's flags out again.
fn with_flag(launch: Launch, files: &Files, name: &str, value: &str) -> Option<Files> {
    let mut wanted = launch.flags(files);
    if wanted.insert(name.to_owned(), value.to_owned()).as_deref() == Some(value) {
        return Some(files.clone());
    }
    let flag = format!("--{name}={value}");
    let paths = launch.environment_files(files);
    let setting = Regex::new(&format!(r#"--{}[= ][^\s"'\\]*"#, regex::escape(name))).ok()?;
    let mut replaced = files.clone();
    for (_, text) in replaced.iter_mut().filter(|(path, _)| paths.contains(path)) {
        let lines = text.split_inclusive('\n').map(|line| match line.trim_start().starts_with(['#', ';']) {
            true => line.to_owned(),
            false => setting.replace_all(line, regex::NoExpand(&flag)).into_owned(),
        });
        *text = lines.collect();
    }
    let variables = USUAL_VARIABLES.into_iter().chain(launch.variables());
    let places = variables.flat_map(|variable| paths.iter().map(move |path| (variable, path)));
    let added = places.filter_map(|(variable, path)| {
        let start = Regex::new(&format!(r#"(?m)^[ \t]*{variable}[ \t]*=[ \t]*["']?"#)).ok()?;
        let mut files = files.clone();
        let text = files.get_mut(path)?;
        *text = start.replace_all(text, format!("${{0}}{} ", flag.replace('$', "$$"))).into_owned();
        Some(files)
    });
    std::iter::once(replaced).chain(added).find(|files| launch.flags(files) == wanted)
}
