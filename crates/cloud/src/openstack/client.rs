//! Calls to one region's services, under one login.

use std::sync::Arc;

use reqwest::Method;
use secrecy::ExposeSecret;
use serde_json::Value;

use super::Place;
use super::login::Login;
use crate::error::{CloudError, ErrorKind, OrAbsent};
use crate::json::{items, text};
use crate::logins::KeptLogin;
use crate::shared_calls::SharedCalls;
use crate::transport::{MAX_PAGES, Reply, escaped, too_many_pages, with_json};

#[derive(Clone, Copy, Debug)]
pub enum Service {
    /// Nova at 2.26, which has tags and the host's status. Every release since 2016 serves it.
    Compute,
    /// Nova at 2.52, which takes tags with a new server.
    NewServers,
    Network,
    Image,
    Volume,
}

pub struct Client {
    place: Place,
    login: KeptLogin<Login>,
    shared: SharedCalls,
}

impl Client {
    pub fn new(place: Place) -> Self {
        Self { place, login: KeptLogin::default(), shared: SharedCalls::default() }
    }

    pub async fn login(&self) -> Result<Arc<Login>, CloudError> {
        self.login.get(None, Box::pin(Login::new(&self.place))).await
    }

    /// A token that has expired is replaced, and the call made again.
    pub async fn call(
        &self,
        method: Method,
        service: Service,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Value, CloudError> {
        let login = self.login().await?;
        match send(&login, method.clone(), service, path, body).await {
            Err(error) if error.kind == ErrorKind::Login => {
                let login = self.login.get(Some(&login), Box::pin(Login::new(&self.place))).await?;
                send(&login, method, service, path, body).await
            }
            other => other,
        }
    }

    pub async fn get(&self, service: Service, path: &str) -> Result<Value, CloudError> {
        Box::pin(self.call(Method::GET, service, path, None)).await
    }

    pub async fn post(&self, service: Service, path: &str, body: Value) -> Result<Value, CloudError> {
        Box::pin(self.call(Method::POST, service, path, Some(&body))).await
    }

    /// One that is gone already is no error.
    pub async fn delete(&self, service: Service, collection: &str, id: &str) -> Result<(), CloudError> {
        let path = format!("{collection}/{}", escaped(id));
        Box::pin(self.call(Method::DELETE, service, &path, None)).await.or_absent().map(drop)
    }

    /// For what many servers share. The answer may be a few seconds old.
    pub async fn show(&self, service: Service, collection: &str, id: &str) -> Result<Value, CloudError> {
        let path = format!("{collection}/{}", escaped(id));
        let mut found = self.shared.get(&path, self.get(service, &path)).await?;
        let key = collection.trim_start_matches("os-").trim_end_matches('s').replace('-', "_");
        Ok(if matches!(service, Service::Image) {
            found
        } else {
            found.get_mut(key).map(Value::take).unwrap_or_default()
        })
    }

    /// Every page. A service ignores a filter that it does not know, so the caller checks what it gets.
    pub async fn list(&self, service: Service, path: &str, filters: &[(&str, &str)]) -> Result<Vec<Value>, CloudError> {
        let key = path.trim_end_matches("/detail").trim_start_matches("os-").replace('-', "_");
        let query: Vec<String> = filters.iter().map(|(name, value)| format!("{name}={}", escaped(value))).collect();
        let mut query = query.join("&");
        let mut found = Vec::new();
        for _ in 0..MAX_PAGES {
            let page = self.get(service, format!("{path}?{query}").trim_end_matches('?')).await?;
            let listed = page[&key].as_array().ok_or(format!("the answer to a request for {key} has no list"))?;
            found.extend_from_slice(listed);
            let link = items(&page[format!("{key}_links")]).iter().find(|link| link["rel"] == "next");
            // Only its query is taken, since a service behind a proxy may name the wrong host.
            let next = link.map_or(text(&page["next"]), |link| text(&link["href"])).split_once('?');
            let Some((_, next)) = next.filter(|_| !listed.is_empty()) else { return Ok(found) };
            next.clone_into(&mut query);
        }
        Err(too_many_pages())
    }

    pub async fn ports(&self, filter: &str, value: &str) -> Result<Vec<Value>, CloudError> {
        let list = async { Ok(self.list(Service::Network, "ports", &[(filter, value)]).await?.into()) };
        Ok(items(&self.shared.get(&format!("ports?{filter}={value}"), list).await?).to_vec())
    }
}

async fn send(
    login: &Login,
    method: Method,
    service: Service,
    path: &str,
    body: Option<&Value>,
) -> Result<Value, CloudError> {
    let endpoint = match service {
        Service::Compute | Service::NewServers => login.endpoint(&["compute"], "v2.1"),
        Service::Network => login.endpoint(&["network"], "v2.0"),
        Service::Image => login.endpoint(&["image"], "v2"),
        Service::Volume => login.endpoint(&["block-storage", "volumev3"], "v3"),
    };
    let is_read = method == Method::GET;
    let request = login.transport.request(method, &format!("{}/{path}", endpoint?))?;
    let request = match service {
        Service::Compute => request.header("X-OpenStack-Nova-API-Version", "2.26"),
        Service::NewServers => request.header("X-OpenStack-Nova-API-Version", "2.52"),
        _ => request,
    };
    let request = with_json(request.header("X-Auth-Token", login.token.expose_secret()), body);
    Ok(login.transport.send(request, is_read, error_of).await?.json())
}

/// Each service wraps its error in an object of one field. Glance alone writes HTML.
fn error_of(reply: &Reply) -> CloudError {
    let body = reply.json();
    let (wrapper, error) = match body.as_object().and_then(|fields| fields.iter().next()) {
        Some((wrapper, error)) if error.is_object() => (wrapper.as_str(), error),
        _ => ("", &body),
    };
    let message = text(&error["message"]);
    let kind = match (reply.status, wrapper) {
        (404, "itemNotFound") => ErrorKind::NotFound,
        (404, "NeutronError") if error["type"] != "HTTPNotFound" => ErrorKind::NotFound,
        (409, "NeutronError") if error["type"] == "OverQuota" => ErrorKind::Quota,
        // Nova gives a quota no code of its own.
        (403, _) if message.starts_with("Quota exceeded") => ErrorKind::Quota,
        (413, "overLimit") => ErrorKind::Quota,
        (status, _) => ErrorKind::of_status(status),
    };
    CloudError::new(kind, format!("HTTP {} {message}", reply.status))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_services_own_404_says_that_something_does_not_exist() {
        for (status, body, kind) in [
            (
                404,
                r#"{"itemNotFound": {"code": 404, "message": "Instance 1 could not be found."}}"#,
                ErrorKind::NotFound,
            ),
            (404, r#"{"NeutronError": {"type": "PortNotFound", "message": ""}}"#, ErrorKind::NotFound),
            (404, r#"{"NeutronError": {"type": "HTTPNotFound", "message": ""}}"#, ErrorKind::Other),
            (404, "<html>404 Not Found</html>", ErrorKind::Other),
            (403, r#"{"forbidden": {"message": "Quota exceeded for cores: Requested 2"}}"#, ErrorKind::Quota),
            (403, r#"{"forbidden": {"message": "Policy doesn't allow it."}}"#, ErrorKind::Forbidden),
            (409, r#"{"NeutronError": {"type": "OverQuota", "message": ""}}"#, ErrorKind::Quota),
            (504, "", ErrorKind::Unavailable),
        ] {
            let reply = Reply { status, headers: Default::default(), body: body.to_owned() };
            assert_eq!(error_of(&reply).kind, kind, "{body}");
        }
    }
}
