//! The HTTP server of `--listen`, and who may read what. Nothing that it serves changes anything.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use joinctl_core::watch::Watched;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::metrics::Snapshot;
use crate::pages;
use crate::shared::Shared;

const MAX_CONNECTIONS: usize = 64;
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(20);
const ONLY_LOCAL: &str =
    "Only /metrics and /healthz are served here. The pages are served to localhost: use kubectl port-forward.\n";

/// Who may read the fleet page and the reports.
#[derive(Clone, Copy, PartialEq)]
pub enum PageAccess {
    Local,
    Public,
}

/// Which way a request came.
#[derive(Clone, Copy)]
struct Origin {
    listens_on_loopback: bool,
    /// Both ends are loopback, as with `kubectl port-forward`. A mesh's sidecar dials the pod's own address instead.
    is_local: bool,
}

/// `axum::serve` would put no limit on how many connections are open, or for how long.
pub async fn run(shared: Arc<Shared>, listener: TcpListener, access: PageAccess) {
    let router = pages::router(shared.clone())
        .route("/healthz", get(|| async { "ok\n" }))
        .route("/metrics", get(metrics).with_state(shared))
        .layer(middleware::from_fn_with_state(access, authorize));
    let listens_on_loopback = listener.local_addr().is_ok_and(is_loopback);
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => {
                let Ok((stream, client)) = accepted else {
                    sleep(Duration::from_millis(100)).await;
                    continue;
                };
                let is_local = is_loopback(client) && stream.local_addr().is_ok_and(is_loopback);
                let router: Router = router.clone().layer(Extension(Origin { listens_on_loopback, is_local }));
                let connection = http1::Builder::new()
                    .keep_alive(false)
                    .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router));
                connections.spawn(timeout(CONNECTION_TIMEOUT, connection));
            }
            Some(_) = connections.join_next() => {}
        }
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}

async fn authorize(
    State(access): State<PageAccess>,
    Extension(origin): Extension<Origin>,
    request: Request,
    next: Next,
) -> Response {
    let host = request.headers().get(header::HOST).and_then(|host| host.to_str().ok());
    match refusal(request.uri().path(), host, origin, access) {
        None => next.run(request).await,
        Some(StatusCode::FORBIDDEN) => (StatusCode::FORBIDDEN, ONLY_LOCAL).into_response(),
        Some(status) => (status, format!("{status}\n")).into_response(),
    }
}

fn refusal(path: &str, host: Option<&str>, origin: Origin, access: PageAccess) -> Option<StatusCode> {
    // A web page elsewhere can point its own name at loopback, and then read what is served there.
    let url = host.and_then(|host| url::Url::parse(&format!("http://{host}")).ok());
    let is_rebound = url.is_some_and(|url| !joinctl_reach::http::is_loopback(&url));
    match path {
        "/healthz" => None,
        _ if origin.listens_on_loopback && is_rebound => Some(StatusCode::MISDIRECTED_REQUEST),
        "/metrics" => None,
        _ if access == PageAccess::Public || (origin.is_local && !is_rebound) => None,
        _ => Some(StatusCode::FORBIDDEN),
    }
}

async fn metrics(State(shared): State<Arc<Shared>>) -> Result<impl IntoResponse, StatusCode> {
    let snapshot = {
        let tracker = shared.tracker.lock();
        Snapshot {
            nodes: tracker.summaries(),
            pools: shared.pools.lock().clone(),
            is_leader: shared.leader.is_leader(),
            is_api_up: tracker.cache.is_synced(Watched::Nodes),
        }
    };
    let text = shared.metrics.encode(&snapshot).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}

#[cfg(test)]
mod tests {
    use super::*;

    const LOOPBACK: Origin = Origin { listens_on_loopback: true, is_local: true };
    const PORT_FORWARD: Origin = Origin { listens_on_loopback: false, is_local: true };
    const OTHER_POD: Origin = Origin { listens_on_loopback: false, is_local: false };

    #[test]
    fn other_machines_read_only_the_metrics_unless_the_pages_are_public() {
        let codes = |host, origin, access| {
            ["/healthz", "/metrics", "/", "/report"]
                .map(|path| refusal(path, Some(host), origin, access).map_or(200, |status| status.as_u16()))
        };
        assert_eq!(codes("localhost:9464", LOOPBACK, PageAccess::Local), [200; 4]);
        assert_eq!(codes("other.example", LOOPBACK, PageAccess::Public), [200, 421, 421, 421]);
        assert_eq!(codes("localhost:9464", PORT_FORWARD, PageAccess::Local), [200; 4]);
        assert_eq!(codes("other.example", PORT_FORWARD, PageAccess::Local), [200, 200, 403, 403]);
        assert_eq!(codes("localhost", OTHER_POD, PageAccess::Local), [200, 200, 403, 403]);
        assert_eq!(codes("10.0.0.7:9464", OTHER_POD, PageAccess::Public), [200; 4]);
    }
}
