//! The host in a URL.

use url::{Host as UrlHost, Url};

/// The URL's host, without the brackets of an IPv6 address.
pub fn host_of(url: &Url) -> Option<String> {
    Some(match url.host()? {
        UrlHost::Ipv6(address) => address.to_string(),
        other => other.to_string(),
    })
}

pub fn parse_host(url: &str) -> Option<String> {
    host_of(&Url::parse(url).ok()?)
}
