//! Chooses the next password to try for a login or for sudo.

use secrecy::{ExposeSecret, SecretString};

use super::dialog::{CredentialCache, Dialog, MAX_PROMPTS};
use crate::util::lock;

/// Tries the given password, then one that worked before, then prompts. No password is tried twice.
pub struct Passwords {
    purpose: String,
    given: Option<SecretString>,
    tried: Vec<SecretString>,
    prompts_left: usize,
}

impl Passwords {
    pub fn new(purpose: String, given: Option<SecretString>) -> Self {
        Self { purpose, given, tried: Vec::new(), prompts_left: MAX_PROMPTS }
    }

    fn untried(&self, cache: &CredentialCache) -> Option<SecretString> {
        let remembered = lock(&cache.passwords).get(&self.purpose).cloned();
        let is_new = |new: &SecretString| self.tried.iter().all(|old| old.expose_secret() != new.expose_secret());
        self.given.clone().into_iter().chain(remembered).find(is_new)
    }

    pub fn has_more(&self, dialog: &Dialog<'_>) -> bool {
        self.untried(dialog.cache).is_some() || (dialog.can_ask() && self.prompts_left > 0)
    }

    pub async fn next(&mut self, dialog: &mut Dialog<'_>, prompt: &str) -> Option<SecretString> {
        if self.untried(dialog.cache).is_none() {
            dialog.lock_prompts().await;
        }
        let password = match self.untried(dialog.cache) {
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
    pub fn remember_last(&mut self, cache: &CredentialCache) -> Option<SecretString> {
        let password = self.tried.pop()?;
        lock(&cache.passwords).insert(self.purpose.clone(), password.clone());
        Some(password)
    }

    /// The password that was given last never reached the server, and may be given again.
    pub fn retry_last(&mut self) {
        self.given = self.tried.pop().or(self.given.take());
    }
}
