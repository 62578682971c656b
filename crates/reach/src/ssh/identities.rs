//! The keys and certificates to offer, in order, from files and the agent.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use russh::keys::agent::AgentIdentity;
use russh::keys::agent::client::AgentClient;
use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Certificate, PrivateKey, decode_secret_key};
use secrecy::ExposeSecret;
use tokio::net::UnixStream;
use tokio::time::timeout;

use super::InMemoryKey;
use super::host_key::describe;
use super::key_file::{self, EncryptedKey, Secret, with_suffix};
use super::settings::HostSettings;
use super::tokens::expand_home;
use crate::util::{excerpt, since_epoch};

const AGENT_TIMEOUT: Duration = Duration::from_secs(5);

pub type Agent = AgentClient<UnixStream>;

#[derive(Clone)]
pub enum Signing {
    Plain(Arc<PrivateKey>),
    Encrypted(EncryptedKey),
    /// The agent signs with this identity, which may be the plain key when a certificate is offered.
    Agent(Box<AgentIdentity>),
}

#[derive(Clone, Copy, PartialEq)]
pub enum KeySource {
    /// The user named the key outside ssh_config, so a key that cannot be used is reported as the cause.
    Explicit,
    /// The key comes from ssh_config, the agent or joinctl itself.
    Configured,
}

#[derive(Clone)]
pub struct Identity {
    /// A path, or the agent's comment.
    pub origin: String,
    pub source: KeySource,
    pub public: Option<KeyData>,
    pub certificate: Option<Certificate>,
    pub signing: Signing,
}

impl Identity {
    pub fn describe(&self) -> String {
        let key = self.public.as_ref().map(|key| format!(" ({})", describe(key))).unwrap_or_default();
        let now = since_epoch().as_secs();
        let certificate = match &self.certificate {
            None => "",
            Some(certificate) if now >= certificate.valid_before() => " with an expired certificate",
            Some(certificate) if now < certificate.valid_after() => " with a certificate that is not valid yet",
            Some(_) => " with a certificate",
        };
        format!("{}{key}{certificate}", self.origin)
    }
}

#[derive(Default)]
pub struct Identities {
    pub offers: Vec<Identity>,
    /// Each key that cannot be offered, and why.
    pub skipped: Vec<String>,
    /// The path of the first such key that the user named, and why.
    pub unusable: Option<(String, String)>,
}

impl Identities {
    /// The order is: keys that the user named, ssh_config's keys, the agent's keys and the default files. Keys from
    /// ssh_config that need a passphrase come last.
    pub async fn gather(named: &[PathBuf], settings: &HostSettings) -> Self {
        let mut found = Self::default();
        let agent_keys = found.ask_agent(settings.agent.as_deref()).await;
        let named: Vec<_> = named.iter().cloned().map(expand_home).collect();
        let mut keys: Vec<_> =
            named.iter().filter_map(|path| found.load_key(path, KeySource::Explicit, &agent_keys)).collect();
        keys.extend(settings.in_memory_key.as_ref().and_then(|key| found.take_key(key)));
        let files = settings.identity_files.iter().filter(|path| !named.contains(path));
        let files =
            files.filter(|path| settings.identities_chosen || path.exists() || with_suffix(path, ".pub").exists());
        let (first, last): (Vec<_>, Vec<_>) = files
            .filter_map(|path| found.load_key(path, KeySource::Configured, &agent_keys))
            .partition(|key| match key.signing {
                Signing::Plain(_) => settings.identities_chosen,
                Signing::Encrypted(_) => false,
                Signing::Agent(_) => true,
            });
        keys.extend(first);
        if !settings.identities_only {
            keys.extend(agent_keys.iter().map(from_agent));
        }
        let (locked, plain): (Vec<_>, Vec<_>) =
            last.into_iter().partition(|key| matches!(key.signing, Signing::Encrypted(_)));
        keys.extend(plain.into_iter().chain(locked));

        let certificates = found.load_certificates(&named, settings);
        for key in keys {
            let fits = |public: &KeyData| key.public.as_ref() == Some(public);
            for certificate in certificates.iter().filter(|certificate| fits(certificate.public_key())) {
                found.offer(Identity { certificate: Some(certificate.clone()), ..key.clone() });
            }
            for identity in agent_keys
                .iter()
                .map(from_agent)
                .filter(|identity| identity.certificate.is_some() && identity.public == key.public)
            {
                found.offer(identity);
            }
            found.offer(key);
        }
        found
    }

