//! Opens TCP streams with SSH port forwarding (direct-tcpip).

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use joinctl_model::facts::link_probe::DialFailure;
use tokio::time::{Instant, timeout};

use super::connection::{Connection, OpenError};
use crate::util::millis;
use crate::{Stream, errno};

pub enum ForwardError {
    Prohibited,
    /// sshd's message, which does not give the cause.
    Unexplained(String),
    Failed(DialFailure),
}

impl From<ForwardError> for DialFailure {
    fn from(error: ForwardError) -> Self {
        match error {
            ForwardError::Prohibited => Self::ForwardingDenied,
            ForwardError::Unexplained(output) => {
                Self::NotTried(format!("sshd could not connect, and said only {output:?}"))
            }
            ForwardError::Failed(failure) => failure,
        }
    }
}

pub fn lost() -> DialFailure {
    DialFailure::NotTried("the SSH connection was lost".into())
}

/// Blames a timeout on the destination only if the SSH server itself still responds.
pub async fn unanswered(connection: &Connection, wait: Duration) -> DialFailure {
    if connection.is_responsive().await {
        DialFailure::Unanswered(millis(wait))
    } else {
        DialFailure::NotTried("the SSH connection stopped answering".into())
    }
}

/// When `host` is a name, sshd resolves it, and serves nothing else on this connection meanwhile.
pub async fn dial(connection: &Arc<Connection>, host: &str, port: u16, wait: Duration) -> Result<Stream, ForwardError> {
    let began = Instant::now();
    let mut open = pin!(connection.forward(host, port));
    let opened = match timeout(wait, &mut open).await {
        Ok(opened) => opened,
        Err(_) => {
            let failure = unanswered(connection, wait).await;
            // On a slow link the answer may have been on its way.
            open.now_or_never().ok_or(ForwardError::Failed(failure))?
        }
    };
    match opened {
        Ok(channel) => Ok(channel.into_stream(Vec::new(), began.elapsed())),
        Err(OpenError::Prohibited) => Err(ForwardError::Prohibited),
        Err(OpenError::Lost) => Err(ForwardError::Failed(lost())),
        Err(OpenError::Failed(output)) => Err(errno::dial_failure(&output, began.elapsed())
            .map_or(ForwardError::Unexplained(output), ForwardError::Failed)),
    }
}
