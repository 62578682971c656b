//! The fleet page, and each node's report.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::Html;
use axum::routing::get;
use futures::future::FutureExt;
use futures::stream::{self, StreamExt};
use joinctl_core::watch::{NodeSummary, Watched};
use joinctl_engine::clock;
use joinctl_model::html::{self, fleet::Row};
use joinctl_model::report::{Report, Status};
use parking_lot::Mutex;
use tokio::time::timeout;

use crate::shared::Shared;

const ROWS_PER_PAGE: usize = 50;
const KUBELETS_AT_ONCE: usize = 12;
const USAGE_TIMEOUT: Duration = Duration::from_secs(1);
/// However many look at the page, a kubelet is asked only this often.
const USAGE_CACHE_SECONDS: i64 = 15;

/// The millicores and the bytes that a node's pods use.
type Usage = Option<(u64, u64)>;
type Parameters = Query<HashMap<String, String>>;

struct Pages {
    shared: Arc<Shared>,
    /// With the time at which each was read.
    usage: Mutex<HashMap<String, (i64, Usage)>>,
}

pub fn router(shared: Arc<Shared>) -> Router {
    let pages = Arc::new(Pages { shared, usage: Mutex::default() });
    Router::new().route("/", get(fleet)).route("/report", get(report)).with_state(pages)
}

async fn report(State(pages): State<Arc<Pages>>, Query(query): Parameters) -> Result<Html<String>, StatusCode> {
    let report = query.get("node").and_then(|name| pages.shared.tracker.lock().report(name));
    Ok(Html(html::page(&Report::new(vec![report.ok_or(StatusCode::NOT_FOUND)?]))))
}

async fn fleet(State(pages): State<Arc<Pages>>, Query(query): Parameters) -> Html<String> {
    let number: usize = query.get("page").and_then(|number| number.parse().ok()).unwrap_or(1).max(1);
    let mut nodes = pages.shared.tracker.lock().summaries();
    nodes.sort_by_key(|node| (node.status != Status::Broken, node.status == Status::Ready));
    let [ready, broken, unknown] = [Status::Ready, Status::Broken, Status::Unknown]
        .map(|status| nodes.iter().filter(|node| node.status == status).count());
    let mut totals = format!("{ready} ready, {broken} broken, {unknown} unknown");
    if !pages.shared.tracker.lock().cache.is_synced(Watched::Nodes) {
        totals += " (as last seen: the API server does not answer)";
    }
    let has_more = nodes.len() > number.saturating_mul(ROWS_PER_PAGE);
    let shown = nodes.into_iter().skip((number - 1).saturating_mul(ROWS_PER_PAGE)).take(ROWS_PER_PAGE);
    let rows: Vec<_> = shown.map(|node| pages.row(node).boxed()).collect();
    let rows: Vec<Row> = stream::iter(rows).buffered(KUBELETS_AT_ONCE).collect().boxed().await;
    let pools = pages.shared.pools.lock().clone();
    Html(html::fleet::page(&totals, &pools, &rows, number, has_more))
}

impl Pages {
    async fn row(&self, NodeSummary { name, status, cause }: NodeSummary) -> Row {
        let node = self.shared.tracker.lock().cache.nodes().get(&name).cloned().unwrap_or_default();
        let usage = if node.is_ready() { self.usage(&name).await } else { None };
        let pressure = |kind| node.condition(kind).and_then(|condition| condition.status.to_lowercase().parse().ok());
        Row {
            name,
            status,
            cause: cause.map(str::to_owned),
            cores: node.cores,
            memory_bytes: node.memory_bytes,
            usage,
            memory_pressure: pressure("MemoryPressure"),
            disk_pressure: pressure("DiskPressure"),
        }
    }

    async fn usage(&self, name: &str) -> Usage {
        let now = clock::now();
        self.usage.lock().retain(|_, (time, _)| now - *time < USAGE_CACHE_SECONDS);
        if let Some((_, usage)) = self.usage.lock().get(name) {
            return *usage;
        }
        let pods = timeout(USAGE_TIMEOUT, self.shared.api.pod_usage(name)).await.ok().and_then(Result::ok);
        let usage = pods.map(|pods| {
            let millicores = pods.iter().map(|pod| pod.millicores).fold(0, u64::saturating_add);
            let bytes = pods.iter().map(|pod| pod.memory_bytes).fold(0, u64::saturating_add);
            (millicores, bytes)
        });
        self.usage.lock().insert(name.to_owned(), (now, usage));
        usage
    }
}
