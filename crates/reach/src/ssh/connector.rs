//! Logs in to hosts hop by hop, sharing the jump hosts between them.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use joinctl_model::facts::ssh::{Hop, HopFailure, SshAttempt, SshFailure};
use secrecy::SecretString;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::dialog::{Dialog, Memory, Passwords};
use super::enter::{EnterError, enter};
use super::link::Link;
use super::route::Router;
use super::settings::HostSettings;
use super::transport::{self, TransportError};
use super::{HostOverrides, Session, SshOptions, sudo};
use crate::shell::protocol::Entry;
use crate::util::lock;
use crate::{Stream, Target};

/// sshd starts dropping connections at ten that have not logged in yet (MaxStartups).
const HANDSHAKES: usize = 8;
/// Each new connection to a jump host serves at least one login, so this bounds only a crowd of them.
const MAX_RECONNECTS: usize = 2000;

#[derive(Debug)]
pub struct Login {
    pub attempt: SshAttempt,
    /// Also there when the failure is `SudoDenied`.
    pub session: Option<Arc<Session>>,
    /// The jump hosts that were entered, in order.
    pub jumps: Vec<Arc<Session>>,
}

/// The latest attempt to enter a jump host.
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
    memory: Memory,
    /// By the whole way that leads to them.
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

fn step_of(settings: &HostSettings) -> String {
    format!("{}@{}={}:{},", settings.user, settings.alias, settings.hostname, settings.port)
}

impl Connector {
    pub fn new(options: SshOptions) -> Self {
        let router = Router::new(options.clone());
        Self {
            options,
            router,
            memory: Memory::default(),
            jumps: Arc::default(),
            handshakes: Arc::default(),
            is_non_interactive: false,
        }
    }

