//! Signed calls to one region.

use std::sync::Arc;
use std::time::SystemTime;

use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4;
use reqwest::Method;
use serde_json::Value;

use super::login::Login;
use super::{Place, xml};
use crate::error::{CloudError, ErrorKind};
use crate::json::{items, text};
use crate::logins::KeptLogin;
use crate::shared_calls::SharedCalls;
use crate::transport::{MAX_PAGES, Reply, escaped, root_cause, too_many_pages};

const FORM: &str = "application/x-www-form-urlencoded; charset=utf-8";

/// A request's parameters.
#[derive(Clone, Debug)]
pub struct Query(Vec<(String, String)>);

impl Query {
    pub fn new(action: &str) -> Self {
        Self(vec![("Action".to_owned(), action.to_owned())])
    }

    pub fn with(mut self, name: &str, value: impl ToString) -> Self {
        self.0.push((name.to_owned(), value.to_string()));
        self
    }

    pub fn with_optional(self, name: &str, value: Option<impl ToString>) -> Self {
        value.into_iter().fold(self, |query, value| query.with(name, value))
    }

    pub fn filter(self, name: &str, values: &[&str]) -> Self {
        let number = 1 + self.0.iter().filter(|(key, _)| key.starts_with("Filter.") && key.ends_with(".Name")).count();
        let query = self.with(&format!("Filter.{number}.Name"), name);
        values
            .iter()
            .zip(1..)
            .fold(query, |query, (value, at)| query.with(&format!("Filter.{number}.Value.{at}"), value))
    }

    fn action(&self) -> &str {
        self.0.first().map_or("", |(_, action)| action)
    }

    fn encoded(&self) -> String {
        self.0.iter().map(|(name, value)| format!("{name}={}", escaped(value))).collect::<Vec<_>>().join("&")
    }
}

pub struct Ec2 {
    place: Place,
    login: KeptLogin<Login>,
    account: tokio::sync::Mutex<Option<(Arc<Login>, String)>>,
    shared: SharedCalls,
}

impl Ec2 {
    pub fn new(place: Place) -> Self {
        Self { place, login: KeptLogin::default(), account: Default::default(), shared: SharedCalls::default() }
    }

    pub async fn login(&self) -> Result<Arc<Login>, CloudError> {
        let login = self.login.get(None, Box::pin(Login::new(&self.place))).await?;
        if login.is_expiring() { self.log_in_again(&login).await } else { Ok(login) }
    }

    async fn log_in_again(&self, expired: &Arc<Login>) -> Result<Arc<Login>, CloudError> {
        self.login.get(Some(expired), Box::pin(Login::new(&self.place))).await
    }

    /// The account's number and the region.
    pub async fn account(&self) -> Result<String, CloudError> {
        let login = self.login().await?;
        let mut known = self.account.lock().await;
        if let Some((_, account)) = known.as_ref().filter(|(of, _)| Arc::ptr_eq(of, &login)) {
            return Ok(account.clone());
        }
        let identity = self.call_service("sts", &Query::new("GetCallerIdentity").with("Version", "2011-06-15")).await?;
        let number =
            identity["GetCallerIdentityResult"]["Account"].as_str().ok_or("STS names no account".to_owned())?;
        let account = format!("{number} in {}", login.region);
        *known = Some((login, account.clone()));
        Ok(account)
    }

    async fn call_service(&self, service: &str, query: &Query) -> Result<Value, CloudError> {
        let login = self.login().await?;
        match send(&login, service, query).await {
            Err(error) if error.kind == ErrorKind::Login => {
                send(&*self.log_in_again(&login).await?, service, query).await
            }
            other => other,
        }
    }

    pub async fn call(&self, query: Query) -> Result<Value, CloudError> {
        Box::pin(self.call_service("ec2", &query.with("Version", "2016-11-15"))).await
    }

    /// Every page of the list in the element `set`.
    pub async fn list(&self, query: Query, set: &str) -> Result<Vec<Value>, CloudError> {
        let mut found = Vec::new();
        let mut next = None;
        for _ in 0..MAX_PAGES {
            let page = self.call(query.clone().with_optional("NextToken", next)).await?;
            found.extend_from_slice(items(&page[set]));
            next = page["nextToken"].as_str().map(str::to_owned);
            if next.is_none() {
                return Ok(found);
            }
        }
        Err(too_many_pages())
    }

