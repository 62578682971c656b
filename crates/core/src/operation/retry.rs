//! Whether `add` collects facts and plans again after a run has stopped.

use joinctl_model::step::StepError;

const MAX_RECONNECTS: usize = 2;
const MAX_REFRESHES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    Reconnect,
    AfterApiOutage,
    /// The plan itself asked for new facts.
    Refresh,
    /// Another run holds the host. Unlike the others, this does not restart the timeout.
    WaitForLock,
}

/// One host's count of retries.
#[derive(Debug, Default)]
pub struct Retries {
    reconnects: usize,
    refreshes: usize,
}

impl Retries {
    /// `None` when the error is final.
    pub fn after(&mut self, error: &StepError) -> Option<Retry> {
        let (retry, count, limit) = match error {
            StepError::ConnectionLost => (Retry::Reconnect, &mut self.reconnects, MAX_RECONNECTS),
            StepError::ApiUnavailable(_) => (Retry::AfterApiOutage, &mut self.reconnects, MAX_RECONNECTS),
            StepError::NeedsRefresh => (Retry::Refresh, &mut self.refreshes, MAX_REFRESHES),
            StepError::LockLost => return Some(Retry::WaitForLock),
            StepError::Failed(_) | StepError::TimedOut(_) | StepError::Interrupted => return None,
        };
        *count += 1;
        (*count <= limit).then_some(retry)
    }
}
