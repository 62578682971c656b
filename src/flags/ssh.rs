//! The SSH flags, and where passwords come from.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use joinctl_engine::Transport;
use joinctl_reach::SshOptions;
use secrecy::SecretString;

use crate::terminal::{self, TerminalPrompt};

const MAX_PASSWORD_FILE_BYTES: u64 = 4096;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "SSH")]
pub struct SshFlags {
    /// Go through these jump hosts: [user@]host[:port], separated by commas
    #[arg(short = 'J', long, value_name = "HOSTS")]
    jump: Option<String>,
    /// The user, where HOST names none [default: from ssh_config]
    #[arg(long, value_name = "USER")]
    ssh_username: Option<String>,
    /// A private key to offer first; may be repeated
    #[arg(long, value_name = "FILE")]
    ssh_key: Vec<PathBuf>,
    /// The port, where HOST names none [default: from ssh_config]
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..))]
    ssh_port: Option<u16>,
    /// Read this file instead of ~/.ssh/config
    #[arg(long, value_name = "FILE")]
    ssh_config: Option<PathBuf>,
    /// Accept and store the key of a host that is not yet known; a changed key is still refused
    #[arg(long)]
    accept_new_host_keys: bool,
    /// Keep trying for this long to log in to a machine that is booting
    #[arg(long, value_name = "DURATION", value_parser = super::duration)]
    pub wait_for_ssh: Option<Duration>,
    /// A file with the login password [default: $JOINCTL_SSH_PASSWORD, or a prompt]
    #[arg(long, value_name = "FILE")]
    ssh_password_file: Option<PathBuf>,
    /// A file with sudo's password [default: $JOINCTL_SUDO_PASSWORD, the login password, or a prompt]
    #[arg(long, value_name = "FILE")]
    sudo_password_file: Option<PathBuf>,
    /// A file with the key's passphrase [default: $JOINCTL_SSH_PASSPHRASE, or a prompt]
    #[arg(long, value_name = "FILE")]
    ssh_passphrase_file: Option<PathBuf>,
}

impl SshFlags {
    pub fn names_user(&self) -> bool {
        self.ssh_username.is_some()
    }

    pub fn jumps(&self) -> bool {
        self.jump.as_ref().is_some_and(|jump| !jump.eq_ignore_ascii_case("none"))
    }

    pub fn port(&self) -> u16 {
        self.ssh_port.unwrap_or(22)
    }

    /// Whether there is anything to log in with.
    pub fn has_credentials(&self) -> bool {
        let is_set = |variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty());
        let is_given = !self.ssh_key.is_empty() || self.ssh_config.is_some() || self.ssh_password_file.is_some();
        is_given
            || is_set("SSH_AUTH_SOCK")
            || is_set("JOINCTL_SSH_PASSWORD")
            || std::env::home_dir().is_some_and(|home| home.join(".ssh").is_dir())
    }

    pub fn options(&self) -> anyhow::Result<SshOptions> {
        if let Some(file) = &self.ssh_config {
            std::fs::File::open(file).with_context(|| format!("cannot read {}", file.display()))?;
        }
        Ok(SshOptions {
            config_file: self.ssh_config.clone(),
            jump: self.jump.clone(),
            user: self.ssh_username.clone(),
            port: self.ssh_port,
            keys: self.ssh_key.clone(),
            accept_new_host_keys: self.accept_new_host_keys,
            password: secret(self.ssh_password_file.as_deref(), "JOINCTL_SSH_PASSWORD")?,
            sudo_password: secret(self.sudo_password_file.as_deref(), "JOINCTL_SUDO_PASSWORD")?,
            passphrase: secret(self.ssh_passphrase_file.as_deref(), "JOINCTL_SSH_PASSPHRASE")?,
            prompter: terminal::can_ask().then(|| Arc::new(TerminalPrompt) as _),
            display: Some(Arc::new(TerminalPrompt)),
        })
    }

    pub fn transport(&self) -> anyhow::Result<Transport> {
        Ok(Transport::ssh(self.options()?, self.wait_for_ssh))
    }

    /// For machines that the user did not name: no prompt, and no push to a phone.
    pub fn unattended_options(&self) -> anyhow::Result<SshOptions> {
        Ok(SshOptions { prompter: None, display: None, ..self.options()? })
    }
}

fn secret(file: Option<&Path>, variable: &str) -> anyhow::Result<Option<SecretString>> {
    let Some(file) = file else {
        return Ok(std::env::var(variable).ok().filter(|value| !value.is_empty()).map(Into::into));
    };
    let mut bytes = Vec::new();
    let read =
        std::fs::File::open(file).and_then(|opened| opened.take(MAX_PASSWORD_FILE_BYTES + 1).read_to_end(&mut bytes));
    let first = read.map_err(anyhow::Error::new).and_then(|_| first_line(&bytes));
    Ok(Some(first.with_context(|| format!("cannot read the password in {}", file.display()))?.into()))
}

/// Spaces may be part of a password. A byte-order mark and a line's end are not.
fn first_line(bytes: &[u8]) -> anyhow::Result<String> {
    ensure!(bytes.len() as u64 <= MAX_PASSWORD_FILE_BYTES, "it is longer than {MAX_PASSWORD_FILE_BYTES} bytes");
    let text = joinctl_model::text::decode(bytes)?;
    Ok(text.split(['\r', '\n']).find(|line| !line.is_empty()).context("it is empty")?.to_owned())
}

#[cfg(test)]
mod tests {
    use super::first_line;

    #[test]
    fn reads_a_password_however_it_was_saved() {
        for bytes in
            [&b"a b "[..], b"a b \n", b"\xef\xbb\xbfa b \r\n\r\n", b"\na b \n", b"\xff\xfea\0 \0b\0 \0\r\0\n\0"]
        {
            assert_eq!(first_line(bytes).unwrap(), "a b ");
        }
        assert!(first_line(b"\n").is_err() && first_line(&[b'a'; 5000]).is_err() && first_line(b"\xc3").is_err());
    }
}
