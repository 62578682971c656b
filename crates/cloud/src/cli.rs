//! Runs a cloud's own command line, for a login that only it can make.

use std::ffi::OsString;
use std::process::Stdio;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::time::timeout;

use crate::error::{CloudError, ErrorKind};

const CALL_TIMEOUT: Duration = Duration::from_secs(45);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

pub struct Cli {
    program: &'static str,
    pub environment: Vec<(&'static str, OsString)>,
}

impl Cli {
    pub fn new(program: &'static str, environment: &[(&'static str, &str)]) -> Self {
        Self { program, environment: environment.iter().map(|(name, value)| (*name, value.into())).collect() }
    }

    /// `input` may be a secret.
    pub async fn run(&self, words: &[&str], input: &str) -> Result<String, CloudError> {
        let program = self.program;
        let failed = |reason: String| CloudError::new(ErrorKind::Login, reason);
        tracing::debug!("$ {program} {}", joinctl_model::shell::words(words));
        let mut command = Command::new(program);
        command.args(words).envs(self.environment.iter().cloned()).kill_on_drop(true);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => failed(format!("the {program} command is not installed, or not on PATH")),
            _ => failed(format!("{program} cannot be run: {error}")),
        })?;
        let exchange = async {
            if let Some(mut stdin) = child.stdin.take() {
                // A program that has ended without reading says why.
                let _ = stdin.write_all(input.as_bytes()).await;
            }
            let (stdout, stderr) = futures::join!(read(child.stdout.take()), read(child.stderr.take()));
            (child.wait().await, stdout, stderr)
        };
        let timed_out = |_| failed(format!("{program} gave no answer in {} s", CALL_TIMEOUT.as_secs()));
        match timeout(CALL_TIMEOUT, exchange).await.map_err(timed_out)? {
            (Ok(status), stdout, _) if status.success() => Ok(stdout),
            (_, _, stderr) => Err(error_in(program, &stderr)),
        }
    }
}

/// The error among the warnings that the program printed.
pub fn error_in(program: &str, stderr: &str) -> CloudError {
    let lines: Vec<&str> = stderr.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    // A crash of az's goes on with its stack.
    let lines = lines.split(|line| line.starts_with("Traceback")).find(|part| !part.is_empty()).unwrap_or_default();
    let start = lines.iter().position(|line| line.starts_with("ERROR")).unwrap_or(lines.len().saturating_sub(1));
    let error = lines.get(start..).unwrap_or_default().join(" ");
    CloudError::new(ErrorKind::Login, format!("{program}: {}", error.trim_start_matches("ERROR: ")))
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        // What was read before an error is all there is to go on.
        let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
