//! Reads a private key file, and unlocks it when it is needed.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate, PrivateKey, PublicKey, decode_secret_key};
use secrecy::{ExposeSecret, SecretString};

use super::dialog::{Dialog, MAX_PROMPTS};
use super::legacy_pem;
use crate::util::{lock, run_blocking};

const MAX_SIZE: u64 = 1 << 20;

#[derive(Clone)]
pub struct EncryptedKey {
    path: PathBuf,
    text: Arc<str>,
}

pub enum Secret {
    Plain(Arc<PrivateKey>),
    Encrypted(EncryptedKey),
    /// Only an agent can sign with this key. Holds the reason.
    AgentOnly(String),
}

pub struct KeyFile {
    /// Unknown for an encrypted PEM file with no `.pub` beside it.
    pub public: Option<KeyData>,
    pub secret: Secret,
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

fn read_text(path: &Path) -> Result<String, String> {
    let mut bytes = Vec::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(MAX_SIZE + 1).read_to_end(&mut bytes));
    if read.map_err(|error| error.to_string())? as u64 > MAX_SIZE {
        return Err("it is larger than 1 MiB".into());
    }
    let text = String::from_utf8_lossy(&bytes);
    let lines = text.trim_start_matches('\u{feff}').lines().map(str::trim).filter(|line| !line.is_empty());
    Ok(lines.map(|line| format!("{line}\n")).collect())
}

pub fn read_certificate(path: &Path) -> Result<Certificate, String> {
    Certificate::from_openssh(&read_text(path)?).map_err(|_| "it is not an OpenSSH certificate".into())
}

fn public_key(text: &str) -> Option<KeyData> {
    PublicKey::from_openssh(text.trim()).ok().map(|key| key.key_data().clone())
}

pub fn read(path: &Path) -> Result<KeyFile, String> {
    let read_pub_file = || public_key(&read_text(&with_suffix(path, ".pub")).ok()?);
    let agent_only = |public: Option<KeyData>, why: &str| match public {
        Some(_) => Ok(KeyFile { public, secret: Secret::AgentOnly(why.into()) }),
        None => Err(why.to_owned()),
    };
    let text = match read_text(path) {
        Ok(text) => text,
        Err(why) => return agent_only(read_pub_file(), &why),
    };
    if let Some(public) = public_key(&text) {
        return agent_only(Some(public), "it is a public key, and the agent does not hold its private key");
    }
    let locked = |public| KeyFile {
        public,
        secret: Secret::Encrypted(EncryptedKey { path: path.into(), text: text.as_str().into() }),
    };
    match PrivateKey::from_openssh(&text).ok().or_else(|| decode_secret_key(&text, None).ok()) {
        Some(key) => {
            let public = Some(key.public_key().key_data().clone());
            match key.algorithm() {
                Algorithm::SkEd25519 | Algorithm::SkEcdsaSha2NistP256 => {
                    agent_only(public, "a security key works only through the agent: load it with ssh-add")
                }
                Algorithm::Dsa => Err("DSA keys are not supported".into()),
                _ if key.is_encrypted() => Ok(locked(public)),
                _ => Ok(KeyFile { public, secret: Secret::Plain(Arc::new(key)) }),
            }
        }
        None if legacy_pem::is_legacy(&text) && legacy_pem::cipher(&text).is_none() => agent_only(
            read_pub_file(),
            "its PEM cipher is not supported: load it with ssh-add, or convert it with ssh-keygen -p",
        ),
        None if text.contains("ENCRYPTED") => Ok(locked(read_pub_file())),
        None => agent_only(read_pub_file(), "it is not a private key in OpenSSH or PEM format"),
    }
}

impl EncryptedKey {
    async fn decrypt(&self, passphrase: SecretString) -> Option<Arc<PrivateKey>> {
        let text = self.text.clone();
        let decode = move || {
            if legacy_pem::is_legacy(&text) {
                decode_secret_key(&legacy_pem::decrypt(&text, passphrase.expose_secret())?, None).ok()
            } else {
                decode_secret_key(&text, Some(passphrase.expose_secret())).ok()
            }
        };
        run_blocking(decode).await?.map(Arc::new)
    }

    /// The outcome is kept, so that no key is asked about twice.
    pub async fn unlock(&self, dialog: &mut Dialog<'_>) -> Result<Arc<PrivateKey>, String> {
        // The holder of the key cache may need the prompt lock, so release that lock first to avoid a deadlock.
        dialog.unlock_prompts();
        let cache = dialog.cache;
        let timer = dialog.timer.clone();
        let mut keys = timer.paused(cache.keys.lock()).await;
        if let Some(outcome) = keys.get(&self.path) {
            return outcome.clone();
        }
        let outcome = self.try_passphrases(dialog).await;
        dialog.unlock_prompts();
        if outcome.is_ok() || dialog.can_ask() || dialog.options.prompter.is_none() {
            keys.insert(self.path.clone(), outcome.clone());
        }
        outcome
    }

    async fn try_passphrases(&self, dialog: &mut Dialog<'_>) -> Result<Arc<PrivateKey>, String> {
        let remembered = lock(&dialog.cache.passphrases).clone();
        for passphrase in dialog.options.passphrase.clone().into_iter().chain(remembered) {
            if let Some(key) = dialog.timer.paused(self.decrypt(passphrase)).await {
                return Ok(key);
            }
        }
        let mut given = dialog.options.passphrase.is_some();
        for _ in 0..MAX_PROMPTS {
            let answer = dialog.secret(&format!("Passphrase for {}", self.path.display())).await;
            let Some(passphrase) = answer.filter(|answer| !answer.expose_secret().is_empty()) else { break };
            given = true;
            if let Some(key) = dialog.timer.paused(self.decrypt(passphrase.clone())).await {
                lock(&dialog.cache.passphrases).push(passphrase);
                return Ok(key);
            }
        }
        Err(if given { "the passphrase is wrong" } else { "it is encrypted, and no passphrase was given" }.into())
    }
}
