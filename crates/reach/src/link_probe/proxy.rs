//! HTTP and SOCKS5 proxies.

use std::io;
use std::net::IpAddr;

use base64::prelude::{BASE64_STANDARD, Engine};
use percent_encoding::percent_decode_str;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use url::Url;

use super::endpoint::Endpoint;
use super::http;
use crate::Stream;

const MAX_HEAD: usize = 16 << 10;

pub struct Proxy {
    pub endpoint: Endpoint,
    credentials: Option<(String, String)>,
}

impl Proxy {
    /// As for Go and curl, a proxy without a scheme is an HTTP proxy.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = if text.contains("://") { text.to_owned() } else { format!("http://{text}") };
        let url = Url::parse(&text).map_err(|error| format!("the proxy's URL is not valid: {error}"))?;
        if !matches!(url.scheme(), "http" | "https" | "socks5" | "socks5h") {
            return Err("the proxy is not http://, https://, socks5:// or socks5h://".into());
        }
        // With an unescaped `/`, `?` or `#` in the password, the credentials would pass for the host and port.
        if url[url::Position::BeforePath..].contains('@') {
            return Err("the proxy's URL is not valid: its credentials are not percent-encoded".into());
        }
        let decode = |part: &str| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let credentials = (!url.username().is_empty() || url.password().is_some())
            .then(|| (decode(url.username()), decode(url.password().unwrap_or_default())));
        Ok(Self { endpoint: Endpoint::of(url, Some(1080)).ok_or("the proxy's URL has no host")?, credentials })
    }

    /// Whether the proxy receives the HTTP request for `to` directly, without a tunnel.
    pub fn takes_request(&self, to: &Endpoint) -> bool {
        self.endpoint.is_http() && to.url.scheme() == "http"
    }

    fn token(&self) -> Option<String> {
        self.credentials.as_ref().map(|(user, password)| BASE64_STANDARD.encode(format!("{user}:{password}")))
    }

    /// A header line, or nothing.
    pub fn authorization(&self) -> String {
        self.token().map(|token| format!("Proxy-Authorization: Basic {token}\r\n")).unwrap_or_default()
    }

    /// Error pages quote the request, credentials included.
    pub fn redact(&self, text: &str) -> String {
        let Some(((user, password), token)) = self.credentials.as_ref().zip(self.token()) else { return text.into() };
        // A user name with no password is a token.
        let secret = if password.is_empty() { user } else { password };
        let secrets = [token.trim_end_matches('='), secret, self.endpoint.url.password().unwrap_or_default()];
        secrets.iter().filter(|secret| !secret.is_empty()).fold(text.into(), |text, secret| text.replace(secret, "***"))
    }

    pub async fn tunnel(&self, stream: &mut Stream, to: &Endpoint) -> Result<(), String> {
        let answer =
            if self.endpoint.is_http() { self.connect(stream, to).await } else { self.socks(stream, to).await };
        answer.map_err(|error| match error.kind() {
            io::ErrorKind::Other => self.redact(&error.to_string()),
            _ => "the proxy closed the connection".into(),
        })
    }

    async fn connect(&self, stream: &mut Stream, to: &Endpoint) -> io::Result<()> {
        let target = format!("{}:{}", to.url.host_str().unwrap_or_default(), to.port);
        let request = format!(
            "CONNECT {target} HTTP/1.1\r\nHost: {target}\r\nUser-Agent: joinctl\r\n{}\r\n",
            self.authorization()
        );
        stream.write_all(request.as_bytes()).await?;
        stream.flush().await?;
        // Byte by byte, because what follows the head belongs to the tunnel.
        let mut head = Vec::new();
        while head.len() < MAX_HEAD {
            head.push(stream.read_u8().await?);
            if head.ends_with(b"\n") {
                match http::parse(&head).map_err(io::Error::other)? {
                    Some(response) if (200..300).contains(&response.status) => return Ok(()),
                    Some(response) => return Err(io::Error::other(format!("{} {}", response.status, response.reason))),
                    None => {}
                }
            }
        }
        Err(io::Error::other("the proxy's response headers are too long"))
    }

    /// The proxy resolves the name under either scheme, as it does for Go programs such as containerd.
    async fn socks(&self, stream: &mut Stream, to: &Endpoint) -> io::Result<()> {
        stream.write_all(if self.credentials.is_some() { &[5, 2, 0, 2] } else { &[5, 1, 0] }).await?;
        match (read(stream).await?, &self.credentials) {
            ([5, 0], _) => {}
            ([5, 2], Some((user, password))) => {
                stream.write_all(&[vec![1], length_prefixed(user)?, length_prefixed(password)?].concat()).await?;
                if !matches!(read(stream).await?, [_, 0]) {
                    return Err(io::Error::other("SOCKS authentication failed"));
                }
            }
            ([5, _], _) => return Err(io::Error::other("SOCKS authentication required")),
            _ => return Err(io::Error::other("the proxy does not speak SOCKS5")),
        }
        let address = match to.host.parse() {
            Ok(IpAddr::V4(address)) => [&[1][..], &address.octets()].concat(),
            Ok(IpAddr::V6(address)) => [&[4][..], &address.octets()].concat(),
            Err(_) => [vec![3], length_prefixed(&to.host)?].concat(),
        };
        stream.write_all(&[&[5, 1, 0][..], &address, &to.port.to_be_bytes()].concat()).await?;
        let [_, code, _, kind] = read(stream).await?;
        let why = match code {
            0 => {
                let length = match kind {
                    1 => 4,
                    4 => 16,
                    _ => usize::from(stream.read_u8().await?),
                };
                return stream.read_exact(&mut vec![0; length + 2]).await.map(drop);
            }
            2 => "not allowed by the proxy's rules",
            3 => "network is unreachable",
            4 => "host is unreachable",
            5 => "connection refused",
            6 => "timed out",
            _ => "general failure",
        };
        Err(io::Error::other(format!("SOCKS error {code}: {why}")))
    }
}

async fn read<const N: usize>(stream: &mut Stream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).await?;
    Ok(bytes)
}

fn length_prefixed(text: &str) -> io::Result<Vec<u8>> {
    let length = u8::try_from(text.len()).map_err(|_| io::Error::other("a name or password is too long for SOCKS"))?;
    Ok([&[length], text.as_bytes()].concat())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::util::seeded())]
        #[test]
        fn credentials_reach_neither_the_host_nor_the_error(scheme in "(http://|socks5://|ftp://|)", password in "[0-9/?#@%:é]{0,5}") {
            match Proxy::parse(&format!("{scheme}agent:{password}zzz@proxy.test:3128")) {
                Ok(proxy) => prop_assert_eq!((proxy.endpoint.host.as_str(), proxy.endpoint.port), ("proxy.test", 3128)),
                Err(why) => prop_assert!(!why.contains("zzz") && !why.contains("agent")),
            }
        }
    }
}
