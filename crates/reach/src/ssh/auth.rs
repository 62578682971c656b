//! SSH user authentication: keys, passwords, keyboard-interactive, and combinations of them.

use std::time::Duration;

use joinctl_model::facts::ssh::SshFailure;
use russh::MethodKind;
use russh::client::{AuthResult, KeyboardInteractiveAuthResponse as Challenge};
use russh::keys::{HashAlg, PrivateKeyWithHashAlg};
use secrecy::{ExposeSecret, SecretString};

use super::dialog::{Dialog, MAX_PROMPTS};
use super::handler::Handle;
use super::identities::{Identities, Identity, KeySource, Signing};
use super::passwords::Passwords;
use super::settings::HostSettings;
use super::signer::{SignError, Signer};
use crate::util::excerpt;

/// The timeout of each reply from the server, which may have to query LDAP or another directory.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// During keyboard-interactive the server may be waiting for a push confirmation, which commonly lapses after 60 s.
const CHALLENGE_TIMEOUT: Duration = Duration::from_secs(75);
const MAX_CHALLENGES: usize = 12;
const MAX_ATTEMPTS: usize = 256;

pub enum AuthError {
    /// The server disconnected. A new connection can continue with the remaining methods.
    Disconnected,
    Failed(SshFailure),
}

#[derive(Clone, Copy, PartialEq)]
pub enum ServerKind {
    OpenSsh,
    Other,
}

/// What has been tried for one hop. It outlives a connection.
pub struct Auth<'a> {
    settings: &'a HostSettings,
    identities: Identities,
    passwords: Passwords,
    /// The login password, once it has worked.
    pub password: Option<SecretString>,
    tried: Vec<String>,
    /// The methods that the server allows, once it has listed them.
    allowed: Option<Vec<MethodKind>>,
    /// The current method. `None` sends the "none" request, which lists the server's methods.
    method: Option<MethodKind>,
    challenges_left: usize,
    /// Whether to try keyboard-interactive with no password or terminal, in case the server sends no prompts.
    try_without_prompts: bool,
    /// Set when keys have used up MaxAuthTries on an earlier connection.
    passwords_first: bool,
}

async fn await_reply<T, E>(dialog: &Dialog<'_>, request: impl Future<Output = Result<T, E>>) -> Result<T, AuthError> {
    dialog.timer.within(ANSWER_TIMEOUT, request).await.ok_or_else(stalled)?.map_err(|_| AuthError::Disconnected)
}

async fn await_challenge<T, E>(
    dialog: &Dialog<'_>,
    request: impl Future<Output = Result<T, E>>,
) -> Result<T, AuthError> {
    dialog.timer.within(CHALLENGE_TIMEOUT, request).await.ok_or_else(stalled)?.map_err(|_| AuthError::Disconnected)
}

fn stalled() -> AuthError {
    AuthError::Failed(SshFailure::Stalled { during: "login".into() })
}

/// russh reports a closed connection as a refusal that leaves no method.
fn connected(result: AuthResult) -> Result<AuthResult, AuthError> {
    match &result {
        AuthResult::Failure { remaining_methods, .. } if remaining_methods.is_empty() => Err(AuthError::Disconnected),
        _ => Ok(result),
    }
}

fn passed(result: &AuthResult) -> bool {
    matches!(result, AuthResult::Success | AuthResult::Failure { partial_success: true, .. })
}

impl<'a> Auth<'a> {
    pub fn new(settings: &'a HostSettings, identities: Identities, passwords: Passwords) -> Self {
        Self {
            settings,
            identities,
            passwords,
            password: None,
            tried: Vec::new(),
            allowed: None,
            method: None,
            challenges_left: MAX_PROMPTS + 2,
            try_without_prompts: true,
            passwords_first: false,
        }
    }

    pub async fn run(
        &mut self,
        handle: &mut Handle,
        server: ServerKind,
        dialog: &mut Dialog<'_>,
    ) -> Result<(), AuthError> {
        self.allowed = None;
        // The "none" request costs a round trip, so it is skipped for OpenSSH. Other servers may accept it as a login.
        self.method =
            self.choose(dialog).filter(|first| server == ServerKind::OpenSsh && *first == MethodKind::PublicKey);
        for _ in 0..MAX_ATTEMPTS {
            let result = match self.method {
                Some(MethodKind::PublicKey) => self.next_key(handle, dialog).await?,
                Some(MethodKind::Password) => self.next_password(handle, dialog).await?,
                Some(_) => Some(self.next_challenge(handle, dialog).await?),
                None if self.allowed.is_some() => break,
                None => Some(connected(await_reply(dialog, handle.authenticate_none(&self.settings.user)).await?)?),
            };
            match result {
                Some(AuthResult::Success) => return Ok(()),
                Some(AuthResult::Failure { remaining_methods, partial_success }) => {
                    if partial_success && let Some(last) = self.tried.last_mut() {
                        last.push_str(", which was accepted as one step of several");
                    }
                    self.try_without_prompts |= partial_success;
                    self.allowed = Some(remaining_methods.to_vec());
                }
                None => {}
            }
            self.method = self.choose(dialog).filter(|next| self.allowed.is_some() || *next == MethodKind::PublicKey);
        }
        Err(AuthError::Failed(self.refusal(None)))
    }

