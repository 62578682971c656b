//! One replica acts at a time: the one that holds a Lease. Each judges the Lease by its own clock alone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use joinctl_core::watch::Cooldowns;
use joinctl_engine::api::{ApiClient, ApiError, KUBE_SYSTEM, Objects};
use joinctl_engine::{clock, random_word};
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

const NAME: &str = "joinctl-watch";
const RENEW_INTERVAL: Duration = Duration::from_secs(3);
/// A leader stops acting well before another may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const LEASE_SECONDS: u16 = 15;
const REPEAT_WARNING_SECONDS: i64 = 300;

pub struct LeaderElection {
    api: Arc<ApiClient>,
    /// This replica, as the Lease names it.
    identity: String,
    leads_until: Mutex<Option<Instant>>,
}

/// The Lease as it was last seen, and since when it has been so.
struct Observed {
    spec: Option<LeaseSpec>,
    since: Instant,
}

impl LeaderElection {
    pub fn new(api: Arc<ApiClient>) -> std::io::Result<Self> {
        let hostname = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let identity = format!("{}_{}", hostname.trim(), random_word(6)?);
        Ok(Self { api, identity, leads_until: Mutex::default() })
    }

    pub fn is_leader(&self) -> bool {
        self.leads_until.lock().is_some_and(|until| Instant::now() < until)
    }

    fn leases(&self) -> Objects<'_, Lease> {
        self.api.namespaced(KUBE_SYSTEM)
    }

    pub async fn run(&self) {
        let mut observed = Observed { spec: None, since: Instant::now() };
        let mut warnings = Cooldowns::new(REPEAT_WARNING_SECONDS);
        let mut was_leader = false;
        loop {
            let began = Instant::now();
            match timeout(RENEW_INTERVAL * 2, self.acquire_or_renew(&mut observed)).await {
                Ok(Ok(is_held)) => *self.leads_until.lock() = is_held.then(|| began + RENEW_DEADLINE),
                Ok(Err(error)) if !error.is_conflict() && warnings.try_acquire(String::new(), clock::now()) => {
                    tracing::warn!("cannot take the Lease {NAME}: {error}");
                }
                _ => {}
            }
            if was_leader != self.is_leader() {
                was_leader = !was_leader;
                tracing::info!("{} is {} the leader", self.identity, if was_leader { "now" } else { "no longer" });
            }
            sleep(RENEW_INTERVAL).await;
        }
    }

    /// Returns whether this replica holds the Lease. It fails if another has changed the Lease since it was read.
    async fn acquire_or_renew(&self, observed: &mut Observed) -> Result<bool, ApiError> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS.into()),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let Some(lease) = self.leases().get_opt(NAME).await? else {
            let metadata = ObjectMeta { name: Some(NAME.to_owned()), ..ObjectMeta::default() };
            self.leases().create(&Lease { metadata, spec }).await?;
            return Ok(true);
        };
        if observed.spec != lease.spec {
            *observed = Observed { spec: lease.spec.clone(), since: Instant::now() };
        }
        let is_anothers = holder(&lease).is_some_and(|holder| holder != self.identity);
        if is_anothers && observed.since.elapsed() < Duration::from_secs(LEASE_SECONDS.into()) {
            return Ok(false);
        }
        self.leases().replace(NAME, &Lease { spec, ..lease }).await?;
        Ok(true)
    }

    /// So that another replica need not wait for the Lease to expire.
    pub async fn release(&self) {
        let release = async {
            let lease = self.leases().get(NAME).await?;
            if holder(&lease) == Some(&self.identity) {
                self.leases().replace(NAME, &Lease { spec: Some(LeaseSpec::default()), ..lease }).await?;
            }
            Ok::<(), ApiError>(())
        };
        drop(timeout(RENEW_INTERVAL, release).await);
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}
