//! A byte stream from a vantage, whatever carries it.

use std::any::Any;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use crate::util::lock;

trait Io: AsyncRead + AsyncWrite + Unpin + Send + Sync {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + Sync> Io for T {}

/// Dropping it closes the connection. It keeps alive the SSH login that carries it.
pub struct Stream {
    io: Box<dyn Io>,
    pub(crate) stats: Arc<ReadStats>,
    /// How long the connect took, without any queueing before it.
    pub(crate) connect_time: Option<Duration>,
    /// Whether it takes up one of the server's sessions.
    pub(crate) relayed: bool,
    guards: Vec<Box<dyn Any + Send + Sync>>,
}

impl Stream {
    pub fn new(io: impl AsyncRead + AsyncWrite + Unpin + Send + Sync + 'static) -> Self {
        let stats =
            ReadStats { received: AtomicUsize::new(0), last_read: Mutex::new(Instant::now()), lost: false.into() };
        Self { io: Box::new(io), stats: Arc::new(stats), connect_time: None, relayed: false, guards: Vec::new() }
    }

    /// Ties a guard's life to the stream's.
    pub(crate) fn with_guard(mut self, guard: impl Any + Send + Sync) -> Self {
        self.guards.push(Box::new(guard));
        self
    }
}

/// Counts the bytes that a stream has received, below any TLS layer on top of it.
pub(crate) struct ReadStats {
    received: AtomicUsize,
    last_read: Mutex<Instant>,
    lost: AtomicBool,
}

impl ReadStats {
    pub fn received(&self) -> usize {
        self.received.load(Ordering::Relaxed)
    }

    pub fn last_read(&self) -> Instant {
        *lock(&self.last_read)
    }

    /// Records that the SSH connection failed, so that the end of the stream is not blamed on the peer.
    pub fn mark_lost(&self) {
        self.lost.store(true, Ordering::SeqCst);
    }

    pub fn is_lost(&self) -> bool {
        self.lost.load(Ordering::SeqCst)
    }
}

impl AsyncRead for Stream {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = buf.filled().len();
        ready!(Pin::new(&mut self.io).poll_read(cx, buf))?;
        let count = buf.filled().len().saturating_sub(before);
        if count > 0 {
            self.stats.received.fetch_add(count, Ordering::Relaxed);
            *lock(&self.stats.last_read) = Instant::now();
        } else if buf.remaining() > 0 && self.stats.is_lost() {
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::ConnectionAborted, "the SSH connection was lost")));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Stream {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buf: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, buf)
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}

impl fmt::Debug for Stream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").field("relayed", &self.relayed).finish_non_exhaustive()
    }
}
