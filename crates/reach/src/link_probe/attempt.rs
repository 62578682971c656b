//! One attempt: the stages of a probe over one address family.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use joinctl_model::facts::link_probe::{Attempt, DialFailure, Reply, StreamFailure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use super::certificates;
use super::endpoint::Endpoint;
use super::http::{self, Response};
use super::proxy::Proxy;
use super::stall::bounded;
use super::tls::{self, Chain};
use crate::stream::Meter;
use crate::util::{excerpt, millis};
use crate::{DIAL_TIMEOUT, Stream, Vantage};

/// A family's next address is tried only this long after its first.
const QUICKLY: Duration = Duration::from_secs(1);
const MAX_ADDRESSES: usize = 8;
const SMALL_WAIT: Duration = Duration::from_millis(1200);
const BODY_START: usize = 300;

pub struct Course<'a> {
    pub from: &'a dyn Vantage,
    pub endpoint: &'a Endpoint,
    pub proxy: Option<&'a Proxy>,
    /// For an https:// proxy.
    pub proxy_roots: Option<Arc<str>>,
    /// The port to dial.
    pub port: u16,
    pub now: i64,
    pub upgrades: bool,
}

pub struct Run {
    pub attempt: Attempt,
    /// From a finished handshake, not yet judged.
    pub chain: Option<Chain>,
    pub location: Option<String>,
}

impl Run {
    fn new(address: IpAddr, tcp: Result<u64, DialFailure>) -> Self {
        let attempt = Attempt { address, tcp, proxy: None, tls: None, http: None, small_exchange: None };
        Self { attempt, chain: None, location: None }
    }
}

impl Course<'_> {
    /// `None` when the family has no address.
    pub async fn run(&self, addresses: &[IpAddr]) -> Option<Run> {
        let (began, mut first_failure) = (Instant::now(), None);
        for address in addresses.iter().copied().take(MAX_ADDRESSES) {
            let dialled = Instant::now();
            match self.from.dial(SocketAddr::new(address, self.port), DIAL_TIMEOUT).await {
                Ok(stream) => {
                    let took = stream.connect_time.unwrap_or_else(|| dialled.elapsed());
                    return Some(self.follow(stream, Run::new(address, Ok(millis(took)))).await);
                }
                Err(failure) => first_failure.get_or_insert(Run::new(address, Err(failure))),
            };
            if began.elapsed() > QUICKLY {
                break;
            }
        }
        first_failure
    }

    async fn follow(&self, stream: Stream, mut run: Run) -> Run {
        let (meter, address) = (stream.meter.clone(), run.attempt.address);
        self.converse(stream, &meter, &mut run).await;
        if meter.is_lost() && !matches!(run.attempt.http, Some(Ok(_))) {
            return Run::new(address, Err(DialFailure::NotTried("the SSH connection was lost".into())));
        }
        if matches!(run.attempt.tls, Some(Err(StreamFailure::Stalled { .. })))
            || matches!(run.attempt.http, Some(Err(StreamFailure::Stalled { .. })))
        {
            match self.from.dial(SocketAddr::new(address, self.port), SMALL_WAIT).await {
                Ok(stream) => run.attempt.small_exchange = self.small_exchange(stream).await,
                // The silence may have been the dialler's own.
                Err(failure @ DialFailure::NotTried(_)) => return Run::new(address, Err(failure)),
                Err(_) => run.attempt.small_exchange = Some(false),
            }
        }
        run
    }

    async fn converse(&self, mut stream: Stream, meter: &Meter, run: &mut Run) -> Option<()> {
        if let Some(proxy) = self.proxy {
            let passed = self.pass(proxy, stream).await;
            if passed.is_err() || !proxy.takes_request(self.endpoint) {
                run.attempt.proxy = Some(passed.as_ref().map(drop).map_err(excerpt));
            }
            stream = passed.ok()?;
        }
        if self.endpoint.is_tls() {
            let secured = tls::handshake(stream, &self.endpoint.host).await;
            let (secured, chain) = secured.map_err(|failure| run.attempt.tls = Some(Err(failure))).ok()?;
            (stream, run.chain) = (secured, Some(chain));
        }
        if self.endpoint.is_http() {
            let response = http::exchange(&mut stream, meter, &self.request("GET")).await;
            run.location = response.as_ref().ok().and_then(|response| response.location.clone());
            run.attempt.http = Some(match response {
                Ok(response) => Ok(self.reply(&response)),
                Err(StreamFailure::OtherProtocol(output)) => Err(StreamFailure::OtherProtocol(self.redact(&output))),
                Err(failure) => Err(failure),
            });
        }
        Some(())
    }

    fn request(&self, method: &str) -> String {
        let proxy = self.proxy.filter(|proxy| proxy.takes_request(self.endpoint));
        http::request(method, self.endpoint, proxy, self.upgrades && method == "GET")
    }

    /// Only a proxy that took the request can have quoted it.
    fn redact(&self, text: &str) -> String {
        self.proxy
            .filter(|proxy| proxy.takes_request(self.endpoint))
            .map_or_else(|| text.into(), |proxy| proxy.redact(text))
    }

    fn reply(&self, response: &Response) -> Reply {
        let mut body_start = self.redact(&String::from_utf8_lossy(&response.body));
        let is_bundle = body_start.trim_start().starts_with("-----BEGIN CERTIFICATE-----");
        let certificates = is_bundle.then(|| body_start.clone());
        body_start.truncate(body_start.floor_char_boundary(BODY_START));
        let server = response.server.as_ref().map(|server| excerpt(self.redact(server)));
        Reply { status: response.status, server, body_bytes: response.body.len(), body_start, certificates }
    }

    /// Turns a stream to the proxy into one that is ready for the destination's protocol.
    async fn pass(&self, proxy: &Proxy, mut stream: Stream) -> Result<Stream, String> {
        if proxy.endpoint.is_tls() {
            let secured = tls::handshake(stream, &proxy.endpoint.host).await;
            let (secured, chain) = secured.map_err(|failure| format!("TLS to the proxy failed: {failure}"))?;
            // Unlike the destination, the proxy is sent credentials.
            let verdict = certificates::judge(&chain, &proxy.endpoint.host, self.proxy_roots.as_deref(), self.now);
            if !(verdict.trusted == Some(true) && verdict.name_matches && verdict.in_date) {
                return Err("the proxy's certificate could not be verified".into());
            }
            stream = secured;
        }
        if !proxy.takes_request(self.endpoint) {
            let meter = stream.meter.clone();
            let answer = bounded(&meter, DIAL_TIMEOUT, proxy.tunnel(&mut stream, self.endpoint)).await;
            answer.map_err(|_| format!("the proxy gave {}", DialFailure::Unanswered(millis(DIAL_TIMEOUT))))??;
        }
        Ok(stream)
    }

    /// A TLS server answers plain text with a tiny error. `None` when it hangs up instead, which proves neither.
    async fn small_exchange(&self, mut stream: Stream) -> Option<bool> {
        let request = if self.endpoint.is_tls() { "GET / HTTP/1.0\r\n\r\n".into() } else { self.request("HEAD") };
        let exchange = async {
            if let Some(proxy) = self.proxy {
                stream = self.pass(proxy, stream).await.ok()?;
            }
            stream.write_all(request.as_bytes()).await.ok()?;
            stream.flush().await.ok()?;
            stream.read_u8().await.ok().map(|_| true)
        };
        timeout(SMALL_WAIT, exchange).await.unwrap_or(Some(false))
    }
}
