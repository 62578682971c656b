//! Running shell in the lab's fixed places.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;

use serde_json::Value;

use crate::{Outcome, Process};

pub(crate) const LAB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab");

pub fn lab_folder() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| lab(&["folder"]).into());
    &FOLDER
}

/// Runs `lab/lab`.
#[track_caller]
pub(crate) fn lab(words: &[&str]) -> String {
    output(start_lab(words))
}

pub(crate) fn start_lab(words: &[&str]) -> Process {
    Process::start(&format!("lab {}", words.join(" ")), &[&[LAB], words].concat(), Stdio::null())
}

/// `place` is the words that tell `lab/lab` where; `variables` is shell that runs first.
pub(crate) fn start_script(place: &[&str], variables: &str, script: &str, stdin: Stdio) -> Process {
    let whole = format!("{variables}\n{script}");
    let words = [&[LAB], place, &["bash", "-e", "-o", "pipefail", "-c", &whole]].concat();
    Process::start(&format!("({}) {script}", place.join(" ")), &words, stdin)
}

/// Starts a `joinctl ...` line on the desk. The process is joinctl itself, so a signal reaches it.
pub(crate) fn start_joinctl(variables: &str, line: &str) -> Process {
    start_script(&["desk"], &with_joinctl(variables), &format!("exec env {line}"), Stdio::null())
}

pub(crate) fn start_joinctl_on_terminal(variables: &str, line: &str) -> Process {
    let inside = quote(&format!("stty cols 200 rows 50; exec env TERM=xterm {line}"));
    let script = format!("SHELL=/bin/bash exec script -qfec {inside} /dev/null");
    start_script(&["desk"], &with_joinctl(variables), &script, Stdio::piped())
}

fn with_joinctl(variables: &str) -> String {
    let binary = std::env::var_os("JOINCTL_BIN").expect("JOINCTL_BIN is not set: run the tests with scripts/test");
    let binary = Path::new(&binary);
    assert!(binary.is_file() && binary.ends_with("joinctl"), "JOINCTL_BIN is not the path of a file called joinctl");
    format!("{variables}; PATH={}:$PATH", quote(binary.parent().unwrap().to_str().unwrap()))
}

pub(crate) fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The trimmed standard output of a process that must succeed.
#[track_caller]
pub(crate) fn output(mut process: Process) -> String {
    process.finish().exits(0).stdout.trim().to_owned()
}

/// Runs a `joinctl ...` line that needs no host.
#[track_caller]
pub fn run(line: &str) -> Outcome {
    spawn(line).finish()
}

pub fn spawn(line: &str) -> Process {
    start_joinctl(":", line)
}

#[track_caller]
pub fn desk(script: &str) -> String {
    output(start_script(&["desk"], "", script, Stdio::null()))
}

#[track_caller]
pub fn cp1(script: &str) -> String {
    output(start_script(&["on", "cp1"], "", script, Stdio::null()))
}

#[track_caller]
pub fn router(script: &str) -> String {
    output(start_script(&["router"], "", script, Stdio::null()))
}

#[track_caller]
pub fn kubectl(arguments: &str) -> String {
    desk(&format!("kubectl {arguments}"))
}

#[track_caller]
pub fn kubectl_json(arguments: &str) -> Value {
    serde_json::from_str(&kubectl(&format!("{arguments} -o json"))).unwrap()
}
