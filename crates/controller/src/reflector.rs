//! Keeps the cache up to date, with one watch for each collection.

use std::collections::HashSet;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use joinctl_core::jobs::blame;
use joinctl_core::watch::Watched;
use joinctl_engine::api::{ApiError, NODE_LEASES, convert};
use joinctl_engine::clock::now;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest;
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{Event as EventObject, Node};
use kube::api::ListParams;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep, timeout};

use crate::shared::Shared;

/// Whole objects are in memory only a page at a time.
const PAGE_SIZE: u32 = 250;
const PAGE_TIMEOUT: Duration = Duration::from_secs(30);
/// Each watch is opened again after this long, so one that has died without a sign is not trusted for longer.
const WATCH_SECONDS: u32 = 70;
/// A late Lease has to be noticed within seconds.
const LEASE_WATCH_SECONDS: u32 = 8;
/// A watch that has not failed by then works. One that may only list fails at once, and must still back off.
const STABLE_AFTER: Duration = Duration::from_secs(5);
const MAX_SILENCE: Duration = Duration::from_secs(60);
const MIN_BACKOFF: Duration = Duration::from_secs(1);
const MAX_BACKOFF: Duration = Duration::from_secs(4);
const MAX_BACKOFF_WHEN_FORBIDDEN: Duration = Duration::from_secs(60);

/// A kind that the cache keeps something of.
trait Cached: Resource<DynamicType = ()> + Clone + Debug + DeserializeOwned + Send + 'static {
    const WATCHED: Watched;

    fn store(self, shared: &Shared);
}

impl Cached for Node {
    const WATCHED: Watched = Watched::Nodes;

    fn store(self, shared: &Shared) {
        let node = convert::node(self);
        if let Some(seconds) = shared.tracker.lock().cache.put_node(node) {
            shared.metrics.join_duration.observe(seconds as f64);
        }
    }
}

impl Cached for Lease {
    const WATCHED: Watched = Watched::Leases;

    fn store(self, shared: &Shared) {
        shared.tracker.lock().cache.put_lease(self.name_any(), convert::renewal(&self).unwrap_or_default(), now());
    }
}

impl Cached for CertificateSigningRequest {
    const WATCHED: Watched = Watched::Csrs;

    fn store(self, shared: &Shared) {
        let uid = self.uid().unwrap_or_default();
        shared.tracker.lock().cache.put_csr(convert::csr(self), uid, now());
    }
}

/// The kubelet's warnings about pods, without the two commonest, which are never about a start.
const START_FAILURES: &str = "type=Warning,source=kubelet,involvedObject.kind=Pod,reason!=Unhealthy,reason!=BackOff";

impl Cached for EventObject {
    const WATCHED: Watched = Watched::StartFailures;

    fn store(self, shared: &Shared) {
        let node =
            self.source.as_ref().and_then(|source| source.host.clone()).or_else(|| self.reporting_instance.clone());
        if let Some(node) = node.filter(|_| blame::may_be_nodes_fault(&convert::event(self))) {
            shared.tracker.lock().cache.put_start_failure(node, now());
        }
    }
}

pub async fn run(shared: Arc<Shared>) {
    let api = &shared.api;
    let config = watcher::Config::default().page_size(PAGE_SIZE).timeout(WATCH_SECONDS);
    futures::join!(
        reflect(&shared, api.all::<Node>().into_api(), config.clone()).boxed(),
        reflect(&shared, api.namespaced::<Lease>(NODE_LEASES).into_api(), config.clone().timeout(LEASE_WATCH_SECONDS))
            .boxed(),
        reflect(&shared, api.all::<CertificateSigningRequest>().into_api(), config.clone()).boxed(),
        reflect(&shared, api.all::<EventObject>().into_api(), config.fields(START_FAILURES)).boxed(),
    );
}

/// After any error it lists again: a watcher that resumes gives no sign that it works, and the cache must know that.
async fn reflect<K: Cached>(shared: &Shared, api: Api<K>, config: watcher::Config) {
    let plural = K::plural(&());
    let mut backoff = None;
    loop {
        let error = follow(shared, api.clone(), config.clone(), &mut backoff).await;
        shared.tracker.lock().cache.mark_unsynced(K::WATCHED);
        if backoff.is_none() {
            tracing::warn!("cannot watch {plural}: {error}");
        }
        let limit = if error.is_forbidden() { MAX_BACKOFF_WHEN_FORBIDDEN } else { MAX_BACKOFF };
        let pause = backoff.map_or(MIN_BACKOFF, |last| limit.min(last * 2));
        backoff = Some(pause);
        sleep(pause).await;
    }
}

/// Lists, and then watches until that fails. A watch that works clears `backoff`.
async fn follow<K: Cached>(
    shared: &Shared,
    api: Api<K>,
    config: watcher::Config,
    backoff: &mut Option<Duration>,
) -> ApiError {
    let mut events = watcher(api.clone(), config).boxed();
    let mut last_answer = Instant::now();
    let mut listed = Some(HashSet::new());
    loop {
        let limit = if listed.is_some() { PAGE_TIMEOUT } else { STABLE_AFTER };
        let event = match timeout(limit, events.next()).await {
            Ok(Some(Ok(event))) => event,
            Ok(Some(Err(error))) => return api_error(error),
            Ok(None) => return ApiError::Transport("the watch has ended".to_owned()),
            Err(_) if listed.is_some() => return ApiError::Timeout(limit),
            Err(_) => {
                note_recovery::<K>(backoff);
                // The watcher retries a request that gets no answer without any error, so silence proves nothing.
                if last_answer.elapsed() > MAX_SILENCE {
                    match timeout(PAGE_TIMEOUT, api.list_metadata(&ListParams::default().limit(1))).await {
                        Ok(Ok(_)) => last_answer = Instant::now(),
                        Ok(Err(error)) => return error.into(),
                        Err(_) => return ApiError::Timeout(PAGE_TIMEOUT),
                    }
                }
                continue;
            }
        };
        last_answer = Instant::now();
        match event {
            Event::Init => listed = Some(HashSet::new()),
            Event::InitApply(object) => {
                listed.get_or_insert_default().insert(object.name_any());
                object.store(shared);
            }
            Event::InitDone => {
                shared.tracker.lock().cache.finish_listing(K::WATCHED, &listed.take().unwrap_or_default(), now());
            }
            Event::Apply(object) => {
                note_recovery::<K>(backoff);
                object.store(shared);
            }
            Event::Delete(object) => shared.tracker.lock().cache.remove(K::WATCHED, &object.name_any()),
        }
    }
}

fn note_recovery<K: Cached>(backoff: &mut Option<Duration>) {
    if backoff.take().is_some() {
        tracing::info!("the watch of {} works again", K::plural(&()));
    }
}

fn api_error(error: watcher::Error) -> ApiError {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => kube::Error::Api(status).into(),
        NoResourceVersion => ApiError::Transport(error.to_string()),
    }
}
