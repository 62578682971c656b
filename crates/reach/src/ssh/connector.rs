//! Logs in to hosts hop by hop, sharing the jump hosts between them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use joinctl_model::facts::ssh::{Hop, HopFailure, SshAttempt, SshFailure};
use secrecy::SecretString;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::connection::Connection;
use super::dialog::{CredentialCache, Dialog};
use super::login::{LoginError, log_in};
use super::passwords::Passwords;
use super::route::Router;
use super::settings::{HostSettings, ProxySettings};
use super::tcp::{self, ConnectError};
use super::{HostOverrides, Session, SshOptions, sudo};
use crate::shell::protocol::RunAs;
use crate::util::lock;
use crate::{Stream, Target};

/// sshd starts dropping connections at ten that have not logged in yet (MaxStartups).
const MAX_HANDSHAKES: usize = 8;
/// Each new connection to a jump host serves at least one login, so only a very large fleet reaches this limit.
const MAX_RECONNECTS: usize = 2000;

#[derive(Debug)]
pub struct Login {
    pub attempt: SshAttempt,
    /// Also there when the failure is `SudoDenied`.
    pub session: Option<Arc<Session>>,
    /// The jump hosts that were logged in to, in order.
    pub jumps: Vec<Arc<Session>>,
}

/// The latest attempt to log in to a jump host.
struct Jump {
    hop: Hop,
    outcome: Result<Arc<Session>, SshFailure>,
    ended: Instant,
}

type Server = (String, u16);
type SharedJump = Arc<tokio::sync::Mutex<Option<Jump>>>;

pub struct Connector {
    options: SshOptions,
    router: Router,
    cache: CredentialCache,
    /// Keyed by the whole chain of hops that leads to the jump host.
    jumps: Arc<Mutex<HashMap<String, SharedJump>>>,
    handshakes: Arc<Mutex<HashMap<Server, Arc<Semaphore>>>>,
    is_non_interactive: bool,
}

fn describe(settings: &HostSettings) -> Hop {
    Hop {
        alias: settings.alias.clone(),
        hostname: settings.hostname.clone(),
        port: settings.port,
        user: settings.user.clone(),
        proxy_command: settings.proxy_command.is_some() || settings.given_socket.is_some(),
        ..Hop::default()
    }
}

fn hop_key(settings: &HostSettings) -> String {
    format!("{}@{}={}:{},", settings.user, settings.alias, settings.hostname, settings.port)
}

impl Connector {
    pub fn new(options: SshOptions) -> Self {
        let router = Router::new(options.clone());
        Self {
            options,
            router,
            cache: CredentialCache::default(),
            jumps: Arc::default(),
            handshakes: Arc::default(),
            is_non_interactive: false,
        }
    }

    /// A connector that shares this one's jump hosts and handshake limits. It never prompts, sends a password or
    /// accepts a new host key.
    pub fn non_interactive(&self) -> Self {
        let options = SshOptions {
            accept_new_host_keys: false,
            password: None,
            sudo_password: None,
            prompter: None,
            display: None,
            ..self.options.clone()
        };
        Self {
            jumps: self.jumps.clone(),
            handshakes: self.handshakes.clone(),
            is_non_interactive: true,
            ..Self::new(options)
        }
    }

    /// Whether ssh_config gives this name a HostName or a proxy.
    pub async fn is_configured(&self, host: &str) -> bool {
        let target = self.router.with_flags(&Target { user: None, host: host.into(), port: None });
        self.router.settings(&target, ProxySettings::FromConfig).await.is_ok_and(|settings| {
            !settings.hostname.eq_ignore_ascii_case(host)
                || settings.proxy_jump.is_some()
                || settings.proxy_command.is_some()
        })
    }

    pub async fn login(&self, target: &Target) -> Login {
        self.login_with(target, &HostOverrides::default()).await
    }

    pub async fn login_with(&self, target: &Target, overrides: &HostOverrides) -> Login {
        let mut login = Login { attempt: SshAttempt::default(), session: None, jumps: Vec::new() };
        let outcome = match self.router.route(target, overrides).await {
            Ok((jumps, destination)) => Box::pin(self.connect_chain(&jumps, &destination, &mut login)).await,
            Err(detail) => {
                login.attempt.hops.push(describe(&HostSettings::parse(&self.router.with_flags(target), "")));
                Err(SshFailure::Other { detail })
            }
        };
        login.attempt.failure = outcome.err().map(|failure| HopFailure { hop: login.jumps.len(), failure });
        login
    }

    /// Opens a TCP stream from `target`, which is used as a jump host. This needs no shell there, and reconnects if
    /// necessary.
    pub async fn dial_from(
        &self,
        target: &Target,
        overrides: &HostOverrides,
        name: &str,
        port: u16,
    ) -> Result<Stream, String> {
        let (mut hops, last) = self.router.route(target, overrides).await?;
        hops.push(last);
        let mut chain_key = String::new();
        let mut via: Option<Arc<Session>> = None;
        for settings in &hops {
            chain_key.push_str(&hop_key(settings));
            let session = self.jump(&chain_key, via.as_deref(), settings, None, &mut describe(settings)).await;
            via = Some(session.map_err(|error| match error {
                LoginError::Failed(failure) => format!("SSH to {}: {failure}", settings.alias),
                LoginError::JumpHostFull => {
                    format!("the jump host cannot forward another connection to {}", settings.alias)
                }
            })?);
        }
        let to = HostSettings::parse(&Target { user: None, host: name.to_owned(), port: Some(port) }, "");
        tcp::connect(via.as_deref(), &to, &mut Hop::default()).await.map_err(|error| match error {
            ConnectError::Dial(failure) => format!("from {}: {failure}", target.host),
            ConnectError::JumpHostFull => format!("{} cannot forward any more connections", target.host),
        })
    }

