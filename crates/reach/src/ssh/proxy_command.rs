//! A ProxyCommand as a stream.

use std::process::Stdio;
use std::time::Duration;

use joinctl_model::facts::ssh::SshFailure;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::timeout;

use super::messages::Messages;
use super::settings::HostSettings;
use super::tokens;
use crate::Stream;
use crate::util::excerpt;

const MAX_STDERR_BYTES: usize = 4096;

/// What the command writes to standard error.
pub struct ProxyStderr(watch::Receiver<Vec<u8>>);

impl ProxyStderr {
    pub async fn read(mut self) -> String {
        let _ = timeout(Duration::from_millis(300), async { drop(self.0.wait_for(|_| false).await) }).await;
        excerpt(&*self.0.borrow())
    }
}

pub fn spawn(command: &str, settings: &HostSettings, messages: Messages) -> Result<(Stream, ProxyStderr), SshFailure> {
    if settings.proxy_passes_descriptor {
        return Err(SshFailure::Other { detail: "ProxyUseFdpass is not supported".into() });
    }
    let failed = |stderr: String| SshFailure::ProxyCommand { stderr };
    let shell = std::env::var("SHELL").ok().filter(|shell| !shell.is_empty()).unwrap_or_else(|| "/bin/sh".into());
    let mut child = Command::new(&shell)
        .args(["-c", &format!("exec {}", tokens::expand(command, settings))])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .map_err(|error| failed(format!("{shell}: {error}")))?;
    let (Some(stdin), Some(stdout), Some(mut stderr)) = (child.stdin.take(), child.stdout.take(), child.stderr.take())
    else {
        return Err(failed("joinctl could not open the command's standard input and output".into()));
    };
    let (output, proxy_stderr) = watch::channel(Vec::new());
    tokio::spawn(async move {
        let mut bytes = Vec::with_capacity(MAX_STDERR_BYTES);
        while let Ok(1..) = stderr.read_buf(&mut bytes).await {
            messages.show(&String::from_utf8_lossy(&bytes));
            output.send_modify(|kept| kept.extend(bytes.drain(..).take(MAX_STDERR_BYTES.saturating_sub(kept.len()))));
        }
    });
    Ok((Stream::new(tokio::io::join(stdout, stdin)).with_guard(child), ProxyStderr(proxy_stderr)))
}