    fn choose(&self, dialog: &Dialog<'_>) -> Option<MethodKind> {
        let usable = |method: &MethodKind| {
            self.allowed.as_ref().is_none_or(|allowed| allowed.contains(method))
                && match method {
                    MethodKind::PublicKey => !self.identities.offers.is_empty(),
                    MethodKind::Password => self.passwords.has_more(dialog),
                    _ => self.challenges_left > 0 && self.passwords.has_more(dialog),
                }
        };
        let later = |method: &MethodKind| self.passwords_first && *method == MethodKind::PublicKey;
        self.settings
            .methods
            .iter()
            .copied()
            .filter(usable)
            .min_by_key(later)
            .or_else(|| self.promptless_method(dialog))
    }

    /// A second factor that only pushes to a phone needs neither a password nor a terminal.
    fn promptless_method(&self, dialog: &Dialog<'_>) -> Option<MethodKind> {
        let method = MethodKind::KeyboardInteractive;
        let is_allowed = self.allowed.as_ref().is_some_and(|allowed| allowed.contains(&method));
        let is_wanted = self.settings.methods.contains(&method) && !self.settings.batch_mode;
        (is_allowed && is_wanted && self.try_without_prompts && dialog.options.display.is_some()).then_some(method)
    }

    /// Prepares for a new connection after MaxAuthTries was reached. Returns whether anything is left to try.
    pub fn resume(&mut self, dialog: &Dialog<'_>) -> bool {
        self.passwords_first = dialog.options.password.is_some();
        self.choose(dialog).is_some()
    }

    /// `None` when the key could not be used.
    async fn next_key(
        &mut self,
        handle: &mut Handle,
        dialog: &mut Dialog<'_>,
    ) -> Result<Option<AuthResult>, AuthError> {
        let Some(mut identity) = self.identities.offers.first().cloned() else { return Ok(None) };
        let timer = dialog.timer.clone();
        let offered =
            timer.within(ANSWER_TIMEOUT, self.offer(&mut identity, handle, dialog)).await.ok_or_else(stalled)?;
        let result = match offered {
            Ok(result) => Some(connected(result)?),
            Err(SignError::Disconnected) => return Err(AuthError::Disconnected),
            Err(SignError::Key(why)) => {
                self.identities.skip(&identity.origin, identity.source, &why);
                None
            }
        };
        if result.is_some() {
            self.tried.push(identity.describe());
        }
        self.identities.offers.remove(0);
        Ok(result)
    }

    async fn offer(
        &self,
        identity: &mut Identity,
        handle: &mut Handle,
        dialog: &mut Dialog<'_>,
    ) -> Result<AuthResult, SignError> {
        if let (None, Signing::Encrypted(locked)) = (&identity.public, &identity.signing) {
            let key = locked.unlock(dialog).await.map_err(SignError::Key)?;
            identity.public = Some(key.public_key().key_data().clone());
        }
        let public = identity.public.clone().ok_or_else(|| SignError::Key("it has no public key".into()))?;
        let hash = if public.is_rsa() {
            handle.best_supported_rsa_hash().await.ok().flatten().flatten().or(Some(HashAlg::Sha256))
        } else {
            None
        };
        let user = &self.settings.user;
        let binding = handle.agent_session_binding().cloned();
        let mut signer = Signer { signing: &identity.signing, dialog, agent: self.settings.agent.as_deref(), binding };
        match (&identity.certificate, &identity.signing) {
            (Some(certificate), _) => {
                handle.authenticate_certificate_with(user, certificate.clone(), hash, &mut signer).await
            }
            // Signing at once saves a round trip. Other keys are signed with only when the server wants them.
            (None, Signing::Plain(key)) => {
                let key = PrivateKeyWithHashAlg::new(key.clone(), hash);
                handle.authenticate_publickey_direct(user, key).await.map_err(|_| SignError::Disconnected)
            }
            (None, _) => handle.authenticate_publickey_with(user, public.into(), hash, &mut signer).await,
        }
    }

    /// The server disconnected after too many failures, so the current key counts as tried.
    pub fn count_last_key(&mut self) {
        if self.method == Some(MethodKind::PublicKey) && !self.identities.offers.is_empty() {
            self.tried.push(self.identities.offers.remove(0).describe());
        }
    }

    fn account(&self) -> String {
        format!("{}@{}", self.settings.user, self.settings.alias)
    }

    async fn next_password(
        &mut self,
        handle: &mut Handle,
        dialog: &mut Dialog<'_>,
    ) -> Result<Option<AuthResult>, AuthError> {
        let prompt = format!("Password for {}", self.account());
        let Some(password) = self.passwords.next(dialog, &prompt).await else { return Ok(None) };
        if handle.is_closed() {
            self.passwords.retry_last();
            return Err(AuthError::Disconnected);
        }
        self.tried.push("a password".into());
        let request = handle.authenticate_password(&self.settings.user, password.expose_secret());
        let result = connected(await_reply(dialog, request).await?)?;
        if passed(&result) {
            self.password = self.passwords.remember_last(dialog.cache);
        }
        Ok(Some(result))
    }

