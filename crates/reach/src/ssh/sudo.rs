//! Runs the first command on a host, to find out whether the account has a shell and how it becomes root.

use std::sync::Arc;

use joinctl_model::facts::ssh::{Hop, SshFailure, SudoProblem};
use secrecy::SecretString;

use super::connection::Connection;
use super::dialog::Dialog;
use super::passwords::Passwords;
use super::shells::{self, START_TIMEOUT, SpareShell};
use crate::ExecError;
use crate::shell::StartError;
use crate::shell::protocol::RunAs;

/// Returns how to start a root shell, and the shell that was started to test this.
pub async fn become_root(
    connection: &Arc<Connection>,
    hop: &mut Hop,
    login_password: Option<SecretString>,
    dialog: &mut Dialog<'_>,
) -> Result<(RunAs, SpareShell), SshFailure> {
    let options = dialog.options;
    let given = options.sudo_password.clone().or(login_password).or_else(|| options.password.clone());
    let mut passwords = Passwords::new(format!("sudo {}", hop.user), given);
    let mut run_as = RunAs::Sudo;
    loop {
        let (mut shell, _) = shells::open(connection, &run_as, START_TIMEOUT).await.map_err(failure)?;
        let started = shell.start(&run_as, START_TIMEOUT).await;
        if !matches!(started, Err(StartError::NoShell(_))) {
            hop.shell_noise = shell.noise();
        }
        let Err(error) = started else {
            passwords.remember_last(dialog.cache);
            let run_as = if shell.was_root() { RunAs::User } else { run_as };
            return Ok((run_as.clone(), SpareShell::new(connection.clone(), run_as, shell)));
        };
        drop(shell);
        let failure = failure(error);
        if !matches!(
            failure,
            SshFailure::SudoDenied { why: SudoProblem::PasswordNeeded | SudoProblem::PasswordWrong, .. }
        ) {
            return Err(failure);
        }
        let prompt = format!("Password for sudo as {} on {}", hop.user, hop.alias);
        run_as = RunAs::SudoWith(passwords.next(dialog, &prompt).await.ok_or(failure)?);
    }
}

fn failure(error: StartError) -> SshFailure {
    match error {
        StartError::NoShell(output) => SshFailure::NoShell { output },
        StartError::Sudo { output, asked_again } => {
            let why = if asked_again { SudoProblem::PasswordWrong } else { classify(&output) };
            SshFailure::SudoDenied { why, output }
        }
        StartError::Stalled => SshFailure::Stalled { during: "first command".into() },
        other => SshFailure::Other { detail: format!("after the login, {}", ExecError::from(other)) },
    }
}

/// Matches the messages of sudo and sudo-rs in the C locale.
fn classify(output: &str) -> SudoProblem {
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| output.contains(phrase));
    if has(&["incorrect password", "Authentication failed"]) {
        SudoProblem::PasswordWrong
    } else if has(&["sudo: not found", "sudo: command not found"]) {
        SudoProblem::NotInstalled
    } else if has(&["must have a tty"]) {
        SudoProblem::NeedsTerminal
    } else if has(&["password is required", "authentication is required"]) {
        SudoProblem::PasswordNeeded
    } else {
        SudoProblem::NotAllowed
    }
}
