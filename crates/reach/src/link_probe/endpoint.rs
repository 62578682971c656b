//! The host and port of a URL.

use url::{Host, Position, Url};

pub struct Endpoint {
    pub url: Url,
    /// Without brackets.
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    /// Errors never repeat the URL, which may hold credentials.
    pub fn parse(text: &str) -> Result<Self, String> {
        let url = Url::parse(text).map_err(|error| format!("the URL is not valid: {error}"))?;
        match url.scheme() {
            "tcp" | "http" | "https" => Self::of(url, None).ok_or_else(|| "the URL lacks a host or a port".into()),
            _ => Err("the URL is not tcp://, http:// or https://".into()),
        }
    }

    pub fn of(url: Url, default_port: Option<u16>) -> Option<Self> {
        let host = match url.host()? {
            Host::Domain(name) => name.to_owned(),
            Host::Ipv4(address) => address.to_string(),
            Host::Ipv6(address) => address.to_string(),
        };
        Some(Self { port: url.port_or_known_default().or(default_port)?, host, url })
    }

    pub fn redirected(&self, location: &str) -> Option<Self> {
        Self::of(self.url.join(location).ok()?, None).filter(Self::is_http)
    }

    pub fn is_tls(&self) -> bool {
        self.url.scheme() == "https"
    }

    pub fn is_http(&self) -> bool {
        matches!(self.url.scheme(), "http" | "https")
    }

    /// As in a Host header.
    pub fn authority(&self) -> &str {
        &self.url[Position::BeforeHost..Position::AfterPort]
    }

    pub fn path_and_query(&self) -> &str {
        &self.url[Position::BeforePath..Position::AfterQuery]
    }

    /// Without credentials or query.
    pub fn display_url(&self) -> String {
        format!("{}://{}{}", self.url.scheme(), self.authority(), self.url.path())
    }
}
