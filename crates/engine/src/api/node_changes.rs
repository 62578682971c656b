//! One watch on the Nodes, which serves every host that waits for its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::Node;
use kube::api::PartialObjectMeta;
use kube::runtime::watcher::{self, Event, watcher};
use kube::{Api, ResourceExt};
use tokio::sync::broadcast;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::ApiClient;

/// A watch can die without a sign, so a wait never relies on it for longer.
const MAX_WAIT: Duration = Duration::from_secs(5);
const RETRY_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone)]
enum Change {
    Node(String),
    /// Changes may have been missed.
    Any,
}

pub(super) struct NodeWatch {
    changes: broadcast::Sender<Change>,
    is_synced: Arc<AtomicBool>,
    _task: AbortOnDropHandle<()>,
}

pub struct NodeChanges {
    changes: broadcast::Receiver<Change>,
    is_synced: Arc<AtomicBool>,
}

impl ApiClient {
    pub(crate) fn node_changes(&self) -> NodeChanges {
        let watch = self.node_watch.get_or_init(|| {
            let changes = broadcast::Sender::new(1024);
            let is_synced = Arc::new(AtomicBool::new(false));
            let task = tokio::spawn(relay(Api::all(self.kube.clone()), changes.clone(), is_synced.clone()));
            NodeWatch { changes, is_synced, _task: AbortOnDropHandle::new(task) }
        });
        NodeChanges { changes: watch.changes.subscribe(), is_synced: watch.is_synced.clone() }
    }
}

async fn relay(nodes: Api<PartialObjectMeta<Node>>, changes: broadcast::Sender<Change>, is_synced: Arc<AtomicBool>) {
    let mut events = watcher(nodes, watcher::Config::default()).boxed();
    while let Some(event) = events.next().await {
        is_synced.store(matches!(event, Ok(Event::InitDone | Event::Apply(_) | Event::Delete(_))), Ordering::Relaxed);
        match event {
            Ok(Event::Init | Event::InitApply(_)) => {}
            Ok(Event::InitDone) => drop(changes.send(Change::Any)),
            Ok(Event::Apply(node) | Event::Delete(node)) => drop(changes.send(Change::Node(node.name_any()))),
            // Without the right to watch, the waits poll.
            Err(watcher::Error::WatchStartFailed(kube::Error::Api(status))) if status.is_forbidden() => {
                return drop(changes.send(Change::Any));
            }
            Err(_) => {
                drop(changes.send(Change::Any));
                sleep(RETRY_INTERVAL).await;
            }
        }
    }
}

impl NodeChanges {
    /// Returns when the Node is worth reading again. Without a working watch, it always is.
    pub async fn wait_for(&mut self, name: &str) {
        if !self.is_synced.load(Ordering::Relaxed) {
            return;
        }
        let changed = async {
            while let Ok(Change::Node(changed)) = self.changes.recv().await
                && changed != name
            {}
        };
        drop(timeout(MAX_WAIT, changed).await);
    }
}
