//! Diagnoses a host while its join waits, so that a wait which cannot end well is cut short.

use std::sync::Arc;
use std::time::Duration;

use joinctl_core::diagnose::diagnose;
use joinctl_core::plan::join_monitor::JoinMonitor;
use joinctl_model::facts::Intent;
use joinctl_model::report::HostReport;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::collect::HostCollector;
use crate::runner::Runner;

/// A healthy join is over by then, and so is not slowed by a diagnosis. Each further host at work adds as much again.
const FIRST_CHECK_DELAY: Duration = Duration::from_secs(5);
const MAX_FIRST_CHECK_DELAY: Duration = Duration::from_secs(45);
const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(10);
const MAX_CLUSTER_AGE: Duration = Duration::from_millis(500);
const CHECKS_AT_ONCE: usize = 8;

pub struct Monitors {
    /// Each monitor holds a clone, which counts the hosts that are at work.
    permits: Arc<Semaphore>,
}

impl Default for Monitors {
    fn default() -> Self {
        Self { permits: Arc::new(Semaphore::new(CHECKS_AT_ONCE)) }
    }
}

impl Monitors {
    fn first_check_delay(&self) -> Duration {
        let hosts_at_work = u32::try_from(Arc::strong_count(&self.permits) - 1).unwrap_or(u32::MAX);
        FIRST_CHECK_DELAY.saturating_mul(hosts_at_work).min(MAX_FIRST_CHECK_DELAY)
    }

    /// Returns only when the wait cannot end well.
    pub async fn watch(&self, host: &HostCollector<'_>, intent: &Intent, runner: &Runner<'_>) -> HostReport {
        let permits = self.permits.clone();
        let intent = Intent { failed_step: Some(String::new()), ..intent.clone() };
        let api = &host.collector.context().api;
        let mut monitor = JoinMonitor::default();
        let mut last_check = Instant::now();
        loop {
            sleep(Duration::from_secs(1)).await;
            let Some(since) = runner.waiting_since().filter(|since| since.elapsed() >= self.first_check_delay()) else {
                continue;
            };
            let permit = permits.acquire().await;
            let facts = host.collect(host.collector.recent_cluster(MAX_CLUSTER_AGE), &intent).await;
            drop(permit);
            let is_restarting = facts.cluster.as_ref().is_ok_and(|cluster| cluster.may_be_restarting());
            if is_restarting || api.as_ref().is_ok_and(|api| api.had_outage_since(last_check)) {
                monitor.note_outage(since.elapsed());
            }
            last_check = Instant::now();
            let report = diagnose(&facts);
            if monitor.is_certain(&report, since.elapsed(), &intent.request) {
                return report;
            }
            sleep((since.elapsed() / 10).min(MAX_CHECK_INTERVAL)).await;
        }
    }
}
