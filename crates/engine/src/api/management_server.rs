//! The log of a platform's server, in the cluster that it runs in.

use joinctl_core::platforms;
use k8s_openapi::api::apps::v1::Deployment;
use kube::api::LogParams;

use super::{ApiClient, ApiError};

const MAX_LINES: i64 = 20_000;
const MAX_REFUSALS: usize = 500;

impl ApiClient {
    /// `None` when that cannot be told.
    pub(super) async fn runs_management_server(&self) -> Option<bool> {
        let server = platforms::management_server()?;
        let deployment = self.namespaced::<Deployment>(server.namespace).get_opt(server.deployment).await.ok()?;
        Some(deployment.is_some())
    }

    pub(crate) async fn management_server_log(&self, since_seconds: Option<i64>) -> Result<String, ApiError> {
        let Some(server) = platforms::management_server() else { return Ok(String::new()) };
        let window = LogParams { since_seconds, tail_lines: Some(MAX_LINES), ..LogParams::default() };
        self.logs(server.namespace, server.selector, window).await
    }

    /// The recent lines in which it turns an agent away. Such an agent tries again within seconds.
    pub(crate) async fn management_server_refusals(&self) -> Result<String, ApiError> {
        let Some(server) = platforms::management_server() else { return Ok(String::new()) };
        let log = self.management_server_log(Some(120)).await?;
        let refusals: Vec<&str> =
            log.lines().rev().filter(|line| (server.is_refusal)(line)).take(MAX_REFUSALS).collect();
        Ok(refusals.into_iter().rev().map(|line| format!("{line}\n")).collect())
    }
}
