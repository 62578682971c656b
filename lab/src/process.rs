//! A running command, whose output can be read while it runs.

use std::fs;
use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tempfile::NamedTempFile;

use crate::Outcome;
use crate::wait::poll;

const GLANCE: Duration = Duration::from_millis(5);

/// Killed, with its process group, when dropped.
pub struct Process {
    title: String,
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    /// Starts `words` in a session of its own, so that it cannot prompt on the terminal of whoever runs the tests.
    pub(crate) fn start(title: &str, words: &[&str], stdin: Stdio) -> Self {
        let [stdout, stderr] = [(); 2].map(|()| tempfile::Builder::new().append(true).tempfile().unwrap());
        let child = Command::new("setsid")
            .args(["env", "--default-signal=INT"])
            .args(words)
            .stdin(stdin)
            .stdout(stdout.as_file().try_clone().unwrap())
            .stderr(stderr.as_file().try_clone().unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("could not start {title}: {error}"));
        Self { title: title.to_owned(), child, stdout, stderr }
    }

    /// Waits until it prints `text`. False if it ends first.
    #[track_caller]
    pub fn prints(&mut self, text: &str) -> bool {
        poll(&format!("{text:?} to be printed"), GLANCE, || {
            let ended = !self.is_running();
            let so_far = self.so_far(None);
            match so_far.mentions(text) {
                false if !ended => Err(so_far.to_string()),
                found => Ok(found),
            }
        })
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        assert!(self.prints(text), "it ended without printing {text:?}\n{}", self.so_far(None));
        self
    }

    /// Types a line at a prompt. Only for a process on a terminal.
    #[track_caller]
    pub fn answer(&mut self, prompt: &str, line: &str) -> &mut Self {
        self.expect(prompt);
        // A password reader may print its prompt and only then turn echo off, which discards what was typed.
        std::thread::sleep(Duration::from_millis(300));
        let keyboard = self.child.stdin.as_mut().expect("the process has no terminal");
        keyboard.write_all(format!("{line}\r").as_bytes()).unwrap();
        self
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn is_running(&mut self) -> bool {
        self.child.try_wait().unwrap().is_none()
    }

    /// Sends a signal, named as `kill` names it, unless the process has ended.
    pub fn signal(&mut self, name: &str) -> &mut Self {
        self.kill(name, "");
        self
    }

    #[track_caller]
    pub fn finish(&mut self) -> Outcome {
        let status = poll("the command to end", GLANCE * 4, || {
            self.child.try_wait().unwrap().ok_or_else(|| self.so_far(None).to_string())
        });
        self.so_far(status.code())
    }

    pub(crate) fn so_far(&self, code: Option<i32>) -> Outcome {
        let read = |file: &NamedTempFile| String::from_utf8_lossy(&fs::read(file.path()).unwrap()).into_owned();
        Outcome { title: self.title.clone(), code, stdout: read(&self.stdout), stderr: read(&self.stderr) }
    }

    fn kill(&mut self, signal: &str, group: &str) {
        if self.is_running() {
            Command::new("kill").args(["-s", signal, "--", &format!("{group}{}", self.child.id())]).status().unwrap();
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill("KILL", "-");
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
