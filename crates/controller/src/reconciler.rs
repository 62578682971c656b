//! Each second: finds the machines that are due, diagnoses them, and publishes or fixes what it finds.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::FutureExt;
use futures::stream::{FuturesUnordered, StreamExt};
use joinctl_core::diagnose::diagnose;
use joinctl_core::watch::{Leadership, RateLimit, Transition, Watched, auto_fix, condition, registration};
use joinctl_engine::api::ClusterQuery;
use joinctl_engine::clock::now;
use joinctl_engine::collect::{ClusterSource, CollectOptions, Collector, HostCollector, PeerOptions};
use joinctl_engine::fleet::{Fleet, HostRef};
use joinctl_engine::{Context, runner};
use joinctl_model::facts::{Facts, Intent};
use joinctl_model::report::HostReport;
use joinctl_model::step::Plan;
use k8s_openapi::api::core::v1::NodeCondition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::jiff::Timestamp;
use tokio::time::MissedTickBehavior;

use crate::recorder::{EventType, Involved};
use crate::shared::Shared;

const DIAGNOSES_AT_ONCE: usize = 4;
const MAX_CLUSTER_AGE: Duration = Duration::from_secs(1);
const FIX_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq)]
pub enum AutoFix {
    None,
    Safe,
}

pub struct Reconciler {
    shared: Arc<Shared>,
    collector: Collector,
    fleet: Fleet,
    auto_fix: AutoFix,
}

impl Reconciler {
    pub fn new(cx: Context, shared: Arc<Shared>, fleet: Fleet, auto_fix: AutoFix) -> Self {
        let watched = shared.clone();
        let options = CollectOptions {
            source: ClusterSource::WatchedNodes(Arc::new(move || watched.tracker.lock().cache.nodes_with_leases())),
            query: ClusterQuery::for_diagnosis(),
            peers: PeerOptions { known: fleet.known.clone(), ..PeerOptions::default() },
            ..CollectOptions::default()
        };
        Self { shared, collector: Collector::new(cx, options), fleet, auto_fix }
    }

    pub async fn run(self) {
        let mut limit = RateLimit::new(30, 3);
        let mut running = FuturesUnordered::new();
        let mut busy = HashSet::new();
        let mut ticks = tokio::time::interval(Duration::from_secs(1));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => {}
                Some(name) = running.next() => drop(busy.remove(&name)),
            }
            for name in self.take_due(&mut busy, &mut limit) {
                running.push(self.reconcile(name).boxed());
            }
        }
    }

    /// Brings the symptoms up to date, and marks as busy the machines to diagnose now.
    fn take_due(&self, busy: &mut HashSet<String>, limit: &mut RateLimit) -> Vec<String> {
        let mut tracker = self.shared.tracker.lock();
        let mut due = Vec::new();
        if !tracker.cache.is_synced(Watched::Nodes) {
            return due;
        }
        let leadership = if self.shared.leader.is_leader() { Leadership::Leader } else { Leadership::Follower };
        tracker.sync(leadership, now());
        while leadership == Leadership::Leader
            && busy.len() < DIAGNOSES_AT_ONCE
            && let Some(name) = tracker.next_due(busy, now())
            && limit.try_acquire(now())
        {
            busy.insert(name.clone());
            due.push(name);
        }
        due
    }

    /// Returns the name again.
    async fn reconcile(&self, name: String) -> String {
        let listed = self.fleet.known.iter().find(|host| host.name.eq_ignore_ascii_case(&name));
        let is_node = self.shared.tracker.lock().cache.nodes().contains_key(&name);
        let host = self.collector.host(&listed.cloned().unwrap_or_else(|| HostRef::named(name.clone())));
        let intent = Intent { listed: self.fleet.servers(), ..Intent::default() };
        let cluster = self.collector.recent_cluster(MAX_CLUSTER_AGE);
        let facts = if is_node || listed.is_some() {
            host.collect(cluster, &intent).await
        } else {
            // Whoever holds a token can put any name in a request, and that is no reason to log in somewhere.
            Facts::new(&name, now(), intent, cluster.await)
        };
        self.shared.metrics.diagnoses.inc();
        let mut report = diagnose(&facts);
        if listed.is_some() {
            registration::require_node(&mut report, &name);
        }
        let transition = {
            let mut tracker = self.shared.tracker.lock();
            if !self.shared.leader.is_leader() || !tracker.is_usable(&name, &facts, &report) {
                tracker.postpone(&name, &report, now());
                return name;
            }
            tracker.record(&name, &facts, report.clone(), now())
        };
        if let Some(transition) = transition {
            self.publish(&name, transition).await;
        }
        if self.auto_fix == AutoFix::Safe && is_node {
            self.fix(&host, &facts, &report).await;
        }
        name
    }

    async fn publish(&self, name: &str, transition: Transition) {
        let (event_type, status, reason, message) = match transition {
            Transition::Raise(finding) => {
                (EventType::Warning, "True", condition::reason(&finding.cause), condition::message(&finding))
            }
            Transition::Clear => {
                (EventType::Normal, "False", "Recovered".to_owned(), "joinctl finds no blocker".to_owned())
            }
        };
        let time = Some(Time(Timestamp::now()));
        let condition = NodeCondition {
            type_: condition::TYPE.to_owned(),
            status: status.to_owned(),
            reason: Some(reason.clone()),
            message: Some(message.clone()),
            last_transition_time: time.clone(),
            last_heartbeat_time: time,
        };
        if let Err(error) = self.shared.api.set_node_condition(name, condition).await {
            tracing::warn!("{name}: cannot set its condition: {error}");
            self.shared.tracker.lock().forget_published(name);
        }
        self.shared.recorder.emit(&Involved::Node(name), event_type, &reason, &message);
    }

    async fn fix(&self, host: &HostCollector<'_>, facts: &Facts, report: &HostReport) {
        let Shared { tracker, leader, recorder, metrics, .. } = &*self.shared;
        let (Some(name), Some((finding, step))) = (&report.node, auto_fix::choose(report)) else { return };
        let cause = &finding.cause;
        let node = Involved::Node(name);
        if !leader.is_leader() {
            return;
        }
        let Some(admitted) = tracker.lock().admit_fix(name, cause, now()) else { return };
        if let Err(reason) = admitted {
            return recorder.emit(
                &node,
                EventType::Warning,
                "FixHeldBack",
                &format!("{cause} was not fixed: {reason}"),
            );
        }
        let plan = Plan { node: name.clone(), steps: vec![step.clone()], ..Plan::default() };
        match runner::run(host, facts, &plan, FIX_TIMEOUT).await {
            (_, Ok(())) => {
                metrics.fixes_applied.inc();
                recorder.emit(&node, EventType::Normal, "FixApplied", &format!("{cause}: {}", step.title));
            }
            (_, Err(error)) => {
                metrics.fixes_failed.inc();
                tracing::warn!("{name}: {error}");
                recorder.emit(&node, EventType::Warning, "FixFailed", &format!("{cause}: {} failed", step.title));
            }
        }
    }
}
