//! Dials through sshd's own forwarding.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use joinctl_model::facts::link_probe::DialFailure;
use tokio::time::{Instant, timeout};

use super::link::{Link, OpenError};
use crate::util::millis;
use crate::{Stream, errno};

pub enum ForwardError {
    Prohibited,
    /// sshd said this, and no more.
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

/// A silence counts against the destination only if the dialler itself still answers.
pub async fn unanswered(link: &Link, wait: Duration) -> DialFailure {
    match link.answers().await {
        true => DialFailure::Unanswered(millis(wait)),
        false => DialFailure::NotTried("the SSH connection stopped answering".into()),
    }
}

/// When `host` is a name, sshd resolves it, and serves nothing else on this connection meanwhile.
pub async fn dial(link: &Arc<Link>, host: &str, port: u16, wait: Duration) -> Result<Stream, ForwardError> {
    let began = Instant::now();
    let mut open = pin!(link.forward(host, port));
    let opened = match timeout(wait, &mut open).await {
        Ok(opened) => opened,
        Err(_) => {
            let failure = unanswered(link, wait).await;
            // On a slow link the answer may have been on its way.
            open.now_or_never().ok_or(ForwardError::Failed(failure))?
        }
    };
    match opened {
        Ok(pipe) => Ok(pipe.into_stream(Vec::new(), began.elapsed())),
        Err(OpenError::Prohibited) => Err(ForwardError::Prohibited),
        Err(OpenError::Lost) => Err(ForwardError::Failed(lost())),
        Err(OpenError::Failed(output)) => Err(errno::dial_failure(&output, began.elapsed())
            .map_or(ForwardError::Unexplained(output), ForwardError::Failed)),
    }
}
