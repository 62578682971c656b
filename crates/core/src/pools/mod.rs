//! The decisions about pools. [`plan`] turns pools, records, servers, Nodes, pending pods and the time into actions.
//!
//! An action that takes calls to a cloud or a host is a [`Task`]. What each does with the answers is decided in
//! [`preflight`], [`joining`] and [`retirement`].

pub mod ending;
mod failures;
pub mod findings;
pub mod joining;
mod lifecycle;
pub mod outline;
pub mod packing;
mod planner;
pub mod preflight;
pub mod rancher;
mod repair;
pub mod retirement;
mod scaling;
mod status;
mod world;

pub use self::planner::plan;
pub use self::world::{Action, Check, Plan, Task, World};
