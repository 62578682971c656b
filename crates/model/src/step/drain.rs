//! What the steps that empty and remove a Node rest on.

use crate::loss::Consent;

/// What ends the pods once they are evicted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PodTermination {
    /// The kubelet does, and the drain waits for that.
    Kubelet,
    /// The kubelet does not work, so the reset that follows does. Disruption budgets hold all the same.
    Reset,
    /// They have ended with their machine. It last renewed its Lease at this time.
    PowerOff { lease_renewed: Option<i64> },
}

#[derive(Clone, Debug, PartialEq)]
pub struct Drain {
    /// Of the Node that was looked at. A later Node of the same name is another machine's.
    pub node_uid: String,
    pub ending: PodTermination,
    pub consent: Consent,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Departure {
    pub node_uid: String,
    pub was_cordoned: bool,
    /// The name and UID of each other control plane, on which the plan relies.
    pub others: Vec<(String, String)>,
}
