//! Runs a cloud's own command line, under whatever login it has.

use std::ffi::OsString;
use std::process::Stdio;
use std::time::Duration;

use joinctl_model::facts::Fact;
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::error::{CloudError, ErrorKind};
use crate::shared_calls::SharedCalls;

const CALL_TIMEOUT: Duration = Duration::from_secs(45);
const MAX_OUTPUT_BYTES: u64 = 32 << 20;
/// Each is a Python process of some 100 MB.
const MAX_PROCESSES: usize = 4;
const RETRY_SECONDS: [u64; 3] = [1, 3, 6];
const SHARED_FOR: Duration = Duration::from_secs(30);

pub struct Cli {
    program: &'static str,
    pub environment: Vec<(&'static str, OsString)>,
    permits: Semaphore,
    shared: SharedCalls,
}

impl Cli {
    pub fn new(program: &'static str, environment: &[(&'static str, &str)]) -> Self {
        let environment = environment.iter().map(|(name, value)| (*name, value.into())).collect();
        Self { program, environment, permits: Semaphore::new(MAX_PROCESSES), shared: SharedCalls::new(SHARED_FOR) }
    }

    /// For what the VMs of a fleet share, such as networks and groups. The answer may be `SHARED_FOR` old.
    pub async fn shared_text(&self, words: &[&str]) -> Fact<String> {
        self.shared.get(words, async { Ok(self.text(words).await?) }).await
    }

    pub async fn shared_json(&self, words: &[&str]) -> Fact<Value> {
        self.parse(&self.shared_text(words).await?)
    }

    pub async fn json(&self, words: &[&str]) -> Result<Value, CloudError> {
        Ok(self.parse(&self.text(words).await?)?)
    }

    pub async fn text(&self, words: &[&str]) -> Result<String, CloudError> {
        for pause in RETRY_SECONDS {
            match self.run(words, "").await {
                Err(error) if error.kind == ErrorKind::Throttled => sleep(Duration::from_secs(pause)).await,
                other => return other,
            }
        }
        self.run(words, "").await
    }

    fn parse(&self, text: &str) -> Fact<Value> {
        serde_json::from_str(text).map_err(|_| format!("{} printed no JSON", self.program))
    }

    /// `input` may be a secret.
    pub async fn run(&self, words: &[&str], input: &str) -> Result<String, CloudError> {
        let _permit = self.permits.acquire().await;
        let program = self.program;
        tracing::debug!("$ {program} {}", joinctl_model::shell::words(words));
        let mut command = Command::new(program);
        command.args(words).envs(self.environment.iter().cloned()).kill_on_drop(true);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|error| match error.kind() {
            std::io::ErrorKind::NotFound => format!("the {program} command is not installed, or not on PATH"),
            _ => format!("{program} cannot be run: {error}"),
        })?;
        let exchange = async {
            if let Some(mut stdin) = child.stdin.take() {
                // A program that has ended without reading says why.
                let _ = stdin.write_all(input.as_bytes()).await;
            }
            let (stdout, stderr) = futures::join!(read(child.stdout.take()), read(child.stderr.take()));
            (child.wait().await, stdout, stderr)
        };
        let timed_out = |_| format!("{program} gave no answer in {} s", CALL_TIMEOUT.as_secs());
        match timeout(CALL_TIMEOUT, exchange).await.map_err(timed_out)? {
            (Ok(status), stdout, _) if status.success() => Ok(stdout),
            (_, _, stderr) => Err(CloudError::of(program, &stderr)),
        }
    }
}

async fn read(pipe: Option<impl AsyncRead + Unpin>) -> String {
    let mut bytes = Vec::new();
    if let Some(pipe) = pipe {
        // What was read before an error is all there is to go on.
        let _ = pipe.take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await;
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
