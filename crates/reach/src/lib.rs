//! Getting to places: SSH, jump chains, host keys and link probes.
//!
//! A [`Vantage`] is a place that runs scripts and opens TCP streams. [`Local`] is one, and a [`Connector`] logs in to
//! others. [`walk`] probes a link from any of them.

mod errno;
mod local;
mod shell;
mod ssh;
mod stream;
mod target;
mod util;
mod vantage;
mod walk;

pub use local::Local;
pub use ssh::{Connector, Detour, Display, HeldKey, Login, Prompter, Session, SshOptions, WayBack};
pub use stream::Stream;
pub use target::{Target, TargetError};
pub use vantage::{DIAL_WAIT, Exec, ExecError, Output, Vantage};
pub use walk::{knock, walk};
