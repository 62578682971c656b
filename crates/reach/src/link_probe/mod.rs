//! Probes a link stage by stage from a vantage: name, TCP, proxy, TLS, HTTP.

mod attempt;
mod certificates;
mod endpoint;
mod http;
mod proxy;
pub mod tcp_probe;
mod timeouts;
mod tls;

use std::sync::Arc;

use futures::future::join_all;
use joinctl_model::address::{is_metadata, is_off_limits};
use joinctl_model::facts::link_probe::{DialFailure, Leg, LinkProbe, LinkProbeResult, Trust};

use self::attempt::Prober;
use self::endpoint::Endpoint;
use self::proxy::Proxy;
use crate::Vantage;

const MAX_REDIRECTS: usize = 3;

/// Sends no credentials, except a proxy's own to that proxy.
pub async fn probe_link(from: &dyn Vantage, probe: &LinkProbe) -> LinkProbeResult {
    let proxy = probe.proxy.as_deref().map(str::trim).filter(|proxy| !proxy.is_empty()).map(Proxy::parse).transpose();
    let (mut endpoint, proxy) = match (Endpoint::parse(&probe.url), proxy) {
        (Ok(endpoint), Ok(proxy)) => (endpoint, proxy),
        (Ok(endpoint), Err(why)) => return not_tried(endpoint.display_url(), why),
        (Err(why), _) => return not_tried(String::new(), why),
    };
    let mut legs = Vec::new();
    while legs.len() <= MAX_REDIRECTS {
        let is_redirect = !legs.is_empty();
        if is_redirect && endpoint.host.parse().is_ok_and(is_off_limits) {
            break;
        }
        let dialled = proxy.as_ref().map_or(&endpoint, |proxy| &proxy.endpoint);
        let (host, port) = match probe.via {
            Some(via) if !is_redirect => (via.ip().to_string(), via.port()),
            _ => (dialled.host.clone(), dialled.port),
        };
        let addresses = from.resolve(&host).await;
        if is_redirect && proxy.is_none() && addresses.iter().flatten().copied().any(is_off_limits) {
            break;
        }
        if addresses.iter().flatten().copied().any(is_metadata) {
            return not_tried(endpoint.display_url(), "joinctl does not dial a cloud's metadata address".to_owned());
        }
        let mut leg = Leg { url: endpoint.display_url(), host, port, addresses, attempts: Vec::new() };
        let location = probe_leg(from, probe, &endpoint, proxy.as_ref(), &mut leg).await;
        legs.push(leg);
        match location.and_then(|location| endpoint.redirected(&location)) {
            Some(next) => endpoint = next,
            None => break,
        }
    }
    LinkProbeResult { legs }
}

fn not_tried(url: String, why: String) -> LinkProbeResult {
    let addresses = Err(DialFailure::NotTried(why));
    LinkProbeResult { legs: vec![Leg { url, host: String::new(), port: 0, addresses, attempts: Vec::new() }] }
}

/// Fills in the attempts, and returns where a redirect points.
async fn probe_leg(
    from: &dyn Vantage,
    probe: &LinkProbe,
    endpoint: &Endpoint,
    proxy: Option<&Proxy>,
    leg: &mut Leg,
) -> Option<String> {
    let addresses = leg.addresses.as_ref().ok()?;
    let preferred = addresses.first()?.is_ipv4();
    let (first, second): (Vec<_>, Vec<_>) = addresses.iter().partition(|address| address.is_ipv4() == preferred);
    let proxy_roots = if proxy.is_some_and(|proxy| proxy.endpoint.is_tls()) { from.trust_store().await } else { None };
    let prober =
        Prober { from, endpoint, proxy, proxy_roots, port: leg.port, now: probe.now, upgrades: probe.upgrades };
    let roots = async {
        match &probe.trust {
            _ if !endpoint.is_tls() => None,
            Trust::System => from.trust_store().await,
            Trust::Pem(pem) => Some(Arc::from(pem.as_str())),
        }
    };
    // Certificates are verified afterwards, because a stream may hold the only session that can read the trust store.
    let (runs, roots) = tokio::join!(join_all([prober.run(&first), prober.run(&second)]), roots);
    let mut location = None;
    for mut run in runs.into_iter().flatten() {
        if let Some(chain) = &run.chain {
            run.attempt.tls = Some(Ok(certificates::verify(chain, &endpoint.host, roots.as_deref(), probe.now)));
        }
        location = location.or(run.location);
        leg.attempts.push(run.attempt);
    }
    location
}
