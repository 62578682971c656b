//! `--azure-creds`: a login of its own for `az`, which leaves the user's as it is and ends with this process.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, anyhow};
use secrecy::{ExposeSecret, SecretString};

use crate::cli::Cli;

pub struct ServicePrincipal {
    tenant: String,
    client: String,
    secret: SecretString,
    /// `az` keeps the secret in here.
    pub(super) folder: PathBuf,
    _cleaner: Child,
}

impl ServicePrincipal {
    /// JSON or YAML, as `hypershift create cluster azure` takes it.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let fields = joinctl_model::formats::yaml::parse(text);
        let fields = fields.as_object().context("it is not a JSON or YAML object")?;
        let field = |name: &str| {
            let found =
                fields.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).and_then(|(_, value)| value.as_str());
            found
                .map(|value| value.trim().to_owned())
                .filter(|value| !value.is_empty())
                .ok_or(anyhow!("it has no {name}"))
        };
        let tenant = field("tenantId")?;
        let client = field("clientId")?;
        let secret = field("clientSecret")?.into();
        // In memory, where the system has such a place.
        let shared_memory = PathBuf::from("/dev/shm");
        let place = if shared_memory.is_dir() { shared_memory } else { std::env::temp_dir() };
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new().prefix("joinctl-az-").permissions(private).tempdir_in(place)?.keep();
        // Its input ends when this process does, however that happens.
        let mut clean = Command::new("/bin/sh");
        clean.args(["-c", r#"read -r _; rm -rf "$0"; sleep 2; rm -rf "$0""#]).arg(&folder);
        std::os::unix::process::CommandExt::process_group(&mut clean, 0);
        let cleaner = clean.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        // These choose the cloud: public, government or another.
        for name in ["config", "clouds.config"].into_iter().filter(|name| own_folder().join(name).exists()) {
            std::fs::copy(own_folder().join(name), folder.join(name))?;
        }
        Ok(Self { tenant, client, secret, folder, _cleaner: cleaner })
    }

    pub(super) async fn log_in(&self, az: &Cli) -> Result<String, String> {
        let user = format!("--username={}", self.client);
        let tenant = format!("--tenant={}", self.tenant);
        let words = ["login", "--service-principal", &user, &tenant, "--password=@-", "--output=none"];
        Ok(az.run(&words, self.secret.expose_secret()).await?)
    }
}

/// Where the user's own `az` keeps its settings.
pub fn own_folder() -> PathBuf {
    let usual = || std::env::home_dir().unwrap_or_default().join(".azure");
    std::env::var_os("AZURE_CONFIG_DIR").map_or_else(usual, PathBuf::from)
}
