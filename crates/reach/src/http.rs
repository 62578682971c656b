//! HTTP from this machine, with its own proxy settings and trust store. It never dials an address that is off limits.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use joinctl_model::address::is_off_limits;
use joinctl_model::formats::urls::host_of;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::header::{ACCEPT, WWW_AUTHENTICATE};
use reqwest::{Client, ClientBuilder, Response, StatusCode, Url, redirect};

const MANIFESTS: &str = "application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";
const MAX_REDIRECTS: usize = 10;
const TAIL_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum HttpError {
    #[error(transparent)]
    Url(#[from] url::ParseError),
    #[error("joinctl does not dial that address")]
    OffLimits,
    #[error(transparent)]
    Request(#[from] reqwest::Error),
    #[error("HTTP {0}")]
    Status(StatusCode),
    #[error("the registry gave no token")]
    NoToken,
    #[error("it is larger than {} MiB", .0 >> 20)]
    TooLarge(usize),
    #[error("the download took over a minute")]
    Timeout,
}

fn literal_address(url: &Url) -> Option<IpAddr> {
    host_of(url)?.parse().ok()
}

pub fn is_loopback(url: &Url) -> bool {
    let is_own = |address: IpAddr| address.to_canonical().is_loopback() || address.is_unspecified();
    let is_localhost = |name: &str| name.rsplit('.').next() == Some("localhost");
    literal_address(url).is_some_and(is_own) || url.host_str().is_some_and(is_localhost)
}

struct FilteringResolver;

impl Resolve for FilteringResolver {
    fn resolve(&self, name: Name) -> Resolving {
        Box::pin(async move {
            let found: Vec<_> =
                tokio::net::lookup_host((name.as_str(), 0)).await?.filter(|to| !is_off_limits(to.ip())).collect();
            Ok(Box::new(found.into_iter()) as Addrs)
        })
    }
}

fn check_redirect(attempt: redirect::Attempt) -> redirect::Action {
    let next = attempt.url();
    let previous = attempt.previous();
    let leaves_tls = next.scheme() != "https" && previous.iter().any(|url| url.scheme() == "https");
    let enters_loopback = is_loopback(next) && !previous.iter().all(is_loopback);
    let is_refused = leaves_tls || enters_loopback || literal_address(next).is_some_and(is_off_limits);
    if is_refused || previous.len() > MAX_REDIRECTS {
        attempt.error("it redirects to an address that joinctl does not follow")
    } else {
        attempt.follow()
    }
}

pub fn client() -> Result<Client, HttpError> {
    Ok(builder().build()?)
}

pub fn builder() -> ClientBuilder {
    // It fails only when one is installed already.
    #[allow(deprecated, reason = "ring is the provider that needs no CMake, and the Kubernetes client uses it too")]
    drop(rustls::crypto::ring::default_provider().install_default());
    Client::builder()
        .user_agent(concat!("joinctl/", env!("CARGO_PKG_VERSION")))
        .dns_resolver(Arc::new(FilteringResolver))
        .redirect(redirect::Policy::custom(check_redirect))
        .connect_timeout(Duration::from_secs(10))
        .read_timeout(Duration::from_secs(60))
}

pub fn checked(url: &str) -> Result<Url, HttpError> {
    let url = Url::parse(url)?;
    if literal_address(&url).is_some_and(is_off_limits) { Err(HttpError::OffLimits) } else { Ok(url) }
}

/// A registry that wants a token even of anonymous callers is asked for one.
pub async fn get(client: &Client, url: &str) -> Result<Response, HttpError> {
    let url = checked(url)?;
    let accepted = if url.path().contains("/manifests/") { MANIFESTS } else { "*/*" };
    let request = || client.get(url.clone()).header(ACCEPT, accepted);
    let response = request().send().await?;
    let challenge = response.headers().get(WWW_AUTHENTICATE).and_then(|value| token_url(value.to_str().ok()?));
    let Some(realm) = challenge
        .filter(|realm| response.status() == StatusCode::UNAUTHORIZED && (is_loopback(&url) || !is_loopback(realm)))
    else {
        return Ok(response);
    };
    let granted = read_body(client.get(checked(realm.as_str())?).send().await?, 1 << 20).await?;
    let granted: serde_json::Value = serde_json::from_slice(&granted).map_err(|_| HttpError::NoToken)?;
    let token = granted["token"].as_str().or(granted["access_token"].as_str()).ok_or(HttpError::NoToken)?;
    Ok(request().bearer_auth(token).send().await?)
}

/// At least the last `limit` bytes at a signed URL, which no error repeats. Azure pads a log with zeros, which are dropped.
pub async fn tail(url: &str, limit: usize) -> Result<String, HttpError> {
    let download = async {
        let mut response = client()?.get(checked(url)?).send().await.map_err(reqwest::Error::without_url)?;
        if !response.status().is_success() {
            return Err(HttpError::Status(response.status()));
        }
        let mut kept = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(reqwest::Error::without_url)? {
            kept.extend(chunk.iter().filter(|byte| **byte != 0));
            if kept.len() > limit.saturating_mul(2) {
                kept.drain(..kept.len() - limit);
            }
        }
        Ok(String::from_utf8_lossy(&kept).into_owned())
    };
    tokio::time::timeout(TAIL_TIMEOUT, download).await.map_err(|_| HttpError::Timeout)?
}

fn token_url(challenge: &str) -> Option<Url> {
    let (scheme, fields) = challenge.split_once(' ')?;
    let field = |name: &str| fields.split(&format!("{name}=\"")).nth(1)?.split('"').next();
    let query = ["service", "scope"].into_iter().filter_map(|name| Some((name, field(name)?)));
    Url::parse_with_params(field("realm").filter(|_| scheme.eq_ignore_ascii_case("bearer"))?, query).ok()
}

pub async fn read_body(response: Response, limit: usize) -> Result<Vec<u8>, HttpError> {
    let mut response = response.error_for_status()?;
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        bytes.extend(chunk);
        if bytes.len() > limit {
            return Err(HttpError::TooLarge(limit));
        }
    }
    Ok(bytes)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_names_where_to_get_a_token() {
        let challenge =
            r#"Bearer realm="https://auth.example/token",service="r.example",scope="repository:a/b:pull,push""#;
        assert_eq!(
            token_url(challenge).unwrap().as_str(),
            "https://auth.example/token?service=r.example&scope=repository%3Aa%2Fb%3Apull%2Cpush"
        );
        assert_eq!(token_url(r#"Basic realm="https://r.example""#), None);
    }

    #[test]
    fn link_local_addresses_are_refused_however_they_are_spelled() {
        assert!(
            ["http://169.254.7.7/", "http://0xa9fe0707/", "http://[::ffff:169.254.7.7]/", "http://[fe80::1]/"]
                .iter()
                .all(|url| checked(url).is_err())
        );
        assert!(checked("http://192.0.2.1/").is_ok());
    }
}
