//! The pages of `--listen`. None of them changes anything.

use std::cell::RefCell;
use std::collections::HashMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, FuturesUnordered, StreamExt};
use http::{Method, Response, StatusCode};
use http_body_util::Full;
use hyper_util::rt::TokioIo;
use joinctl_core::facts::question::Answer;
use joinctl_core::html::{self, fleet::Row};
use joinctl_core::report::{HostReport, Report, Status};
use joinctl_core::watch::CONDITION;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use super::Watcher;

const ROWS: usize = 50;
const MOST_CONNECTIONS: usize = 64;
const CONNECTION_TIME: Duration = Duration::from_secs(20);
const USAGE_TIME: Duration = Duration::from_secs(1);
/// However many look at the page, a kubelet is asked only this often.
const USAGE_LIFE: i64 = 15;
const ONLY_LOCAL: &str =
    "Only /metrics and /healthz are served here. The pages are served to localhost: use kubectl port-forward.\n";

type Usage = RefCell<HashMap<String, (i64, Option<(u64, u64)>)>>;

/// Which way a request came.
#[derive(Clone, Copy)]
struct Origin {
    listens_on_loopback: bool,
    /// Both ends are loopback, as with `kubectl port-forward`. A mesh's sidecar dials the pod's own address instead.
    is_local: bool,
}

impl Watcher {
    pub(super) async fn serve(&self, listener: TcpListener) {
        let usage = &Usage::default();
        let listens_on_loopback = listener.local_addr().is_ok_and(is_loopback);
        let mut connections = FuturesUnordered::new();
        loop {
            tokio::select! {
                accepted = listener.accept(), if connections.len() < MOST_CONNECTIONS => {
                    let Ok((stream, client)) = accepted else {
                        sleep(Duration::from_millis(100)).await;
                        continue;
                    };
                    let is_local = is_loopback(client) && stream.local_addr().is_ok_and(is_loopback);
                    let origin = Origin { listens_on_loopback, is_local };
                    let answer = hyper::service::service_fn(move |request: http::Request<_>| async move {
                        Ok::<_, Infallible>(self.answer(request.into_parts().0, origin, usage).await)
                    });
                    let connection = hyper::server::conn::http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), answer);
                    connections.push(timeout(CONNECTION_TIME, connection));
                }
                Some(_) = connections.next() => {}
            }
        }
    }

    async fn answer(&self, request: http::request::Parts, origin: Origin, usage: &Usage) -> Response<Full<Bytes>> {
        let query = |key: &str| {
            url::form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes())
                .find(|(name, _)| name == key)
                .map(|(_, value)| value.into_owned())
        };
        // A web page elsewhere can point its own name at loopback, and then read what is served there.
        let named = request
            .headers
            .get("host")
            .and_then(|host| url::Url::parse(&format!("http://{}", host.to_str().ok()?)).ok());
        let is_rebound = named.is_some_and(|url| !crate::supply::fetch::is_loopback(&url));
        let may_read_pages = self.settings.has_public_pages || (origin.is_local && !is_rebound);
        let (text, page) = ("text/plain; version=0.0.4; charset=utf-8", "text/html; charset=utf-8");
        let refusal = |status: StatusCode| (status, text, format!("{status}\n"));
        let (status, kind, body) = match request.uri.path() {
            _ if ![Method::GET, Method::HEAD].contains(&request.method) => refusal(StatusCode::METHOD_NOT_ALLOWED),
            "/healthz" => (StatusCode::OK, text, "ok\n".to_owned()),
            _ if origin.listens_on_loopback && is_rebound => refusal(StatusCode::MISDIRECTED_REQUEST),
            "/metrics" => (StatusCode::OK, text, self.metrics()),
            _ if !may_read_pages => (StatusCode::FORBIDDEN, text, ONLY_LOCAL.to_owned()),
            "/" => (
                StatusCode::OK,
                page,
                self.fleet_page(query("page").and_then(|number| number.parse().ok()).unwrap_or(1).max(1), usage).await,
            ),
            "/report" => query("node")
                .and_then(|name| self.report_page(&name))
                .map_or(refusal(StatusCode::NOT_FOUND), |body| (StatusCode::OK, page, body)),
            _ => refusal(StatusCode::NOT_FOUND),
        };
        let mut response = Response::new(Full::from(body));
        *response.status_mut() = status;
        response.headers_mut().insert("content-type", http::HeaderValue::from_static(kind));
        response
    }

    fn report_page(&self, name: &str) -> Option<String> {
        let (mirror, wards) = (self.mirror.borrow(), self.wards.borrow());
        let report = wards.get(name).and_then(|ward| ward.report.clone()).or_else(|| {
            let node = mirror.nodes.get(name)?;
            let note = node
                .suffers(CONDITION)
                .map_or("It was not diagnosed: this is only what its Node shows.", |condition| &condition.message);
            let (status, _) = self.state_of(name, Some(node));
            Some(HostReport {
                host: name.to_owned(),
                node: Some(name.to_owned()),
                status,
                notes: vec![note.to_owned()],
                ..HostReport::default()
            })
        });
        Some(html::page(&Report::new(vec![report?])))
    }

    async fn fleet_page(&self, number: usize, usage: &Usage) -> String {
        let mut states = self.states();
        states.sort_by_key(|(_, status, _)| (*status != Status::Broken, *status == Status::Ready));
        let count = |wanted| states.iter().filter(|(_, status, _)| *status == wanted).count();
        let outage =
            if self.mirror.borrow().is_live() { "" } else { " (as last seen: the API server does not answer)" };
        let tally = format!(
            "{} ready, {} broken, {} unknown{outage}",
            count(Status::Ready),
            count(Status::Broken),
            count(Status::Unknown)
        );
        let has_more = states.len() > number.saturating_mul(ROWS);
        let rows =
            states.into_iter().skip((number - 1).saturating_mul(ROWS)).take(ROWS).map(async |(name, status, cause)| {
                let node = self.mirror.borrow().nodes.get(&name).cloned().unwrap_or_default();
                let pressure =
                    |kind| node.condition(kind).and_then(|condition| condition.status.to_lowercase().parse().ok());
                let usage = if node.is_ready() { self.usage_of(&name, usage).await } else { None };
                let (memory_pressure, disk_pressure) = (pressure("MemoryPressure"), pressure("DiskPressure"));
                Row {
                    name,
                    status,
                    cause,
                    cores: node.cores,
                    memory_bytes: node.memory_bytes,
                    usage,
                    memory_pressure,
                    disk_pressure,
                }
            });
        html::fleet::page(&tally, &stream::iter(rows).buffered(12).collect::<Vec<_>>().await, number, has_more)
    }

    async fn usage_of(&self, name: &str, known: &Usage) -> Option<(u64, u64)> {
        let now = crate::clock::now();
        known.borrow_mut().retain(|_, (at, _)| now - *at < USAGE_LIFE);
        if let Some((_, usage)) = known.borrow().get(name) {
            return *usage;
        }
        let Ok(Ok(Answer::Usage(pods))) = timeout(USAGE_TIME, self.api.ask_usage(name)).await else {
            return known.borrow_mut().insert(name.to_owned(), (now, None)).and(None);
        };
        let total = pods.iter().fold((0_u64, 0_u64), |(cpu, memory), pod| {
            (cpu.saturating_add(pod.millicores), memory.saturating_add(pod.memory_bytes))
        });
        known.borrow_mut().insert(name.to_owned(), (now, Some(total)));
        Some(total)
    }
}

fn is_loopback(address: SocketAddr) -> bool {
    address.ip().to_canonical().is_loopback()
}
