//! Diagnoses nodes while a short-lived test pod is on each, which proves the jobs that no other pod shows.

use futures::future::FutureExt;
use joinctl_core::context::{HostContext, test_pod};
use joinctl_core::diagnose::diagnose;
use joinctl_model::facts::{CloudUse, Facts, Intent};
use joinctl_model::report::{HostReport, Status, Unchecked};
use joinctl_model::step::{Plan, StepError};

use super::scope::{Scope, Selection};
use crate::batch;
use crate::collect::{HostCollector, SHARED_FOR};
use crate::context::Context;
use crate::error::Error;
use crate::runner::Runner;

/// Each pod is deleted again, also when the operation is cancelled.
pub async fn probe(cx: &Context, scope: &Scope) -> Result<Vec<HostReport>, Error> {
    if scope.is_whole_cluster() {
        return Err(Error::Invalid("--probe starts a pod only on hosts that are named".to_owned()));
    }
    let selection = cx.unless_cancelled(Selection::open(cx, scope, CloudUse::OnTrouble, SHARED_FOR).boxed()).await??;
    let hosts = selection.hosts();
    let intent = &selection.intent;
    let reports = batch::run(&*cx.progress, &hosts, scope.parallel, |(collector, host)| {
        Box::pin(async move { probe_host(cx, &collector.host(host), intent).await.unwrap_or_default() })
    });
    let reports = reports.await;
    if cx.cancel.is_cancelled() { Err(Error::Interrupted) } else { Ok(reports) }
}

/// It fails only when it is cancelled.
async fn probe_host(cx: &Context, host: &HostCollector<'_>, intent: &Intent) -> Result<HostReport, Error> {
    let before = cx.unless_cancelled(host.collect(host.collector.recent_cluster(SHARED_FOR), intent)).await?;
    let (node, image) = {
        let context = HostContext::new(&before);
        (context.live_node().filter(|node| node.is_ready()).map(|node| node.name.clone()), test_pod::image(&context))
    };
    let Some(node) = node else { return Ok(unprobed(&before, "it is not a Ready node".to_owned())) };
    let Some(image) = image else { return Ok(unprobed(&before, "no node is known to have a pause image".to_owned())) };
    let plan = Plan { node, ..Plan::default() };
    let runner = match Runner::begin(host, &before, &plan, test_pod::START_TIMEOUT, None).await {
        Ok(runner) => runner,
        Err(error) => return Ok(unprobed(&before, error.to_string())),
    };
    let probed = cx.unless_cancelled(runner.probe(&image).boxed()).await;
    let ran = runner.finish(&Ok::<(), StepError>(())).await;
    let mut report = match probed? {
        Ok(facts) if test_pod::was_refused(&HostContext::new(&facts)) => {
            unprobed(&facts, "the kubelet refused the test pod".to_owned())
        }
        Ok(facts) => diagnose(&facts),
        Err(error) => unprobed(&before, error.to_string()),
    };
    report.notes.extend(ran.left_behind);
    Ok(report)
}

/// A proof was asked for, so a node that could not give it is not called ready.
fn unprobed(facts: &Facts, reason: String) -> HostReport {
    let mut report = diagnose(facts);
    report.unchecked.push(Unchecked { what: "a test pod".to_owned(), reason });
    if report.status == Status::Ready {
        report.status = Status::Unknown;
    }
    report
}
