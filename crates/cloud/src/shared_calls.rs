//! Shares a call among those who make it at the same time, and keeps a good answer for a short while.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::error::CloudError;

/// For what the VMs of a fleet share, such as networks and groups.
const SHARED_FOR: Duration = Duration::from_secs(10);

type Call = Arc<OnceCell<(Instant, Result<Value, CloudError>)>>;

pub struct SharedCalls {
    lifetime: Duration,
    calls: Mutex<HashMap<String, Call>>,
}

impl Default for SharedCalls {
    fn default() -> Self {
        Self::new(SHARED_FOR)
    }
}

impl SharedCalls {
    fn new(lifetime: Duration) -> Self {
        Self { lifetime, calls: Mutex::default() }
    }

    /// An error goes only to those who were already waiting for it.
    pub async fn get(
        &self,
        key: &str,
        call: impl Future<Output = Result<Value, CloudError>>,
    ) -> Result<Value, CloudError> {
        let shared = {
            let mut calls = self.calls.lock();
            calls
                .retain(|_, call| call.get().is_none_or(|(at, answer)| answer.is_ok() && at.elapsed() < self.lifetime));
            calls.entry(key.to_owned()).or_default().clone()
        };
        let timed = || async {
            let answer = call.await;
            (Instant::now(), answer)
        };
        shared.get_or_init(timed).await.1.clone()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn ask(calls: &SharedCalls, answer: Result<&str, &str>) -> Result<Value, CloudError> {
        let call = async {
            tokio::task::yield_now().await;
            answer.map(Value::from).map_err(|error| error.to_owned().into())
        };
        calls.get("show", call).await
    }

    #[tokio::test]
    async fn an_error_is_never_kept_and_an_answer_only_for_its_lifetime() {
        let calls = SharedCalls::new(Duration::MAX);
        assert!(ask(&calls, Err("throttled")).await.is_err());
        assert_eq!(ask(&calls, Ok("first")).await.unwrap(), "first");
        assert_eq!(ask(&calls, Ok("second")).await.unwrap(), "first");

        let calls = SharedCalls::new(Duration::ZERO);
        let (first, second) = futures::join!(ask(&calls, Ok("first")), ask(&calls, Ok("second")));
        assert_eq!(first.unwrap(), second.unwrap());
        assert_eq!(ask(&calls, Ok("third")).await.unwrap(), "third");
    }
}
