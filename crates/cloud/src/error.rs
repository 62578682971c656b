//! Why a call to a cloud failed.

const MAX_MESSAGE_CHARS: usize = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// The login that was used sees no such object. It may be in another project, account or region.
    NotFound,
    /// The object is in a state that does not allow the call.
    Conflict,
    /// There is no login, or the cloud does not accept it.
    Login,
    Forbidden,
    Quota,
    Throttled,
    /// No answer came, or the cloud failed. The call may have had its effect all the same.
    Unavailable,
    Unsupported,
    /// The VM was set up without the feature.
    NotEnabled,
    /// This field of a template names nothing, or several things.
    BadField(&'static str),
    Other,
}

impl ErrorKind {
    /// The same call may work later, with no change to it.
    pub fn is_transient(self) -> bool {
        matches!(self, Self::Login | Self::Throttled | Self::Unavailable)
    }

    /// For a reply whose body says no more. A bare 404 may as well come from a wrong endpoint.
    pub(crate) fn of_status(status: u16) -> Self {
        match status {
            401 => Self::Login,
            403 => Self::Forbidden,
            409 => Self::Conflict,
            429 => Self::Throttled,
            408 | 500.. => Self::Unavailable,
            _ => Self::Other,
        }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct CloudError {
    pub kind: ErrorKind,
    pub message: String,
}

impl CloudError {
    pub fn new(kind: ErrorKind, message: impl AsRef<str>) -> Self {
        let words: Vec<&str> = message.as_ref().split_whitespace().collect();
        Self { kind, message: joinctl_model::redact::text(&words.join(" ")).chars().take(MAX_MESSAGE_CHARS).collect() }
    }
}

impl From<String> for CloudError {
    fn from(message: String) -> Self {
        Self { kind: ErrorKind::Other, message }
    }
}

impl From<CloudError> for String {
    fn from(error: CloudError) -> Self {
        error.message
    }
}

pub(crate) trait OrAbsent<T> {
    fn or_absent(self) -> Result<Option<T>, CloudError>;
}

impl<T> OrAbsent<T> for Result<T, CloudError> {
    fn or_absent(self) -> Result<Option<T>, CloudError> {
        match self {
            Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
            other => other.map(Some),
        }
    }
}
