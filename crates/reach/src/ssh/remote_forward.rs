//! A port on the host's loopback whose connections come to this machine, as with `ssh -R`.

use std::sync::Arc;
use std::time::Duration;

use russh::Channel;
use russh::client::Msg;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Session;
use super::channel::SshChannel;
use super::connection::Connection;
use crate::Stream;
use crate::util::{lock, spawn_cleanup};

const ADDRESS: &str = "127.0.0.1";
const BACKLOG: usize = 64;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Dropping it closes the port.
pub struct RemoteForward {
    pub port: u16,
    connection: Arc<Connection>,
    forwarded_channels: mpsc::Receiver<Channel<Msg>>,
}

impl Session {
    /// `None` when sshd does not allow it.
    pub async fn remote_forward(&self) -> Option<RemoteForward> {
        let (sender, forwarded_channels) = mpsc::channel(BACKLOG);
        *lock(&self.connection.transport.forwarded_channels) = Some(sender);
        let port = timeout(ANSWER_TIMEOUT, self.connection.handle.tcpip_forward(ADDRESS, 0)).await.ok()?.ok()?;
        Some(RemoteForward { port: port.try_into().ok()?, connection: self.connection.clone(), forwarded_channels })
    }
}

impl RemoteForward {
    pub async fn accept(&mut self) -> Option<Stream> {
        let channel = self.forwarded_channels.recv().await?;
        Some(SshChannel::new(channel, None, self.connection.clone()).into_stream(Vec::new(), Duration::ZERO))
    }
}

impl Drop for RemoteForward {
    fn drop(&mut self) {
        let connection = self.connection.clone();
        let port = self.port;
        spawn_cleanup(async move {
            drop(timeout(ANSWER_TIMEOUT, connection.handle.cancel_tcpip_forward(ADDRESS, port.into())).await)
        });
    }
}