    async fn next_challenge(&mut self, handle: &mut Handle, dialog: &mut Dialog<'_>) -> Result<AuthResult, AuthError> {
        let rounds_left = std::mem::take(&mut self.challenges_left).saturating_sub(1);
        let cannot_answer = !dialog.can_ask() && !self.passwords.has_more(dialog);
        self.try_without_prompts = false;
        let mut gave_password = false;
        let mut answered = false;
        let mut declined = false;
        let mut challenge =
            await_challenge(dialog, handle.authenticate_keyboard_interactive_start(&self.settings.user, None)).await?;
        for _ in 0..MAX_CHALLENGES {
            let result = match challenge {
                Challenge::Success => AuthResult::Success,
                Challenge::Failure { remaining_methods, partial_success } => {
                    AuthResult::Failure { remaining_methods, partial_success }
                }
                Challenge::InfoRequest { name, instructions, prompts } => {
                    // The instructions belong next to their question, and not to another host's.
                    if prompts.iter().any(|prompt| PromptKind::of(&prompt.prompt) == PromptKind::Other) {
                        dialog.lock_prompts().await;
                    }
                    dialog.messages.show(&format!("{name}\n{instructions}"));
                    let mut responses = Vec::new();
                    for prompt in prompts.iter().take(MAX_CHALLENGES) {
                        let prompt_kind = PromptKind::of(&prompt.prompt);
                        // Older servers put PAM's messages, such as a menu of second factors, into the prompt.
                        let whole = prompt.prompt.trim();
                        let (preface, question) = whole.rsplit_once('\n').unwrap_or(("", whole));
                        dialog.messages.show(preface);
                        let text = format!("({}) {question}", self.account());
                        let response = match prompt_kind {
                            PromptKind::NewPassword if gave_password => {
                                let output = excerpt(format!("the password has expired. {instructions}"));
                                return Err(AuthError::Failed(SshFailure::NoShell { output }));
                            }
                            PromptKind::Password if !gave_password => self.passwords.next(dialog, &text).await,
                            _ => dialog.secret(&text).await,
                        };
                        if response.is_none() {
                            declined = true;
                            self.identities.skip(
                                &format!("the question {:?}", excerpt(question)),
                                KeySource::Configured,
                                "no answer was given",
                            );
                            // An empty answer would count as a wrong password, towards locking the account.
                            if cannot_answer {
                                return Err(AuthError::Failed(self.refusal(None)));
                            }
                        } else if !answered {
                            answered = true;
                            let what = if prompt_kind == PromptKind::Password { "a password" } else { "an answer" };
                            self.tried.push(format!("{what} (keyboard-interactive)"));
                        }
                        gave_password |= prompt_kind == PromptKind::Password && response.is_some();
                        responses.push(response.map(|secret| secret.expose_secret().to_owned()).unwrap_or_default());
                    }
                    challenge =
                        await_challenge(dialog, handle.authenticate_keyboard_interactive_respond(responses)).await?;
                    continue;
                }
            };
            if gave_password && passed(&result) {
                self.password = self.passwords.remember_last(dialog.cache);
            }
            if answered && !declined {
                self.challenges_left = rounds_left;
            }
            return connected(result);
        }
        Err(AuthError::Failed(SshFailure::Other {
            detail: "the server sent too many keyboard-interactive prompts".into(),
        }))
    }

    pub fn has_tried(&self) -> bool {
        !self.tried.is_empty()
    }

    /// `stop_reason` is why the remaining keys were not offered.
    pub fn refusal(&self, stop_reason: Option<&str>) -> SshFailure {
        if let Some((path, reason)) = self.identities.unusable.clone() {
            return SshFailure::KeyUnusable { path, reason };
        }
        let why = match stop_reason {
            Some(why) => why,
            None if self.settings.methods.contains(&MethodKind::PublicKey) => "the server did not ask for a key",
            None => "ssh_config disables public key authentication",
        };
        let left = self.identities.offers.iter().map(|identity| format!("{}: {why}", identity.describe()));
        SshFailure::LoginRefused {
            tried: self.tried.clone(),
            skipped: self.identities.skipped.iter().cloned().chain(left).collect(),
            server_allows: self.allowed.iter().flatten().map(String::from).collect(),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum PromptKind {
    Password,
    NewPassword,
    /// Such as a one-time code, which is never remembered.
    Other,
}

impl PromptKind {
    fn of(prompt: &str) -> Self {
        let prompt = prompt.to_lowercase();
        let has_word = |words: &[&str]| {
            prompt.split(|c: char| c.is_whitespace() || "():".contains(c)).any(|word| words.contains(&word))
        };
        if !has_word(&["password"]) || has_word(&["one-time", "otp", "oath"]) {
            Self::Other
        } else if has_word(&["new", "current"]) {
            Self::NewPassword
        } else {
            Self::Password
        }
    }
}
