//! A token from Keystone, and the catalog that comes with it.

use std::path::Path;

use joinctl_reach::http;
use reqwest::{Certificate, Identity, Method};
use secrecy::SecretString;
use serde_json::{Value, json};

use super::Place;
use super::config::{self, Settings};
use crate::cli::Cli;
use crate::error::{CloudError, ErrorKind};
use crate::json::{items, text};
use crate::transport::{Reply, Transport, root_cause, with_json};

pub struct Login {
    pub transport: Transport,
    pub token: SecretString,
    pub project: String,
    pub region: String,
    interface: String,
    catalog: Value,
}

fn refused(reason: String) -> CloudError {
    CloudError::new(ErrorKind::Login, reason)
}

impl Login {
    /// The files are read each time, so a credential that was replaced is picked up.
    pub async fn new((entry, region): &Place) -> Result<Self, CloudError> {
        let environment = std::env::vars_os();
        let environment = environment.filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
        let settings = Settings::load(entry.as_deref(), &environment.collect()).map_err(refused)?;
        let transport = transport(&settings).map_err(refused)?;
        let reply = authenticate(&transport, &settings).await?;
        let token = reply.header("x-subject-token").ok_or_else(|| refused("Keystone gave no token".to_owned()))?;
        let granted = &reply.json()["token"];
        let project = granted["project"]["id"].as_str().ok_or_else(|| refused("the login names no project".into()))?;
        let interface = settings.first(&["interface", "endpoint_type"]).unwrap_or("public").trim_end_matches("URL");
        let catalog = granted["catalog"].clone();
        let of_compute = items(&catalog).iter().filter(|service| service["type"] == "compute");
        let first = of_compute.flat_map(|service| items(&service["endpoints"])).next().map(region_of);
        let region = region.as_deref().or(settings.get("region_name")).or(first).unwrap_or_default().to_owned();
        Ok(Self {
            transport,
            token: token.into(),
            project: project.to_owned(),
            region,
            interface: interface.to_owned(),
            catalog,
        })
    }

    /// `version` is added to an address that has none.
    pub fn endpoint(&self, types: &[&str], version: &str) -> Result<String, CloudError> {
        let services = items(&self.catalog).iter().filter(|service| types.contains(&text(&service["type"])));
        let mut endpoints = services.flat_map(|service| items(&service["endpoints"]));
        let found = endpoints.find(|one| one["interface"] == *self.interface && region_of(one) == self.region);
        let Some(url) = found.map(|one| text(&one["url"]).trim_end_matches('/')) else {
            let (interface, kind, region) = (&self.interface, types.join(" or "), &self.region);
            let message = format!("the catalog has no {interface} endpoint for {kind} in the region {region}");
            return Err(CloudError::new(ErrorKind::Unsupported, message));
        };
        Ok(with_version(url, version))
    }
}

fn region_of(endpoint: &Value) -> &str {
    endpoint["region_id"].as_str().unwrap_or(text(&endpoint["region"]))
}

fn with_version(url: &str, version: &str) -> String {
    let is_version = |part: &str| part.strip_prefix('v').is_some_and(|rest| rest.parse::<f32>().is_ok());
    if url.split('/').skip(3).any(is_version) { url.to_owned() } else { format!("{url}/{version}") }
}

fn transport(settings: &Settings) -> Result<Transport, String> {
    let read = |path: &str| match path.strip_prefix("~/").zip(std::env::home_dir()) {
        Some((rest, home)) => config::read(&home.join(rest)),
        None => config::read(Path::new(path)),
    };
    let mut builder = http::builder();
    if let Some(path) = settings.get("cacert") {
        let certificates = Certificate::from_pem_bundle(read(path)?.as_bytes()).ok().filter(|all| !all.is_empty());
        builder = builder.tls_certs_only(certificates.ok_or(format!("{path} holds no certificate in PEM"))?);
    }
    if let Some(path) = settings.get("cert") {
        let key = settings.get("key").map(read).transpose()?.unwrap_or_default();
        let identity = Identity::from_pem(format!("{}\n{key}", read(path)?).as_bytes());
        builder = builder.identity(identity.map_err(|error| format!("{path}: {}", root_cause(error)))?);
    }
    let is_insecure = settings.is("verify", "false") || settings.is("insecure", "true");
    Ok(Transport::new(builder.tls_danger_accept_invalid_certs(is_insecure))?)
}

