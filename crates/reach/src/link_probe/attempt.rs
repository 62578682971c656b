//! One attempt: the stages of a probe over one address family.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use joinctl_model::facts::link_probe::{Attempt, DialFailure, Reply, StreamFailure};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use super::certificates;
use super::endpoint::Endpoint;
use super::http::{self, ConnectionHeader, Response};
use super::proxy::Proxy;
use super::timeouts::with_timeouts;
use super::tls::{self, Chain};
use crate::stream::ReadStats;
use crate::util::{excerpt, millis};
use crate::{DIAL_TIMEOUT, Stream, Vantage};

/// The next address of a family is tried only within this time of the first.
const NEXT_ADDRESS_WINDOW: Duration = Duration::from_secs(1);
const MAX_ADDRESSES: usize = 8;
const SMALL_EXCHANGE_TIMEOUT: Duration = Duration::from_millis(1200);
const MAX_BODY_START: usize = 300;

pub struct Prober<'a> {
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

pub struct AttemptResult {
    pub attempt: Attempt,
    /// The chain from a finished handshake. It has not been verified yet.
    pub chain: Option<Chain>,
    pub location: Option<String>,
}

impl AttemptResult {
    fn new(address: IpAddr, tcp: Result<u64, DialFailure>) -> Self {
        let attempt = Attempt { address, tcp, proxy: None, tls: None, http: None, small_exchange: None };
        Self { attempt, chain: None, location: None }
    }
}

impl Prober<'_> {
    /// `None` when the family has no address.
    pub async fn run(&self, addresses: &[IpAddr]) -> Option<AttemptResult> {
        let began = Instant::now();
        let mut first_failure = None;
        for address in addresses.iter().copied().take(MAX_ADDRESSES) {
            let dialled = Instant::now();
            match self.from.dial(SocketAddr::new(address, self.port), DIAL_TIMEOUT).await {
                Ok(stream) => {
                    let took = stream.connect_time.unwrap_or_else(|| dialled.elapsed());
                    return Some(self.probe_stream(stream, AttemptResult::new(address, Ok(millis(took)))).await);
                }
                Err(failure) => first_failure.get_or_insert(AttemptResult::new(address, Err(failure))),
            };
            if began.elapsed() > NEXT_ADDRESS_WINDOW {
                break;
            }
        }
        first_failure
    }

    async fn probe_stream(&self, stream: Stream, mut run: AttemptResult) -> AttemptResult {
        let stats = stream.stats.clone();
        let address = run.attempt.address;
        self.run_stages(stream, &stats, &mut run).await;
        if stats.is_lost() && !matches!(run.attempt.http, Some(Ok(_))) {
            return AttemptResult::new(address, Err(DialFailure::NotTried("the SSH connection was lost".into())));
        }
        if matches!(run.attempt.tls, Some(Err(StreamFailure::Stalled { .. })))
            || matches!(run.attempt.http, Some(Err(StreamFailure::Stalled { .. })))
        {
            match self.from.dial(SocketAddr::new(address, self.port), SMALL_EXCHANGE_TIMEOUT).await {
                Ok(stream) => run.attempt.small_exchange = self.small_exchange(stream).await,
                // The stall may have been caused by the vantage, not by the link.
                Err(failure @ DialFailure::NotTried(_)) => return AttemptResult::new(address, Err(failure)),
                Err(_) => run.attempt.small_exchange = Some(false),
            }
        }
        run
    }

    /// Records each stage in `run`, and stops at the first one that fails.
    async fn run_stages(&self, mut stream: Stream, stats: &ReadStats, run: &mut AttemptResult) {
        if let Some(proxy) = self.proxy {
            match self.through_proxy(proxy, stream).await {
                Ok(proxied) => stream = proxied,
                Err(why) => {
                    run.attempt.proxy = Some(Err(excerpt(why)));
                    return;
                }
            }
            if !proxy.takes_request(self.endpoint) {
                run.attempt.proxy = Some(Ok(()));
            }
        }
        if self.endpoint.is_tls() {
            match tls::handshake(stream, &self.endpoint.host).await {
                Ok((secured, chain)) => {
                    stream = secured;
                    run.chain = Some(chain);
                }
                Err(failure) => {
                    run.attempt.tls = Some(Err(failure));
                    return;
                }
            }
        }
        if self.endpoint.is_http() {
            let response = http::exchange(&mut stream, stats, &self.request("GET")).await;
            run.location = response.as_ref().ok().and_then(|response| response.location.clone());
            run.attempt.http = Some(match response {
                Ok(response) => Ok(self.reply(&response)),
                Err(StreamFailure::OtherProtocol(output)) => Err(StreamFailure::OtherProtocol(self.redact(&output))),
                Err(failure) => Err(failure),
            });
        }
    }

    fn request(&self, method: &str) -> String {
        let proxy = self.proxy.filter(|proxy| proxy.takes_request(self.endpoint));
        let header = if self.upgrades && method == "GET" { ConnectionHeader::Upgrade } else { ConnectionHeader::Close };
        http::request(method, self.endpoint, proxy, header)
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
        body_start.truncate(body_start.floor_char_boundary(MAX_BODY_START));
        let server = response.server.as_ref().map(|server| excerpt(self.redact(server)));
        Reply { status: response.status, server, body_bytes: response.body.len(), body_start, certificates }
    }

    /// Turns a stream to the proxy into one that is ready for the destination's protocol.
    async fn through_proxy(&self, proxy: &Proxy, mut stream: Stream) -> Result<Stream, String> {
        if proxy.endpoint.is_tls() {
            let secured = tls::handshake(stream, &proxy.endpoint.host).await;
            let (secured, chain) = secured.map_err(|failure| format!("TLS to the proxy failed: {failure}"))?;
            // Unlike the destination, the proxy is sent credentials.
            let verdict = certificates::verify(&chain, &proxy.endpoint.host, self.proxy_roots.as_deref(), self.now);
            if !(verdict.trusted == Some(true) && verdict.name_matches && verdict.in_date) {
                return Err("the proxy's certificate could not be verified".into());
            }
            stream = secured;
        }
        if !proxy.takes_request(self.endpoint) {
            let stats = stream.stats.clone();
            let answer = with_timeouts(&stats, DIAL_TIMEOUT, proxy.tunnel(&mut stream, self.endpoint)).await;
            answer.map_err(|_| format!("the proxy gave {}", DialFailure::Unanswered(millis(DIAL_TIMEOUT))))??;
        }
        Ok(stream)
    }

    /// Tests whether small packets pass. A TLS server answers plain text with a short error. Returns `None` if the
    /// server closes the connection instead, which proves nothing.
    async fn small_exchange(&self, mut stream: Stream) -> Option<bool> {
        let request = if self.endpoint.is_tls() { "GET / HTTP/1.0\r\n\r\n".into() } else { self.request("HEAD") };
        let exchange = async {
            if let Some(proxy) = self.proxy {
                stream = self.through_proxy(proxy, stream).await.ok()?;
            }
            stream.write_all(request.as_bytes()).await.ok()?;
            stream.flush().await.ok()?;
            stream.read_u8().await.ok().map(|_| true)
        };
        timeout(SMALL_EXCHANGE_TIMEOUT, exchange).await.unwrap_or(Some(false))
    }
}
