//! Runs the script that prints a host's facts, and runs it again for the sections that did not arrive.

use std::time::Duration;

use joinctl_model::facts::Fact;
use joinctl_model::facts::host::script::Pass;
use joinctl_model::facts::host::{Host, Reading, Scope, Section};
use joinctl_reach::{Exec, ExecError, Vantage};
use tokio::time::Instant;

use crate::clock;

/// What each section gets: at first, after an essential one has hung, and where everything is slow.
const FIRST_TRY_SECONDS: u64 = 3;
const LAST_TRY_SECONDS: u64 = 12;
const SLOW_HOST_SECONDS: u64 = 60;
/// For a host that keeps printing: its first pass, and all of its passes.
const FIRST_PASS_TIMEOUT: Duration = Duration::from_secs(90);
const TOTAL_SECONDS: u64 = 150;
/// For starting the shell and sending the output.
const MARGIN_SECONDS: u64 = 3;
/// One hung daemon holds up no more sections than this.
const MAX_HUNG_SECTIONS: usize = 4;
/// Only sections that are read side by side have a limit each.
const MAX_IN_TURN_BYTES: usize = 8 << 20;
const MAX_SIDE_BY_SIDE_BYTES: usize = 24 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum User {
    Root,
    /// The login's own, which cannot become root.
    Unprivileged,
}

pub struct HostRead {
    pub host: Fact<Host>,
    /// The operator's clock when the host's clock was read.
    pub time: i64,
}

/// Calls `on_last_try` before it gives the missing sections a longer timeout.
pub async fn read_host(vantage: &dyn Vantage, scope: Scope, on_last_try: impl FnOnce()) -> HostRead {
    let mut reader = Reader::new(vantage, scope, User::Root);
    let rest = reader.read_in_turn(FIRST_TRY_SECONDS, FIRST_PASS_TIMEOUT).await;
    let seconds = reader.began.elapsed().as_secs().clamp(FIRST_TRY_SECONDS, SLOW_HOST_SECONDS);
    reader.read_side_by_side(&rest, seconds).await;

    let mut host = reader.host();
    if let Some(seconds) = last_try_seconds(&host, seconds) {
        on_last_try();
        let lacking = reader.reading.not_read();
        reader.read_side_by_side(&lacking, seconds).await;
        host = reader.host();
    }
    HostRead { host, time: reader.time }
}

/// A peer gets `seconds` for each section however slow it is, and no last try.
pub async fn read_peer(vantage: &dyn Vantage, user: User, seconds: u64) -> Fact<Host> {
    let mut reader = Reader::new(vantage, Scope::Peer, user);
    let rest = reader.read_in_turn(seconds, Duration::from_secs(seconds + MARGIN_SECONDS)).await;
    if !reader.reading.is_empty() {
        reader.read_side_by_side(&rest, seconds).await;
    }
    reader.host()
}

/// `None` when enough has been read. The sections have had `given` seconds so far.
fn last_try_seconds(host: &Fact<Host>, given: u64) -> Option<u64> {
    match host {
        Ok(host) if host.has_section(Section::Paths) && host.unfinished.len() <= MAX_HUNG_SECTIONS => {
            (!host.coverage().is_whole()).then(|| (given * 4).clamp(LAST_TRY_SECONDS, SLOW_HOST_SECONDS))
        }
        _ => Some(SLOW_HOST_SECONDS),
    }
}

struct Reader<'a> {
    vantage: &'a dyn Vantage,
    scope: Scope,
    user: User,
    began: Instant,
    reading: Reading,
    time: i64,
    /// What to say if too little has arrived.
    failure: String,
}

impl<'a> Reader<'a> {
    fn new(vantage: &'a dyn Vantage, scope: Scope, user: User) -> Self {
        let reading = Reading::new(scope);
        Self { vantage, scope, user, began: Instant::now(), reading, time: clock::now(), failure: String::new() }
    }

    /// Returns the sections that did not get their turn.
    async fn read_in_turn(&mut self, seconds: u64, deadline: Duration) -> Vec<Section> {
        let script = joinctl_core::collect::script(self.scope, Pass::InTurn, seconds);
        let patience = Some(Duration::from_secs(seconds));
        let exec = Exec { patience, max_output: MAX_IN_TURN_BYTES, ..Exec::new(script).deadline(deadline) };
        let is_truncated = self.run(exec).await;
        // A section that hung has had its time. One that was cut off may only have followed a large one.
        if is_truncated { self.reading.not_finished() } else { self.reading.not_begun() }
    }

    async fn read_side_by_side(&mut self, sections: &[Section], seconds: u64) {
        let seconds = seconds.min(TOTAL_SECONDS.saturating_sub(self.began.elapsed().as_secs()));
        if sections.is_empty() || seconds < FIRST_TRY_SECONDS {
            return;
        }
        if self.reading.not_finished().contains(&Section::Basics) {
            self.time = clock::now();
        }
        let script = joinctl_core::collect::script(self.scope, Pass::SideBySide(sections), seconds);
        let deadline = Duration::from_secs(seconds + MARGIN_SECONDS);
        self.run(Exec { max_output: MAX_SIDE_BY_SIDE_BYTES, ..Exec::new(script).deadline(deadline) }).await;
    }

    /// Keeps what the script printed. Returns whether there was more than the limit.
    async fn run(&mut self, exec: Exec) -> bool {
        match self.vantage.exec(Exec { as_root: self.user == User::Root, ..exec }).await {
            Ok(output) | Err(ExecError::TimedOut { partial: output }) => {
                self.reading.add(&output.stdout);
                let complaint = output.stderr.lines().next().unwrap_or_default();
                self.failure = format!("the script that reads it did not finish. {complaint}").trim().to_owned();
                return output.truncated;
            }
            Err(ExecError::NotRoot) => self.failure = "it can be read only as root".to_owned(),
            Err(error) => self.failure = error.to_string(),
        }
        false
    }

    fn host(&self) -> Fact<Host> {
        let host = self.reading.host();
        if host.coverage().is_readable() { Ok(host) } else { Err(self.failure.clone()) }
    }
}

#[cfg(test)]
mod tests;
