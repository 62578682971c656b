//! What every operation is given.

use std::sync::Arc;

use joinctl_model::facts::Fact;
use tokio_util::sync::CancellationToken;

use crate::api::ApiClient;
use crate::confirm::{Change, Confirm};
use crate::error::Error;
use crate::progress::Progress;
use crate::transport::Transport;

#[derive(Clone)]
pub struct Context {
    pub transport: Transport,
    /// A diagnosis can do without, and `create` has none yet.
    pub api: Fact<Arc<ApiClient>>,
    pub progress: Arc<dyn Progress>,
    pub confirm: Arc<dyn Confirm>,
    /// Cancel this instead of dropping an operation that changes something, so that it can delete its token and unlock.
    pub cancel: CancellationToken,
}

impl Context {
    pub fn require_api(&self) -> Result<&Arc<ApiClient>, Error> {
        self.api.as_ref().map_err(|reason| Error::ClusterUnreadable(reason.clone()))
    }

    /// A cancellation counts as a no.
    pub(crate) async fn confirm(&self, change: Change<'_>) -> bool {
        self.cancel.run_until_cancelled(self.confirm.confirm(change)).await.unwrap_or(false)
    }

    /// For work that changes nothing, and so can be dropped at any point.
    pub(crate) async fn unless_cancelled<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        self.cancel.run_until_cancelled(work).await.ok_or(Error::Interrupted)
    }
}
