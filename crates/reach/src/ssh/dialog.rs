//! Prompts the user, one login at a time, and caches the answers.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use russh::keys::PrivateKey;
use secrecy::SecretString;
use tokio::sync::OwnedMutexGuard;

use super::messages::{Messages, ShownBanners};
use super::settings::HostSettings;
use super::timer::LoginTimer;
use super::{Prompter, SshOptions};
use crate::util::run_blocking;

pub const MAX_PROMPTS: usize = 3;

/// The passwords, keys and host key decisions that the logins of one connector share.
#[derive(Default)]
pub struct CredentialCache {
    prompt_lock: Arc<tokio::sync::Mutex<()>>,
    /// The password that last worked for each purpose.
    pub passwords: Mutex<HashMap<String, SecretString>>,
    pub passphrases: Mutex<Vec<SecretString>>,
    /// Keys that were unlocked, or why not.
    pub keys: tokio::sync::Mutex<HashMap<PathBuf, Result<Arc<PrivateKey>, String>>>,
    /// Whether a name's new key was accepted.
    pub host_keys: Mutex<HashMap<(String, String), bool>>,
    banners: ShownBanners,
}

/// The prompts and messages of one login.
pub struct Dialog<'a> {
    pub cache: &'a CredentialCache,
    pub options: &'a SshOptions,
    pub timer: LoginTimer,
    pub messages: Messages,
    /// Whether this login has had to wait for the user.
    pub waited: bool,
    prompter: Option<Arc<dyn Prompter>>,
    /// Held until an answer has been tried, so that the logins behind this one can use it without asking.
    prompt_lock: Option<Arc<OwnedMutexGuard<()>>>,
}

impl<'a> Dialog<'a> {
    pub fn new(cache: &'a CredentialCache, options: &'a SshOptions, settings: &HostSettings) -> Self {
        let prompter = if settings.batch_mode { None } else { options.prompter.clone() };
        let timer = LoginTimer::default();
        let messages = Messages::new(options.display.clone(), settings, timer.clone(), cache.banners.clone());
        Self { cache, options, timer, messages, waited: false, prompter, prompt_lock: None }
    }

    pub fn can_ask(&self) -> bool {
        self.prompter.is_some()
    }

    pub async fn lock_prompts(&mut self) {
        if self.prompt_lock.is_none() && self.can_ask() {
            self.waited = true;
            self.prompt_lock = Some(Arc::new(self.timer.paused(self.cache.prompt_lock.clone().lock_owned()).await));
        }
    }

    pub fn unlock_prompts(&mut self) {
        self.prompt_lock = None;
    }

    async fn ask<T: Send + 'static>(&mut self, ask: impl FnOnce(&dyn Prompter) -> T + Send + 'static) -> Option<T> {
        self.lock_prompts().await;
        // The prompt outlives a cancelled login, so it must keep the lock.
        let prompter = self.prompter.clone()?;
        let prompt_lock = self.prompt_lock.clone();
        let work = move || {
            let _prompt_lock = prompt_lock;
            ask(prompter.as_ref())
        };
        self.timer.paused(run_blocking(work)).await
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
