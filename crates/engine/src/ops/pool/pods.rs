//! A copy of the cluster's pods for autoscaling, and the watches that wake the reconciler.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use joinctl_core::pools::packing::gathering_ends;
use joinctl_model::pool::PodNeeds;
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, Resource, ResourceExt};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::api::{ApiClient, needs};

const RETRY_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Default)]
struct State {
    /// By UID.
    pods: HashMap<String, PodNeeds>,
    is_synced: bool,
    /// When the first and the last pod of a batch turned unschedulable.
    batch: Option<(Instant, Instant)>,
}

pub struct Pods {
    state: Arc<Mutex<State>>,
    _task: AbortOnDropHandle<()>,
}

impl Pods {
    pub fn watch(api: &ApiClient, wake: Arc<Notify>) -> Self {
        let state = Arc::new(Mutex::new(State::default()));
        let task = tokio::spawn(follow(api.all::<Pod>().into_api(), state.clone(), wake));
        Self { state, _task: AbortOnDropHandle::new(task) }
    }

    /// `None` while the copy may be behind, since a Node would then seem empty.
    pub fn all(&self) -> Option<Vec<PodNeeds>> {
        let state = self.state.lock();
        state.is_synced.then(|| state.pods.values().cloned().collect())
    }

    /// When the batch that is being gathered is complete.
    pub fn gathers_until(&self) -> Option<Instant> {
        let mut state = self.state.lock();
        let (first, last) = state.batch?;
        let end = first + Duration::from_millis(gathering_ends(0, (last - first).as_millis().try_into().unwrap_or(0)));
        if end <= Instant::now() {
            state.batch = None;
        }
        state.batch.map(|_| end)
    }
}

async fn follow(api: Api<Pod>, state: Arc<Mutex<State>>, wake: Arc<Notify>) {
    let config = watcher::Config::default().fields("status.phase!=Succeeded,status.phase!=Failed");
    let mut events = watcher(api.clone(), config.clone()).boxed();
    let mut listed = HashMap::new();
    let mut has_warned = false;
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listed.clear(),
            Ok(Event::InitApply(pod)) => listed.extend(pod.uid().zip(needs::pod(&pod))),
            Ok(Event::InitDone) => {
                *state.lock() = State { pods: std::mem::take(&mut listed), is_synced: true, batch: None };
                has_warned = false;
                wake.notify_one();
            }
            Ok(Event::Apply(pod)) => {
                let Some((uid, new)) = pod.uid().zip(needs::pod(&pod)) else { continue };
                let (mut state, is_unschedulable) = (state.lock(), new.is_unschedulable && !new.is_node_bound);
                if !state.pods.insert(uid, new).is_some_and(|old| old.is_unschedulable) && is_unschedulable {
                    state.batch = Some((state.batch.map_or_else(Instant::now, |(first, _)| first), Instant::now()));
                    wake.notify_one();
                }
            }
            Ok(Event::Delete(pod)) => drop(state.lock().pods.remove(&pod.uid().unwrap_or_default())),
            Err(error) => {
                state.lock().is_synced = false;
                if !std::mem::replace(&mut has_warned, true) {
                    tracing::warn!("cannot watch the pods, so no pool is autoscaled for now: {error}");
                }
                sleep(RETRY_INTERVAL).await;
                // A watch that resumes gives no sign of it, so it is listed anew.
                events = watcher(api.clone(), config.clone()).boxed();
            }
        }
    }
}

/// Wakes the reconciler at each change. It also runs on a timer, so a watch that fails only makes it slower.
pub fn wake_on<K>(api: Api<K>, config: watcher::Config, wake: Arc<Notify>) -> AbortOnDropHandle<()>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    AbortOnDropHandle::new(tokio::spawn(async move {
        let mut events = watcher(api, config).boxed();
        while let Some(event) = events.next().await {
            match event {
                Ok(_) => wake.notify_one(),
                Err(_) => sleep(RETRY_INTERVAL).await,
            }
        }
    }))
}