    /// For what many instances share. The answer may be a few seconds old.
    pub async fn shared(&self, query: Query, set: &str) -> Result<Vec<Value>, CloudError> {
        let key = query.encoded();
        Ok(items(&self.shared.get(&key, async { Ok(self.list(query, set).await?.into()) }).await?).to_vec())
    }

    pub async fn instances(&self, query: Query) -> Result<Vec<Value>, CloudError> {
        let reservations = self.list(query, "reservationSet").await?;
        Ok(reservations.iter().flat_map(|reservation| items(&reservation["instancesSet"])).cloned().collect())
    }

    pub async fn instance(&self, id: &str) -> Result<Value, CloudError> {
        let found = self.instances(Query::new("DescribeInstances").with("InstanceId.1", id)).await?;
        found.into_iter().next().ok_or_else(|| CloudError::new(ErrorKind::NotFound, "EC2 lists no such instance"))
    }
}

async fn send(login: &Login, service: &str, query: &Query) -> Result<Value, CloudError> {
    tracing::debug!("{service}:{}", query.action());
    let (url, body) = (login.endpoint(service), query.encoded());
    let identity = login.credentials.clone().into();
    let parameters = v4::SigningParams::builder().identity(&identity).region(&login.region).name(service);
    let parameters =
        parameters.time(SystemTime::now()).settings(SigningSettings::default()).build().map_err(root_cause)?;
    let unsigned =
        SignableRequest::new("POST", &url, [("content-type", FORM)].into_iter(), SignableBody::Bytes(body.as_bytes()));
    let signed = unsigned.and_then(|request| sign(request, &parameters.into())).map_err(root_cause)?;
    let request = login.transport.request(Method::POST, &url)?.header("content-type", FORM).body(body.clone());
    let request = signed.output().headers().fold(request, |request, (name, value)| request.header(name, value));
    let is_read = query.action().starts_with("Describe") || query.action().starts_with("Get");
    let reply = xml::parse(&login.transport.send(request, is_read, error_of).await?.body);
    if reply.is_null() { Err(CloudError::new(ErrorKind::Unavailable, "the answer is not EC2's")) } else { Ok(reply) }
}

fn error_of(reply: &Reply) -> CloudError {
    let body = xml::parse(&reply.body);
    let error = if body["Error"].is_object() { &body["Error"] } else { &body["Errors"]["Error"] };
    let code = text(&error["Code"]);
    let kind = match code {
        "" => return CloudError::new(ErrorKind::of_status(reply.status), format!("HTTP {}", reply.status)),
        "RequestLimitExceeded" | "Throttling" => ErrorKind::Throttled,
        "AuthFailure" | "ExpiredToken" | "RequestExpired" | "InvalidClientTokenId" | "SignatureDoesNotMatch" => {
            ErrorKind::Login
        }
        "UnauthorizedOperation" | "AccessDenied" => ErrorKind::Forbidden,
        "UnsupportedOperation" => ErrorKind::Unsupported,
        // The request was sound, and had no effect.
        "DryRunOperation" | "IdempotentParameterMismatch" => ErrorKind::Conflict,
        _ if code.ends_with(".NotFound") => ErrorKind::NotFound,
        _ if code.ends_with("LimitExceeded") => ErrorKind::Quota,
        // EC2 gives a lack of capacity the status 500, though it is a plain refusal.
        _ if code.starts_with("Insufficient") || reply.status < 500 => ErrorKind::Other,
        _ => ErrorKind::Unavailable,
    };
    CloudError::new(kind, format!("{code}: {}", text(&error["Message"])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_is_classified_by_its_code_and_never_by_words_in_its_message() {
        for (status, code, kind) in [
            (400, "InvalidInstanceID.NotFound", ErrorKind::NotFound),
            (503, "RequestLimitExceeded", ErrorKind::Throttled),
            (400, "VcpuLimitExceeded", ErrorKind::Quota),
            (500, "InsufficientInstanceCapacity", ErrorKind::Other),
            (500, "InternalError", ErrorKind::Unavailable),
            (401, "AuthFailure", ErrorKind::Login),
        ] {
            let error = format!("<Error><Code>{code}</Code><Message>X.NotFound AuthFailure</Message></Error>");
            let body = format!("<Response><Errors>{error}</Errors></Response>");
            assert_eq!(error_of(&Reply { status, headers: Default::default(), body }).kind, kind, "{code}");
        }
    }
}
