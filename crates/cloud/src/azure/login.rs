//! A token for Resource Manager: from a service principal's secret, or from the user's own `az`.

use anyhow::{Context, anyhow};
use joinctl_model::formats::config_file::setting;
use joinctl_reach::http;
use reqwest::Method;
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

use super::az;
use crate::cli::Cli;
use crate::error::{CloudError, ErrorKind};
use crate::json::text;
use crate::transport::{Reply, Transport, escaped};

pub struct ServicePrincipal {
    tenant: String,
    client: String,
    secret: SecretString,
}

pub struct Login {
    pub transport: Transport,
    pub resource_manager: String,
    pub token: SecretString,
}

/// Of the public cloud, a government's or another.
struct Endpoints {
    authority: String,
    resource_manager: String,
    audience: String,
}

impl ServicePrincipal {
    /// JSON or YAML, as `hypershift create cluster azure` takes it.
    pub fn parse(text: &str) -> anyhow::Result<Self> {
        let fields = joinctl_model::formats::yaml::parse(text);
        let fields = fields.as_object().context("it is not a JSON or YAML object")?;
        let field = |name: &str| {
            let found =
                fields.iter().find(|(key, _)| key.eq_ignore_ascii_case(name)).and_then(|(_, value)| value.as_str());
            found
                .map(|value| value.trim().to_owned())
                .filter(|value| !value.is_empty())
                .ok_or(anyhow!("it has no {name}"))
        };
        Ok(Self { tenant: field("tenantId")?, client: field("clientId")?, secret: field("clientSecret")?.into() })
    }

    /// The variables of Azure's SDKs. `az` ignores them, so they count only where it has no login.
    pub(super) fn from_environment() -> Option<Self> {
        let variable = |name: &str| Some(std::env::var(name).ok()?.trim().to_owned()).filter(|value| !value.is_empty());
        let principal = Self {
            tenant: variable("AZURE_TENANT_ID")?,
            client: variable("AZURE_CLIENT_ID")?,
            secret: variable("AZURE_CLIENT_SECRET")?.into(),
        };
        (!az::own_folder().join("azureProfile.json").exists()).then_some(principal)
    }

    pub(super) async fn log_in(&self, az: &Cli) -> Result<(), CloudError> {
        let user = format!("--username={}", self.client);
        let tenant = format!("--tenant={}", self.tenant);
        let words = ["login", "--service-principal", &user, &tenant, "--password=@-", "--output=none"];
        az.run(&words, self.secret.expose_secret()).await.map(drop)
    }

    async fn token(&self, transport: &Transport, endpoints: &Endpoints) -> Result<Value, CloudError> {
        let form = format!(
            "grant_type=client_credentials&client_id={}&client_secret={}&scope={}",
            escaped(&self.client),
            escaped(self.secret.expose_secret()),
            escaped(&format!("{}/.default", endpoints.audience))
        );
        let url = format!("{}/{}/oauth2/v2.0/token", endpoints.authority, escaped(&self.tenant));
        let request =
            transport.request(Method::POST, &url)?.header("Content-Type", "application/x-www-form-urlencoded");
        Ok(transport.send(request.body(form), true, error_of).await?.json()["access_token"].clone())
    }
}

fn error_of(reply: &Reply) -> CloudError {
    let kind = Some(ErrorKind::of_status(reply.status)).filter(|kind| kind.is_transient());
    let message = format!("the login failed: HTTP {} {}", reply.status, text(&reply.json()["error_description"]));
    CloudError::new(kind.unwrap_or(ErrorKind::Login), message)
}

async fn ask_az(words: &[&str]) -> Result<Value, CloudError> {
    let output = az::command().run(&[words, &["--output=json"]].concat(), "").await?;
    Ok(serde_json::from_str(&output).unwrap_or_default())
}

/// `az` takes seconds to start, so it is asked only about a cloud other than the public one.
async fn endpoints() -> Result<Endpoints, CloudError> {
    let config = std::fs::read_to_string(az::own_folder().join("config")).unwrap_or_default();
    let configured =
        config.split_once("[cloud]").and_then(|(_, section)| setting(section.split("\n[").next()?, "name"));
    let name = std::env::var("AZURE_CLOUD_NAME").ok().or(configured.map(str::to_owned));
    if name.is_none_or(|name| name.trim().eq_ignore_ascii_case("AzureCloud")) {
        return Ok(Endpoints {
            authority: "https://login.microsoftonline.com".to_owned(),
            resource_manager: "https://management.azure.com".to_owned(),
            audience: "https://management.core.windows.net/".to_owned(),
        });
    }
    let listed = &ask_az(&["cloud", "show"]).await?["endpoints"];
    Ok(Endpoints {
        authority: text(&listed["activeDirectory"]).trim_end_matches('/').to_owned(),
        resource_manager: text(&listed["resourceManager"]).trim_end_matches('/').to_owned(),
        audience: text(&listed["activeDirectoryResourceId"]).to_owned(),
    })
}

impl Login {
    /// The user's own login may span tenants, so its token is for one subscription's.
    pub async fn new(principal: Option<&ServicePrincipal>, subscription: &str) -> Result<Self, CloudError> {
        let transport = Transport::new(http::builder())?;
        let endpoints = endpoints().await?;
        let token = match principal {
            Some(principal) => principal.token(&transport, &endpoints).await?,
            None => {
                let subscription = format!("--subscription={subscription}");
                ask_az(&["account", "get-access-token", &subscription]).await?["accessToken"].clone()
            }
        };
        let token = token.as_str().ok_or_else(|| CloudError::new(ErrorKind::Login, "the login gave no token"))?;
        Ok(Self { transport, resource_manager: endpoints.resource_manager, token: token.into() })
    }
}
