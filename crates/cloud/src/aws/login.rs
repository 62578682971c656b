//! Credentials and a region, from where the `aws` command takes them. AWS's own crate knows those places.

use std::time::{Duration, SystemTime};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_smithy_runtime_api::client::http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn};
use aws_smithy_runtime_api::client::orchestrator::{HttpRequest, HttpResponse};
use aws_smithy_runtime_api::client::result::ConnectorError;
use aws_smithy_types::body::SdkBody;
use joinctl_reach::http as reach_http;
use reqwest::{Certificate, ClientBuilder};

use super::Place;
use crate::error::{CloudError, ErrorKind};
use crate::transport::{Transport, root_cause};

const LOGIN_TIMEOUT: Duration = Duration::from_secs(20);
const RENEW_BEFORE: Duration = Duration::from_secs(120);

pub struct Login {
    pub transport: Transport,
    pub credentials: Credentials,
    pub region: String,
    /// In place of AWS's own, for every service.
    endpoint: Option<String>,
}

fn refused(reason: impl AsRef<str>) -> CloudError {
    CloudError::new(ErrorKind::Login, reason)
}

impl Login {
    pub async fn new(place: &Place) -> Result<Self, CloudError> {
        let config = load(place).await?;
        let region = config.region().map(ToString::to_string);
        let region = region.filter(|name| name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'));
        let region = region.ok_or_else(|| refused("no AWS region is set, in AWS_REGION or in the profile"))?;
        let provider = config.credentials_provider().ok_or_else(|| refused("there are no AWS credentials"))?;
        let credentials = tokio::time::timeout(LOGIN_TIMEOUT, provider.provide_credentials()).await;
        let credentials = credentials.map_err(|_| refused("the AWS credentials did not come in time"))?;
        let credentials = credentials.map_err(|error| refused(format!("no AWS credentials: {}", root_cause(error))))?;
        let endpoint = config.endpoint_url().map(str::to_owned);
        Ok(Self { transport: Transport::new(builder()?)?, credentials, region, endpoint })
    }

    pub fn is_expiring(&self) -> bool {
        self.credentials.expiry().is_some_and(|expiry| expiry < SystemTime::now() + RENEW_BEFORE)
    }

    /// `service` is `ec2` or `sts`.
    pub fn endpoint(&self, service: &str) -> String {
        let own = std::env::var(format!("AWS_ENDPOINT_URL_{}", service.to_uppercase())).ok();
        let domain = if self.region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        own.or(self.endpoint.clone()).unwrap_or_else(|| format!("https://{service}.{}.{domain}", self.region))
    }
}

fn builder() -> Result<ClientBuilder, CloudError> {
    let Some(path) = std::env::var_os("AWS_CA_BUNDLE") else { return Ok(reach_http::builder()) };
    let bundle =
        std::fs::read(path).map_err(root_cause).and_then(|pem| Certificate::from_pem_bundle(&pem).map_err(root_cause));
    Ok(reach_http::builder().tls_certs_only(bundle.map_err(|reason| refused(format!("AWS_CA_BUNDLE: {reason}")))?))
}

async fn load((profile, region): &Place) -> Result<SdkConfig, CloudError> {
    // The metadata service is one of the places, and on a machine outside AWS it does not answer.
    let direct = builder()?.no_proxy().connect_timeout(Duration::from_secs(1)).build();
    let clients = builder()?.build().and_then(|usual| Ok(Connector { usual, direct: direct? }));
    let connector = SharedHttpConnector::new(clients.map_err(|error| refused(root_cause(error)))?);
    let mut loader =
        aws_config::defaults(BehaviorVersion::latest()).http_client(http_client_fn(move |_, _| connector.clone()));
    if let Some(profile) = profile {
        // As with `aws --profile`, a profile that is named outranks the keys in the environment.
        loader = loader.profile_name(profile);
    }
    if let Some(region) = region {
        loader = loader.region(Region::new(region.clone()));
    }
    Ok(Box::pin(loader.load()).await)
}

/// Lets the SDK use joinctl's TLS, so that no second stack is built in.
#[derive(Clone, Debug)]
struct Connector {
    usual: reqwest::Client,
    /// For the metadata services, which no proxy can reach.
    direct: reqwest::Client,
}

impl Connector {
    async fn exchange(self, request: HttpRequest) -> anyhow::Result<HttpResponse> {
        let request = request.try_into_http1x()?.map(|body| body.bytes().unwrap_or_default().to_vec());
        let request = reqwest::Request::try_from(request)?;
        let client = if reach_http::checked(request.url().as_str()).is_ok() { self.usual } else { self.direct };
        let response = client.execute(request).await?;
        let mut reply = http::Response::new(SdkBody::empty());
        *reply.status_mut() = response.status();
        *reply.headers_mut() = response.headers().clone();
        *reply.body_mut() = SdkBody::from(response.bytes().await?);
        Ok(reply.try_into()?)
    }
}

impl HttpConnector for Connector {
    fn call(&self, request: HttpRequest) -> HttpConnectorFuture {
        let exchange = self.clone().exchange(request);
        HttpConnectorFuture::new(async move { exchange.await.map_err(|error| ConnectorError::io(error.into())) })
    }
}
