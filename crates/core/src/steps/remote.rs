//! The scripts that carry a step to a host.
//!
//! A step runs detached and is awaited in slices. So a lost connection never interrupts a package
//! install, no step holds an SSH session for long, and each slice shows progress and renews the lock.

use std::time::Duration;

use joinctl_model::facts::host::LOCK_FUNCTIONS;
use joinctl_model::shell::{assign, call};
use joinctl_model::step::StepKind;

use super::library::{self, Library};
use super::marks::{REMOVED_MARK, UNFINISHED_MARK};
use super::{join, offline};

/// The exit status of `Run::lock` when the lock is not to be had.
pub const BUSY: i32 = 75;

const SUPPLIED: &str = "/var/lib/joinctl/supplied";
const FILES: [&str; 3] = [LOCK_FUNCTIONS, include_str!("remote.sh"), include_str!("abandon_join.sh")];

/// One run's hold on one host.
pub struct Run {
    pub id: String,
    pub wait_seconds: u64,
    /// With `--offline`, the port on the host's loopback that leads to the operator's machine.
    pub download_port: Option<u16>,
}

#[derive(Debug, PartialEq)]
pub enum StepProgress {
    Running { last_line: String },
    Finished { status: i32, output: String },
    LockLost,
}

/// What a run leaves on the host when it takes the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mark {
    Nothing,
    /// For a run that ends by proving the node.
    Unfinished,
}

/// What a run does before it gives up the lock.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cleanup {
    pub abandons_join: bool,
    pub clears_unfinished: bool,
}

/// What the next run does about a step that has outlived its own run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextRun {
    Waits,
    /// For a join, which depends on the cluster and may never end.
    MayAbandon,
}

impl Run {
    /// Exits 0 when it took the lock. `last` is the run that the facts saw.
    pub fn lock(&self, last: &str, mark: Mark) -> String {
        let mut commands = call("take_lock", [&self.id, last, &BUSY.to_string()]);
        commands += &call("rm -rf", [SUPPLIED]);
        if mark == Mark::Unfinished {
            commands += &call("mark_unfinished", [UNFINISHED_MARK, REMOVED_MARK]);
        }
        Library::of(&FILES).script(&commands)
    }

    pub fn keep(&self) -> String {
        self.while_locked("")
    }

    pub fn unlock(&self, cleanup: Cleanup) -> String {
        let mut commands = String::new();
        if cleanup.abandons_join {
            commands += &join::abandon();
        }
        if cleanup.clears_unfinished {
            commands += &call("rm -f", [UNFINISHED_MARK]);
        }
        if self.download_port.is_some() {
            commands += &call("rm -rf", [SUPPLIED]);
            commands += "remove_step_logs\n";
        }
        commands += &call("lock_release", [&self.id]);
        self.while_locked(&commands)
    }

    /// Starts the commands, with the functions that they need. Then it waits as `wait` does.
    pub fn start(&self, kind: StepKind, commands: &str, next_run: NextRun) -> String {
        let mode = match next_run {
            NextRun::Waits => "exclusive",
            NextRun::MayAbandon => "abandonable",
        };
        let start = call("start_step", [kind.name(), mode, &self.step_script(kind, commands)]);
        self.while_locked(&(start + &slice(kind, Duration::ZERO)))
    }

    /// Waits a while longer for a step that has run for `so_far`.
    pub fn wait(&self, kind: StepKind, so_far: Duration) -> String {
        self.while_locked(&slice(kind, so_far))
    }

    fn while_locked(&self, commands: &str) -> String {
        Library::of(&FILES).script(&(call("renew_lock", [&self.id]) + commands))
    }

    fn step_script(&self, kind: StepKind, commands: &str) -> String {
        let mut script = assign("wait_seconds", &self.wait_seconds.to_string());
        if let Some(port) = self.download_port {
            script += &offline::variables(port);
            script += &assign("supplied", SUPPLIED);
        }
        script += &library::define("step", commands);
        script += &call("run_step", [kind.name(), "step"]);
        Library::for_steps(self.download_port).with(include_str!("remote_step.sh")).script(&script)
    }
}

/// A slice ends with its step. Each costs the host a shell and a sudo, so they grow as the step goes on.
fn slice(kind: StepKind, so_far: Duration) -> String {
    let seconds = so_far.as_secs().clamp(3, 7);
    call("await_step", [kind.name(), &seconds.to_string()])
}

impl StepProgress {
    pub fn parse(stdout: &str) -> Self {
        let (first, output) = stdout.split_once('\n').unwrap_or((stdout, ""));
        match first.strip_prefix("finished") {
            // No status means that the step was killed.
            Some(status) => Self::Finished { status: status.trim().parse().unwrap_or(-1), output: output.to_owned() },
            None if first == "running" => Self::Running {
                last_line: output.lines().rfind(|line| !line.trim().is_empty()).unwrap_or_default().to_owned(),
            },
            None if first == "lost" => Self::LockLost,
            None => Self::Finished { status: -1, output: stdout.to_owned() },
        }
    }
}
