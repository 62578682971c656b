//! An authenticated SSH connection: its channels and its keepalives.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use russh::{ChannelOpenFailure, Disconnect};
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, sleep, timeout};

use super::channel::SshChannel;
use super::handler::{ChannelRefusal, Handle};
use super::handshake::Unauthenticated;
use super::slots::{SessionSlots, Slot};
use super::transport::Transport;
use crate::shell::StartError;

const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(4);
/// Keepalives that may go unanswered in a row.
const MAX_MISSED_KEEPALIVES: u32 = 3;
/// sshd answers nothing while PAM opens the first session, which takes 25 s when logind is stuck.
const MAX_MISSED_KEEPALIVES_AT_START: u32 = 10;
const QUEUE_TIMEOUT: Duration = Duration::from_secs(300);
/// How long the server may go on refusing sessions that should be free.
const SESSION_RETRY_TIMEOUT: Duration = Duration::from_secs(10);

pub enum OpenError {
    Prohibited,
    Failed(String),
    Lost,
}

enum Request {
    Session(Slot),
    Forward(String, u16),
}

pub struct Connection {
    pub(super) handle: Handle,
    pub transport: Transport,
    refusals: Mutex<mpsc::UnboundedReceiver<ChannelRefusal>>,
    pub slots: Arc<SessionSlots>,
    answered_once: AtomicBool,
}

impl Connection {
    pub fn new(Unauthenticated { handle, transport, refusals }: Unauthenticated) -> Arc<Self> {
        let connection = Arc::new(Self {
            handle,
            transport,
            refusals: refusals.into(),
            slots: Arc::default(),
            answered_once: false.into(),
        });
        tokio::spawn(keep_alive(Arc::downgrade(&connection)));
        connection
    }

    pub fn is_closed(&self) -> bool {
        self.handle.is_closed() || self.transport.is_closed()
    }

    pub async fn close(&self) {
        let disconnect = async {
            let _ = self.handle.disconnect(Disconnect::ByApplication, "", "").await;
            self.transport.closed().await;
        };
        let _ = timeout(Duration::from_secs(1), disconnect).await;
        self.transport.abort();
        self.transport.closed().await;
    }

    /// Whether the server responds to a ping, so that a timeout can be blamed on something behind it.
    pub async fn is_responsive(&self) -> bool {
        matches!(timeout(Duration::from_secs(2), self.handle.send_ping()).await, Ok(Ok(()))) && !self.is_closed()
    }

    /// Runs in its own task: even if the caller is cancelled, a refusal must be consumed and a late channel closed.
    async fn open(self: &Arc<Self>, request: Request) -> Result<SshChannel, OpenError> {
        let connection = self.clone();
        let open = async move {
            let (opened, slot) = match request {
                Request::Session(slot) => (connection.handle.channel_open_session().await, Some(slot)),
                Request::Forward(host, port) => {
                    (connection.handle.channel_open_direct_tcpip(host, port.into(), "127.0.0.1", 0).await, None)
                }
            };
            connection.answered_once.store(true, Ordering::Relaxed);
            match opened {
                Ok(channel) => Ok(SshChannel::new(channel, slot, connection)),
                Err(russh::Error::ChannelOpenFailure(code)) => {
                    let text =
                        connection.refusals.lock().await.recv().await.map(|refusal| refusal.text).unwrap_or_default();
                    Err(match code {
                        ChannelOpenFailure::AdministrativelyProhibited | ChannelOpenFailure::UnknownChannelType => {
                            OpenError::Prohibited
                        }
                        _ => OpenError::Failed(text),
                    })
                }
                Err(_) => Err(OpenError::Lost),
            }
        };
        tokio::spawn(open).await.unwrap_or(Err(OpenError::Lost))
    }

    pub async fn forward(self: &Arc<Self>, host: &str, port: u16) -> Result<SshChannel, OpenError> {
        self.open(Request::Forward(host.into(), port)).await
    }

    /// Starts a command, after queueing if the server has no session to spare. `wait` is for each answer of the server.
    pub async fn command(self: &Arc<Self>, command: &str, wait: Duration) -> Result<SshChannel, StartError> {
        let queued = Instant::now();
        let mut pause = Duration::from_millis(5);
        let mut paused = Duration::ZERO;
        while paused < SESSION_RETRY_TIMEOUT {
            let slot = timeout(QUEUE_TIMEOUT.saturating_sub(queued.elapsed()), self.slots.take()).await;
            let slot = slot.map_err(|_| StartError::Busy)?;
            match timeout(wait, self.open(Request::Session(slot))).await.map_err(|_| StartError::Stalled)? {
                Ok(channel) => {
                    channel.exec(command).await;
                    return Ok(channel);
                }
                Err(OpenError::Lost) => return Err(StartError::Lost),
                Err(_) => self.slots.note_refusal(),
            }
            // sshd frees a session a moment after its channel has closed.
            sleep(pause).await;
            if !self.slots.ever_opened() {
                return Err(StartError::NoShell("the server allows no sessions".into()));
            }
            paused += pause;
            pause = (pause * 2).min(Duration::from_millis(500));
        }
        Err(StartError::Busy)
    }
}

/// Counts ticks, not time, so that a laptop's sleep is not taken for the server's silence.
async fn keep_alive(connection: Weak<Connection>) {
    let mut last_received = 0;
    let mut misses = 0;
    loop {
        sleep(KEEPALIVE_INTERVAL).await;
        let Some(connection) = connection.upgrade().filter(|connection| !connection.is_closed()) else { return };
        let received = connection.transport.stats.received();
        misses = if received == last_received { misses + 1 } else { 0 };
        last_received = received;
        let max_misses = if connection.answered_once.load(Ordering::Relaxed) {
            MAX_MISSED_KEEPALIVES
        } else {
            MAX_MISSED_KEEPALIVES_AT_START
        };
        if misses > max_misses {
            return connection.transport.abort();
        }
        let _ = timeout(Duration::from_millis(100), connection.handle.send_keepalive(true)).await;
    }
}
