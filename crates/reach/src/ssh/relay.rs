//! Dials through bash's `/dev/tcp`, where sshd does not forward or does not say why a dial failed.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use joinctl_model::facts::link_probe::DialFailure;
use tokio::time::{Instant, timeout};

use super::channel::SshChannel;
use super::connection::Connection;
use super::forward::{lost, unanswered};
use crate::shell::{Event, Process, StartError, protocol};
use crate::util::{excerpt, find};
use crate::{ExecError, Stream, errno};

const START_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_NOISE: usize = 1 << 20;

/// While bash connects, a watcher ends it when the channel closes. Afterwards each `cat` ends the other: the first by
/// a signal, the second by ending the session. tcsh leaves `$!` alone only before a space.
const SCRIPT: &str = concat!(
    "exec 4<&0; { read -r; kill -KILL $$; } <&4 >/dev/null 2>&1 & watcher=$! ; ",
    "printf %s%s joinctl- dialling; ",
    r#"{ exec 3<>"/dev/tcp/$1/$2"; } 2>&1; failed=$?; kill -KILL $watcher; wait $watcher 2>/dev/null; "#,
    "[ $failed = 0 ] || exit 1; printf %s%s joinctl- connected; ",
    "{ cat && kill $$; } <&4 >&3 2>/dev/null & exec cat <&3",
);

/// Fails with `ForwardingDenied` when the relay cannot run.
pub async fn dial(connection: &Arc<Connection>, to: SocketAddr, wait: Duration) -> Result<Stream, DialFailure> {
    let outer = format!(r#"{}; exec bash --norc "$@""#, protocol::ENVIRONMENT);
    let arguments = ["-c", &outer, "sh", "-c", SCRIPT, "bash", &to.ip().to_string(), &to.port().to_string()];
    let command = protocol::command_line(&arguments.map(str::to_owned));
    let mut channel = connection.command(&command, START_TIMEOUT).await.map_err(|error| match error {
        StartError::NoShell(_) => DialFailure::ForwardingDenied,
        other => DialFailure::NotTried(ExecError::from(other).to_string()),
    })?;

    let mut output = Vec::new();
    if timeout(START_TIMEOUT, skip_past(&mut channel, &mut output, b"joinctl-dialling")).await.unwrap_or(Ok(false))? {
        let began = Instant::now();
        match timeout(wait, skip_past(&mut channel, &mut output, b"joinctl-connected")).await {
            Err(_) => Err(unanswered(connection, wait).await),
            Ok(Err(failure)) => Err(failure),
            Ok(Ok(true)) => Ok(channel.into_stream(output, began.elapsed())),
            Ok(Ok(false)) => {
                let message = excerpt(output);
                // A bash built without /dev/tcp looks for a file of that name.
                let fallback = if message.contains("No such file") {
                    DialFailure::ForwardingDenied
                } else {
                    DialFailure::NotTried(message.clone())
                };
                Err(errno::connect_failure(&message, to, began.elapsed()).unwrap_or(fallback))
            }
        }
    } else {
        Err(DialFailure::ForwardingDenied)
    }
}

/// Reads into `output` until `marker`, and leaves what follows it. False when it never comes.
async fn skip_past(channel: &mut SshChannel, output: &mut Vec<u8>, marker: &[u8]) -> Result<bool, DialFailure> {
    loop {
        if let Some(at) = find(output, marker) {
            output.drain(..at + marker.len());
            return Ok(true);
        }
        match channel.next().await {
            Event::Stdout(bytes) if output.len() < MAX_NOISE => output.extend(bytes),
            Event::Stderr(_) => {}
            Event::Stdout(_) | Event::Ended(_) => return Ok(false),
            Event::Lost => return Err(lost()),
        }
    }
}
