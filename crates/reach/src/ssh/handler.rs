//! Receives the events that russh reports only to its client handler.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use russh::client::{self, DisconnectReason};
use russh::keys::PublicKeyOrCertificate;
use russh::{Channel, ChannelId, ChannelOpenFailure};
use tokio::sync::{mpsc, oneshot};
use tokio::time::timeout;

use super::host_key::PresentedKey;
use super::messages::Messages;
use crate::util::{excerpt, lock};

pub type Handle = client::Handle<ClientHandler>;

/// Why the server did not open a channel. The connection waits until this is dropped.
pub struct ChannelRefusal {
    pub text: String,
    _taken: oneshot::Sender<()>,
}

/// Passes each event on to the code that waits for it.
pub struct ClientHandler {
    pub key: Option<oneshot::Sender<PresentedKey>>,
    pub refusals: mpsc::UnboundedSender<ChannelRefusal>,
    pub disconnect_reason: Arc<Mutex<String>>,
    pub forwarded_channels: ForwardedChannels,
    pub messages: Messages,
}

/// Receives the channels of a remote forward. `None` rejects them.
pub type ForwardedChannels = Arc<Mutex<Option<mpsc::Sender<Channel<client::Msg>>>>>;

impl client::Handler for ClientHandler {
    type Error = russh::Error;

    /// The host key is verified after the key exchange and outside its timeout, before anything more is sent.
    async fn check_server_key(&mut self, key: &PublicKeyOrCertificate) -> Result<bool, Self::Error> {
        let presented =
            PresentedKey { key: key.public_key().key_data().clone(), certificate: key.certificate().cloned() };
        Ok(self.key.take().is_some_and(|sender| sender.send(presented).is_ok()))
    }

    async fn auth_banner(&mut self, banner: &str, _: &mut client::Session) -> Result<(), Self::Error> {
        self.messages.show_banner(banner);
        Ok(())
    }

    /// The caller's error has no channel number, so the handler waits until the caller has taken this text.
    async fn channel_open_failure(
        &mut self,
        _: ChannelId,
        _: ChannelOpenFailure,
        text: &str,
        _: &str,
        _: &mut client::Session,
    ) -> Result<(), Self::Error> {
        let (_taken, taken) = oneshot::channel();
        let _ = self.refusals.send(ChannelRefusal { text: excerpt(text), _taken });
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
        let permit = lock(&self.forwarded_channels)
            .clone()
            .and_then(|forwarded_channels| forwarded_channels.try_reserve_owned().ok());
        match permit {
            Some(permit) => {
                reply.accept().await;
                permit.send(channel);
            }
            None => reply.reject(ChannelOpenFailure::AdministrativelyProhibited).await,
        }
        Ok(())
    }

    async fn disconnected(&mut self, reason: DisconnectReason<Self::Error>) -> Result<(), Self::Error> {
        if let DisconnectReason::ReceivedDisconnect(info) = reason {
            *lock(&self.disconnect_reason) = excerpt(info.message);
        }
        Ok(())
    }
}
