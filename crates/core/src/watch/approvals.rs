//! The order in which `watch --approve-csrs` checks pending requests.

use std::collections::HashMap;

use joinctl_model::formats::certs::SERVING_SIGNER;

use super::{Cache, PendingCsr};

/// A node's record may be written after its request.
const RECHECK_SECONDS: i64 = 20;
const MAX_BATCH: usize = 10;

#[derive(Debug, Default)]
pub struct ApprovalQueue {
    /// By the request's UID.
    last_checked: HashMap<String, i64>,
}

impl ApprovalQueue {
    /// Requests that were never checked come first, so that a pile of refused ones cannot hold up a renewal.
    pub fn next_batch(&mut self, cache: &Cache, now: i64) -> Vec<PendingCsr> {
        let serving = cache.pending_csrs().filter(|pending| pending.csr.signer == SERVING_SIGNER);
        let mut queue: Vec<(i64, &PendingCsr)> = serving
            .map(|pending| (self.last_checked.get(&pending.uid).copied().unwrap_or_default(), pending))
            .collect();
        queue.sort_by_key(|(last_checked, _)| *last_checked);
        let mut batch = Vec::new();
        self.last_checked.clear();
        for (mut last_checked, pending) in queue {
            if batch.len() < MAX_BATCH && now - last_checked >= RECHECK_SECONDS {
                batch.push(pending.clone());
                last_checked = now;
            }
            self.last_checked.insert(pending.uid.clone(), last_checked);
        }
        batch
    }
}
