//! The API server: connecting to it, reading facts from it, and changing it.

mod apply;
mod ask;
mod connect;
pub mod convert;
pub mod kinds;
mod nodes;
mod outage;
mod pods;
mod read;
mod records;
pub mod rights;
mod through;
pub mod token;
pub mod watch;

use std::time::Duration;

use http::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Semaphore;

pub use self::connect::Args;
pub use self::read::Wanted;
pub use self::through::Via;

const SILENCE: &str = "no answer";
const REQUEST_TIME: Duration = Duration::from_secs(20);
const RETRY_MILLISECONDS: [u64; 4] = [250, 750, 1000, 2000];
/// The client speaks HTTP/1, so each request at a time is a connection.
const MOST_REQUESTS: usize = 24;

#[derive(Debug, Clone, thiserror::Error)]
#[error("{message}")]
pub struct ApiError {
    /// The HTTP status; `None` when no answer came.
    pub code: Option<u16>,
    pub message: String,
}

impl ApiError {
    pub fn is_silence(&self) -> bool {
        self.code.is_none() && self.message.starts_with(SILENCE)
    }

    /// The server did not answer, is starting, or is overloaded. It did not refuse.
    pub fn may_pass(&self) -> bool {
        self.code.is_none_or(|code| code == 429 || code >= 500)
    }
}

impl From<kube::Error> for ApiError {
    fn from(error: kube::Error) -> Self {
        match error {
            kube::Error::Api(status) => Self { code: Some(status.code), message: status.message },
            other => Self { code: None, message: anyhow::Error::new(other).root_cause().to_string() },
        }
    }
}

pub trait OrAbsent<T> {
    /// A 404 becomes `None`.
    fn or_absent(self) -> Result<Option<T>, ApiError>;
}

impl<T> OrAbsent<T> for Result<T, ApiError> {
    fn or_absent(self) -> Result<Option<T>, ApiError> {
        self.map(Some).or_else(|error| if error.code == Some(404) { Ok(None) } else { Err(error) })
    }
}

pub struct Api {
    client: kube::Client,
    requests: Semaphore,
    context: String,
    server: String,
    server_ca: Option<String>,
    node_watch: watch::NodeWatch,
    kinds: kinds::Kinds,
    outages: outage::Outages,
}

impl Api {
    async fn bounded<T>(&self, limit: Duration, call: impl Future<Output = kube::Result<T>>) -> Result<T, ApiError> {
        let _turn = self.requests.acquire().await;
        let silence = || ApiError { code: None, message: format!("{SILENCE} in {:.1} s", limit.as_secs_f32()) };
        let answer = tokio::time::timeout(limit, call).await.map_err(|_| silence())?;
        if answer.as_ref().is_err_and(outage::is_connection_failure) {
            self.outages.note();
        }
        Ok(answer?)
    }

    async fn call(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        limit: Duration,
    ) -> Result<String, ApiError> {
        let is_forbidden =
            |answer: &Result<String, ApiError>| answer.as_ref().is_err_and(|error| error.code == Some(403));
        self.past_startup(|| self.call_once(method.clone(), path, body, limit), is_forbidden).await
    }

    async fn call_once(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        limit: Duration,
    ) -> Result<String, ApiError> {
        let content = match method {
            Method::PATCH if path.contains("fieldManager=") => "application/apply-patch+yaml",
            Method::PATCH => "application/strategic-merge-patch+json",
            _ => "application/json",
        };
        let body = body.map(|body| body.to_string().into_bytes()).unwrap_or_default();
        let request = http::Request::builder().method(method).uri(path).header("content-type", content).body(body);
        let request = request.map_err(|error| ApiError { code: None, message: error.to_string() })?;
        self.bounded(limit, self.client.request_text(request)).await
    }

    pub async fn text(&self, path: &str, limit: Duration) -> Result<String, ApiError> {
        self.call(Method::GET, path, None, limit).await
    }

    /// A server that is busy, or is still filling its cache of a kind, asks to be tried again.
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, ApiError> {
        for pause in RETRY_MILLISECONDS {
            match self.text(path, REQUEST_TIME).await {
                Err(error) if error.code == Some(429) => tokio::time::sleep(Duration::from_millis(pause)).await,
                answer => return parse(&answer?),
            }
        }
        parse(&self.text(path, REQUEST_TIME).await?)
    }

    /// `path` may have a query.
    pub async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>, ApiError> {
        #[derive(serde::Deserialize)]
        struct List<T> {
            items: Option<Vec<T>>,
        }
        Ok(self.get::<List<T>>(path).await?.items.unwrap_or_default())
    }

    pub async fn send(&self, method: Method, path: &str, body: &Value) -> Result<Value, ApiError> {
        parse(&self.call(method, path, Some(body), REQUEST_TIME).await?)
    }

    /// At once, and without complaint if it is gone already.
    pub async fn delete(&self, path: &str) -> Result<(), ApiError> {
        self.send(Method::DELETE, path, &serde_json::json!({"gracePeriodSeconds": 0})).await.or_absent().map(drop)
    }

    /// Deletes the object that was looked at, and never a later one of its name. With no `grace_seconds`, a pod gets its own.
    pub async fn delete_with_uid(&self, path: &str, uid: &str, grace_seconds: Option<u32>) -> Result<(), ApiError> {
        let options = serde_json::json!({"preconditions": {"uid": uid}, "gracePeriodSeconds": grace_seconds});
        match self.send(Method::DELETE, path, &options).await {
            Err(error) if !matches!(error.code, Some(404 | 409)) => Err(error),
            _ => Ok(()),
        }
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, ApiError> {
    serde_json::from_str(text).map_err(|error| ApiError {
        code: None,
        message: format!("the answer is not a Kubernetes object ({:?})", error.classify()),
    })
}

/// Text that stays one part of a path or a query.
pub fn escape(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

pub fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{}", escape(name))
}

pub fn pod_path(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{}/pods/{}", escape(namespace), escape(name))
}

pub const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
