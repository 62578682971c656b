//! Ctrl-C and its kin, for commands that have something to clean up.

use joinctl_engine::CancellationToken;
use tokio::signal::unix::{SignalKind, signal};

/// From now on a signal cancels the operation, instead of ending the process.
pub fn cancel_on_signal(cancel: &CancellationToken) -> std::io::Result<()> {
    for kind in [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()] {
        let mut signals = signal(kind)?;
        let cancel = cancel.clone();
        tokio::spawn(async move {
            signals.recv().await;
            cancel.cancel();
        });
    }
    Ok(())
}
