//! The record of one attempt to log in to a host, hop by hop.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};

use super::link_probe::DialFailure;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct SshAttempt {
    /// The jump hosts in order, then the host itself.
    pub hops: Vec<Hop>,
    pub failure: Option<HopFailure>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hop {
    /// As the user or ssh_config named it, without user and port.
    pub alias: String,
    pub hostname: String,
    pub port: u16,
    pub user: String,
    /// The address that was dialled, once the name had resolved.
    pub address: Option<IpAddr>,
    /// Reached through a ProxyCommand, not through the hop before it.
    pub proxy_command: bool,
    /// What a login script printed on standard output before the first command ran.
    pub shell_noise: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HopFailure {
    /// An index into `hops`: the hop that could not be entered. The hop before it was the dialler.
    pub hop: usize,
    pub failure: SshFailure,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum SshFailure {
    #[error("{0}")]
    Dial(DialFailure),
    #[error("the ProxyCommand ended: {stderr}")]
    ProxyCommand { stderr: String },
    /// `greeting` is the first line that the listener sent. One that stays silent is `NoGreeting`.
    #[error("the service on that port is not an SSH server")]
    NotSsh { greeting: String },
    /// TCP opened and nothing came back in time.
    #[error("the connection opened, but the server sent no SSH greeting")]
    NoGreeting,
    /// Closed or reset before the greeting, as MaxStartups and per-source penalties do.
    /// `output` is sshd's reason, if any.
    #[error("the server closed the connection before its greeting")]
    ClosedEarly {
        #[serde(rename = "said")]
        output: String,
    },
    /// The greetings were exchanged, and then `during` ("key exchange", "login", "first command") never finished.
    #[error("the connection stalled during the {during}")]
    Stalled { during: String },
    #[error("no common {kind} algorithm")]
    NoCommonAlgorithm { kind: String, ours: Vec<String>, theirs: Vec<String> },
    /// `name` is the host as known_hosts spells it: `host` or `[host]:port`. `key` is its type and SHA256 fingerprint.
    #[error("the host key is not known")]
    HostKeyUnknown { name: String, key: String },
    #[error("the host key has changed")]
    HostKeyChanged { name: String, key: String, stored: String, file: String, line: usize },
    #[error("the host key is revoked")]
    HostKeyRevoked { name: String, key: String, file: String, line: usize },
    /// A key that the user named cannot be used, and nothing else logged in.
    #[error("the key {path} cannot be used: {reason}")]
    KeyUnusable { path: String, reason: String },
    /// `tried` describes each key or password offered; `skipped` each key that could not be, and why.
    #[error("the login was refused")]
    LoginRefused { tried: Vec<String>, skipped: Vec<String>, server_allows: Vec<String> },
    /// The login succeeded and runs no commands: nologin, a forced command, an expired password.
    #[error("the account cannot run commands: {output}")]
    NoShell {
        #[serde(rename = "said")]
        output: String,
    },
    #[error("sudo was denied: {output}")]
    SudoDenied {
        why: SudoProblem,
        #[serde(rename = "said")]
        output: String,
    },
    #[error("{detail}")]
    Other { detail: String },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SudoProblem {
    NotInstalled,
    PasswordNeeded,
    PasswordWrong,
    NeedsTerminal,
    NotAllowed,
}
