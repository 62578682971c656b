//! An API server that restarts refuses connections, and then denies everything until it has read its roles.

use std::io::ErrorKind;
use std::sync::Mutex;
use std::time::Duration;

use http::Method;
use joinctl_core::facts::Fact;
use joinctl_core::facts::cluster::{Cluster, Node};
use tokio::time::{Instant, sleep};

use super::{Api, ApiError, Wanted};

/// Without etcd a server is unready for good, and that is a fault to name rather than to wait for.
const READINESS: &str = "/readyz?exclude=etcd&exclude=etcd-readiness";
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a denial is not believed while the server says that it is not ready.
const STARTUP_TIMEOUT: Duration = Duration::from_secs(15);
/// A server that has not answered yet may as well be a wrong address.
const FIRST_CONTACT_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
enum Health {
    /// It works, or fails in a way that waiting does not cure.
    Settled,
    Starting,
    Unreachable,
}

/// What this process has seen of the API server's absences.
#[derive(Default)]
pub(super) struct Outages(Mutex<Seen>);

#[derive(Default)]
struct Seen {
    has_answered: bool,
    /// The start of the one that lasts.
    since: Option<Instant>,
    /// The last sign of any.
    latest: Option<Instant>,
}

impl Outages {
    fn with<T: Default>(&self, change: impl FnOnce(&mut Seen) -> T) -> T {
        self.0.lock().map(|mut seen| change(&mut seen)).unwrap_or_default()
    }

    /// Returns how long the outage has lasted.
    pub(super) fn note(&self) -> Duration {
        self.with(|seen| {
            seen.latest = Some(Instant::now());
            seen.since.get_or_insert_with(Instant::now).elapsed()
        })
    }

    fn end(&self) {
        self.with(|seen| {
            seen.has_answered = true;
            seen.since = None;
        });
    }
}

/// Whether nothing listens there, or the connection broke. A wrong name or certificate is neither.
pub(super) fn is_connection_failure(error: &kube::Error) -> bool {
    use ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionRefused, ConnectionReset, UnexpectedEof};
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let mut kinds = causes.filter_map(|cause| cause.downcast_ref::<std::io::Error>()).map(std::io::Error::kind);
    kinds.any(|kind| {
        matches!(kind, ConnectionRefused | ConnectionReset | ConnectionAborted | BrokenPipe | UnexpectedEof)
    })
}

impl Api {
    pub fn was_away_since(&self, then: Instant) -> bool {
        self.outages.with(|seen| seen.latest).is_some_and(|latest| latest >= then)
    }

    async fn probe(&self, path: &str) -> Result<String, ApiError> {
        self.call_once(Method::GET, path, None, PROBE_TIMEOUT).await
    }

    async fn health(&self) -> Health {
        let began = Instant::now();
        let error = match self.probe(READINESS).await {
            Ok(_) => return Health::Settled,
            Err(error) => error,
        };
        match error.code {
            Some(500..) => Health::Starting,
            // Some users may never ask that, but everyone may ask for the version.
            Some(403) if self.probe("/version").await.is_err() => Health::Starting,
            None if self.was_away_since(began) || self.outages.with(|seen| seen.has_answered) => Health::Unreachable,
            _ => Health::Settled,
        }
    }

    /// Repeats `ask` until its answer is no denial, or comes from a server that is ready.
    pub(super) async fn past_startup<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        ask: impl Fn() -> F,
        is_denial: impl Fn(&Result<T, ApiError>) -> bool,
    ) -> Result<T, ApiError> {
        let answer = ask().await;
        if !is_denial(&answer) {
            return answer;
        }
        drop(answer);
        while self.health().await != Health::Settled {
            if self.outages.note() > STARTUP_TIMEOUT {
                let message = "it denies the request, and is not ready: it may be restarting".to_owned();
                return Err(ApiError { code: Some(503), message });
            }
            sleep(RETRY_INTERVAL).await;
        }
        self.outages.end();
        ask().await
    }

    /// Reads the cluster. A server that is starting is always waited for, and one that is away for up to `timeout`.
    pub async fn read_when_up(
        &self,
        wanted: &Wanted,
        mut nodes: Option<Vec<Node>>,
        timeout: Duration,
    ) -> Fact<Cluster> {
        let started = Instant::now();
        let mut is_announced = false;
        loop {
            let began = Instant::now();
            let cluster = self.read(wanted, nodes.take()).await;
            let was_away = self.was_away_since(began);
            if cluster.is_ok() && !was_away {
                self.outages.end();
                return cluster;
            }
            // A diagnosis that has sat out one silence does not sit out another.
            if timeout.is_zero() && began.elapsed() > PROBE_TIMEOUT {
                return cluster;
            }
            let has_answered = cluster.is_ok() || self.outages.with(|seen| seen.has_answered);
            let is_over = match self.health().await {
                // It came back while it was being read.
                Health::Settled if was_away => started.elapsed() >= timeout,
                Health::Settled => true,
                Health::Starting => self.outages.note() >= timeout.max(STARTUP_TIMEOUT),
                Health::Unreachable if has_answered => self.outages.note() >= timeout,
                Health::Unreachable => self.outages.note() >= timeout.min(FIRST_CONTACT_TIMEOUT),
            };
            if is_over {
                return cluster;
            }
            if !std::mem::replace(&mut is_announced, true) {
                crate::terminal::say(format!("waiting for the API server {}, which may be restarting", self.server));
            }
            sleep(RETRY_INTERVAL * 2).await;
        }
    }
}
