//! Why a call to the API server failed.

use std::time::Duration;

use joinctl_model::step::StepError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    /// The server answered with this HTTP status.
    #[error("{message}")]
    Status { code: u16, message: String },
    #[error("no answer in {:.1} s", .0.as_secs_f32())]
    Timeout(Duration),
    /// The connection failed, or what came back is not from an API server.
    #[error("{0}")]
    Transport(String),
    /// The request was never sent.
    #[error("{0}")]
    Invalid(String),
}

impl ApiError {
    pub fn code(&self) -> Option<u16> {
        match self {
            Self::Status { code, .. } => Some(*code),
            Self::Timeout(_) | Self::Transport(_) | Self::Invalid(_) => None,
        }
    }

    pub fn is_timeout(&self) -> bool {
        matches!(self, Self::Timeout(_))
    }

    pub fn is_forbidden(&self) -> bool {
        self.code() == Some(403)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    /// The server did not answer, is starting, or is overloaded. It did not refuse.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Status { code, .. } => *code == 429 || *code >= 500,
            Self::Timeout(_) | Self::Transport(_) => true,
            Self::Invalid(_) => false,
        }
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self::Status { code: status.code, message: status.message },
            kube::Error::Discovery(error) => Self::Status { code: 404, message: error.to_string() },
            kube::Error::SerdeError(error) => error.into(),
            kube::Error::BuildRequest(error) => Self::Invalid(error.to_string()),
            other => Self::Transport(anyhow::Error::new(other).root_cause().to_string()),
        }
    }
}

impl From<serde_json::Error> for ApiError {
    /// The parser's own message would quote the answer, which may be a Secret.
    fn from(error: serde_json::Error) -> Self {
        Self::Transport(format!("the answer is not a Kubernetes object ({:?})", error.classify()))
    }
}

/// As the reason why a fact is unknown.
impl From<ApiError> for String {
    fn from(error: ApiError) -> Self {
        error.to_string()
    }
}

impl From<ApiError> for StepError {
    fn from(error: ApiError) -> Self {
        if error.is_transient() {
            Self::ApiUnavailable(error.to_string())
        } else {
            Self::Failed(format!("the API server: {error}"))
        }
    }
}

pub trait OrAbsent<T> {
    /// A 404 becomes `None`.
    fn or_absent(self) -> Result<Option<T>, ApiError>;
}

impl<T> OrAbsent<T> for Result<T, ApiError> {
    fn or_absent(self) -> Result<Option<T>, ApiError> {
        match self {
            Ok(value) => Ok(Some(value)),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }
}