    /// One that shares this one's jump hosts and turns, and never asks, sends a password or accepts a new key.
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
        self.router.settings(&target, false).await.is_ok_and(|settings| {
            !settings.hostname.eq_ignore_ascii_case(host)
                || settings.proxy_jump.is_some()
                || settings.proxy_command.is_some()
        })
    }

    pub async fn login(&self, target: &Target) -> Login {
        self.login_by(target, &HostOverrides::default()).await
    }

    pub async fn login_by(&self, target: &Target, overrides: &HostOverrides) -> Login {
        let mut login = Login { attempt: SshAttempt::default(), session: None, jumps: Vec::new() };
        let outcome = match self.router.route(target, overrides).await {
            Ok((jumps, destination)) => Box::pin(self.travel(&jumps, &destination, &mut login)).await,
            Err(detail) => {
                login.attempt.hops.push(describe(&HostSettings::parse(&self.router.with_flags(target), "")));
                Err(SshFailure::Other { detail })
            }
        };
        login.attempt.failure = outcome.err().map(|failure| HopFailure { hop: login.jumps.len(), failure });
        login
    }

    /// A stream that `target` dials, as a jump host would: it needs no shell there, and logs in again when it has to.
    pub async fn dial_from(
        &self,
        target: &Target,
        overrides: &HostOverrides,
        name: &str,
        port: u16,
    ) -> Result<Stream, String> {
        let (mut hops, last) = self.router.route(target, overrides).await?;
        hops.push(last);
        let (mut way, mut via) = (String::new(), None::<Arc<Session>>);
        for settings in &hops {
            way.push_str(&step_of(settings));
            via = Some(self.jump(&way, via.as_deref(), settings, None, &mut describe(settings)).await.map_err(
                |error| match error {
                    EnterError::Failed(failure) => format!("SSH to {}: {failure}", settings.alias),
                    EnterError::Crowded => format!("there is no room for a connection to {}", settings.alias),
                },
            )?);
        }
        let to = HostSettings::parse(&Target { user: None, host: name.to_owned(), port: Some(port) }, "");
        transport::connect(via.as_deref(), &to, &mut Hop::default()).await.map_err(|error| match error {
            TransportError::Dial(failure) => format!("from {}: {failure}", target.host),
            TransportError::Crowded => format!("{} has no room for another connection", target.host),
        })
    }

    /// Starts over when a jump connection turns out to be full or dead.
    async fn travel(
        &self,
        jumps: &[Arc<HostSettings>],
        destination: &HostSettings,
        login: &mut Login,
    ) -> Result<(), SshFailure> {
        let mut full: Option<Arc<Session>> = None;
        let mut may_revive = true;
        for _ in 0..MAX_RECONNECTS {
            match self.travel_once(jumps, destination, full.as_ref(), login).await {
                Ok(()) => return Ok(()),
                Err(EnterError::Crowded) => full = login.jumps.last().cloned(),
                Err(EnterError::Failed(failure)) => {
                    let Some(dead) = login.jumps.iter().position(|jump| jump.is_closed()) else { return Err(failure) };
                    if !std::mem::take(&mut may_revive) {
                        login.jumps.truncate(dead);
                        return Err(SshFailure::Other { detail: "the connection was lost after the login".into() });
                    }
                }
            }
        }
        Err(SshFailure::Other { detail: "the jump host has no room for another connection".into() })
    }

    async fn travel_once(
        &self,
        jumps: &[Arc<HostSettings>],
        destination: &HostSettings,
        full: Option<&Arc<Session>>,
        login: &mut Login,
    ) -> Result<(), EnterError> {
        login.attempt.hops = jumps.iter().map(|jump| describe(jump)).chain([describe(destination)]).collect();
        login.jumps.clear();
        login.session = None;
        let Some((hop, jump_hops)) = login.attempt.hops.split_last_mut() else { return Ok(()) };
        let mut way = String::new();
        for (settings, hop) in jumps.iter().zip(jump_hops) {
            way.push_str(&step_of(settings));
            let session = self.jump(&way, login.jumps.last().map(Arc::as_ref), settings, full, hop).await?;
            login.jumps.push(session);
        }

        let mut dialog = Dialog::new(&self.memory, &self.options, destination);
        let (via, purpose) = (login.jumps.last().map(Arc::as_ref), format!("login {}", destination.user));
        let (link, password) = self.enter(via, destination, hop, purpose, &mut dialog).await?;
        match sudo::become_root(&link, hop, password, &mut dialog).await {
            Ok((root, spare)) => login.session = Some(Session::new(&hop.alias, link, Some(root), Some(spare))),
            Err(failure) => {
                if matches!(failure, SshFailure::SudoDenied { .. }) {
                    login.session = Some(Session::new(&hop.alias, link, None, None));
                }
                return Err(failure.into());
            }
        }
        Ok(())
    }

    /// The shared connection to a jump host. Logins that waited for an attempt share its failure too.
    async fn jump(
        &self,
        way: &str,
        via: Option<&Session>,
        settings: &HostSettings,
        full: Option<&Arc<Session>>,
        hop: &mut Hop,
    ) -> Result<Arc<Session>, EnterError> {
        let asked = Instant::now();
        let shared = lock(&self.jumps).entry(way.into()).or_default().clone();
        let mut latest = shared.lock().await;
        let still_holds = |jump: &&Jump| match &jump.outcome {
            Ok(session) => !session.is_closed() && !full.is_some_and(|full| Arc::ptr_eq(full, session)),
            Err(_) => jump.ended > asked,
        };
        if let Some(jump) = latest.as_ref().filter(still_holds) {
            hop.clone_from(&jump.hop);
            return Ok(jump.outcome.clone()?);
        }
        // A password typed for a jump host is remembered for that host alone.
        let mut dialog = Dialog::new(&self.memory, &self.options, settings);
        let outcome = match self.enter(via, settings, hop, format!("jump {way}"), &mut dialog).await {
            Ok((link, _)) => {
                Ok(Session::new(&settings.alias, link, (settings.user == "root").then_some(Entry::User), None))
            }
            // A login that may ask could still get in.
            Err(EnterError::Failed(failure)) if self.is_non_interactive => return Err(failure.into()),
            Err(EnterError::Failed(failure)) => Err(failure),
            Err(EnterError::Crowded) => return Err(EnterError::Crowded),
        };
        *latest = Some(Jump { hop: hop.clone(), outcome: outcome.clone(), ended: Instant::now() });
        Ok(outcome?)
    }

    async fn enter(
        &self,
        via: Option<&Session>,
        settings: &HostSettings,
        hop: &mut Hop,
        purpose: String,
        dialog: &mut Dialog<'_>,
    ) -> Result<(Arc<Link>, Option<SecretString>), EnterError> {
        let server = (settings.hostname.clone(), settings.port);
        let gate = lock(&self.handshakes).entry(server).or_insert_with(|| Arc::new(Semaphore::new(HANDSHAKES))).clone();
        let _turn = gate.acquire().await;
        enter(via, settings, hop, Passwords::new(purpose, self.options.password.clone()), dialog).await
    }
}
