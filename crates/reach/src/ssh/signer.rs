//! Signs a login with a key that the server has said it will take.

use std::path::Path;
use std::time::Duration;

use russh::keys::agent::{AgentIdentity, AgentSessionBinding};
use russh::keys::signature::Signer as _;
use russh::keys::ssh_encoding::Encode;
use russh::keys::ssh_key::private::KeypairData;
use russh::keys::{HashAlg, PrivateKey};
use tokio::time::timeout;

use super::dialog::Dialog;
use super::identities::{Agent, Signing};

/// The agent may be waiting for a touch or a confirmation.
const AGENT_TIMEOUT: Duration = Duration::from_secs(60);

pub enum SignError {
    Disconnected,
    Key(String),
}

impl From<russh::SendError> for SignError {
    fn from(_: russh::SendError) -> Self {
        Self::Disconnected
    }
}

pub struct Signer<'a, 'b> {
    pub signing: &'a Signing,
    pub dialog: &'a mut Dialog<'b>,
    pub agent: Option<&'a Path>,
    pub binding: Option<AgentSessionBinding>,
}

impl russh::Signer for Signer<'_, '_> {
    type Error = SignError;

    /// Returns `data` with the signature appended.
    async fn auth_sign(
        &mut self,
        _: &AgentIdentity,
        hash: Option<HashAlg>,
        data: Vec<u8>,
    ) -> Result<Vec<u8>, SignError> {
        let signed = match self.signing {
            Signing::Plain(key) => sign(key, hash, data),
            Signing::Encrypted(locked) => locked.unlock(self.dialog).await.and_then(|key| sign(&key, hash, data)),
            Signing::Agent(identity) => {
                let ask = async {
                    let mut agent = Agent::connect_uds(self.agent.unwrap_or(Path::new(""))).await?;
                    if let Some(binding) = &self.binding {
                        // Keys that are limited to certain hosts need this. Older agents refuse it, and still sign.
                        let _ = agent.bind_session(binding, false).await;
                    }
                    agent.sign_request(identity, hash, data).await
                };
                match self.dialog.timer.paused(timeout(AGENT_TIMEOUT, ask)).await {
                    Ok(signed) => signed.map_err(|error| format!("the agent did not sign: {error}")),
                    Err(_) => Err("the request for the agent's signature timed out".into()),
                }
            }
        };
        signed.map_err(SignError::Key)
    }
}

fn sign(key: &PrivateKey, hash: Option<HashAlg>, mut data: Vec<u8>) -> Result<Vec<u8>, String> {
    let signature = match key.key_data() {
        KeypairData::Rsa(pair) => (pair, hash).try_sign(&data),
        pair => pair.try_sign(&data),
    };
    let signature = signature.map_err(|error| format!("it cannot sign: {error}"))?;
    signature.encode_prefixed(&mut data).map_err(|error| format!("it cannot sign: {error}"))?;
    Ok(data)
}
