//! Shares a call among those who make it at the same time, and keeps a good answer for a short while.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use joinctl_model::facts::Fact;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

type Call = Arc<OnceCell<(Instant, Fact<String>)>>;

pub struct SharedCalls {
    lifetime: Duration,
    calls: Mutex<HashMap<Vec<String>, Call>>,
}

impl SharedCalls {
    pub fn new(lifetime: Duration) -> Self {
        Self { lifetime, calls: Mutex::default() }
    }

    /// An error goes only to those who were already waiting for it.
    pub async fn get(&self, words: &[&str], call: impl Future<Output = Fact<String>>) -> Fact<String> {
        let shared = {
            let mut calls = self.calls.lock();
            calls
                .retain(|_, call| call.get().is_none_or(|(at, answer)| answer.is_ok() && at.elapsed() < self.lifetime));
            calls.entry(words.iter().map(|word| (*word).to_owned()).collect()).or_default().clone()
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

    async fn ask(calls: &SharedCalls, answer: Result<&str, &str>) -> Fact<String> {
        let call = async {
            tokio::task::yield_now().await;
            answer.map(str::to_owned).map_err(str::to_owned)
        };
        calls.get(&["show"], call).await
    }

    #[tokio::test]
    async fn an_error_is_never_kept_and_an_answer_only_for_its_lifetime() {
        let calls = SharedCalls::new(Duration::MAX);
        assert!(ask(&calls, Err("throttled")).await.is_err());
        assert_eq!(ask(&calls, Ok("first")).await.unwrap(), "first");
        assert_eq!(ask(&calls, Ok("second")).await.unwrap(), "first");

        let calls = SharedCalls::new(Duration::ZERO);
        let (first, second) = futures::join!(ask(&calls, Ok("first")), ask(&calls, Ok("second")));
        assert_eq!(first, second);
        assert_eq!(ask(&calls, Ok("third")).await.unwrap(), "third");
    }
}