    fn offer(&mut self, new: Identity) {
        let blob =
            |identity: &Identity| identity.certificate.as_ref().and_then(|certificate| certificate.to_bytes().ok());
        let same = |old: &&mut Identity| new.public.is_some() && old.public == new.public && blob(old) == blob(&new);
        match self.offers.iter_mut().find(same) {
            // A copy of the key may need no passphrase.
            Some(old)
                if matches!(old.signing, Signing::Encrypted(_)) && !matches!(new.signing, Signing::Encrypted(_)) =>
            {
                *old = new
            }
            Some(_) => {}
            None => self.offers.push(new),
        }
    }

    pub fn skip(&mut self, origin: &str, source: KeySource, why: &str) {
        let line = format!("{origin}: {why}");
        if !self.skipped.contains(&line) {
            self.skipped.push(line);
        }
        if source == KeySource::Explicit {
            self.unusable.get_or_insert_with(|| (origin.into(), why.into()));
        }
    }

    async fn ask_agent(&mut self, socket: Option<&Path>) -> Vec<AgentIdentity> {
        let Some(socket) = socket else { return Vec::new() };
        let list = async { Agent::connect_uds(socket).await?.request_identities().await };
        let why = match timeout(AGENT_TIMEOUT, list).await {
            Ok(Ok(agent_keys)) => return agent_keys,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "the agent does not respond".into(),
        };
        self.skip(&format!("the agent at {}", socket.display()), KeySource::Configured, &why);
        Vec::new()
    }

    fn load_key(&mut self, path: &Path, source: KeySource, agent_keys: &[AgentIdentity]) -> Option<Identity> {
        let origin = path.display().to_string();
        let file = key_file::read(path).map_err(|why| self.skip(&origin, source, &why)).ok()?;
        let in_agent = agent_keys.iter().find(|key| Some(key.public_key().key_data()) == file.public.as_ref());
        let signing = match (file.secret, in_agent) {
            (Secret::Plain(key), _) => Signing::Plain(key),
            (_, Some(key)) => Signing::Agent(Box::new(key.clone())),
            (Secret::Encrypted(locked), None) => Signing::Encrypted(locked),
            (Secret::AgentOnly(why), None) => {
                self.skip(&origin, source, &why);
                return None;
            }
        };
        Some(Identity { origin, source, public: file.public, certificate: None, signing })
    }

    fn take_key(&mut self, InMemoryKey { origin, text }: &InMemoryKey) -> Option<Identity> {
        let key = decode_secret_key(text.expose_secret(), None);
        let key = key
            .map_err(|_| self.skip(origin, KeySource::Configured, "it is not a private key without a passphrase"))
            .ok()?;
        let public = Some(key.public_key().key_data().clone());
        Some(Identity {
            origin: origin.clone(),
            source: KeySource::Configured,
            public,
            certificate: None,
            signing: Signing::Plain(Arc::new(key)),
        })
    }

    fn load_certificates(&mut self, named: &[PathBuf], settings: &HostSettings) -> Vec<Certificate> {
        let implicit = named.iter().chain(&settings.identity_files).map(|key| with_suffix(key, "-cert.pub"));
        let paths = settings.certificate_files.iter().cloned().chain(implicit.filter(|path| path.exists()));
        let read = |path: PathBuf| {
            key_file::read_certificate(&path)
                .map_err(|why| self.skip(&path.display().to_string(), KeySource::Configured, &why))
                .ok()
        };
        paths.filter_map(read).collect()
    }
}

fn from_agent(key: &AgentIdentity) -> Identity {
    Identity {
        origin: format!("agent key {}", excerpt(key.comment())).trim_end().to_owned(),
        source: KeySource::Configured,
        public: Some(key.public_key().key_data().clone()),
        certificate: match key {
            AgentIdentity::Certificate { certificate, .. } => Some(certificate.clone()),
            AgentIdentity::PublicKey { .. } => None,
        },
        signing: Signing::Agent(Box::new(key.clone())),
    }
}
