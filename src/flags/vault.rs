//! Where the passwords for Ansible Vault come from.

use std::fs::File;
use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use joinctl_inventory::{Password, Vault};
use joinctl_reach::Prompter;
use secrecy::ExposeSecret;

use crate::terminal::{self, TerminalPrompt};

const VARIABLE: &str = "ANSIBLE_VAULT_PASSWORD_FILE";
const MAX_PASSWORD_BYTES: usize = 64 << 10;
/// The program may itself ask for a passphrase.
const PROGRAM_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(clap::Args, Clone, Default)]
pub struct VaultFlags {
    /// A file with the password for Ansible Vault, or a program that prints it; may be repeated
    /// [default: $ANSIBLE_VAULT_PASSWORD_FILE, or a prompt]
    #[arg(long, alias = "vault-pass-file", value_name = "FILE", requires = "inventory")]
    vault_password_file: Vec<PathBuf>,
}

impl VaultFlags {
    /// No program is run and nothing is asked until the inventory turns out to need a password.
    pub fn vault(&self) -> anyhow::Result<Vault> {
        let mut files = self.vault_password_file.clone();
        for file in &files {
            std::fs::metadata(file).with_context(|| format!("cannot read the vault password in {}", file.display()))?;
        }
        if files.is_empty() {
            files.extend(std::env::var_os(VARIABLE).filter(|file| !file.is_empty()).map(expand_home));
        }
        Ok(Vault::new(move || passwords(&files).map_err(|error| format!("{error:#}"))))
    }
}

fn expand_home(file: impl Into<PathBuf>) -> PathBuf {
    let file = file.into();
    file.strip_prefix("~").ok().zip(std::env::home_dir()).map_or_else(|| file.clone(), |(rest, home)| home.join(rest))
}

fn passwords(files: &[PathBuf]) -> anyhow::Result<Vec<Password>> {
    let mut passwords = Vec::new();
    for file in files {
        passwords.extend(read(file).with_context(|| format!("the password in {} cannot be read", file.display()))?);
    }
    if files.is_empty() && terminal::can_ask() {
        let typed = TerminalPrompt.secret("Vault password (Enter for none): ");
        passwords.extend(typed.map(|typed| typed.expose_secret().trim().as_bytes().to_vec()));
    }
    Ok(passwords.into_iter().filter(|password| !password.is_empty()).map(Password::from).collect())
}

/// The password as Ansible reads it, and without the byte-order mark or UTF-16 that an editor may have added.
fn read(path: &Path) -> anyhow::Result<Vec<Vec<u8>>> {
    let file = File::open(path)?;
    let is_executable = file.metadata()?.permissions().mode() & 0o111 != 0;
    let bytes = read_start(file)?;
    let text = joinctl_model::text::decode(&bytes).ok();
    // On some mounts every file is executable, and a shell would print the password as an unknown command.
    let is_program =
        is_executable && (bytes.starts_with(b"#!") || text.as_ref().is_none_or(|text| text.contains('\0')));
    let exact = if is_program { run(path)? } else { bytes.trim_ascii().to_vec() };
    ensure!(!exact.is_empty(), "it is empty");
    ensure!(exact.len() <= MAX_PASSWORD_BYTES, "it is longer than {MAX_PASSWORD_BYTES} bytes");
    let decoded = text.map(|text| text.trim().as_bytes().to_vec()).filter(|decoded| !is_program && *decoded != exact);
    Ok([exact].into_iter().chain(decoded).collect())
}

fn read_start(input: impl Read) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    input.take(MAX_PASSWORD_BYTES as u64 + 3).read_to_end(&mut bytes)?;
    Ok(bytes)
}

fn run(program: &Path) -> anyhow::Result<Vec<u8>> {
    let mut command = Command::new(std::path::absolute(program)?);
    // Ansible's convention for a program that knows several passwords.
    if program.file_stem().is_some_and(|name| name.to_string_lossy().ends_with("-client")) {
        command.args(["--vault-id", "default"]);
    }
    let input = if terminal::can_ask() { Stdio::inherit() } else { Stdio::null() };
    let mut child = command.stdin(input).stdout(Stdio::piped()).spawn().context("it cannot be run")?;
    let output = child.stdout.take().context("it has no output")?;
    let (sender, receiver) = mpsc::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(read_start(output))))?;
    let pause = Duration::from_millis(10);
    for _ in 0..PROGRAM_TIMEOUT.as_millis() / pause.as_millis() {
        if let Some(status) = child.try_wait()? {
            ensure!(status.success(), "the program failed ({status})");
            let printed =
                receiver.recv_timeout(Duration::from_secs(5)).context("the program left its output open")??;
            let is_text = |byte: &u8| !b"\r\n".contains(byte);
            let start = printed.iter().position(is_text).unwrap_or_default();
            let end = printed.iter().rposition(is_text).map_or(0, |last| last + 1);
            return Ok(printed[start..end].to_vec());
        }
        std::thread::sleep(pause);
    }
    child.kill().and_then(|()| child.wait())?;
    Err(anyhow!("the program did not finish in {} s", PROGRAM_TIMEOUT.as_secs()))
}
