//! The greeting and the key exchange, and what is known when they fail.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use joinctl_model::facts::ssh::SshFailure;
use russh::client::{self, DisconnectReason};
use russh::keys::PublicKeyOrCertificate;
use russh::{Channel, ChannelId, ChannelOpenFailure, Preferred, SshId};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::host_key::Presented;
use super::messages::Messages;
use crate::Stream;
use crate::stream::Meter;
use crate::util::{excerpt, lock};

const KEPT_OPENING: usize = 8 << 10;
const BUFFER: usize = 64 << 10;

pub type Handle = client::Handle<Listener>;

/// Why the server did not open a channel. The connection waits until this is dropped.
pub struct Refusal {
    pub text: String,
    _taken: oneshot::Sender<()>,
}

/// What russh tells only its handler.
pub struct Listener {
    key: Option<oneshot::Sender<Presented>>,
    refusals: mpsc::UnboundedSender<Refusal>,
    farewell: Arc<Mutex<String>>,
    callers: Callers,
    messages: Messages,
}

/// Where connections that come in through the server go. `None` turns them away.
pub type Callers = Arc<Mutex<Option<mpsc::Sender<Channel<client::Msg>>>>>;

impl client::Handler for Listener {
    type Error = russh::Error;

    /// The key is judged after the exchange, outside its deadline, and before anything more is sent.
    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let presented = Presented { key: key.public_key().key_data().clone(), certificate: key.certificate().cloned() };
        Ok(self.key.take().is_some_and(|judge| judge.send(presented).is_ok()))
    }

    async fn auth_banner(&mut self, banner: &str, _: &mut client::Session) -> Result<(), Self::Error> {
        self.messages.show_banner(banner);
        Ok(())
    }

    /// The caller's error has no channel number. Waiting until the text is taken is what pairs the two.
    async fn channel_open_failure(
        &mut self,
        _: ChannelId,
        _: ChannelOpenFailure,
        text: &str,
        _: &str,
        _: &mut client::Session,
    ) -> Result<(), Self::Error> {
        let (_taken, taken) = oneshot::channel();
        let _ = self.refusals.send(Refusal { text: excerpt(text), _taken });
        let _ = timeout(Duration::from_secs(5), taken).await;
        Ok(())
    }

    async fn server_channel_open_forwarded_tcpip(
        &mut self,
        channel: Channel<client::Msg>,
        _: &str,
        _: u32,
        _: &str,
        _: u32,
        reply: client::ChannelOpenHandle,
        _: &mut client::Session,
    ) -> Result<(), Self::Error> {
        let place = lock(&self.callers).clone().and_then(|callers| callers.try_reserve_owned().ok());
        match place {
            Some(place) => {
                reply.accept().await;
                place.send(channel);
            }
            None => reply.reject(ChannelOpenFailure::AdministrativelyProhibited).await,
        }
        Ok(())
    }

    async fn disconnected(&mut self, reason: DisconnectReason<Self::Error>) -> Result<(), Self::Error> {
        if let DisconnectReason::ReceivedDisconnect(info) = reason {
            *lock(&self.farewell) = excerpt(info.message);
        }
        Ok(())
    }
}

/// Carries bytes between the transport and russh, which cannot be stopped from outside. Dropping it ends both.
pub struct Wire {
    carrier: AbortHandle,
    /// The server's first bytes. Its sender goes when the carrier ends.
    opening: watch::Receiver<Vec<u8>>,
    farewell: Arc<Mutex<String>>,
    pub meter: Arc<Meter>,
    pub callers: Callers,
}

impl Wire {
    pub fn cut(&self) {
        self.carrier.abort();
    }

    pub fn is_closed(&self) -> bool {
        self.opening.has_changed().is_err()
    }

    pub async fn closed(&self) {
        let _ = self.opening.clone().wait_for(|_| false).await;
    }

    /// The server's reason for hanging up, if it gave one.
    pub fn farewell(&self) -> String {
        lock(&self.farewell).clone()
    }

