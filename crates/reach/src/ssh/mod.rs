//! Logging in over SSH, from the settings to a [`Session`].

mod auth;
mod channel;
mod connection;
mod connector;
mod dialog;
mod forward;
mod handler;
mod handshake;
mod host_key;
mod identities;
mod key_file;
mod known_hosts;
mod legacy_pem;
mod login;
mod messages;
mod options;
mod passwords;
mod proxy_command;
mod relay;
mod remote_forward;
mod revoked;
mod route;
mod session;
mod settings;
mod shells;
mod signer;
mod slots;
mod sudo;
mod tcp;
mod timer;
mod tokens;
mod transport;

pub use connector::{Connector, Login};
pub use options::{Display, HostOverrides, InMemoryKey, Prompter, SshOptions};
pub use remote_forward::RemoteForward;
pub use session::Session;
