//! When a Lease was last renewed.

use super::Node;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LeaseRenewal {
    /// Unix seconds.
    pub time: i64,
    /// Otherwise `time` is by the holder's clock, which may be wrong.
    pub is_timed_by_server: bool,
}

impl Node {
    pub fn with_lease(self, renewal: Option<LeaseRenewal>) -> Self {
        Self {
            lease_renewed: renewal.map(|renewal| renewal.time),
            is_lease_timed_by_server: renewal.is_some_and(|renewal| renewal.is_timed_by_server),
            ..self
        }
    }
}
