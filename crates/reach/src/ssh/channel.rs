//! One open channel, which closes when it is dropped.

use std::sync::Arc;
use std::time::Duration;

use russh::client::Msg;
use russh::{Channel, ChannelMsg, ChannelReadHalf, ChannelWriteHalf};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::connection::Connection;
use super::slots::Slot;
use crate::Stream;
use crate::shell::{Event, OnDrop, Process, protocol};
use crate::util::spawn_cleanup;

/// russh has no flow control per channel, so one unread channel blocks the others. A stream buffers this many bytes.
/// It is closed if the buffer then stays full for `READER_TIMEOUT`.
const STREAM_BUFFER: usize = 16 << 20;
const READER_TIMEOUT: Duration = Duration::from_secs(5);
const EXIT_TIMEOUT: Duration = Duration::from_secs(2);

pub struct SshChannel {
    /// Taken only by `drop`.
    read: Option<ChannelReadHalf>,
    write: Arc<ChannelWriteHalf<Msg>>,
    slot: Option<Slot>,
    connection: Arc<Connection>,
    pub opened_at: Instant,
    status: Option<i32>,
    exited: bool,
    got_eof: bool,
    closed: bool,
    on_drop: OnDrop,
}

impl SshChannel {
    pub fn new(channel: Channel<Msg>, mut slot: Option<Slot>, connection: Arc<Connection>) -> Self {
        slot.iter_mut().for_each(Slot::opened);
        let (read, write) = channel.split();
        Self {
            read: Some(read),
            write: Arc::new(write),
            slot,
            connection,
            opened_at: Instant::now(),
            status: None,
            exited: false,
            got_eof: false,
            closed: false,
            on_drop: OnDrop::Leave,
        }
    }

    pub async fn exec(&self, command: &str) {
        let _ = self.write.exec(true, command).await;
    }

    /// The channel's bytes, starting with `early`. A session cannot pass on a half-close, so it is not sent one.
    pub fn into_stream(mut self, early: Vec<u8>, connect_time: Duration) -> Stream {
        let (near, far) = tokio::io::duplex(STREAM_BUFFER);
        let (alive, dropped) = oneshot::channel::<()>();
        let mut stream = Stream::new(far).with_guard(alive);
        stream.connect_time = Some(connect_time);
        stream.relayed = self.slot.is_some();
        let stats = stream.stats.clone();
        let write = self.write.clone();
        let relayed = stream.relayed;
        tokio::spawn(async move {
            let (mut from_user, mut to_user) = tokio::io::split(near);
            let up = async {
                let mut bytes = Vec::with_capacity(32 << 10);
                while let Ok(1..) = from_user.read_buf(&mut bytes).await {
                    let _ = write.data_bytes(bytes.clone()).await;
                    bytes.clear();
                }
                if !relayed {
                    let _ = write.eof().await;
                }
                let _ = dropped.await;
            };
            let down = async {
                let _ = to_user.write_all(&early).await;
                loop {
                    match self.receive().await {
                        Some(ChannelMsg::Data { data })
                            if timeout(READER_TIMEOUT, to_user.write_all(&data)).await.is_err() =>
                        {
                            return stats.mark_lost();
                        }
                        Some(ChannelMsg::Eof) => drop(to_user.shutdown().await),
                        Some(ChannelMsg::Close) => return,
                        None if self.got_eof => return,
                        None => return stats.mark_lost(),
                        Some(_) => {}
                    }
                }
            };
            tokio::select! {
                () = up => {}
                () = down => {}
            }
        });
        stream
    }

    async fn receive(&mut self) -> Option<ChannelMsg> {
        let message = self.read.as_mut()?.wait().await;
        match message {
            Some(ChannelMsg::ExitStatus { exit_status }) => {
                self.exited = true;
                self.status = exit_status.try_into().ok();
            }
            Some(ChannelMsg::ExitSignal { .. }) => self.exited = true,
            Some(ChannelMsg::Eof) => self.got_eof = true,
            Some(ChannelMsg::Close) | None => self.closed = true,
            Some(_) => {}
        }
        message
    }
}

impl Process for SshChannel {
    async fn next(&mut self) -> Event {
        while !(self.exited && self.got_eof) {
            // A daemon that a login script started may hold the output open. A script's own output is never cut short.
            let message = if self.exited && self.on_drop == OnDrop::Leave {
                timeout(EXIT_TIMEOUT, self.receive()).await.unwrap_or(Some(ChannelMsg::Close))
            } else {
                self.receive().await
            };
            match message {
                Some(ChannelMsg::Data { data }) => return Event::Stdout(data.into()),
                Some(ChannelMsg::ExtendedData { data, .. }) => return Event::Stderr(data.into()),
                Some(ChannelMsg::Close | ChannelMsg::Failure) => break,
                None => return Event::Lost,
                Some(_) => {}
            }
        }
        Event::Ended(self.status)
    }

    async fn send(&mut self, bytes: &[u8]) {
        let write = self.write.clone();
        let connection = self.connection.clone();
        let mut sent = std::pin::pin!(write.data_bytes(bytes.to_vec()));
        tokio::select! {
            _ = &mut sent => {}
            () = connection.transport.closed() => {}
        }
    }

    fn set_on_drop(&mut self, on_drop: OnDrop) {
        self.on_drop = on_drop;
    }
}

impl Drop for SshChannel {
    /// sshd counts a session until its process has ended, so the slot is given back only then.
    fn drop(&mut self) {
        let Some(mut read) = self.read.take() else { return };
        if self.closed {
            return;
        }
        let write = self.write.clone();
        let slot = self.slot.take();
        let connection = self.connection.clone();
        let on_drop = self.on_drop;
        let mut exited = self.exited || slot.is_none();
        spawn_cleanup(async move {
            let end_input = async {
                if on_drop == OnDrop::Stop {
                    let _ = write.data_bytes(protocol::STOP).await;
                }
                let _ = write.eof().await;
            };
            let await_exit = async move {
                while !exited {
                    let message = read.wait().await;
                    exited = matches!(
                        message,
                        None | Some(ChannelMsg::Close | ChannelMsg::ExitStatus { .. } | ChannelMsg::ExitSignal { .. })
                    );
                }
            };
            let _ = timeout(EXIT_TIMEOUT, async { tokio::join!(end_input, await_exit) }).await;
            let _ = write.close().await;
            drop((slot, connection));
        });
    }
}
