//! The small values of a pool's resources. Each is written as text, and is checked when it is read.

use std::fmt;
use std::str::FromStr;
use std::time::{Duration, SystemTime};

use crate::spec::text::{is_word, serde_as_text, text_newtype};

const YEAR_SECONDS: u64 = 366 * 24 * 3600;

/// Its machines' names start with it, and must fit a host name and an Azure resource's name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PoolName(String);

text_newtype!(PoolName);

impl FromStr for PoolName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !is_word(text, 40, "-") || text.contains(char::is_uppercase) {
            return Err(
                "a pool's name is at most 40 lower-case letters, digits and dashes, and has no dash at either end"
                    .into(),
            );
        }
        Ok(Self(text.to_owned()))
    }
}

/// A name or an ID in a cloud.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Text(String);

text_newtype!(Text);

impl FromStr for Text {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if text.is_empty() || text.len() > 512 || text.contains(char::is_control) {
            return Err("give one line of 1 to 512 characters".into());
        }
        Ok(Self(text.to_owned()))
    }
}

/// A length of time, such as `10m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Period(u32);

serde_as_text!(Period);

impl Period {
    pub const fn minutes(count: u32) -> Self {
        Self(count * 60)
    }

    pub fn seconds(self) -> i64 {
        self.0.into()
    }

    pub fn duration(self) -> Duration {
        Duration::from_secs(self.0.into())
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let duration = humantime::parse_duration(text).map_err(|_| "give a length of time such as 90s, 5m or 1h")?;
        let seconds = Some(duration.as_secs()).filter(|seconds| (1..=YEAR_SECONDS).contains(seconds));
        let seconds = seconds.and_then(|seconds| seconds.try_into().ok());
        Ok(Self(seconds.ok_or("give at least 1s, and at most a year")?))
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            seconds if seconds % 60 == 0 => write!(f, "{}m", seconds / 60),
            seconds => write!(f, "{seconds}s"),
        }
    }
}

/// Unix seconds, written as Kubernetes writes a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(pub i64);

serde_as_text!(Time);

impl Time {
    pub fn seconds_since(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time = humantime::parse_rfc3339_weak(text).map_err(|error| error.to_string())?;
        let since = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Ok(Self(since.as_secs().try_into().unwrap_or(i64::MAX)))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // RFC 3339 has no year after 9999.
        let since = Duration::from_secs(self.0.clamp(0, 253_402_300_799).unsigned_abs());
        humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + since).fmt(f)
    }
}
