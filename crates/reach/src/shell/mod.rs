//! Runs one script in a process that was started with [`protocol::arguments`], here or over SSH.

pub mod protocol;
mod sections;

use std::time::Duration;

use secrecy::ExposeSecret;
use tokio::time::{Instant, timeout};

use self::protocol::{BODY, DONE, LOGIN_NOISE, READY, RunAs, STATUS, STDERR, STDOUT, SUDO, SUDO_PROMPT};
use self::sections::Sections;
use crate::util::{excerpt, hex, unique_bytes};
use crate::{Exec, ExecError, Output};

/// Output past the limit is read and dropped, to get the exit status. After this many dropped bytes, the script is
/// stopped.
const MAX_DROPPED_BYTES: usize = 32 << 20;

/// A host that took a second to get this far may take this many for its next command.
const PATIENCE_PER_SECOND: u32 = 4;
const MAX_PATIENCE: Duration = Duration::from_secs(30);

pub enum Event {
    Stdout(Vec<u8>),
    Stderr(Vec<u8>),
    /// The process is gone, and all its output has been given.
    Ended(Option<i32>),
    Lost,
}

/// What happens to a running script when its process is dropped.
#[derive(Clone, Copy, PartialEq)]
pub enum OnDrop {
    Leave,
    /// The shell is sent [`protocol::STOP`].
    Stop,
}

pub trait Process: Send {
    /// Safe to cancel.
    fn next(&mut self) -> impl Future<Output = Event> + Send;
    /// A failure to write shows in the events that follow.
    fn send(&mut self, bytes: &[u8]) -> impl Future<Output = ()> + Send;
    fn set_on_drop(&mut self, on_drop: OnDrop);
}

#[derive(Debug)]
pub enum StartError {
    /// No SSH session became free in time.
    Busy,
    /// The account ran something other than a shell. Holds its output.
    NoShell(String),
    Sudo {
        output: String,
        asked_again: bool,
    },
    Stalled,
    Lost,
}

impl From<StartError> for ExecError {
    fn from(error: StartError) -> Self {
        match error {
            StartError::Busy => {
                Self::NoSession("all the SSH sessions that the server allows (MaxSessions) stayed in use".into())
            }
            StartError::NoShell(output) => Self::NoSession(output),
            StartError::Sudo { .. } => Self::NotRoot,
            StartError::Stalled => Self::TimedOut { partial: Output { status: -1, ..Output::default() } },
            StartError::Lost => Self::ConnectionLost,
        }
    }
}

pub struct Shell<P> {
    process: P,
    nonce: String,
    stdout: Sections,
    stderr: Sections,
}

impl<P: Process> Shell<P> {
    pub fn new(process: P) -> Self {
        let nonce = hex(&unique_bytes::<8>());
        let sections = |stream| Sections::new(protocol::markers(stream, &nonce));
        Self { process, stdout: sections(STDOUT), stderr: sections(STDERR), nonce }
    }

    /// Waits until `sh` asks for its script, so that no forced command or password prompt ever gets to read one.
    pub async fn start(&mut self, run_as: &RunAs, wait: Duration) -> Result<(), StartError> {
        let start = async {
            if let RunAs::SudoWith(password) = run_as {
                let line = password.expose_secret().lines().next().unwrap_or_default();
                self.process.send(format!("{line}\n").as_bytes()).await;
            }
            while self.stdout.position() < READY {
                match self.advance().await {
                    Some(Event::Lost) => return Err(StartError::Lost),
                    Some(_) if self.stdout.position() == SUDO => return Err(self.sudo_error()),
                    Some(_) => return Err(StartError::NoShell(self.login_output())),
                    None if self.sudo_asked_again() => return Err(self.sudo_error()),
                    None if self.dropped_too_much(LOGIN_NOISE) => return Err(StartError::NoShell(self.login_output())),
                    None => {}
                }
            }
            Ok(())
        };
        timeout(wait, start).await.unwrap_or(Err(StartError::Stalled))
    }

    /// Handles one event, and returns it if it is the last. Safe to cancel.
    pub async fn advance(&mut self) -> Option<Event> {
        match self.process.next().await {
            Event::Stdout(bytes) => self.stdout.feed(&bytes),
            Event::Stderr(bytes) => self.stderr.feed(&bytes),
            last => return Some(last),
        }
        None
    }

