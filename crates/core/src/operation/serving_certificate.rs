//! Which requests for a serving certificate `add` approves for the node that it is joining.

use joinctl_model::facts::NodeRecord;
use joinctl_model::facts::cluster::{Csr, CsrState};

use crate::context::serving_csr::objection;

/// The kubelet asks once it has registered.
#[derive(Clone, Copy, Debug)]
pub enum Kubelet {
    /// This run joined it at this time, so an older request is a former kubelet's.
    JoinedAt(i64),
    /// It was a node already when the run began to wait, at this time.
    RunningAt(i64),
}

/// The requests to approve, which are none if this kubelet's is approved already. The error is what to wait for.
pub fn to_approve<'a>(record: &NodeRecord, csrs: &'a [Csr], kubelet: Kubelet) -> Result<Vec<&'a Csr>, String> {
    let (Kubelet::JoinedAt(start) | Kubelet::RunningAt(start)) = kubelet;
    let mut pending = Vec::new();
    let mut is_approved = false;
    let mut waiting_for = "the kubelet to ask for a serving certificate".to_owned();
    for csr in csrs.iter().filter(|csr| record.has_filed(csr)) {
        let is_recent = csr.created >= start;
        if matches!(kubelet, Kubelet::JoinedAt(_)) && !is_recent {
            continue;
        }
        match (csr.state, objection(record, csr)) {
            (CsrState::Pending, None) => pending.push(csr),
            (CsrState::Pending, Some(objection)) => {
                waiting_for = format!("a request that can be approved: {} is not, since {objection}", csr.name);
            }
            (CsrState::Approved | CsrState::Issued, None) => is_approved |= is_recent,
            _ => {}
        }
    }
    if pending.is_empty() && !is_approved { Err(waiting_for) } else { Ok(pending) }
}
