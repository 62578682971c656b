//! What every place can do: run a script, resolve a name and open a TCP stream.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use joinctl_model::facts::link_probe::DialFailure;

use crate::Stream;

/// The timeout of a dial or a lookup. A failed ARP or NDP lookup takes 3 s to report its error.
pub const DIAL_TIMEOUT: Duration = Duration::from_millis(3500);

#[async_trait]
pub trait Vantage: Send + Sync {
    fn name(&self) -> &str;

    /// Dropping the future, like passing the deadline, sends SIGTERM to the script and its children.
    async fn exec(&self, exec: Exec) -> Result<Output, ExecError>;

    /// Asks this place's own resolver, and keeps its order.
    async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, DialFailure>;

    /// Time spent queueing for an SSH session is not part of `wait`.
    async fn dial(&self, to: SocketAddr, wait: Duration) -> Result<Stream, DialFailure>;

    /// The certificates that this place trusts, as PEM.
    async fn trust_store(&self) -> Option<Arc<str>>;
}

/// A POSIX sh script. It travels on standard input, so it may hold secrets.
#[derive(Clone)]
pub struct Exec {
    pub script: String,
    pub as_root: bool,
    /// Time spent queueing for an SSH session does not count.
    pub deadline: Duration,
    /// Bytes kept of each output stream.
    pub max_output: usize,
    /// For a script that only reads, and has no timeouts of its own. It times out after a silence this long, or a longer
    /// one on a host that has been slow so far. It is also stopped when it passes `max_output` or loses its connection.
    pub patience: Option<Duration>,
}

impl Exec {
    pub fn new(script: impl Into<String>) -> Self {
        Self {
            script: script.into(),
            as_root: false,
            deadline: Duration::from_secs(30),
            max_output: 8 << 20,
            patience: None,
        }
    }

    #[must_use]
    pub fn as_root(self) -> Self {
        Self { as_root: true, ..self }
    }

    #[must_use]
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }
}

impl fmt::Debug for Exec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Exec").field("as_root", &self.as_root).field("deadline", &self.deadline).finish_non_exhaustive()
    }
}

/// What the script wrote until it ended. Background jobs that it did not wait for are not waited for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Output {
    /// -1 when there is none: the script was stopped, or its shell was killed.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
    pub truncated: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExecError {
    #[error("the command did not finish in time")]
    TimedOut { partial: Output },
    #[error("the connection was lost")]
    ConnectionLost,
    #[error("no command can be run: {0}")]
    NoSession(String),
    #[error("the command needs root, and this login cannot become root")]
    NotRoot,
}
