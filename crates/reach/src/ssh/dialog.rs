//! Questions to the user, one at a time, and the answers worth keeping.

use std::collections::HashMap;
use std::path::PathBuf;
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use russh::keys::PrivateKey;
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::{OwnedMutexGuard, watch};
use tokio::time::sleep;

use super::messages::{Messages, ShownBanners};
use super::settings::HostSettings;
use super::{Prompter, SshOptions};
use crate::util::{lock, off_runtime};

pub const PROMPTS: usize = 3;
/// How long a sign-in with a browser may take.
const BROWSER_WAIT: Duration = Duration::from_secs(600);

/// What one connector has learnt from the user.
#[derive(Default)]
pub struct Memory {
    turn: Arc<tokio::sync::Mutex<()>>,
    /// The password that last worked for each purpose.
    passwords: Mutex<HashMap<String, SecretString>>,
    pub passphrases: Mutex<Vec<SecretString>>,
    /// Keys that were unlocked, or why not.
    pub keys: tokio::sync::Mutex<HashMap<PathBuf, Result<Arc<PrivateKey>, String>>>,
    /// Whether a name's new key was accepted.
    pub host_keys: Mutex<HashMap<(String, String), bool>>,
    banners: ShownBanners,
}

/// Measures waits for the server, and stands still while the user is the one waited for.
#[derive(Clone, Default)]
pub struct Clock {
    is_paused: watch::Sender<bool>,
    is_extended: Arc<AtomicBool>,
}

impl Clock {
    pub async fn paused<T>(&self, work: impl Future<Output = T>) -> T {
        self.is_paused.send_replace(true);
        let result = work.await;
        self.is_paused.send_replace(false);
        result
    }

    /// Gives this login's waits time for a sign-in with a browser.
    pub fn extend(&self) {
        self.is_extended.store(true, Ordering::Relaxed);
    }

    async fn run_out(&self, wait: Duration) {
        sleep(wait).await;
        if self.is_extended.load(Ordering::Relaxed) {
            sleep(BROWSER_WAIT.saturating_sub(wait)).await;
        }
    }

    /// The wait starts anew after each pause.
    pub async fn within<T>(&self, wait: Duration, work: impl Future<Output = T>) -> Option<T> {
        let (mut work, mut paused) = (pin!(work), self.is_paused.subscribe());
        loop {
            let running = !*paused.borrow_and_update();
            tokio::select! {
                biased;
                result = &mut work => return Some(result),
                _ = paused.changed() => {}
                () = self.run_out(wait), if running => return None,
            }
        }
    }
}

/// One login's line to the user.
pub struct Dialog<'a> {
    pub memory: &'a Memory,
    pub options: &'a SshOptions,
    pub clock: Clock,
    pub messages: Messages,
    /// Whether this login has had to wait for the user.
    pub waited: bool,
    prompter: Option<Arc<dyn Prompter>>,
    /// Held until an answer has been tried, so that the logins behind this one can use it without asking.
    turn: Option<Arc<OwnedMutexGuard<()>>>,
}

impl<'a> Dialog<'a> {
    pub fn new(memory: &'a Memory, options: &'a SshOptions, settings: &HostSettings) -> Self {
        let prompter = options.prompter.clone().filter(|_| !settings.batch_mode);
        let clock = Clock::default();
        let messages = Messages::new(options.display.clone(), settings, clock.clone(), memory.banners.clone());
        Self { memory, options, clock, messages, waited: false, prompter, turn: None }
    }

    pub fn can_ask(&self) -> bool {
        self.prompter.is_some()
    }

    pub async fn take_turn(&mut self) {
        if self.turn.is_none() && self.can_ask() {
            self.waited = true;
            self.turn = Some(Arc::new(self.clock.paused(self.memory.turn.clone().lock_owned()).await));
        }
    }

    pub fn end_turn(&mut self) {
        self.turn = None;
    }

    async fn ask<T: Send + 'static>(&mut self, ask: impl FnOnce(&dyn Prompter) -> T + Send + 'static) -> Option<T> {
        self.take_turn().await;
        // The prompt outlives a cancelled login, and so must the turn.
        let (prompter, turn) = (self.prompter.clone()?, self.turn.clone());
        let work = move || {
            let _turn = turn;
            ask(prompter.as_ref())
        };
        self.clock.paused(off_runtime(work)).await
    }

    pub async fn confirm(&mut self, question: String) -> bool {
        self.ask(move |prompter| prompter.confirm(&question)).await.unwrap_or(false)
    }

    pub async fn secret(&mut self, prompt: &str) -> Option<SecretString> {
        // A server writes some prompts, and must not write to the terminal through them.
        let prompt: String = prompt.chars().map(|c| if c.is_control() { ' ' } else { c }).take(400).collect();
        let prompt = format!("{}: ", prompt.trim().trim_end_matches(':'));
        self.ask(move |prompter| prompter.secret(&prompt)).await.flatten()
    }
}

/// The passwords to try for one purpose: those given, one that worked before, then the user's answers. None twice.
pub struct Passwords {
    purpose: String,
    given: Option<SecretString>,
    tried: Vec<SecretString>,
    prompts_left: usize,
}

impl Passwords {
    pub fn new(purpose: String, given: Option<SecretString>) -> Self {
        Self { purpose, given, tried: Vec::new(), prompts_left: PROMPTS }
    }

    fn untried(&self, memory: &Memory) -> Option<SecretString> {
        let remembered = lock(&memory.passwords).get(&self.purpose).cloned();
        let is_new = |new: &SecretString| self.tried.iter().all(|old| old.expose_secret() != new.expose_secret());
        self.given.clone().into_iter().chain(remembered).find(is_new)
    }

    pub fn has_more(&self, dialog: &Dialog<'_>) -> bool {
        self.untried(dialog.memory).is_some() || (dialog.can_ask() && self.prompts_left > 0)
    }

    pub async fn next(&mut self, dialog: &mut Dialog<'_>, prompt: &str) -> Option<SecretString> {
        if self.untried(dialog.memory).is_none() {
            dialog.take_turn().await;
        }
        let password = match self.untried(dialog.memory) {
            Some(known) => known,
            None => {
                let left = std::mem::take(&mut self.prompts_left).checked_sub(1)?;
                let answer = dialog.secret(prompt).await?;
                self.prompts_left = left;
                answer
            }
        };
        self.tried.push(password.clone());
        Some(password)
    }

    /// Remembers the password that was given last, and returns it.
    pub fn worked(&mut self, memory: &Memory) -> Option<SecretString> {
        let password = self.tried.pop()?;
        lock(&memory.passwords).insert(self.purpose.clone(), password.clone());
        Some(password)
    }

    /// The password that was given last never reached the server, and may be given again.
    pub fn take_back(&mut self) {
        self.given = self.tried.pop().or(self.given.take());
    }
}
