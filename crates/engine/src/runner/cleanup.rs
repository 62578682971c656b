//! The objects that must not outlive a run: its bootstrap token and its test pod.

use std::fmt;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, Shared};
use k8s_openapi::api::core::v1::Pod;
use tokio::time::timeout;

use super::Runner;
use crate::api::{ApiClient, ApiError, KUBE_SYSTEM, token};

pub const CLEANUP_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone, PartialEq)]
pub enum TempObject {
    Token { id: String },
    Pod { name: String },
}

impl fmt::Display for TempObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Token { id } => write!(f, "The Secret {KUBE_SYSTEM}/{}", token::secret_name(id)),
            Self::Pod { name } => write!(f, "The pod {KUBE_SYSTEM}/{name}"),
        }
    }
}

#[derive(Clone)]
pub struct Temporary {
    object: TempObject,
    /// The request is never abandoned half sent, or the deletion could overtake it.
    creation: Shared<BoxFuture<'static, Result<(), ApiError>>>,
}

impl Temporary {
    async fn delete(&self, api: &ApiClient) -> Result<(), ApiError> {
        // A refusal made nothing. A timeout may have.
        if let Err(ApiError::Status { code: ..500, .. }) = self.creation.clone().await {
            return Ok(());
        }
        match &self.object {
            TempObject::Token { id } => api.delete_token(id).await,
            TempObject::Pod { name } => api.namespaced::<Pod>(KUBE_SYSTEM).delete_now(name).await,
        }
    }
}

impl Runner<'_> {
    pub(super) async fn create_temporary(
        &self,
        object: TempObject,
        create: BoxFuture<'static, Result<(), ApiError>>,
    ) -> Result<(), ApiError> {
        let creation = create.shared();
        self.state.lock().temporaries.push(Temporary { object, creation: creation.clone() });
        creation.await
    }

    /// Returns a note for each object that could not be deleted.
    pub(super) async fn clean_up(&self) -> Vec<String> {
        let Ok(api) = self.api() else { return Vec::new() };
        let temporaries = self.state.lock().temporaries.clone();
        let mut notes = Vec::new();
        for temporary in temporaries {
            if let Ok(Ok(())) = timeout(CLEANUP_TIMEOUT, temporary.delete(api)).await {
                self.state.lock().temporaries.retain(|other| other.object != temporary.object);
            } else {
                let object = temporary.object;
                notes
                    .push(format!("{object} could not be deleted. It expires by itself, and the next run deletes it."));
            }
        }
        notes
    }
}
