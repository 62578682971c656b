//! The SSH version exchange and key exchange.

use std::sync::Arc;
use std::time::Duration;

use joinctl_model::facts::ssh::SshFailure;
use russh::{Preferred, SshId, client};
use tokio::sync::{mpsc, oneshot};
use tokio::time::sleep;

use super::handler::{ChannelRefusal, ClientHandler, Handle};
use super::host_key::PresentedKey;
use super::messages::Messages;
use super::transport::Transport;
use crate::Stream;

pub struct Unauthenticated {
    pub handle: Handle,
    pub transport: Transport,
    pub refusals: mpsc::UnboundedReceiver<ChannelRefusal>,
}

pub async fn run(
    stream: Stream,
    preferred: Preferred,
    greeting_timeout: Duration,
    exchange_timeout: Duration,
    messages: &Messages,
) -> Result<(Unauthenticated, PresentedKey), SshFailure> {
    let (transport, far) = Transport::start(stream);

    let (key_sender, mut key) = oneshot::channel();
    let (refusal_sender, refusals) = mpsc::unbounded_channel();
    let handler = ClientHandler {
        key: Some(key_sender),
        refusals: refusal_sender,
        disconnect_reason: transport.disconnect_reason.clone(),
        forwarded_channels: transport.forwarded_channels.clone(),
        messages: messages.clone(),
    };
    let client_id = SshId::Standard(concat!("SSH-2.0-joinctl_", env!("CARGO_PKG_VERSION")).into());
    let config = Arc::new(client::Config { client_id, preferred, ..Default::default() });
    let deadline = async {
        if messages.timer.within(greeting_timeout, transport.wait_for_greeting()).await.is_some() {
            sleep(exchange_timeout).await;
        }
    };
    let handle = tokio::select! {
        handle = client::connect_stream(config, far, handler) => handle.map_err(|error| transport.explain(Some(error)))?,
        () = deadline => return Err(transport.explain(None)),
    };
    let presented = key.try_recv().map_err(|_| SshFailure::Other { detail: "the server showed no host key".into() })?;
    Ok((Unauthenticated { handle, transport, refusals }, presented))
}
