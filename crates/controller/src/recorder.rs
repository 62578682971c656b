//! Records Events, where `kubectl describe` shows them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use joinctl_core::watch::{Cooldowns, RateLimit};
use joinctl_engine::api::ApiClient;
use joinctl_engine::clock;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use tokio::time::sleep;

const SAME_EVENT_COOLDOWN_SECONDS: i64 = 600;
const MAX_QUEUED: usize = 200;
const SEND_INTERVAL: Duration = Duration::from_millis(200);
const RETRY_INTERVAL: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub enum EventType {
    Normal,
    Warning,
}

/// What an Event is about.
pub enum Involved<'a> {
    Node(&'a str),
    Csr { name: &'a str, uid: &'a str },
}

impl Involved<'_> {
    fn reference(&self) -> ObjectReference {
        let (api_version, kind, name, uid) = match *self {
            // kubectl finds a Node's Events by its name in place of its UID, as the kubelet writes them.
            Self::Node(name) => ("v1", "Node", name, name),
            Self::Csr { name, uid } => ("certificates.k8s.io/v1", "CertificateSigningRequest", name, uid),
        };
        ObjectReference {
            api_version: Some(api_version.to_owned()),
            kind: Some(kind.to_owned()),
            name: Some(name.to_owned()),
            uid: Some(uid.to_owned()),
            ..ObjectReference::default()
        }
    }
}

pub struct Recorder {
    api: Arc<ApiClient>,
    queue: Mutex<VecDeque<Event>>,
    recent: Mutex<Cooldowns>,
}

impl Recorder {
    pub fn new(api: Arc<ApiClient>) -> Self {
        Self { api, queue: Mutex::default(), recent: Mutex::new(Cooldowns::new(SAME_EVENT_COOLDOWN_SECONDS)) }
    }

    /// Logs the Event and queues it, unless the object has had one with this reason of late.
    pub fn emit(&self, involved: &Involved, event_type: EventType, reason: &str, message: &str) {
        let object = involved.reference();
        if !self.recent.lock().try_acquire(format!("{:?} {reason}", object.uid), clock::now()) {
            return;
        }
        let name = object.name.as_deref().unwrap_or_default();
        match event_type {
            EventType::Normal => tracing::info!("{name}: {message}"),
            EventType::Warning => tracing::warn!("{name}: {message}"),
        }
        let now = Some(Time(Timestamp::now()));
        let event = Event {
            metadata: ObjectMeta { generate_name: Some("joinctl-".to_owned()), ..ObjectMeta::default() },
            involved_object: object,
            type_: Some(format!("{event_type:?}")),
            reason: Some(reason.to_owned()),
            message: Some(message.to_owned()),
            source: Some(EventSource { component: Some("joinctl".to_owned()), host: None }),
            first_timestamp: now.clone(),
            last_timestamp: now,
            count: Some(1),
            ..Event::default()
        };
        // A Node's Event goes first, and the least urgent is dropped.
        let mut queue = self.queue.lock();
        match involved {
            Involved::Node(_) => queue.push_front(event),
            Involved::Csr { .. } => queue.push_back(event),
        }
        queue.truncate(MAX_QUEUED);
    }

    pub async fn run(&self) {
        let mut limit = RateLimit::new(25, 6);
        loop {
            sleep(SEND_INTERVAL).await;
            let next = self.queue.lock().pop_front_if(|_| limit.try_acquire(clock::now()));
            let Some(event) = next else { continue };
            let Err(error) = self.api.namespaced("default").create(&event).await else { continue };
            tracing::warn!("cannot record an Event: {error}");
            if error.is_transient() {
                self.queue.lock().push_front(event);
                sleep(RETRY_INTERVAL).await;
            }
        }
    }
}
