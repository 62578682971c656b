//! Verifies a server's host key.

use joinctl_model::facts::ssh::SshFailure;
use russh::keys::ssh_key::certificate::CertType;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Algorithm, Certificate, HashAlg};
use russh::{Preferred, kex};

use super::dialog::Dialog;
use super::known_hosts::{self, EntryKind, KnownHosts, NameFormat};
use super::revoked;
use super::settings::{HostSettings, NewHostKeys};
use crate::util::{lock, since_epoch};

/// The host key, and any certificate, that the server presented.
pub struct PresentedKey {
    pub key: KeyData,
    pub certificate: Option<Certificate>,
}

pub struct HostKeys<'a> {
    settings: &'a HostSettings,
    /// The name without a port, as a certificate has it.
    host: String,
    /// The name as known_hosts has it.
    name: String,
    known: KnownHosts,
    /// OpenSSH also accepts a key that is stored without the port.
    without_port: KnownHosts,
}

pub fn describe(key: &KeyData) -> String {
    format!("{} {}", key.algorithm(), key.fingerprint(HashAlg::Sha256))
}

impl<'a> HostKeys<'a> {
    pub fn load(settings: &'a HostSettings) -> Self {
        let host = settings.host_key_alias.as_ref().unwrap_or(&settings.hostname).to_lowercase();
        let has_port = settings.port != 22 && settings.host_key_alias.is_none();
        let name = if has_port { format!("[{host}]:{}", settings.port) } else { host.clone() };
        let load = |name| KnownHosts::load(settings.user_known_hosts.iter().chain(&settings.global_known_hosts), name);
        let known = load(&name).with_console_keys(&settings.console_keys);
        let without_port = if has_port { load(&host) } else { KnownHosts::default() };
        Self { settings, host, name, known, without_port }
    }

    fn applicable_entries(&self) -> &KnownHosts {
        if self.known.of_kind(EntryKind::Host).next().is_some() { &self.known } else { &self.without_port }
    }

    /// Puts the stored key types first, and asks for a certificate only when one could be checked.
    pub fn algorithms(&self) -> Preferred {
        let is_stored = |algorithm: &Algorithm| {
            self.applicable_entries().of_kind(EntryKind::Host).any(|entry| match algorithm {
                Algorithm::Rsa { .. } => entry.key.is_rsa(),
                other => entry.key.algorithm() == *other,
            })
        };
        let mut preferred = Preferred::DEFAULT;
        preferred.key.to_mut().retain(|algorithm| *algorithm != Algorithm::Rsa { hash: None });
        preferred.key.to_mut().sort_by_key(|algorithm| !is_stored(algorithm));
        if self
            .known
            .of_kind(EntryKind::Authority)
            .chain(self.without_port.of_kind(EntryKind::Authority))
            .next()
            .is_some()
        {
            preferred.host_key_certificates = preferred.key.clone();
        } else if !self.settings.revoked_host_keys.is_empty() {
            // A revoked certificate counts even where its plain key is stored.
            let is_new = self.applicable_entries().of_kind(EntryKind::Host).next().is_none();
            let kinds = preferred.key.iter().filter(|algorithm| is_new || is_stored(algorithm));
            preferred.host_key_certificates = kinds.cloned().collect::<Vec<_>>().into();
        }
        // Servers in FIPS mode have no Curve25519, and the NIST curves are much faster than what is left.
        let at = preferred.kex.iter().position(|name| *name == kex::DH_GEX_SHA256).unwrap_or(0);
        preferred
            .kex
            .to_mut()
            .splice(at..at, [kex::ECDH_SHA2_NISTP256, kex::ECDH_SHA2_NISTP384, kex::ECDH_SHA2_NISTP521]);
        preferred.cipher.to_mut().push(russh::cipher::AES_128_GCM);
        preferred
    }

    fn find(&self, kind: EntryKind, key: &KeyData) -> Option<&known_hosts::Entry> {
        self.known.find(kind, key).or_else(|| self.without_port.find(kind, key))
    }