async fn authenticate(transport: &Transport, settings: &Settings) -> Result<Reply, CloudError> {
    let tokens_at = |url: &str| with_version(url.trim().trim_end_matches('/'), "v3") + "/auth/tokens";
    let request = match settings.get("auth_url").zip(credentials(settings)?) {
        Some((url, body)) => with_json(transport.request(Method::POST, &tokens_at(url))?, Some(&json!({"auth": body}))),
        // Single sign-on and the vendors' profiles are plugins of the command line.
        None => {
            let cli = Cli::new("openstack", &[]);
            let entry = settings.entry.as_ref().map(|entry| format!("--os-cloud={entry}"));
            let words =
                |command: &'static str| entry.as_deref().into_iter().chain(command.split(' ')).collect::<Vec<_>>();
            let url = match settings.get("auth_url") {
                Some(url) => url.to_owned(),
                None => cli.run(&words("configuration show -f value -c auth.auth_url"), "").await?,
            };
            let token = cli.run(&words("token issue -f value -c id"), "").await?;
            let request = transport.request(Method::GET, &tokens_at(&url))?;
            request.header("X-Auth-Token", token.trim()).header("X-Subject-Token", token.trim())
        }
    };
    transport.send(request, true, error_of).await
}

fn error_of(reply: &Reply) -> CloudError {
    let kind = Some(ErrorKind::of_status(reply.status)).filter(|kind| kind.is_transient());
    let message = format!("Keystone: HTTP {} {}", reply.status, text(&reply.json()["error"]["message"]));
    CloudError::new(kind.unwrap_or(ErrorKind::Login), message)
}

/// `None` for a kind of login that joinctl does not make itself.
fn credentials(settings: &Settings) -> Result<Option<Value>, CloudError> {
    let need = |name: &str| settings.get(name).ok_or_else(|| refused(format!("the OpenStack login has no {name}")));
    let guess = match (settings.get("application_credential_secret"), settings.get("token"), settings.get("password")) {
        (Some(_), ..) => "applicationcredential",
        (None, Some(_), None) => "token",
        _ => "password",
    };
    let user = || -> Result<Value, CloudError> {
        Ok(match settings.get("user_id") {
            Some(id) => json!({"id": id}),
            None => json!({"name": need("username")?, "domain": domain(settings, "user")}),
        })
    };
    let (method, proof) = match settings.get("auth_type").unwrap_or(guess).trim_start_matches("v3") {
        "password" => {
            let mut user = user()?;
            user["password"] = need("password")?.into();
            ("password", json!({"user": user}))
        }
        "token" => ("token", json!({"id": need("token")?})),
        "applicationcredential" => {
            let secret = need("application_credential_secret")?;
            let proof = match settings.get("application_credential_id") {
                Some(id) => json!({"id": id, "secret": secret}),
                None => json!({"name": need("application_credential_name")?, "secret": secret, "user": user()?}),
            };
            // It has its own project, and Keystone refuses a scope beside it.
            return Ok(Some(
                json!({"identity": {"methods": ["application_credential"], "application_credential": proof}}),
            ));
        }
        _ => return Ok(None),
    };
    let mut body = json!({"identity": {"methods": [method], method: proof}});
    if let Some(id) = settings.first(&["project_id", "tenant_id"]) {
        body["scope"] = json!({"project": {"id": id}});
    } else if let Some(name) = settings.first(&["project_name", "tenant_name"]) {
        body["scope"] = json!({"project": {"name": name, "domain": domain(settings, "project")}});
    }
    Ok(Some(body))
}

/// `whose` is `user` or `project`.
fn domain(settings: &Settings, whose: &str) -> Value {
    let places =
        [format!("{whose}_domain"), "domain".to_owned(), "default_domain".to_owned(), "user_domain".to_owned()];
    let mut keys = places.iter().flat_map(|place| ["id", "name"].map(|key| (place, key)));
    let given = keys.find_map(|(place, key)| Some(json!({key: settings.get(&format!("{place}_{key}"))?})));
    given.unwrap_or_else(|| json!({"id": settings.get("default_domain").unwrap_or("default")}))
}
