//! Calls to Resource Manager.

use std::collections::HashMap;
use std::process::Child;
use std::sync::Arc;

use joinctl_model::facts::Fact;
use joinctl_model::facts::cloud::azure_part;
use parking_lot::Mutex;
use reqwest::Method;
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::sync::OnceCell;

use super::login::{Login, ServicePrincipal};
use super::{NETWORK, SCALE_SET_NETWORK, az};
use crate::cli::Cli;
use crate::error::{CloudError, ErrorKind};
use crate::json::{items, text};
use crate::logins::KeptLogin;
use crate::shared_calls::SharedCalls;
use crate::transport::{MAX_PAGES, Reply, too_many_pages, with_json};

pub struct Azure {
    principal: Option<ServicePrincipal>,
    /// By subscription.
    logins: Mutex<HashMap<String, Arc<KeptLogin<Login>>>>,
    shared: SharedCalls,
    az: OnceCell<(Cli, Option<Child>)>,
}

impl Azure {
    pub(crate) fn new(principal: Option<ServicePrincipal>) -> Self {
        let principal = principal.or_else(ServicePrincipal::from_environment);
        Self { principal, logins: Mutex::default(), shared: SharedCalls::default(), az: OnceCell::new() }
    }

    /// Logged in as the calls to Resource Manager are.
    pub(super) async fn az(&self) -> Result<&Cli, CloudError> {
        let log_in = || async {
            let Some(principal) = &self.principal else { return Ok::<_, CloudError>((az::command(), None)) };
            let (cli, cleaner) = az::with_private_folder().map_err(|error| format!("az has no folder: {error}"))?;
            principal.log_in(&cli).await?;
            Ok((cli, Some(cleaner)))
        };
        Ok(&self.az.get_or_try_init(log_in).await?.0)
    }

    /// `path` has no host, so that the token goes only to the Resource Manager of the user's cloud.
    pub(super) async fn call(&self, method: Method, path: &str, body: Option<&Value>) -> Result<Value, CloudError> {
        if !path.to_lowercase().starts_with("/subscriptions/") {
            return Err(format!("{path:?} is not a resource ID").into());
        }
        let subscription = azure_part(path, "subscriptions").to_lowercase();
        let kept = self.logins.lock().entry(subscription.clone()).or_default().clone();
        let log_in = || Box::pin(Login::new(self.principal.as_ref(), &subscription));
        let login = kept.get(None, log_in()).await?;
        match send(&login, method.clone(), path, body).await {
            Err(error) if error.kind == ErrorKind::Login => {
                send(&*kept.get(Some(&login), log_in()).await?, method, path, body).await
            }
            other => other,
        }
    }

    pub(super) async fn get(&self, path: &str) -> Result<Value, CloudError> {
        Box::pin(self.call(Method::GET, path, None)).await
    }

    /// For what many VMs share. The answer may be a few seconds old.
    pub(super) async fn network(&self, id: &str) -> Fact<Value> {
        let version = if id.to_lowercase().contains("/virtualmachinescalesets/") { SCALE_SET_NETWORK } else { NETWORK };
        let path = format!("{id}?{version}");
        Ok(self.shared.get(&path, self.get(&path)).await?)
    }

    pub(super) async fn list(&self, path: &str) -> Result<Vec<Value>, CloudError> {
        let mut found = Vec::new();
        let mut next = path.to_owned();
        for _ in 0..MAX_PAGES {
            let page = self.get(&next).await?;
            found.extend_from_slice(items(&page["value"]));
            let Ok(link) = url::Url::parse(text(&page["nextLink"])) else { return Ok(found) };
            link[url::Position::BeforePath..].clone_into(&mut next);
        }
        Err(too_many_pages())
    }
}

async fn send(login: &Login, method: Method, path: &str, body: Option<&Value>) -> Result<Value, CloudError> {
    let mut request = login.transport.request(method.clone(), &format!("{}{path}", login.resource_manager))?;
    if method == Method::PUT && path.contains("/virtualMachines/") {
        // A PUT would otherwise change a VM that has taken the name.
        request = request.header("If-None-Match", "*");
    } else if method == Method::POST && body.is_none() {
        request = request.header("Content-Length", "0");
    }
    let request = with_json(request.bearer_auth(login.token.expose_secret()), body);
    Ok(login.transport.send(request, method == Method::GET, error_of).await?.json())
}

fn error_of(reply: &Reply) -> CloudError {
    let body = reply.json();
    let (code, message) = (text(&body["error"]["code"]), text(&body["error"]["message"]));
    let kind = match (reply.status, code) {
        (404, "ResourceNotFound" | "ResourceGroupNotFound" | "ParentResourceNotFound" | "NotFound") => {
            ErrorKind::NotFound
        }
        (429, _) => ErrorKind::Throttled,
        (_, "QuotaExceeded" | "PublicIPCountLimitReached") => ErrorKind::Quota,
        // Compute gives a quota no code of its own.
        (_, "OperationNotAllowed") if message.contains("quota") => ErrorKind::Quota,
        (412, _) | (_, "RetryableError" | "AnotherOperationInProgress" | "NicReservedForAnotherVm") => {
            ErrorKind::Conflict
        }
        (409, _) => ErrorKind::Other,
        (status, _) => ErrorKind::of_status(status),
    };
    CloudError::new(kind, if code.is_empty() { format!("HTTP {}", reply.status) } else { format!("{code}: {message}") })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_classified_by_its_code() {
        for (status, code, message, kind) in [
            (404, "ResourceNotFound", "It was not found.", ErrorKind::NotFound),
            (404, "SubscriptionNotFound", "It was not found.", ErrorKind::Other),
            (403, "AuthorizationFailed", "No read over vm-ResourceNotFound.", ErrorKind::Forbidden),
            (429, "OperationNotAllowed", "Over the quota of calls.", ErrorKind::Throttled),
            (
                409,
                "OperationNotAllowed",
                "It results in exceeding approved Total Regional Cores quota.",
                ErrorKind::Quota,
            ),
            (409, "SkuNotAvailable", "Try another size.", ErrorKind::Other),
            (401, "ExpiredAuthenticationToken", "It has expired.", ErrorKind::Login),
        ] {
            let body = serde_json::json!({"error": {"code": code, "message": message}}).to_string();
            assert_eq!(error_of(&Reply { status, headers: Default::default(), body }).kind, kind, "{code}");
        }
    }
}
