//! Bounds a stage of a probe by the silence on its stream.

use std::io;
use std::pin::pin;
use std::time::Duration;

use joinctl_model::facts::link_probe::StreamFailure;
use tokio::time::{Instant, timeout_at};

use crate::stream::Meter;

pub const SILENCE: Duration = Duration::from_millis(2500);
/// For a peer that keeps dripping bytes.
const STAGE_LIMIT: Duration = Duration::from_secs(8);

pub enum Overdue {
    Silent,
    Slow,
}

pub async fn bounded<T>(meter: &Meter, silence: Duration, stage: impl Future<Output = T>) -> Result<T, Overdue> {
    let (began, mut stage) = (Instant::now(), pin!(stage));
    let quiet_at = || meter.last_heard().max(began) + silence;
    loop {
        if let Ok(result) = timeout_at(quiet_at().min(began + STAGE_LIMIT), &mut stage).await {
            return Ok(result);
        }
        if Instant::now() >= quiet_at() {
            return Err(Overdue::Silent);
        }
        if began.elapsed() >= STAGE_LIMIT {
            return Err(Overdue::Slow);
        }
    }
}

pub fn broken(error: &io::Error) -> StreamFailure {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<rustls::Error>()) {
        Some(tls) => StreamFailure::Rejected(tls.to_string()),
        None if error.kind() == io::ErrorKind::UnexpectedEof => StreamFailure::Closed("end of stream".into()),
        None => StreamFailure::Closed(error.kind().to_string()),
    }
}
