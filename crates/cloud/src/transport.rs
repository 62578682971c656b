//! What every call to a cloud gets: a timeout, limits, and retries.

use std::time::Duration;

use joinctl_reach::http::{self, HttpError};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, redirect};
use serde_json::Value;
use tokio::sync::Semaphore;
use tokio::time::sleep;

use crate::error::{CloudError, ErrorKind};

const CALL_TIMEOUT: Duration = Duration::from_secs(45);
const MAX_REPLY_BYTES: usize = 32 << 20;
const MAX_CALLS: usize = 8;
const THROTTLED_SECONDS: [u64; 3] = [1, 3, 6];
const MAX_RETRY_AFTER_SECONDS: u64 = 30;
pub const MAX_PAGES: usize = 200;

pub struct Transport {
    client: Client,
    permits: Semaphore,
}

pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Reply {
    pub fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }

    /// `Null` for anything else.
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap_or_default()
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

impl Transport {
    /// It follows no redirect, since a token would go along.
    pub fn new(builder: ClientBuilder) -> Result<Self, CloudError> {
        let client = builder.redirect(redirect::Policy::none()).timeout(CALL_TIMEOUT).build();
        let client = client.map_err(|error| CloudError::new(ErrorKind::Login, root_cause(error)))?;
        Ok(Self { client, permits: Semaphore::new(MAX_CALLS) })
    }

    pub fn request(&self, method: Method, url: &str) -> Result<RequestBuilder, CloudError> {
        let url = http::checked(url).map_err(|error| format!("cannot use the address {url}: {error}"))?;
        Ok(self.client.request(method, url))
    }

    /// `error_of` reads a reply that is no success. A throttled call had no effect, so it is always repeated.
    /// One that failed in another way is repeated once, and only if it `is_read`.
    pub async fn send(
        &self,
        request: RequestBuilder,
        is_read: bool,
        error_of: fn(&Reply) -> CloudError,
    ) -> Result<Reply, CloudError> {
        let mut pauses = THROTTLED_SECONDS.into_iter();
        let mut may_repeat = is_read;
        loop {
            let copy = request
                .try_clone()
                .ok_or_else(|| "a name or a token has a character that HTTP does not allow".to_owned())?;
            let (error, asked) = match self.send_once(copy).await {
                Ok(reply) if reply.is_success() => return Ok(reply),
                Ok(reply) => (error_of(&reply), reply.header(RETRY_AFTER.as_str()).and_then(|text| text.parse().ok())),
                Err(error) => (error, None),
            };
            let pause: Option<u64> = match error.kind {
                ErrorKind::Throttled => pauses.next().map(|own| asked.unwrap_or(own).min(MAX_RETRY_AFTER_SECONDS)),
                ErrorKind::Unavailable => std::mem::take(&mut may_repeat).then_some(1),
                _ => None,
            };
            let Some(pause) = pause else { return Err(error) };
            sleep(Duration::from_secs(pause)).await;
        }
    }

    async fn send_once(&self, request: RequestBuilder) -> Result<Reply, CloudError> {
        let _permit = self.permits.acquire().await;
        let request = request.build().map_err(root_cause)?;
        tracing::debug!("{} {}", request.method(), request.url());
        let host = request.url().authority().rsplit('@').next().unwrap_or_default().to_owned();
        let exchange = async {
            let mut response = self.client.execute(request).await?;
            let mut bytes = Vec::new();
            while let Some(chunk) = response.chunk().await? {
                bytes.extend(chunk);
                if bytes.len() > MAX_REPLY_BYTES {
                    return Err(HttpError::TooLarge(MAX_REPLY_BYTES));
                }
            }
            let body = String::from_utf8_lossy(&bytes).into_owned();
            Ok(Reply { status: response.status().as_u16(), headers: response.headers().clone(), body })
        };
        exchange
            .await
            .map_err(|error| CloudError::new(ErrorKind::Unavailable, format!("{host}: {}", root_cause(error))))
    }
}

pub fn root_cause(error: impl std::error::Error + Send + Sync + 'static) -> String {
    anyhow::Error::new(error).root_cause().to_string()
}

pub fn with_json(request: RequestBuilder, body: Option<&Value>) -> RequestBuilder {
    let request = request.header("Accept", "application/json");
    match body {
        Some(body) => request.header("Content-Type", "application/json").body(body.to_string()),
        None => request,
    }
}

/// For one part of a path, or one value of a query.
pub fn escaped(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

pub fn too_many_pages() -> CloudError {
    format!("the list has more than {MAX_PAGES} pages").into()
}
