//! Repeats an attempt until it succeeds, fails for good, or times out.

use std::time::Duration;

use joinctl_model::step::StepError;
use tokio::time::{Instant, sleep};

use super::Runner;
use crate::api::ApiError;

/// A shorter wait is not worth showing.
const SHOW_AFTER: Duration = Duration::from_secs(3);

pub enum NotYet {
    /// What is being waited for, in words that follow "waiting for".
    Waiting(String),
    Failed(StepError),
}

impl NotYet {
    pub fn waiting_for(what: impl Into<String>) -> Self {
        Self::Waiting(what.into())
    }
}

impl From<StepError> for NotYet {
    fn from(error: StepError) -> Self {
        Self::Failed(error)
    }
}

impl From<ApiError> for NotYet {
    /// An API server that does not answer, or is overloaded, is a reason to wait. One that refuses is not.
    fn from(error: ApiError) -> Self {
        if error.is_transient() || error.is_conflict() {
            Self::Waiting(format!("the API server: {error}"))
        } else {
            Self::Failed(error.into())
        }
    }
}

impl Runner<'_> {
    pub(super) async fn wait_until<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, StepError>
    where
        F: Future<Output = Result<T, NotYet>>,
    {
        let start = Instant::now();
        loop {
            let what = match attempt().await {
                Ok(value) => return Ok(value),
                Err(NotYet::Failed(error)) => return Err(error),
                Err(NotYet::Waiting(what)) => what,
            };
            let waited = start.elapsed();
            if waited >= self.timeout {
                let timeout = humantime::format_duration(self.timeout);
                return Err(StepError::TimedOut(format!("after {timeout}, still waiting for {what}")));
            }
            if waited > SHOW_AFTER {
                self.host.progress.waiting(format!("waiting for {what}"));
            }
            sleep((waited / 20).clamp(Duration::from_millis(50), Duration::from_secs(1))).await;
        }
    }
}
