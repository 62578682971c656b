//! The time, as facts hold it.

use std::time::SystemTime;

pub fn now() -> i64 {
    seconds(SystemTime::now())
}

pub fn seconds(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).map_or(0, |since| since.as_secs().try_into().unwrap_or(i64::MAX))
}