    fn is_trusted_certificate(&self, certificate: &Certificate) -> bool {
        let authority = certificate.signature_key();
        let principals = certificate.valid_principals();
        self.find(EntryKind::Authority, authority).is_some()
            && certificate.cert_type() == CertType::Host
            && certificate.critical_options().is_empty()
            && certificate.signature().algorithm() != Algorithm::Rsa { hash: None }
            && (principals.is_empty() || principals.iter().any(|pattern| known_hosts::matches(pattern, &self.host)))
            && certificate.validate_at(since_epoch().as_secs(), [&authority.fingerprint(HashAlg::Sha256)]).is_ok()
    }

    /// Whether the key is known. One that contradicts what is stored is an error.
    fn is_known(&self, presented: &PresentedKey) -> Result<bool, SshFailure> {
        let name = self.name.clone();
        let key = describe(&presented.key);
        let authority = presented.certificate.as_ref().map(Certificate::signature_key);
        if let Some(entry) =
            [&presented.key].into_iter().chain(authority).find_map(|key| self.find(EntryKind::Revoked, key))
        {
            return Err(SshFailure::HostKeyRevoked {
                name,
                key,
                file: entry.file.display().to_string(),
                line: entry.line,
            });
        }
        if presented.certificate.as_ref().is_some_and(|certificate| self.is_trusted_certificate(certificate))
            || self.applicable_entries().find(EntryKind::Host, &presented.key).is_some()
        {
            return Ok(true);
        }
        match self.known.of_kind(EntryKind::Host).min_by_key(|entry| entry.key.algorithm() != presented.key.algorithm())
        {
            Some(entry) => {
                let stored = describe(&entry.key);
                let file = entry.file.display().to_string();
                Err(SshFailure::HostKeyChanged { name, key, stored, file, line: entry.line })
            }
            None => match &self.known.unreadable {
                Some(why) => Err(SshFailure::Other { detail: format!("the host key cannot be checked: {why}") }),
                None => Ok(false),
            },
        }
    }

    async fn check_revocation(&self, presented: &PresentedKey) -> Result<(), SshFailure> {
        for path in &self.settings.revoked_host_keys {
            let file = path.display().to_string();
            let found = revoked::find(path, presented).await.map_err(|why| SshFailure::Other {
                detail: format!("the host key cannot be checked against RevokedHostKeys {file}: {why}"),
            })?;
            if let Some(line) = found {
                return Err(SshFailure::HostKeyRevoked {
                    name: self.name.clone(),
                    key: describe(&presented.key),
                    file,
                    line,
                });
            }
        }
        Ok(())
    }

    pub async fn verify(&self, presented: &PresentedKey, dialog: &mut Dialog<'_>) -> Result<(), SshFailure> {
        self.check_revocation(presented).await?;
        if self.is_known(presented)? {
            return Ok(());
        }
        let name = self.name.clone();
        let key = describe(&presented.key);
        let policy =
            if dialog.options.accept_new_host_keys { NewHostKeys::Accept } else { self.settings.new_host_keys };
        if policy == NewHostKeys::Ask {
            dialog.lock_prompts().await;
        }
        // Another login may have stored this key in the meantime.
        if Self::load(self.settings).is_known(presented)? {
            return Ok(());
        }
        let cache = dialog.cache;
        let earlier = lock(&cache.host_keys).get(&(name.clone(), key.clone())).copied();
        let accepted = match (earlier, policy) {
            (Some(answer), _) => answer,
            (None, NewHostKeys::Refuse) => return Err(SshFailure::HostKeyUnknown { name, key }),
            (None, NewHostKeys::Accept) => true,
            (None, NewHostKeys::Ask) => {
                dialog.confirm(format!("{name} is not a known host. Its key is {key}. Trust it?")).await
            }
        };
        let is_first = lock(&cache.host_keys).insert((name.clone(), key.clone()), accepted).is_none();
        if !accepted {
            return Err(SshFailure::HostKeyUnknown { name, key });
        }
        if is_first && let Some(file) = self.settings.user_known_hosts.first() {
            let format = if self.settings.hash_known_hosts { NameFormat::Hashed } else { NameFormat::Plain };
            // As with OpenSSH, a file that cannot be written does not stop the login.
            let _ = known_hosts::append(file, &name, &presented.key, format);
        }
        Ok(())
    }
}
