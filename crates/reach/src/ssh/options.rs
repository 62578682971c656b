//! The SSH settings that come from flags and inventories, not from ssh_config.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use secrecy::SecretString;

#[derive(Default, Clone)]
pub struct SshOptions {
    /// As `ssh -F`.
    pub config_file: Option<PathBuf>,
    /// As `ssh -J`: hosts with commas between them, or `none`.
    pub jump: Option<String>,
    /// For targets that name none. Not for jump hosts.
    pub user: Option<String>,
    /// For targets that name none. Not for jump hosts.
    pub port: Option<u16>,
    /// Offered first, to jump hosts too.
    pub keys: Vec<PathBuf>,
    pub accept_new_host_keys: bool,
    pub password: Option<SecretString>,
    pub sudo_password: Option<SecretString>,
    pub passphrase: Option<SecretString>,
    pub prompter: Option<Arc<dyn Prompter>>,
    /// `None` when nobody is expecting the login. It then starts no second factor, such as a push to a phone.
    pub display: Option<Arc<dyn Display>>,
}

/// Settings for one host. They take precedence over [`SshOptions`].
#[derive(Clone, Debug, Default)]
pub struct HostOverrides {
    pub jump: Option<String>,
    /// Offered to its jump hosts too.
    pub keys: Vec<PathBuf>,
    /// Offered after `keys`, to its jump hosts too.
    pub in_memory_key: Option<InMemoryKey>,
    /// A local port that leads to its sshd, to dial in place of its name and of any proxy.
    pub socket: Option<SocketAddr>,
    /// Its public keys, as its cloud's console showed them. They stand in place of what known_hosts has for its
    /// address, which may have been another machine's.
    pub console_keys: Vec<String>,
}

/// A private key that is held in memory, not in a file.
#[derive(Clone, Debug)]
pub struct InMemoryKey {
    /// The key's name in messages.
    pub origin: String,
    pub text: SecretString,
}

/// Shows the user a banner, a server's instructions, or what a ProxyCommand prints. It needs no terminal.
pub trait Display: Send + Sync {
    /// `text` is as it was sent, with any line breaks and control characters.
    fn show(&self, host: &str, text: &str);
}

/// Asks the user. Calls may block: they are made off the runtime, one at a time.
pub trait Prompter: Send + Sync {
    /// `prompt` is complete, and ends in a colon and a space. `None` declines.
    fn secret(&self, prompt: &str) -> Option<SecretString>;
    /// `question` ends in a question mark.
    fn confirm(&self, question: &str) -> bool;
}
