//! The files that RevokedHostKeys names. As in OpenSSH, one that cannot be read refuses every key.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use russh::keys::ssh_key::public::KeyData;
use russh::keys::{Certificate, PublicKey};
use tokio::io::AsyncWriteExt;
use tokio::process::Command;
use tokio::time::timeout;

use super::host_key::PresentedKey;
use crate::util::{excerpt, read_limited, run_blocking};

const KRL_MAGIC: &[u8] = b"SSHKRL\n\0";
const CHECK_TIMEOUT: Duration = Duration::from_secs(30);

/// The line that revokes the key, its certificate or its authority. A KRL has no lines, and gives 0.
pub async fn find(file: &Path, presented: &PresentedKey) -> Result<Option<usize>, String> {
    let check = async {
        let path = file.to_owned();
        let bytes = run_blocking(move || read_limited(&path)).await.ok_or("no thread could be started to read it")?;
        let bytes = bytes.map_err(|error| error.to_string())?;
        if bytes.starts_with(KRL_MAGIC) {
            return Ok(is_in_krl(file, presented).await?.then_some(0));
        }
        find_in_list(&String::from_utf8_lossy(&bytes), presented)
    };
    timeout(CHECK_TIMEOUT, check).await.map_err(|_| "reading the file timed out")?
}

fn find_in_list(text: &str, presented: &PresentedKey) -> Result<Option<usize>, String> {
    let authority = presented.certificate.as_ref().map(Certificate::signature_key);
    for (number, line) in (1..).zip(text.trim_start_matches('\u{feff}').lines().map(str::trim)) {
        // No server is asked for a DSA key.
        if line.is_empty() || line.starts_with('#') || line.starts_with("ssh-dss") {
            continue;
        }
        let key = parse_key(line).ok_or_else(|| format!("line {number} is not a public key"))?;
        if key == presented.key || Some(&key) == authority {
            return Ok(Some(number));
        }
    }
    Ok(None)
}

/// A certificate in the list stands for its key.
fn parse_key(line: &str) -> Option<KeyData> {
    let text = line.split_whitespace().take(2).collect::<Vec<_>>().join(" ");
    match Certificate::from_openssh(&text) {
        Ok(certificate) => Some(certificate.public_key().clone()),
        Err(_) => PublicKey::from_openssh(&text).ok().map(|key| key.key_data().clone()),
    }
}

/// OpenSSH itself reads a KRL, as it does the ssh_config that names one.
async fn is_in_krl(file: &Path, presented: &PresentedKey) -> Result<bool, String> {
    let key = match &presented.certificate {
        Some(certificate) => certificate.to_openssh(),
        None => PublicKey::from(presented.key.clone()).to_openssh(),
    };
    let key = key.map_err(|error| error.to_string())?;
    let cannot_run = |error| format!("a KRL is read with ssh-keygen, which cannot be run: {error}");
    let mut child = Command::new("ssh-keygen")
        .args(["-Q", "-f"])
        .arg(file)
        .arg("/dev/stdin")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(cannot_run)?;
    if let Some(mut stdin) = child.stdin.take() {
        // If it has ended already, its status says why.
        let _ = stdin.write_all(format!("{key}\n").as_bytes()).await;
    }
    let output = child.wait_with_output().await.map_err(cannot_run)?;
    match (output.status.code(), output.stdout.trim_ascii_end()) {
        (Some(0), verdict) if verdict.ends_with(b": ok") => Ok(false),
        (Some(1), verdict) if verdict.ends_with(b": REVOKED") => Ok(true),
        _ => Err(format!("ssh-keygen rejects the file: {}", excerpt(output.stderr))),
    }
}
