//! This machine as a vantage.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use base64::prelude::{BASE64_STANDARD, Engine};
use joinctl_model::facts::link_probe::DialFailure;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout};

use crate::shell::protocol::{self, RunAs};
use crate::shell::{Event, OnDrop, Process, Shell};
use crate::util::{millis, run_blocking, spawn_cleanup};
use crate::{DIAL_TIMEOUT, Exec, ExecError, Output, Stream, Vantage, errno};

#[derive(Clone, Copy, Debug, Default)]
pub struct Local;

#[async_trait]
impl Vantage for Local {
    fn name(&self) -> &str {
        "this machine"
    }

    async fn exec(&self, exec: Exec) -> Result<Output, ExecError> {
        let began = Instant::now();
        let run_as = if exec.as_root { RunAs::CachedSudo } else { RunAs::User };
        let process =
            LocalProcess::spawn(&run_as).map_err(|error| ExecError::NoSession(format!("/bin/sh: {error}")))?;
        let mut shell = Shell::new(process);
        shell.start(&run_as, exec.deadline).await?;
        shell.run(&exec, exec.deadline.saturating_sub(began.elapsed())).await
    }

    async fn resolve(&self, name: &str) -> Result<Vec<IpAddr>, DialFailure> {
        let mut addresses = Vec::new();
        for address in look_up(name, 0, DIAL_TIMEOUT).await? {
            if !addresses.contains(&address.ip()) {
                addresses.push(address.ip());
            }
        }
        Ok(addresses)
    }

    async fn dial(&self, to: SocketAddr, wait: Duration) -> Result<Stream, DialFailure> {
        let began = Instant::now();
        let connected =
            timeout(wait, TcpStream::connect(to)).await.map_err(|_| DialFailure::Unanswered(millis(wait)))?;
        let socket = connected.map_err(|error| {
            let output = error.to_string();
            errno::connect_failure(&output, to, began.elapsed()).unwrap_or(DialFailure::NotTried(output))
        })?;
        // A failure here only makes the stream slower.
        let _ = socket.set_nodelay(true);
        Ok(Stream::new(socket))
    }

    async fn trust_store(&self) -> Option<Arc<str>> {
        static STORE: OnceCell<Option<Arc<str>>> = OnceCell::const_new();
        STORE.get_or_init(|| async { run_blocking(read_trust_store).await.flatten() }).await.clone()
    }
}

/// Socket addresses, because they keep an IPv6 zone.
pub(crate) async fn look_up(name: &str, port: u16, wait: Duration) -> Result<Vec<SocketAddr>, DialFailure> {
    if let Ok(address) = name.parse() {
        return Ok(vec![SocketAddr::new(address, port)]);
    }
    let query = (name.to_owned(), port);
    match timeout(wait, run_blocking(move || query.to_socket_addrs())).await {
        Err(_) => Err(DialFailure::ResolverSilent),
        Ok(None) => Err(DialFailure::NotTried("no thread could be started for the lookup".into())),
        Ok(Some(Ok(addresses))) => Ok(addresses.collect()),
        Ok(Some(Err(error))) => {
            let output = error.to_string();
            Err(errno::dial_failure(&output, wait).unwrap_or(DialFailure::NotTried(output)))
        }
    }
}

/// The system's certificates, or those that SSL_CERT_FILE and SSL_CERT_DIR name.
fn read_trust_store() -> Option<Arc<str>> {
    let mut pem = String::new();
    for certificate in rustls_native_certs::load_native_certs().certs {
        pem.push_str("-----BEGIN CERTIFICATE-----\n");
        for line in certificate.chunks(48) {
            BASE64_STANDARD.encode_string(line, &mut pem);
            pem.push('\n');
        }
        pem.push_str("-----END CERTIFICATE-----\n");
    }
    (!pem.is_empty()).then(|| pem.into())
}

struct LocalProcess {
    child: Child,
    stdin: Option<ChildStdin>,
    stdout: Option<ChildStdout>,
    stderr: Option<ChildStderr>,
    on_drop: OnDrop,
}

impl LocalProcess {
    fn spawn(run_as: &RunAs) -> std::io::Result<Self> {
        let mut child = Command::new("/bin/sh")
            .args(protocol::arguments(run_as))
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let stdin = child.stdin.take();
        let stdout = child.stdout.take();
        let stderr = child.stderr.take();
        Ok(Self { child, stdin, stdout, stderr, on_drop: OnDrop::Leave })
    }
}

/// Sets `pipe` to `None` at the end of its output.
async fn read_some(pipe: &mut Option<impl AsyncRead + Unpin>) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(32 << 10);
    if let Some(open) = pipe
        && !matches!(open.read_buf(&mut bytes).await, Ok(1..))
    {
        *pipe = None;
    }
    bytes
}

impl Process for LocalProcess {
    async fn next(&mut self) -> Event {
        tokio::select! {
            bytes = read_some(&mut self.stdout), if self.stdout.is_some() => Event::Stdout(bytes),
            bytes = read_some(&mut self.stderr), if self.stderr.is_some() => Event::Stderr(bytes),
            else => Event::Ended(self.child.wait().await.ok().and_then(|status| status.code())),
        }
    }

    async fn send(&mut self, bytes: &[u8]) {
        if let Some(stdin) = &mut self.stdin {
            let _ = stdin.write_all(bytes).await;
        }
    }

    fn set_on_drop(&mut self, on_drop: OnDrop) {
        self.on_drop = on_drop;
    }
}

impl Drop for LocalProcess {
    fn drop(&mut self) {
        if self.on_drop == OnDrop::Stop
            && let Some(mut stdin) = self.stdin.take()
        {
            spawn_cleanup(async move { drop(timeout(Duration::from_secs(2), stdin.write_all(protocol::STOP)).await) });
        }
    }
}
