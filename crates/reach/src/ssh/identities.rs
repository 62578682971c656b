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

use super::HeldKey;
use super::host_key::describe;
use super::key_file::{self, Locked, Secret, with_suffix};
use super::settings::HostSettings;
use super::tokens::expand_home;
use crate::util::{excerpt, since_epoch};

const AGENT_WAIT: Duration = Duration::from_secs(5);

pub type Agent = AgentClient<UnixStream>;

#[derive(Clone)]
pub enum Signing {
    Plain(Arc<PrivateKey>),
    Locked(Locked),
    /// Under this identity, which may be the plain key when a certificate is offered.
    Agent(Box<AgentIdentity>),
}

#[derive(Clone)]
pub struct Identity {
    /// A path, or the agent's comment.
    pub origin: String,
    /// Whether the user named it outside ssh_config.
    pub named: bool,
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
    /// Named keys, ssh_config's, the agent's, the default files; and last, ssh_config's that need a passphrase.
    pub async fn gather(named: &[PathBuf], settings: &HostSettings) -> Self {
        let mut found = Self::default();
        let held = found.ask_agent(settings.agent.as_deref()).await;
        let named: Vec<_> = named.iter().cloned().map(expand_home).collect();
        let mut keys: Vec<_> = named.iter().filter_map(|path| found.load_key(path, true, &held)).collect();
        keys.extend(settings.held_key.as_ref().and_then(|key| found.take_key(key)));
        let files = settings.identity_files.iter().filter(|path| !named.contains(path));
        let files =
            files.filter(|path| settings.identities_chosen || path.exists() || with_suffix(path, ".pub").exists());
        let (first, last): (Vec<_>, Vec<_>) =
            files.filter_map(|path| found.load_key(path, false, &held)).partition(|key| match key.signing {
                Signing::Plain(_) => settings.identities_chosen,
                Signing::Locked(_) => false,
                Signing::Agent(_) => true,
            });
        keys.extend(first);
        if !settings.identities_only {
            keys.extend(held.iter().map(from_agent));
        }
        let (locked, plain): (Vec<_>, Vec<_>) =
            last.into_iter().partition(|key| matches!(key.signing, Signing::Locked(_)));
        keys.extend(plain.into_iter().chain(locked));

        let certificates = found.load_certificates(&named, settings);
        for key in keys {
            let fits = |public: &KeyData| key.public.as_ref() == Some(public);
            for certificate in certificates.iter().filter(|certificate| fits(certificate.public_key())) {
                found.offer(Identity { certificate: Some(certificate.clone()), ..key.clone() });
            }
            for identity in
                held.iter().map(from_agent).filter(|held| held.certificate.is_some() && held.public == key.public)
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
            Some(old) if matches!(old.signing, Signing::Locked(_)) && !matches!(new.signing, Signing::Locked(_)) => {
                *old = new
            }
            Some(_) => {}
            None => self.offers.push(new),
        }
    }

    pub fn skip(&mut self, origin: &str, named: bool, why: &str) {
        let line = format!("{origin}: {why}");
        if !self.skipped.contains(&line) {
            self.skipped.push(line);
        }
        if named {
            self.unusable.get_or_insert_with(|| (origin.into(), why.into()));
        }
    }

    async fn ask_agent(&mut self, socket: Option<&Path>) -> Vec<AgentIdentity> {
        let Some(socket) = socket else { return Vec::new() };
        let list = async { Agent::connect_uds(socket).await?.request_identities().await };
        let why = match timeout(AGENT_WAIT, list).await {
            Ok(Ok(held)) => return held,
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it does not answer".into(),
        };
        self.skip(&format!("the agent at {}", socket.display()), false, &why);
        Vec::new()
    }

    fn load_key(&mut self, path: &Path, named: bool, held: &[AgentIdentity]) -> Option<Identity> {
        let origin = path.display().to_string();
        let file = key_file::read(path).map_err(|why| self.skip(&origin, named, &why)).ok()?;
        let in_agent = held.iter().find(|held| Some(held.public_key().key_data()) == file.public.as_ref());
        let signing = match (file.secret, in_agent) {
            (Secret::Plain(key), _) => Signing::Plain(key),
            (_, Some(held)) => Signing::Agent(Box::new(held.clone())),
            (Secret::Locked(locked), None) => Signing::Locked(locked),
            (Secret::Elsewhere(why), None) => {
                self.skip(&origin, named, &why);
                return None;
            }
        };
        Some(Identity { origin, named, public: file.public, certificate: None, signing })
    }

    fn take_key(&mut self, HeldKey { origin, text }: &HeldKey) -> Option<Identity> {
        let key = decode_secret_key(text.expose_secret(), None);
        let key = key.map_err(|_| self.skip(origin, false, "it is not a private key without a passphrase")).ok()?;
        let public = Some(key.public_key().key_data().clone());
        Some(Identity {
            origin: origin.clone(),
            named: false,
            public,
            certificate: None,
            signing: Signing::Plain(Arc::new(key)),
        })
    }

    fn load_certificates(&mut self, named: &[PathBuf], settings: &HostSettings) -> Vec<Certificate> {
        let implicit = named.iter().chain(&settings.identity_files).map(|key| with_suffix(key, "-cert.pub"));
        let paths = settings.certificate_files.iter().cloned().chain(implicit.filter(|path| path.exists()));
        let read = |path: PathBuf| {
            key_file::read_certificate(&path).map_err(|why| self.skip(&path.display().to_string(), false, &why)).ok()
        };
        paths.filter_map(read).collect()
    }
}

fn from_agent(held: &AgentIdentity) -> Identity {
    Identity {
        origin: format!("agent key {}", excerpt(held.comment())).trim_end().to_owned(),
        named: false,
        public: Some(held.public_key().key_data().clone()),
        certificate: match held {
            AgentIdentity::Certificate { certificate, .. } => Some(certificate.clone()),
            AgentIdentity::PublicKey { .. } => None,
        },
        signing: Signing::Agent(Box::new(held.clone())),
    }
}
