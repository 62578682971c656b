//! Runs the reconciler until some pools are as they were asked to be, or can get no further.

use std::time::Duration;

use anyhow::Context as _;
use joinctl_core::pools::ending;
use joinctl_model::pool::{Pool, PoolMachine};
use joinctl_model::report::Report;
use tokio::time::{Instant, sleep};

use super::reconciler::{Reconciler, Snapshot};
use super::session::now;
use super::{LEASE, report};
use crate::error::Error;
use crate::leader::LeaderElection;
use crate::progress::Event;

const LEASE_POLL: Duration = Duration::from_millis(10);
const LEASE_WAIT: Duration = Duration::from_secs(2);

/// `before` are the records from before the change.
pub async fn run(mut reconciler: Reconciler, pools: &[Pool], before: &[PoolMachine]) -> Result<Report, Error> {
    let session = reconciler.session.clone();
    let leader = LeaderElection::new(session.api.clone(), LEASE).context("cannot name this process")?;
    let mut snapshot = Snapshot { pools: pools.to_vec(), machines: before.to_vec(), ..Snapshot::default() };
    let unfinished = tokio::select! {
        () = leader.run(&|_, _| {}) => None,
        unfinished = work(&mut reconciler, &leader, &mut snapshot) => unfinished,
    };
    reconciler.stop().await;
    leader.release().await;
    Ok(report::of(&session, pools, before, &snapshot, unfinished.as_deref()).await)
}

/// Returns why it stopped early, if it did.
async fn work(reconciler: &mut Reconciler, leader: &LeaderElection, snapshot: &mut Snapshot) -> Option<String> {
    let session = reconciler.session.clone();
    let mut last_progress = Instant::now();
    while !leader.is_leader() && leader.other_holder().is_none() && last_progress.elapsed() < LEASE_WAIT {
        sleep(LEASE_POLL).await;
    }
    if let Some(holder) = leader.other_holder() {
        let notice =
            format!("{holder} holds the Lease {LEASE}, so joinctl follows its work, and takes over if it stops.");
        session.cx.progress.report(Event::Notice(&notice));
    }
    loop {
        let stall = match session.cx.unless_cancelled(Box::pin(reconciler.pass(&|| leader.is_leader()))).await {
            Err(_) => return Some("the run was interrupted".to_owned()),
            Ok(Err(error)) if error.is_transient() => format!("the API server: {error}"),
            Ok(Err(error)) => return Some(format!("the API server: {error}")),
            Ok(Ok(latest)) => {
                *snapshot = latest;
                if !snapshot.is_busy && snapshot.pools.iter().all(|pool| ending::is_settled(pool, &snapshot.machines)) {
                    return None;
                }
                let is_joining = snapshot.pools.iter().any(|pool| ending::is_joining(pool, &snapshot.machines, now()));
                if snapshot.has_changed || (is_joining && leader.is_leader()) {
                    last_progress = Instant::now();
                }
                match leader.other_holder() {
                    Some(holder) => format!("{holder} holds the Lease {LEASE}"),
                    None if leader.is_leader() => "nothing has changed".to_owned(),
                    None => format!("the Lease {LEASE} could not be taken"),
                }
            }
        };
        if last_progress.elapsed() >= session.config.wait_timeout {
            return Some(format!(
                "there was no progress in {}: {stall}",
                humantime::format_duration(session.config.wait_timeout)
            ));
        }
        if session.cx.unless_cancelled(reconciler.wait()).await.is_err() {
            return Some("the run was interrupted".to_owned());
        }
    }
}
