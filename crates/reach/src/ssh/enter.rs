//! Enters one hop: stream, key exchange, host key, login.

use std::sync::Arc;
use std::time::Duration;

use joinctl_model::facts::ssh::{Hop, SshFailure};
use secrecy::SecretString;
use tokio::time::timeout;

use super::auth::{Auth, AuthError};
use super::dialog::{Dialog, Passwords};
use super::host_key::{HostKeys, Presented};
use super::identities::Identities;
use super::link::Link;
use super::messages::Messages;
use super::settings::HostSettings;
use super::transport::{self, TransportError};
use super::wire::{self, Handshaken};
use super::{Session, proxy_command};
use crate::{DIAL_TIMEOUT, Local, Vantage};

const GREETING_WAIT: Duration = Duration::from_secs(5);
/// A ProxyCommand may first have to log in to a cloud.
const PROXY_GREETING_WAIT: Duration = Duration::from_secs(30);
const EXCHANGE_WAIT: Duration = Duration::from_secs(8);

pub enum EnterError {
    /// The connection to the jump host can carry no more.
    Crowded,
    Failed(SshFailure),
}

impl From<SshFailure> for EnterError {
    fn from(failure: SshFailure) -> Self {
        Self::Failed(failure)
    }
}

/// The connection, and the login password if one was used.
pub async fn enter(
    via: Option<&Session>,
    settings: &HostSettings,
    hop: &mut Hop,
    passwords: Passwords,
    dialog: &mut Dialog<'_>,
) -> Result<(Arc<Link>, Option<SecretString>), EnterError> {
    let keys = [&settings.given_keys[..], &dialog.options.keys].concat();
    let identities = Identities::gather(&keys, settings).await;
    let mut auth = Auth::new(settings, identities, passwords);
    // One more connection each: for keys beyond MaxAuthTries, and for a prompt that outlasted LoginGraceTime.
    let (mut may_resume, mut may_repeat) = (true, true);
    loop {
        let host_keys = HostKeys::load(settings);
        let (mut connection, presented) = connect(via, settings, hop, &host_keys, &dialog.messages).await?;
        host_keys.verify(&presented, dialog.options.accept_new_host_keys, dialog).await?;
        dialog.end_turn();
        let is_openssh = connection.wire.greeting().is_some_and(|greeting| greeting.contains("OpenSSH"));
        let result = auth.run(&mut connection.handle, is_openssh, dialog).await;
        dialog.end_turn();
        match result {
            Ok(()) => return Ok((Link::new(connection), auth.password)),
            Err(AuthError::Failed(failure)) => return Err(failure.into()),
            // The reason is known once russh has finished.
            Err(AuthError::Disconnected) => drop(timeout(Duration::from_secs(1), connection.handle).await),
        }
        let output = connection.wire.farewell();
        if output.contains("Too many authentication failures") {
            auth.count_last_key();
            if !(std::mem::take(&mut may_resume) && auth.resume(dialog)) {
                return Err(auth.refusal(Some("the server allows no more attempts (MaxAuthTries)")).into());
            }
        } else if !(dialog.waited && std::mem::take(&mut may_repeat)) {
            let detail = format!("the server closed the connection during the login. {output}")
                .trim_end_matches(['.', ' '])
                .to_owned();
            return Err(
                if auth.has_tried() { auth.refusal(Some(&detail)) } else { SshFailure::Other { detail } }.into()
            );
        }
    }
}

async fn connect(
    via: Option<&Session>,
    settings: &HostSettings,
    hop: &mut Hop,
    host_keys: &HostKeys<'_>,
    messages: &Messages,
) -> Result<(Handshaken, Presented), EnterError> {
    let handshake = |stream, greeting_wait| {
        wire::handshake(
            stream,
            host_keys.algorithms(),
            settings.at_least(greeting_wait),
            settings.at_least(EXCHANGE_WAIT),
            messages,
        )
    };
    if let Some(socket) = settings.given_socket {
        let mute =
            |output: String| SshFailure::Other { detail: format!("the tunnel to it leads to no sshd: {output}") };
        let stream = Local.dial(socket, DIAL_TIMEOUT).await.map_err(|failure| mute(failure.to_string()))?;
        return Ok(match handshake(stream, PROXY_GREETING_WAIT).await {
            Err(failure @ (SshFailure::ClosedEarly { .. } | SshFailure::NoGreeting)) => Err(mute(failure.to_string())),
            other => other,
        }?);
    }
    let Some(command) = &settings.proxy_command else {
        return match transport::connect(via, settings, hop).await {
            Ok(stream) => Ok(handshake(stream, GREETING_WAIT).await?),
            Err(TransportError::Crowded) => Err(EnterError::Crowded),
            Err(TransportError::Dial(failure)) => Err(SshFailure::Dial(failure).into()),
        };
    };
    let (stream, complaints) = proxy_command::spawn(command, settings, messages.clone())?;
    Ok(match handshake(stream, PROXY_GREETING_WAIT).await {
        Err(SshFailure::ClosedEarly { output }) if output.is_empty() => {
            Err(SshFailure::ProxyCommand { stderr: complaints.read().await })
        }
        Err(failure @ (SshFailure::NoGreeting | SshFailure::NotSsh { .. })) => {
            let stderr = complaints.read().await;
            Err(if stderr.is_empty() { failure } else { SshFailure::ProxyCommand { stderr } })
        }
        other => other,
    }?)
}
