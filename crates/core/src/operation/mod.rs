//! What an operation decides around its plans: the order of hosts, when to retry, what the operator has agreed to, and
//! how the run ended.

pub mod add;
pub mod batch;
pub mod create;
pub mod fix;
mod outcome;
pub mod remove;
pub mod retry;
pub mod rollout;
pub mod serving_certificate;
pub mod tunnel;

pub use self::outcome::{Outcome, OutcomeKind};
