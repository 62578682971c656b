//! The idle timeout and the total timeout of one stage of a probe.

use std::io;
use std::pin::pin;
use std::time::Duration;

use joinctl_model::facts::link_probe::StreamFailure;
use tokio::time::{Instant, timeout_at};

use crate::stream::ReadStats;

pub const IDLE_TIMEOUT: Duration = Duration::from_millis(2500);
/// Limits a peer that keeps sending a few bytes at a time.
const STAGE_TIMEOUT: Duration = Duration::from_secs(8);

pub enum StageTimeout {
    Idle,
    Total,
}

pub async fn with_timeouts<T>(
    stats: &ReadStats,
    idle_timeout: Duration,
    stage: impl Future<Output = T>,
) -> Result<T, StageTimeout> {
    let began = Instant::now();
    let mut stage = pin!(stage);
    let idle_deadline = || stats.last_read().max(began) + idle_timeout;
    loop {
        if let Ok(result) = timeout_at(idle_deadline().min(began + STAGE_TIMEOUT), &mut stage).await {
            return Ok(result);
        }
        if Instant::now() >= idle_deadline() {
            return Err(StageTimeout::Idle);
        }
        if began.elapsed() >= STAGE_TIMEOUT {
            return Err(StageTimeout::Total);
        }
    }
}

pub fn stream_failure(error: &io::Error) -> StreamFailure {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(tls) => StreamFailure::Rejected(tls.to_string()),
        None if error.kind() == io::ErrorKind::UnexpectedEof => StreamFailure::Closed("end of stream".into()),
        None => StreamFailure::Closed(error.kind().to_string()),
    }
}
