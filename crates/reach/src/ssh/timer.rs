//! Login timeouts that do not count the time spent waiting for the user.

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

/// How long a sign-in with a browser may take.
const BROWSER_TIMEOUT: Duration = Duration::from_secs(600);

/// Times the waits for the server. It is paused while the user answers a prompt.
#[derive(Clone, Default)]
pub struct LoginTimer {
    is_paused: watch::Sender<bool>,
    is_extended: Arc<AtomicBool>,
}

impl LoginTimer {
    pub async fn paused<T>(&self, work: impl Future<Output = T>) -> T {
        self.is_paused.send_replace(true);
        let result = work.await;
        self.is_paused.send_replace(false);
        result
    }

    /// Extends this login's timeouts, to allow a sign-in with a browser.
    pub fn extend(&self) {
        self.is_extended.store(true, Ordering::Relaxed);
    }

    async fn expire(&self, wait: Duration) {
        sleep(wait).await;
        if self.is_extended.load(Ordering::Relaxed) {
            sleep(BROWSER_TIMEOUT.saturating_sub(wait)).await;
        }
    }

    /// Returns `None` on a timeout. The timeout restarts after each pause.
    pub async fn within<T>(&self, wait: Duration, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        let mut paused = self.is_paused.subscribe();
        loop {
            let running = !*paused.borrow_and_update();
            tokio::select! {
                biased;
                result = &mut work => return Some(result),
                _ = paused.changed() => {}
                () = self.expire(wait), if running => return None,
            }
        }
    }
}
