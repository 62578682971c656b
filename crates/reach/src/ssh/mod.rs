//! Logging in over SSH, from the settings to a [`Session`].

mod auth;
mod connector;
mod dialog;
mod enter;
mod forward;
mod host_key;
mod identities;
mod key_file;
mod known_hosts;
mod legacy_pem;
mod link;
mod messages;
mod options;
mod pipe;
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
mod tokens;
mod transport;
mod wire;

pub use connector::{Connector, Login};
pub use options::{Display, HeldKey, HostOverrides, Prompter, SshOptions};
pub use remote_forward::RemoteForward;
pub use session::Session;
