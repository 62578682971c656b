//! Starts shells on a host, and keeps a spare one ready.
//!
//! sshd takes no input for a session until its command runs, so a new shell costs two round trips before the script
//! can be sent. The spare shell has already paid for those, and for the start of the login shell and sudo.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep};

use super::channel::SshChannel;
use super::connection::Connection;
use crate::shell::protocol::{self, RunAs};
use crate::shell::{Shell, StartError};
use crate::util::lock;

pub const START_TIMEOUT: Duration = Duration::from_secs(45);
const SPARE_LIFE: Duration = Duration::from_secs(60);

/// A shell that is not ready yet, and the moment when it left the queue.
pub async fn open(
    connection: &Arc<Connection>,
    run_as: &RunAs,
    wait: Duration,
) -> Result<(Shell<SshChannel>, Instant), StartError> {
    let channel = connection.command(&protocol::command_line(&protocol::arguments(run_as)), wait).await?;
    let opened_at = channel.opened_at;
    Ok((Shell::new(channel), opened_at))
}

/// A shell that is ready, and how much of `wait` that took.
pub async fn start(
    connection: &Arc<Connection>,
    run_as: &RunAs,
    wait: Duration,
) -> Result<(Shell<SshChannel>, Duration), StartError> {
    let (mut shell, opened_at) = open(connection, run_as, wait).await?;
    shell.start(run_as, wait).await?;
    Ok((shell, opened_at.elapsed()))
}

struct Waiting {
    /// Send to claim the shell. Dropping the sender closes the shell.
    claim: oneshot::Sender<()>,
    shell: JoinHandle<Option<Shell<SshChannel>>>,
}

pub struct SpareShell {
    connection: Arc<Connection>,
    run_as: RunAs,
    waiting: Mutex<Option<Waiting>>,
    is_renewed: AtomicBool,
}

impl SpareShell {
    pub fn new(connection: Arc<Connection>, run_as: RunAs, shell: Shell<SshChannel>) -> Self {
        let waiting = hold(connection.clone(), async { Some(shell) });
        Self { connection, run_as, waiting: Mutex::new(Some(waiting)), is_renewed: true.into() }
    }

    pub fn stop_renewing(&self) {
        self.is_renewed.store(false, Ordering::Relaxed);
    }

    /// Takes the spare and starts the next. There is none once the server has refused a session.
    pub async fn take(&self) -> Option<Shell<SshChannel>> {
        let connection = self.connection.clone();
        let run_as = self.run_as.clone();
        let next = (self.is_renewed.load(Ordering::Relaxed) && !connection.slots.is_limited()).then(|| {
            hold(connection.clone(), async move {
                start(&connection, &run_as, START_TIMEOUT).await.ok().map(|(shell, _)| shell)
            })
        });
        let Waiting { claim, shell } = std::mem::replace(&mut *lock(&self.waiting), next)?;
        claim.send(()).ok()?;
        shell.await.ok().flatten()
    }
}

fn hold(
    connection: Arc<Connection>,
    shell: impl Future<Output = Option<Shell<SshChannel>>> + Send + 'static,
) -> Waiting {
    let (claim, mut claimed) = oneshot::channel();
    let wait = async move {
        let mut shell = shell.await?;
        let mut expiry = std::pin::pin!(sleep(SPARE_LIFE));
        loop {
            tokio::select! {
                biased;
                last = shell.advance() => if last.is_some() { return None },
                claimed = &mut claimed => return claimed.ok().map(|()| shell),
                () = &mut expiry => return None,
            }
        }
    };
    let unless_needed = async move {
        tokio::select! {
            biased;
            shell = wait => shell,
            () = connection.slots.wait_until_limited() => None,
        }
    };
    Waiting { claim, shell: tokio::spawn(unless_needed) }
}
