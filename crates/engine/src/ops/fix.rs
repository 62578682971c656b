//! Fixes hosts: shows each fix, asks, applies it, and diagnoses again to prove it.

use std::time::Duration;

use joinctl_core::context::HostContext;
use joinctl_core::diagnose::diagnose;
use joinctl_core::operation::fix::{Offer, Offers};
use joinctl_model::facts::{CloudUse, Facts, Intent};
use joinctl_model::report::HostReport;
use joinctl_model::step::Plan;
use tokio::time::{Instant, sleep};

use super::scope::{Scope, Selection};
use crate::collect::HostCollector;
use crate::confirm::Change;
use crate::context::Context;
use crate::error::Error;
use crate::runner;

/// A kubelet that was restarted takes a few seconds to show that it works.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(25);
const SETTLE_INTERVAL: Duration = Duration::from_secs(2);
const STEP_TIMEOUT: Duration = Duration::from_secs(60);

/// One host at a time. Each report is the last diagnosis, with the steps that ran.
pub async fn fix(cx: &Context, scope: &Scope) -> Result<Vec<HostReport>, Error> {
    if scope.is_whole_cluster() {
        return Err(Error::Invalid("--fix changes only hosts that are named".to_owned()));
    }
    // What a change rests on is never shared between hosts.
    let selection = Selection::open(cx, scope, CloudUse::OnTrouble, Duration::ZERO).await?;
    let mut reports = Vec::new();
    for (collector, host) in selection.hosts() {
        reports.push(fix_host(cx, &collector.host(host), &selection.intent).await);
    }
    Ok(reports)
}

async fn fix_host(cx: &Context, host: &HostCollector<'_>, intent: &Intent) -> HostReport {
    let mut facts = host.refresh(intent).await;
    let mut report = diagnose(&facts);
    let mut offers = Offers::default();
    let mut steps = Vec::new();
    let mut notes = Vec::new();
    while let Some(offer) = offers.next(&report) {
        if !cx.confirm(Change::Fix(&offer)).await {
            continue;
        }
        let plan =
            Plan { node: HostContext::new(&facts).node_name(), steps: vec![offer.step.clone()], ..Plan::default() };
        let (ran, result) = runner::run(host, &facts, &plan, STEP_TIMEOUT).await;
        steps.extend(ran.steps);
        let timeout = if result.is_ok() { SETTLE_TIMEOUT } else { Duration::ZERO };
        (facts, report) = settle(host, intent, &offer, &mut offers, timeout).await;
        notes.push(offer.note(&result, &report));
    }
    notes.extend(offers.closing_note(&report));
    HostReport { steps, notes, ..report }
}

/// Diagnoses the host until it is healthy, or until something shows that waiting will not change that.
async fn settle(
    host: &HostCollector<'_>,
    intent: &Intent,
    applied: &Offer,
    offers: &mut Offers,
    timeout: Duration,
) -> (Facts, HostReport) {
    let deadline = Instant::now() + timeout;
    loop {
        let facts = host.refresh(intent).await;
        let report = diagnose(&facts);
        if offers.has_settled(&facts, &report) || Instant::now() >= deadline {
            return (facts, report);
        }
        host.progress.waiting(format!("waiting for the fix for {} to take effect", applied.finding.cause));
        sleep(SETTLE_INTERVAL).await;
    }
}
