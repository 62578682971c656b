//! Why a run of a plan stopped before its end.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StepError {
    /// With what the step printed.
    #[error("{0}")]
    Failed(String),
    /// With what the step was waiting for.
    #[error("{0}")]
    TimedOut(String),
    #[error("the run was interrupted")]
    Interrupted,
    /// It does not answer, is starting, or is overloaded.
    #[error("the API server: {0}")]
    ApiUnavailable(String),
    #[error("the SSH connection was lost")]
    ConnectionLost,
    #[error("another run of joinctl took over the host")]
    LockLost,
    /// The plan calls for new facts before it goes on. That is an error only when it keeps happening.
    #[error("the host still needed changes after several attempts")]
    NeedsRefresh,
}
