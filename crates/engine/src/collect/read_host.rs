//! Runs the script that prints a host's facts.

use std::time::Duration;

use joinctl_model::facts::Fact;
use joinctl_model::facts::host::{Host, Scope};
use joinctl_reach::{Exec, ExecError, Vantage};

const MAX_OUTPUT_BYTES: usize = 24 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum User {
    Root,
    /// The login's own, which cannot become root.
    Unprivileged,
}

/// Each section of the script gets `seconds`.
pub async fn read_host(host: &dyn Vantage, scope: Scope, user: User, seconds: u64) -> Fact<Host> {
    let exec = Exec {
        as_root: user == User::Root,
        max_output: MAX_OUTPUT_BYTES,
        ..Exec::new(joinctl_core::collect::script(scope, seconds)).deadline(Duration::from_secs(seconds + 3))
    };
    let output = match host.exec(exec).await {
        Ok(output) | Err(ExecError::TimedOut { partial: output }) => output,
        Err(ExecError::NotRoot) => return Err("it can be read only as root".to_owned()),
        Err(error) => return Err(error.to_string()),
    };
    let host = Host::from_output(&output.stdout);
    if !host.coverage().is_readable() {
        let complaint = output.stderr.lines().next().unwrap_or_default();
        return Err(format!("the script that reads it did not finish. {complaint}").trim().to_owned());
    }
    Ok(host)
}
