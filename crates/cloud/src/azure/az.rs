//! The `az` command, which holds the user's own login and opens a Bastion's tunnel.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use crate::cli::Cli;

pub fn command() -> Cli {
    let quiet = [
        ("AZURE_EXTENSION_USE_DYNAMIC_INSTALL", "no"),
        ("AZURE_CORE_NO_COLOR", "true"),
        ("AZURE_CORE_COLLECT_TELEMETRY", "false"),
    ];
    Cli::new("az", &quiet)
}

/// Where the user's own `az` keeps its settings.
pub fn own_folder() -> PathBuf {
    let usual = || std::env::home_dir().unwrap_or_default().join(".azure");
    std::env::var_os("AZURE_CONFIG_DIR").map_or_else(usual, PathBuf::from)
}

/// An `az` whose login leaves the user's as it is. The child deletes that login when this process ends.
pub fn with_private_folder() -> std::io::Result<(Cli, Child)> {
    // In memory, where the system has such a place.
    let shared_memory = PathBuf::from("/dev/shm");
    let place = if shared_memory.is_dir() { shared_memory } else { std::env::temp_dir() };
    let private = PermissionsExt::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("joinctl-az-").permissions(private).tempdir_in(place)?.keep();
    // Its input ends when this process does, however that happens.
    let mut clean = Command::new("/bin/sh");
    clean.args(["-c", r#"read -r _; rm -rf "$0"; sleep 2; rm -rf "$0""#]).arg(&folder).process_group(0);
    let cleaner = clean.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    // These choose the cloud: public, government or another.
    for name in ["config", "clouds.config"].into_iter().filter(|name| own_folder().join(name).exists()) {
        std::fs::copy(own_folder().join(name), folder.join(name))?;
    }
    let extensions = std::env::var_os("AZURE_EXTENSION_DIR").unwrap_or(own_folder().join("cliextensions").into());
    let mut cli = command();
    cli.environment.extend([("AZURE_CONFIG_DIR", folder.into()), ("AZURE_EXTENSION_DIR", extensions)]);
    Ok((cli, cleaner))
}
