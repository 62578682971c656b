//! Ansible Vault, formats 1.1 and 1.2: PBKDF2-SHA256, AES-256-CTR and an HMAC of the ciphertext.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::{Arc, Mutex, OnceLock};

use ctr::cipher::{KeyIvInit, StreamCipher};
use ring::{hmac, pbkdf2};
use secrecy::{ExposeSecret, SecretSlice};

use crate::{lock, text};

const HEADER: &str = "$ANSIBLE_VAULT;";
const ITERATIONS: NonZeroU32 = NonZeroU32::MIN.saturating_add(9_999);

pub type Password = SecretSlice<u8>;
type Source = dyn Fn() -> Result<Vec<Password>, String> + Send + Sync;
/// `None` when there is no password. An error continues a sentence about the file or the variable.
type Opened = Result<Option<Arc<str>>, String>;

/// Opens encrypted files and values.
pub struct Vault {
    source: Box<Source>,
    passwords: OnceLock<Result<Vec<Password>, String>>,
    opened: Mutex<HashMap<String, Opened>>,
}

pub fn is_encrypted(text: &str) -> bool {
    text.trim_start().starts_with(HEADER)
}

impl Default for Vault {
    /// One without a password.
    fn default() -> Self {
        Self::new(|| Ok(Vec::new()))
    }
}

impl Vault {
    /// `source` is called once, and only when something encrypted is needed.
    pub fn new(source: impl Fn() -> Result<Vec<Password>, String> + Send + Sync + 'static) -> Self {
        Self { source: Box::new(source), passwords: OnceLock::new(), opened: Mutex::default() }
    }

    pub(crate) fn open(&self, text: &str) -> Opened {
        lock(&self.opened).entry(text.to_owned()).or_insert_with(|| self.decrypt(text)).clone()
    }

    fn decrypt(&self, text: &str) -> Opened {
        let envelope = Envelope::parse(text)?;
        let passwords = self.passwords.get_or_init(&self.source).as_ref();
        let passwords = passwords.map_err(|why| format!("is encrypted with Ansible Vault, and {why}"))?;
        if passwords.is_empty() {
            return Ok(None);
        }
        let plain = passwords.iter().find_map(|password| envelope.open(password.expose_secret()));
        let plain =
            plain.ok_or("cannot be decrypted: the vault password is wrong, or the encrypted text was changed")?;
        let plain = text::decode(&plain).map_err(|error| format!("cannot be read after decryption: {error}"))?;
        Ok(Some(plain.into()))
    }
}

struct Envelope {
    salt: Vec<u8>,
    tag: Vec<u8>,
    ciphertext: Vec<u8>,
}

impl Envelope {
    fn parse(text: &str) -> Result<Self, &'static str> {
        const DAMAGED: &str = "is encrypted with Ansible Vault, and the encrypted text is damaged";
        let (header, body) = text.trim_start().split_once('\n').ok_or(DAMAGED)?;
        let fields: Vec<_> = header.split(';').map(str::trim).collect();
        if !matches!(fields[..], ["$ANSIBLE_VAULT", "1.1" | "1.2", "AES256", ..]) {
            return Err("is encrypted in a format other than Ansible Vault 1.1 or 1.2 with AES256");
        }
        let lines = hex::decode(body.split_whitespace().collect::<String>()).map_err(|_| DAMAGED)?;
        let mut parts = lines.splitn(3, |byte| *byte == b'\n');
        let mut next = || parts.next().and_then(|part| hex::decode(part).ok()).ok_or(DAMAGED);
        Ok(Self { salt: next()?, tag: next()?, ciphertext: next()? })
    }

    fn open(&self, password: &[u8]) -> Option<Vec<u8>> {
        let mut derived = [0; 80];
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ITERATIONS, &self.salt, password, &mut derived);
        let (cipher_key, rest) = derived.split_at(32);
        let (hmac_key, counter) = rest.split_at(32);
        hmac::verify(&hmac::Key::new(hmac::HMAC_SHA256, hmac_key), &self.ciphertext, &self.tag).ok()?;
        let mut plain = self.ciphertext.clone();
        ctr::Ctr128BE::<aes::Aes256>::new_from_slices(cipher_key, counter).ok()?.apply_keystream(&mut plain);
        let padding = usize::from(*plain.last()?);
        plain.truncate(plain.len().checked_sub(padding)?);
        Some(plain)
    }
}
