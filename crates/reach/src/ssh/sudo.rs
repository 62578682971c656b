//! The first command on a host: does the account run commands, and how does it become root?

use std::sync::Arc;

use joinctl_model::facts::ssh::{Hop, SshFailure, SudoProblem};
use secrecy::SecretString;

use super::dialog::{Dialog, Passwords};
use super::link::Link;
use super::shells::{self, START_WAIT, Spare};
use crate::ExecError;
use crate::shell::StartError;
use crate::shell::protocol::Entry;

/// How to start a root shell, and the one that proved it.
pub async fn become_root(
    link: &Arc<Link>,
    hop: &mut Hop,
    login_password: Option<SecretString>,
    dialog: &mut Dialog<'_>,
) -> Result<(Entry, Spare), SshFailure> {
    let options = dialog.options;
    let given = options.sudo_password.clone().or(login_password).or_else(|| options.password.clone());
    let mut passwords = Passwords::new(format!("sudo {}", hop.user), given);
    let mut entry = Entry::Sudo;
    loop {
        let (mut shell, _) = shells::open(link, &entry, START_WAIT).await.map_err(failure)?;
        let started = shell.start(&entry, START_WAIT).await;
        if !matches!(started, Err(StartError::NoShell(_))) {
            hop.shell_noise = shell.noise();
        }
        let Err(error) = started else {
            passwords.worked(dialog.memory);
            let entry = if shell.was_root() { Entry::User } else { entry };
            return Ok((entry.clone(), Spare::new(link.clone(), entry, shell)));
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
        entry = Entry::SudoWith(passwords.next(dialog, &prompt).await.ok_or(failure)?);
    }
}

fn failure(error: StartError) -> SshFailure {
    match error {
        StartError::NoShell(output) => SshFailure::NoShell { output },
        StartError::Sudo { output, asked_again } => {
            SshFailure::SudoDenied { why: classify(&output, asked_again), output }
        }
        StartError::Stalled => SshFailure::Stalled { during: "first command".into() },
        other => SshFailure::Other { detail: format!("after the login, {}", ExecError::from(other)) },
    }
}

/// The words of sudo and sudo-rs in the C locale.
fn classify(output: &str, asked_again: bool) -> SudoProblem {
    let has = |phrases: &[&str]| phrases.iter().any(|phrase| output.contains(phrase));
    if asked_again || has(&["incorrect password", "Authentication failed"]) {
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
