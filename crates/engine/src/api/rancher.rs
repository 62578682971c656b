//! The log of Rancher's server.

use joinctl_core::platforms::rancher;
use kube::api::LogParams;

use super::{ApiClient, ApiError};

const MAX_LINES: i64 = 20_000;
const MAX_REFUSALS: usize = 500;

impl ApiClient {
    pub(crate) async fn rancher_log(&self, since_seconds: Option<i64>) -> Result<String, ApiError> {
        let window = LogParams { since_seconds, tail_lines: Some(MAX_LINES), ..LogParams::default() };
        self.logs("cattle-system", "app=rancher", window).await
    }

    /// An agent that is turned away tries again within seconds.
    pub(crate) async fn rancher_refusals(&self) -> Result<String, ApiError> {
        let log = self.rancher_log(Some(120)).await?;
        let refusals: Vec<&str> = log.lines().rev().filter(|line| rancher::is_refusal(line)).take(MAX_REFUSALS).collect();
        Ok(refusals.into_iter().rev().map(|line| format!("{line}\n")).collect())
    }
}