    /// Starts over when a jump connection turns out to be full or dead.
    async fn connect_chain(
        &self,
        jumps: &[Arc<HostSettings>],
        destination: &HostSettings,
        login: &mut Login,
    ) -> Result<(), SshFailure> {
        let mut full: Option<Arc<Session>> = None;
        let mut may_reconnect = true;
        for _ in 0..MAX_RECONNECTS {
            match self.try_connect_chain(jumps, destination, full.as_ref(), login).await {
                Ok(()) => return Ok(()),
                Err(LoginError::JumpHostFull) => full = login.jumps.last().cloned(),
                Err(LoginError::Failed(failure)) => {
                    let Some(dead) = login.jumps.iter().position(|jump| jump.is_closed()) else { return Err(failure) };
                    if !std::mem::take(&mut may_reconnect) {
                        login.jumps.truncate(dead);
                        return Err(SshFailure::Other { detail: "the connection was lost after the login".into() });
                    }
                }
            }
        }
        Err(SshFailure::Other { detail: "the jump host cannot forward any more connections".into() })
    }

    async fn try_connect_chain(
        &self,
        jumps: &[Arc<HostSettings>],
        destination: &HostSettings,
        full: Option<&Arc<Session>>,
        login: &mut Login,
    ) -> Result<(), LoginError> {
        login.attempt.hops = jumps.iter().map(|jump| describe(jump)).chain([describe(destination)]).collect();
        login.jumps.clear();
        login.session = None;
        let Some((hop, jump_hops)) = login.attempt.hops.split_last_mut() else { return Ok(()) };
        let mut chain_key = String::new();
        for (settings, hop) in jumps.iter().zip(jump_hops) {
            chain_key.push_str(&hop_key(settings));
            let session = self.jump(&chain_key, login.jumps.last().map(Arc::as_ref), settings, full, hop).await?;
            login.jumps.push(session);
        }

        let mut dialog = Dialog::new(&self.cache, &self.options, destination);
        let via = login.jumps.last().map(Arc::as_ref);
        let purpose = format!("login {}", destination.user);
        let (connection, password) = self.log_in(via, destination, hop, purpose, &mut dialog).await?;
        match sudo::become_root(&connection, hop, password, &mut dialog).await {
            Ok((root, spare)) => login.session = Some(Session::new(&hop.alias, connection, Some(root), Some(spare))),
            Err(failure) => {
                if matches!(failure, SshFailure::SudoDenied { .. }) {
                    login.session = Some(Session::new(&hop.alias, connection, None, None));
                }
                return Err(failure.into());
            }
        }
        Ok(())
    }

    /// The shared connection to a jump host. Logins that waited for an attempt share its failure too.
    async fn jump(
        &self,
        chain_key: &str,
        via: Option<&Session>,
        settings: &HostSettings,
        full: Option<&Arc<Session>>,
        hop: &mut Hop,
    ) -> Result<Arc<Session>, LoginError> {
        let asked = Instant::now();
        let shared = lock(&self.jumps).entry(chain_key.into()).or_default().clone();
        let mut latest = shared.lock().await;
        let is_reusable = |jump: &&Jump| match &jump.outcome {
            Ok(session) => !session.is_closed() && !full.is_some_and(|full| Arc::ptr_eq(full, session)),
            Err(_) => jump.ended > asked,
        };
        if let Some(jump) = latest.as_ref().filter(is_reusable) {
            hop.clone_from(&jump.hop);
            return Ok(jump.outcome.clone()?);
        }
        // A password typed for a jump host is remembered for that host alone.
        let mut dialog = Dialog::new(&self.cache, &self.options, settings);
        let outcome = match self.log_in(via, settings, hop, format!("jump {chain_key}"), &mut dialog).await {
            Ok((connection, _)) => {
                Ok(Session::new(&settings.alias, connection, (settings.user == "root").then_some(RunAs::User), None))
            }
            // Do not share this failure: an interactive login could still succeed.
            Err(LoginError::Failed(failure)) if self.is_non_interactive => return Err(failure.into()),
            Err(LoginError::Failed(failure)) => Err(failure),
            Err(LoginError::JumpHostFull) => return Err(LoginError::JumpHostFull),
        };
        *latest = Some(Jump { hop: hop.clone(), outcome: outcome.clone(), ended: Instant::now() });
        Ok(outcome?)
    }

    async fn log_in(
        &self,
        via: Option<&Session>,
        settings: &HostSettings,
        hop: &mut Hop,
        purpose: String,
        dialog: &mut Dialog<'_>,
    ) -> Result<(Arc<Connection>, Option<SecretString>), LoginError> {
        let server = (settings.hostname.clone(), settings.port);
        let semaphore =
            lock(&self.handshakes).entry(server).or_insert_with(|| Arc::new(Semaphore::new(MAX_HANDSHAKES))).clone();
        let _permit = semaphore.acquire().await;
        log_in(via, settings, hop, Passwords::new(purpose, self.options.password.clone()), dialog).await
    }
}
