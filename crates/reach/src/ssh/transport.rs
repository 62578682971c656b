//! Copies bytes between a TCP stream and russh, and keeps the server's first bytes to explain a failed handshake.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use joinctl_model::facts::ssh::SshFailure;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::watch;
use tokio::task::AbortHandle;
use tokio::time::sleep;

use super::handler::ForwardedChannels;
use crate::Stream;
use crate::stream::ReadStats;
use crate::util::{excerpt, lock};

const MAX_FIRST_BYTES: usize = 8 << 10;
const BUFFER: usize = 64 << 10;

/// russh cannot be stopped from outside. Dropping or aborting this closes its stream, which ends the connection.
pub struct Transport {
    copy_task: AbortHandle,
    /// The server's first bytes. The sender is dropped when the copy task ends.
    first_bytes: watch::Receiver<Vec<u8>>,
    pub disconnect_reason: Arc<Mutex<String>>,
    pub stats: Arc<ReadStats>,
    pub forwarded_channels: ForwardedChannels,
}

impl Transport {
    /// Also returns the stream to give to russh.
    pub fn start(stream: Stream) -> (Self, DuplexStream) {
        let (near, far) = tokio::io::duplex(BUFFER);
        let (first_bytes_sender, first_bytes) = watch::channel(Vec::new());
        let stats = stream.stats.clone();
        let copy_task = tokio::spawn(copy_bytes(stream, near, first_bytes_sender)).abort_handle();
        (
            Self {
                copy_task,
                first_bytes,
                disconnect_reason: Arc::default(),
                stats,
                forwarded_channels: Arc::default(),
            },
            far,
        )
    }

    /// Waits until the server has sent its version line, or the connection has closed.
    pub async fn wait_for_greeting(&self) {
        let _ = self.first_bytes.clone().wait_for(|bytes| greeting(bytes).is_some()).await;
    }

    pub fn abort(&self) {
        self.copy_task.abort();
    }

    pub fn is_closed(&self) -> bool {
        self.first_bytes.has_changed().is_err()
    }

    pub async fn closed(&self) {
        let _ = self.first_bytes.clone().wait_for(|_| false).await;
    }

    /// The server's reason for disconnecting, if it gave one.
    pub fn disconnect_reason(&self) -> String {
        lock(&self.disconnect_reason).clone()
    }

    pub fn greeting(&self) -> Option<String> {
        greeting(&self.first_bytes.borrow())
    }

    /// Classifies a failed handshake. `error` is `None` after a timeout.
    pub fn explain(&self, error: Option<russh::Error>) -> SshFailure {
        let output = excerpt(self.first_bytes.borrow().split(|byte| *byte == b'\n').next().unwrap_or_default());
        let is_rate_limited =
            ["Exceeded MaxStartups", "Not allowed at this time"].iter().any(|text| output.contains(text));
        match (self.greeting(), error) {
            (None, None) if output.is_empty() => SshFailure::NoGreeting,
            (None, _) if output.is_empty() || is_rate_limited => SshFailure::ClosedEarly { output },
            (None, _) => SshFailure::NotSsh { greeting: output },
            (Some(_), None) => SshFailure::Stalled { during: "key exchange".into() },
            (Some(_), Some(russh::Error::NoCommonAlgo { kind, ours, theirs })) => {
                let kind = match kind {
                    russh::AlgorithmKind::Kex => "key exchange".into(),
                    russh::AlgorithmKind::Key => "host key".into(),
                    other => format!("{other:?}").to_lowercase(),
                };
                SshFailure::NoCommonAlgorithm { kind, ours, theirs }
            }
            (Some(_), Some(error)) => {
                let reason = self.disconnect_reason();
                let why = if reason.is_empty() { error.to_string() } else { reason };
                SshFailure::Other { detail: format!("the key exchange failed: {why}") }
            }
        }
    }
}

impl Drop for Transport {
    fn drop(&mut self) {
        self.abort();
    }
}

fn greeting(first_bytes: &[u8]) -> Option<String> {
    let is_greeting = |line: &&[u8]| line.starts_with(b"SSH-2.0-") || line.starts_with(b"SSH-1.99-");
    first_bytes.split(|byte| *byte == b'\n').find(is_greeting).map(excerpt)
}

async fn copy_bytes(stream: Stream, near: DuplexStream, first_bytes: watch::Sender<Vec<u8>>) {
    let (mut from_server, mut to_server) = tokio::io::split(stream);
    let (mut from_client, mut to_client) = tokio::io::split(near);
    let down = async {
        let mut bytes = Vec::with_capacity(BUFFER);
        while let Ok(1..) = from_server.read_buf(&mut bytes).await {
            if first_bytes.borrow().len() < MAX_FIRST_BYTES {
                first_bytes.send_modify(|kept| kept.extend(bytes.iter().take(MAX_FIRST_BYTES)));
            }
            if to_client.write_all(&bytes).await.is_err() {
                break;
            }
            bytes.clear();
        }
        // Keep this end open for a moment. Otherwise russh fails on a write before it reads the server's last message.
        let _ = to_client.shutdown().await;
        sleep(Duration::from_secs(1)).await;
    };
    let up = async {
        if tokio::io::copy(&mut from_client, &mut to_server).await.is_err() {
            let _ = tokio::io::copy(&mut from_client, &mut tokio::io::sink()).await;
        }
    };
    tokio::select! {
        () = down => {}
        () = up => {}
    }
}