    pub async fn run(mut self, exec: &Exec, deadline: Duration) -> Result<Output, ExecError> {
        self.stdout.limit(BODY, exec.max_output);
        self.stderr.limit(BODY, exec.max_output);
        self.process.set_on_drop(OnDrop::Stop);
        let run = async {
            let began = Instant::now();
            self.process.send(protocol::input(exec, &self.nonce).as_bytes()).await;
            while self.stdout.position() < DONE || (self.stderr.position() < DONE && !self.streams_joined()) {
                let patience = exec.patience.filter(|_| self.stdout.position() >= BODY);
                let wait = patience.map_or(deadline, |least| stretched(least, began.elapsed()));
                let Ok(event) = timeout(wait, self.advance()).await else {
                    return Err(ExecError::TimedOut { partial: self.output(None) });
                };
                match event {
                    Some(Event::Ended(_)) if self.stdout.position() < BODY => {
                        let output = excerpt(self.stderr.text(READY));
                        return Err(ExecError::NoSession(format!("the shell ended before the script began: {output}")));
                    }
                    Some(Event::Ended(status)) => return Ok(status),
                    Some(_) => return Err(ExecError::ConnectionLost),
                    None if self.dropped_too_much(BODY) => return Ok(None),
                    None if patience.is_some() && self.stdout.dropped(BODY) > 0 => return Ok(None),
                    None => {}
                }
            }
            self.process.set_on_drop(OnDrop::Leave);
            Ok(self.stdout.text(STATUS).split(' ').next().and_then(|status| status.parse().ok()))
        };
        match timeout(deadline, run).await {
            Ok(status) => Ok(self.output(status?)),
            Err(_) => Err(ExecError::TimedOut { partial: self.output(None) }),
        }
    }

    fn output(&self, status: Option<i32>) -> Output {
        Output {
            status: status.unwrap_or(-1),
            stdout: self.stdout.text(BODY),
            stderr: self.stderr.text(BODY),
            truncated: self.stdout.dropped(BODY) > 0 || self.stderr.dropped(BODY) > 0,
        }
    }

    fn streams_joined(&self) -> bool {
        self.stdout.text(LOGIN_NOISE).contains(STDERR)
    }

    fn sudo_output(&self) -> String {
        if !self.streams_joined() {
            return self.stderr.text(SUDO);
        }
        self.stdout.text(SUDO).split_once('\n').map(|(_user_id, output)| output.to_owned()).unwrap_or_default()
    }

    fn dropped_too_much(&self, section: usize) -> bool {
        self.stdout.dropped(section).saturating_add(self.stderr.dropped(section)) > MAX_DROPPED_BYTES
    }

    /// What a login script printed on standard output.
    pub fn noise(&self) -> Option<String> {
        self.stdout.text(LOGIN_NOISE).split(STDERR).next().map(excerpt).filter(|noise| !noise.is_empty())
    }

    /// Whether an entry with sudo found that it was root already.
    pub fn was_root(&self) -> bool {
        self.stdout.text(SUDO).starts_with("0\n")
    }

    fn login_output(&self) -> String {
        let output = excerpt(format!("{}\n{}", self.stdout.text(LOGIN_NOISE).trim(), self.stderr.text(LOGIN_NOISE)));
        if output.is_empty() { "the session ended with no output".into() } else { output }
    }

    fn sudo_asked_again(&self) -> bool {
        let output = self.sudo_output();
        output.matches(SUDO_PROMPT).count() > 1 || output.contains("try again")
    }

    fn sudo_error(&self) -> StartError {
        // What comes before the first prompt is sudo's lecture.
        // sudo-rs wraps the prompt in words of its own.
        let output = self.sudo_output().replace(&format!("[sudo: {SUDO_PROMPT}] Password:"), SUDO_PROMPT);
        let verdict = output.split_once(SUDO_PROMPT).map_or(output.as_str(), |(_, after)| after);
        StartError::Sudo { output: excerpt(verdict.replace(SUDO_PROMPT, "")), asked_again: self.sudo_asked_again() }
    }
}

fn stretched(patience: Duration, taken: Duration) -> Duration {
    (taken * PATIENCE_PER_SECOND).min(MAX_PATIENCE).max(patience)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_host_is_given_longer_within_a_bound() {
        let seconds = |taken| stretched(Duration::from_secs(3), Duration::from_secs(taken)).as_secs();
        assert_eq!([0, 2, 100].map(seconds), [3, 8, 30]);
    }
}
