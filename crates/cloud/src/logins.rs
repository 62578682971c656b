//! Keeps a login until the cloud stops accepting it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Mutex;

use crate::error::{CloudError, ErrorKind};

/// A wrong password that is tried again and again locks its account.
const AFTER_REFUSAL: Duration = Duration::from_secs(60);
const AFTER_OUTAGE: Duration = Duration::from_secs(2);

type Attempt<T> = (Instant, Result<Arc<T>, CloudError>);

pub struct KeptLogin<T>(Mutex<Option<Attempt<T>>>);

impl<T> Default for KeptLogin<T> {
    fn default() -> Self {
        Self(Mutex::new(None))
    }
}

impl<T> KeptLogin<T> {
    /// `expired` is a login that the cloud has just turned away. Callers at the same time share one new login.
    pub async fn get(
        &self,
        expired: Option<&Arc<T>>,
        log_in: impl Future<Output = Result<T, CloudError>>,
    ) -> Result<Arc<T>, CloudError> {
        let mut kept = self.0.lock().await;
        let pause = |error: &CloudError| if error.kind == ErrorKind::Login { AFTER_REFUSAL } else { AFTER_OUTAGE };
        match &*kept {
            Some((_, Ok(login))) if expired.is_none_or(|expired| !Arc::ptr_eq(expired, login)) => Ok(login.clone()),
            Some((at, Err(error))) if at.elapsed() < pause(error) => Err(error.clone()),
            _ => {
                let login = log_in.await.map(Arc::new);
                *kept = Some((Instant::now(), login.clone()));
                login
            }
        }
    }
}
