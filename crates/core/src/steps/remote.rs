//! The scripts that carry a step to a host.
//!
//! A step runs detached and is awaited in slices. So a lost connection never interrupts a package
//! install, no step holds an SSH session for long, and each slice shows progress and renews the lock.

use std::time::Duration;

use joinctl_model::facts::host::LOCK_FUNCTIONS;
use joinctl_model::shell::quote;

use super::marks::{REMOVED_MARK, UNFINISHED_MARK};
use super::{LIBRARY, join};

/// The exit status of `Run::lock` when the lock is not to be had.
pub const BUSY: i32 = 75;

const SUPPLIED: &str = "/var/lib/joinctl/supplied";

/// A script file without its first line and its notes to shellcheck.
pub(crate) fn body(script: &str) -> String {
    script
        .lines()
        .filter(|line| !line.starts_with("#!") && !line.starts_with("# shellcheck"))
        .map(|line| format!("{line}\n"))
        .collect()
}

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

impl Run {
    /// Exits 0 when it took the lock. `last` is the run that the facts saw.
    pub fn lock(&self, last: &str, marks_unfinished: bool) -> String {
        let mark = format!("mkdir -p /var/lib/joinctl && touch {UNFINISHED_MARK} && rm -f {REMOVED_MARK}\n");
        format!(
            "{LOCK_FUNCTIONS}lock_take {} {} || exit {BUSY}\nrm -rf {SUPPLIED}\n{}",
            self.id,
            quote(last),
            if marks_unfinished { &mark } else { "" }
        )
    }

    pub fn keep(&self) -> String {
        format!("{LOCK_FUNCTIONS}lock_keep {} || {{ echo lost; exit; }}\n", self.id)
    }

    pub fn unlock(&self, abandons_join: bool, clears_unfinished: bool) -> String {
        let abandon = if abandons_join { join::abandon() } else { String::new() };
        let unmark = if clears_unfinished { format!("rm -f {UNFINISHED_MARK}\n") } else { String::new() };
        let unsupply =
            self.download_port.map(|_| format!("rm -rf {SUPPLIED} /run/joinctl/*.log\n")).unwrap_or_default();
        format!("{}{abandon}{unmark}{unsupply}lock_release {}\n", self.keep(), self.id)
    }

    /// Starts the commands, then waits as `wait` does. Unless `may_be_abandoned`, they keep the next run out until they end.
    pub fn start(&self, name: &str, commands: &str, may_be_abandoned: bool) -> String {
        let hold = if may_be_abandoned { "" } else { "flock -s 9" };
        let supply = self.download_port.map_or_else(String::new, |port| {
            format!("supply=http://127.0.0.1:{port}\nsupplied={SUPPLIED}\n{}", include_str!("offline.sh"))
        });
        let step = format!(
            "{LIBRARY}{supply}wait_seconds={}\n(\nset -e\n{commands}\n) </dev/null 7>&- 9>&-\necho $? >/run/joinctl/{name}.status\n",
            self.wait_seconds
        );
        format!(
            "{}out=/run/joinctl/{name}\nrm -f $out.status $out.running $out.log\nexec 7>$out.running 9>>$lock.steps\nflock 7\n{hold}\n\
             {{ printf '%s' {} | setsid sh; }} >$out.log 2>&1 &\nexec 7>&- 9>&-\n{}",
            self.keep(),
            quote(&step),
            Self::slice(name, Duration::ZERO)
        )
    }

    /// Waits a while longer for a step that has run for `so_far`.
    pub fn wait(&self, name: &str, so_far: Duration) -> String {
        self.keep() + &Self::slice(name, so_far)
    }

    /// A slice ends with its step. Each costs the host a shell and a sudo, so they grow as the step goes on.
    fn slice(name: &str, so_far: Duration) -> String {
        let seconds = so_far.as_secs().clamp(3, 7);
        format!(
            "out=/run/joinctl/{name}\nif flock -w {seconds} $out.running true; then echo \"finished $(cat $out.status)\"; else echo running; fi\ntail -c 60000 $out.log\n"
        )
    }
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
