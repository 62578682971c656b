//! Small things that several modules need.

use std::io::{self, Read};
use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ring::rand::{SecureRandom, SystemRandom};
use tokio::sync::oneshot;

const EXCERPT_CHARS: usize = 400;
const MAX_FILE_MEBIBYTES: u64 = 32;

pub fn read_limited(file: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(file)?.take((MAX_FILE_MEBIBYTES << 20) + 1).read_to_end(&mut bytes)?;
    if bytes.len() as u64 > MAX_FILE_MEBIBYTES << 20 {
        return Err(io::Error::other(format!("it is larger than {MAX_FILE_MEBIBYTES} MiB")));
    }
    Ok(bytes)
}

/// The start of a host's output, short enough for a report.
pub fn excerpt(output: impl AsRef<[u8]>) -> String {
    String::from_utf8_lossy(output.as_ref()).trim().chars().take(EXCERPT_CHARS).collect()
}

pub fn find(haystack: &[u8], needle: &[u8]) -> Option<usize> {
    let first = needle.first()?;
    haystack.windows(needle.len()).position(|window| window.first() == Some(first) && window == needle)
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// For salts and markers, which must differ but need not be secret.
pub fn unique_bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    if SystemRandom::new().fill(&mut bytes).is_err() {
        bytes.iter_mut().zip(since_epoch().as_nanos().to_le_bytes()).for_each(|(byte, time)| *byte = time);
    }
    bytes
}

pub fn since_epoch() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub fn millis(duration: Duration) -> u64 {
    u64::try_from(duration.as_millis()).unwrap_or(u64::MAX)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs blocking work on a thread of its own. Unlike tokio's pool, it cannot hold up the end of the process.
pub async fn run_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Option<T> {
    let (done, result) = oneshot::channel();
    std::thread::Builder::new().spawn(move || drop(done.send(work()))).ok()?;
    result.await.ok()
}

/// Starts the clean-up that a `Drop` cannot await. Without a runtime there is nothing left to clean.
pub fn spawn_cleanup(work: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        runtime.spawn(work);
    }
}

#[cfg(test)]
pub fn seeded() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(22),
        failure_persistence: None,
        ..Default::default()
    }
}
