//! A port on the host's loopback whose connections come to this machine, as with `ssh -R`.

use std::sync::Arc;
use std::time::Duration;

use russh::Channel;
use russh::client::Msg;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::Session;
use super::link::Link;
use super::pipe::Pipe;
use crate::Stream;
use crate::util::{clean_up, lock};

const ADDRESS: &str = "127.0.0.1";
const BACKLOG: usize = 64;
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

/// Dropping it closes the port.
pub struct RemoteForward {
    pub port: u16,
    link: Arc<Link>,
    callers: mpsc::Receiver<Channel<Msg>>,
}

impl Session {
    /// `None` when sshd does not allow it.
    pub async fn remote_forward(&self) -> Option<RemoteForward> {
        let (sender, callers) = mpsc::channel(BACKLOG);
        *lock(&self.link.wire.callers) = Some(sender);
        let port = timeout(ANSWER_TIMEOUT, self.link.handle.tcpip_forward(ADDRESS, 0)).await.ok()?.ok()?;
        Some(RemoteForward { port: port.try_into().ok()?, link: self.link.clone(), callers })
    }
}

impl RemoteForward {
    pub async fn accept(&mut self) -> Option<Stream> {
        let channel = self.callers.recv().await?;
        Some(Pipe::new(channel, None, self.link.clone()).into_stream(Vec::new(), Duration::ZERO))
    }
}

impl Drop for RemoteForward {
    fn drop(&mut self) {
        let (link, port) = (self.link.clone(), self.port);
        clean_up(
            async move { drop(timeout(ANSWER_TIMEOUT, link.handle.cancel_tcpip_forward(ADDRESS, port.into())).await) },
        );
    }
}
