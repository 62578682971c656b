//! `--approve-csrs`: serving certificates, for what `add` recorded and nothing else.

use std::sync::Arc;
use std::time::Duration;

use joinctl_core::context::serving_csr;
use joinctl_core::watch::PendingCsr;
use joinctl_core::watch::approvals::ApprovalQueue;
use joinctl_engine::api::{ApiClient, ApiError};
use joinctl_engine::clock;
use joinctl_model::facts::cluster::Csr;

use crate::recorder::{EventType, Involved};
use crate::shared::Shared;

pub async fn run(shared: Arc<Shared>) {
    let mut queue = ApprovalQueue::default();
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        if !shared.leader.is_leader() {
            continue;
        }
        let batch = queue.next_batch(&shared.tracker.lock().cache, clock::now());
        for pending in batch {
            if let Err(error) = review(&shared, &pending).await {
                tracing::warn!("cannot check the request {}: {error}", pending.csr.name);
            }
        }
    }
}

async fn review(shared: &Shared, PendingCsr { csr, uid, .. }: &PendingCsr) -> Result<(), ApiError> {
    if let Some(objection) = objection(&shared.api, csr).await? {
        let message = format!("left pending: {}", objection.escape_debug());
        shared.recorder.emit(&Involved::Csr { name: &csr.name, uid }, EventType::Warning, "NotApproved", &message);
        return Ok(());
    }
    shared.api.approve(csr).await?;
    shared.metrics.csrs_approved.inc();
    tracing::info!("approved {} of {}", csr.name, csr.requester);
    Ok(())
}

async fn objection(api: &ApiClient, csr: &Csr) -> Result<Option<String>, ApiError> {
    let Some(node) = csr.requester.strip_prefix("system:node:") else {
        return Ok(Some(format!("it was filed by {}, which is not a node", csr.requester)));
    };
    Ok(match api.node_record(node).await? {
        Some(record) => serving_csr::objection(&record, csr),
        None => Some(format!("there is no record of {node}; joinctl add makes one")),
    })
}
