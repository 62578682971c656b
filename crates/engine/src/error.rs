//! Why an operation has no outcome for its hosts.

/// What goes wrong with one host is an outcome, and never one of these.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request cannot be met as it stands.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    ClusterUnreadable(String),
    #[error("the run was interrupted before any change")]
    Interrupted,
    /// A file, a download or a single API call failed.
    #[error(transparent)]
    Other(#[from] anyhow::Error),
}