    pub fn greeting(&self) -> Option<String> {
        greeting(&self.opening.borrow())
    }

    fn explain(&self, error: Option<russh::Error>) -> SshFailure {
        let output = excerpt(self.opening.borrow().split(|byte| *byte == b'\n').next().unwrap_or_default());
        let turned_away = ["Exceeded MaxStartups", "Not allowed at this time"].iter().any(|text| output.contains(text));
        match (self.greeting(), error) {
            (None, None) if output.is_empty() => SshFailure::NoGreeting,
            (None, _) if output.is_empty() || turned_away => SshFailure::ClosedEarly { output },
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
                let why =
                    Some(self.farewell()).filter(|output| !output.is_empty()).unwrap_or_else(|| error.to_string());
                SshFailure::Other { detail: format!("the key exchange failed: {why}") }
            }
        }
    }
}

impl Drop for Wire {
    fn drop(&mut self) {
        self.cut();
    }
}

fn greeting(opening: &[u8]) -> Option<String> {
    let is_greeting = |line: &&[u8]| line.starts_with(b"SSH-2.0-") || line.starts_with(b"SSH-1.99-");
    opening.split(|byte| *byte == b'\n').find(is_greeting).map(excerpt)
}

async fn carry(transport: Stream, near: DuplexStream, opening: watch::Sender<Vec<u8>>) {
    let (mut from_server, mut to_server) = tokio::io::split(transport);
    let (mut from_client, mut to_client) = tokio::io::split(near);
    let down = async {
        let mut bytes = Vec::with_capacity(BUFFER);
        while let Ok(1..) = from_server.read_buf(&mut bytes).await {
            if opening.borrow().len() < KEPT_OPENING {
                opening.send_modify(|kept| kept.extend(bytes.iter().take(KEPT_OPENING)));
            }
            if to_client.write_all(&bytes).await.is_err() {
                break;
            }
            bytes.clear();
        }
        // russh must get to read the last words, and fails on a write before it does if this end is gone.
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

pub struct Handshaken {
    pub handle: Handle,
    pub wire: Wire,
    pub refusals: mpsc::UnboundedReceiver<Refusal>,
}

pub async fn handshake(
    transport: Stream,
    preferred: Preferred,
    greeting_wait: Duration,
    exchange_wait: Duration,
    messages: &Messages,
) -> Result<(Handshaken, Presented), SshFailure> {
    let (near, far) = tokio::io::duplex(BUFFER);
    let (opening_sender, opening) = watch::channel(Vec::new());
    let meter = transport.meter.clone();
    let carrier = tokio::spawn(carry(transport, near, opening_sender)).abort_handle();
    let wire = Wire { carrier, opening, farewell: Arc::default(), meter, callers: Arc::default() };

    let (key_sender, mut key) = oneshot::channel();
    let (refusal_sender, refusals) = mpsc::unbounded_channel();
    let listener = Listener {
        key: Some(key_sender),
        refusals: refusal_sender,
        farewell: wire.farewell.clone(),
        callers: wire.callers.clone(),
        messages: messages.clone(),
    };
    let client_id = SshId::Standard(concat!("SSH-2.0-joinctl_", env!("CARGO_PKG_VERSION")).into());
    let config = Arc::new(client::Config { client_id, preferred, ..Default::default() });
    let deadline = async {
        let mut opening = wire.opening.clone();
        let greeted = async { drop(opening.wait_for(|bytes| greeting(bytes).is_some()).await) };
        if messages.clock.within(greeting_wait, greeted).await.is_some() {
            sleep(exchange_wait).await;
        }
    };
    let handle = tokio::select! {
        handle = client::connect_stream(config, far, listener) => handle.map_err(|error| wire.explain(Some(error)))?,
        () = deadline => return Err(wire.explain(None)),
    };
    let presented = key.try_recv().map_err(|_| SshFailure::Other { detail: "the server showed no host key".into() })?;
    Ok((Handshaken { handle, wire, refusals }, presented))
}
