//! The flags of the commands that use a cloud.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Context;
use joinctl_cloud::{Clouds, ServicePrincipal};
use joinctl_engine::ops::RunMode;
use joinctl_engine::ops::pool::PoolConfig;
use joinctl_engine::text_file;
use joinctl_model::loss::Consent;

use super::ssh::SshFlags;

const WAIT_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(clap::Args)]
pub struct CloudLoginFlags {
    /// Log in to Azure with this file's tenantId, clientId and clientSecret [default: az's own login]
    #[arg(long, value_name = "FILE")]
    azure_creds: Option<PathBuf>,
}

impl CloudLoginFlags {
    pub fn clouds(&self) -> anyhow::Result<Clouds> {
        let Some(file) = &self.azure_creds else { return Ok(Clouds::new(None)) };
        let principal = text_file::read(file).and_then(|text| ServicePrincipal::parse(&text));
        let principal = principal.with_context(|| format!("cannot use the Azure credentials {}", file.display()))?;
        Ok(Clouds::new(Some(principal)))
    }

    /// One that agrees to no loss.
    pub fn pool_config(&self, ssh: &SshFlags) -> anyhow::Result<PoolConfig> {
        Ok(PoolConfig {
            clouds: self.clouds()?,
            mode: RunMode::Apply,
            consent: Consent::default(),
            wait_timeout: WAIT_TIMEOUT,
            prefers_private_addresses: ssh.jumps(),
            has_ssh_user: ssh.names_user(),
        })
    }
}
