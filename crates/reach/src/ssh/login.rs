//! Logs in to one hop: TCP stream, key exchange, host key check and authentication.

use std::sync::Arc;
use std::time::Duration;

use joinctl_model::facts::ssh::{Hop, SshFailure};
use secrecy::SecretString;
use tokio::time::timeout;

use super::auth::{Auth, AuthError, ServerKind};
use super::connection::Connection;
use super::dialog::Dialog;
use super::handshake::{self, Unauthenticated};
use super::host_key::{HostKeys, PresentedKey};
use super::identities::Identities;
use super::messages::Messages;
use super::passwords::Passwords;
use super::settings::HostSettings;
use super::tcp::{self, ConnectError};
use super::{Session, proxy_command};
use crate::{DIAL_TIMEOUT, Local, Vantage};

const GREETING_TIMEOUT: Duration = Duration::from_secs(5);
/// A ProxyCommand may first have to log in to a cloud.
const PROXY_GREETING_TIMEOUT: Duration = Duration::from_secs(30);
const EXCHANGE_TIMEOUT: Duration = Duration::from_secs(8);

pub enum LoginError {
    /// The connection to the jump host cannot forward any more streams.
    JumpHostFull,
    Failed(SshFailure),
}

impl From<SshFailure> for LoginError {
    fn from(failure: SshFailure) -> Self {
        Self::Failed(failure)
    }
}

/// The connection, and the login password if one was used.
pub async fn log_in(
    via: Option<&Session>,
    settings: &HostSettings,
    hop: &mut Hop,
    passwords: Passwords,
    dialog: &mut Dialog<'_>,
) -> Result<(Arc<Connection>, Option<SecretString>), LoginError> {
    let keys = [&settings.given_keys[..], &dialog.options.keys].concat();
    let identities = Identities::gather(&keys, settings).await;
    let mut auth = Auth::new(settings, identities, passwords);
    // Reconnect once for keys beyond MaxAuthTries, and once for a prompt that took longer than LoginGraceTime.
    let mut may_resume = true;
    let mut may_repeat = true;
    loop {
        let host_keys = HostKeys::load(settings);
        let (mut unauthenticated, presented) = connect(via, settings, hop, &host_keys, &dialog.messages).await?;
        host_keys.verify(&presented, dialog).await?;
        dialog.unlock_prompts();
        let is_openssh = unauthenticated.transport.greeting().is_some_and(|greeting| greeting.contains("OpenSSH"));
        let server = if is_openssh { ServerKind::OpenSsh } else { ServerKind::Other };
        let result = auth.run(&mut unauthenticated.handle, server, dialog).await;
        dialog.unlock_prompts();
        match result {
            Ok(()) => return Ok((Connection::new(unauthenticated), auth.password)),
            Err(AuthError::Failed(failure)) => return Err(failure.into()),
            // The reason is known once russh has finished.
            Err(AuthError::Disconnected) => drop(timeout(Duration::from_secs(1), unauthenticated.handle).await),
        }
        let output = unauthenticated.transport.disconnect_reason();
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
) -> Result<(Unauthenticated, PresentedKey), LoginError> {
    let handshake = |stream, greeting_timeout| {
        handshake::run(
            stream,
            host_keys.algorithms(),
            settings.at_least(greeting_timeout),
            settings.at_least(EXCHANGE_TIMEOUT),
            messages,
        )
    };
    if let Some(socket) = settings.given_socket {
        let no_sshd = |output: String| SshFailure::Other {
            detail: format!("no SSH server answers through the tunnel to the host: {output}"),
        };
        let stream = Local.dial(socket, DIAL_TIMEOUT).await.map_err(|failure| no_sshd(failure.to_string()))?;
        return Ok(match handshake(stream, PROXY_GREETING_TIMEOUT).await {
            Err(failure @ (SshFailure::ClosedEarly { .. } | SshFailure::NoGreeting)) => {
                Err(no_sshd(failure.to_string()))
            }
            other => other,
        }?);
    }
    let Some(command) = &settings.proxy_command else {
        return match tcp::connect(via, settings, hop).await {
            Ok(stream) => Ok(handshake(stream, GREETING_TIMEOUT).await?),
            Err(ConnectError::JumpHostFull) => Err(LoginError::JumpHostFull),
            Err(ConnectError::Dial(failure)) => Err(SshFailure::Dial(failure).into()),
        };
    };
    let (stream, proxy_stderr) = proxy_command::spawn(command, settings, messages.clone())?;
    Ok(match handshake(stream, PROXY_GREETING_TIMEOUT).await {
        Err(SshFailure::ClosedEarly { output }) if output.is_empty() => {
            Err(SshFailure::ProxyCommand { stderr: proxy_stderr.read().await })
        }
        Err(failure @ (SshFailure::NoGreeting | SshFailure::NotSsh { .. })) => {
            let stderr = proxy_stderr.read().await;
            Err(if stderr.is_empty() { failure } else { SshFailure::ProxyCommand { stderr } })
        }
        other => other,
    }?)
}
