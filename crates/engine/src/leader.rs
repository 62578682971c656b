//! One process acts at a time: the one that holds a Lease. Each judges the Lease by its own clock alone.

use std::sync::Arc;
use std::time::{Duration, Instant};

use joinctl_core::watch::Cooldowns;
use joinctl_model::formats::certs::sha256_hex;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use k8s_openapi::jiff::Timestamp;
use kube::api::ObjectMeta;
use parking_lot::Mutex;
use tokio::time::{sleep, timeout};

use crate::api::{ApiClient, ApiError, KUBE_SYSTEM, Objects};
use crate::clock;
use crate::random::random_word;

const RENEW_INTERVAL: Duration = Duration::from_secs(3);
/// A leader stops acting well before another may take over.
const RENEW_DEADLINE: Duration = Duration::from_secs(10);
const LEASE_SECONDS: u16 = 15;
const REPEAT_WARNING_SECONDS: i64 = 300;

pub struct LeaderElection {
    api: Arc<ApiClient>,
    /// The Lease's.
    name: &'static str,
    /// This process, as the Lease names it.
    identity: String,
    leads_until: Mutex<Option<Instant>>,
    other_holder: Mutex<Option<String>>,
}

/// The Lease as it was last seen, and since when it has been so.
struct Observed {
    spec: Option<LeaseSpec>,
    since: Instant,
}

impl LeaderElection {
    pub fn new(api: Arc<ApiClient>, name: &'static str) -> std::io::Result<Self> {
        let hostname = std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default();
        let identity = match process_space() {
            Some(space) => format!("{}_{space}_{}", hostname.trim(), std::process::id()),
            None => format!("{}_{}", hostname.trim(), random_word(6)?),
        };
        Ok(Self { api, name, identity, leads_until: Mutex::default(), other_holder: Mutex::default() })
    }

    pub fn is_leader(&self) -> bool {
        self.leads_until.lock().is_some_and(|until| Instant::now() < until)
    }

    /// As it was last seen.
    pub fn other_holder(&self) -> Option<String> {
        self.other_holder.lock().clone().filter(|_| !self.is_leader())
    }

    fn leases(&self) -> Objects<'_, Lease> {
        self.api.namespaced(KUBE_SYSTEM)
    }

    /// `announce` is told when this process becomes the leader, and when it stops being it.
    pub async fn run(&self, announce: &(dyn Fn(&str, bool) + Sync)) {
        let mut observed = Observed { spec: None, since: Instant::now() };
        let mut warnings = Cooldowns::new(REPEAT_WARNING_SECONDS);
        let mut was_leader = false;
        loop {
            let began = Instant::now();
            match timeout(RENEW_INTERVAL * 2, self.acquire_or_renew(&mut observed)).await {
                Ok(Ok(is_held)) => *self.leads_until.lock() = is_held.then(|| began + RENEW_DEADLINE),
                Ok(Err(error)) if !error.is_conflict() && warnings.try_acquire(String::new(), clock::now()) => {
                    tracing::warn!("cannot take the Lease {}: {error}", self.name);
                }
                _ => {}
            }
            if was_leader != self.is_leader() {
                was_leader = !was_leader;
                announce(&self.identity, was_leader);
            }
            sleep(RENEW_INTERVAL).await;
        }
    }

    /// Returns whether this process holds the Lease. It fails if another has changed the Lease since it was read.
    async fn acquire_or_renew(&self, observed: &mut Observed) -> Result<bool, ApiError> {
        let spec = Some(LeaseSpec {
            holder_identity: Some(self.identity.clone()),
            lease_duration_seconds: Some(LEASE_SECONDS.into()),
            renew_time: Some(MicroTime(Timestamp::now())),
            ..LeaseSpec::default()
        });
        let Some(lease) = self.leases().get_opt(self.name).await? else {
            let metadata = ObjectMeta { name: Some(self.name.to_owned()), ..ObjectMeta::default() };
            self.leases().create(&Lease { metadata, spec }).await?;
            return Ok(true);
        };
        if observed.spec != lease.spec {
            *observed = Observed { spec: lease.spec.clone(), since: Instant::now() };
        }
        let other = holder(&lease).filter(|holder| *holder != self.identity && !has_ended(holder));
        *self.other_holder.lock() = other.map(str::to_owned);
        let is_anothers = other.is_some();
        if is_anothers && observed.since.elapsed() < Duration::from_secs(LEASE_SECONDS.into()) {
            return Ok(false);
        }
        self.leases().replace(self.name, &Lease { spec, ..lease }).await?;
        Ok(true)
    }

    /// So that another process need not wait for the Lease to expire.
    pub async fn release(&self) {
        let release = async {
            let lease = self.leases().get(self.name).await?;
            if holder(&lease) == Some(&self.identity) {
                self.leases().replace(self.name, &Lease { spec: Some(LeaseSpec::default()), ..lease }).await?;
            }
            Ok::<(), ApiError>(())
        };
        drop(timeout(RENEW_INTERVAL, release).await);
    }
}

fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

/// The same for processes that see each other's IDs: those of one boot, one PID namespace and one user.
fn process_space() -> Option<String> {
    let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let namespace = std::fs::read_link("/proc/self/ns/pid").ok()?;
    let user = std::os::unix::fs::MetadataExt::uid(&std::fs::metadata("/proc/self").ok()?);
    // A /proc of another namespace would list other processes.
    std::fs::read_link("/proc/self").ok().filter(|own| *own == *std::process::id().to_string())?;
    Some(sha256_hex(format!("{boot} {} {user}", namespace.display()).as_bytes()).chars().take(12).collect())
}

/// A holder that was killed on this machine need not be waited for.
fn has_ended(holder: &str) -> bool {
    let mut parts = holder.rsplit('_');
    let pid = parts.next().and_then(|pid| pid.parse::<u32>().ok());
    let is_here = process_space().is_some_and(|space| parts.next() == Some(&space));
    is_here && pid.is_some_and(|pid| matches!(std::fs::exists(format!("/proc/{pid}")), Ok(false)))
}
