//! What other platforms add to a node: their agents, their links and their objects.

pub(crate) mod agents;
pub mod capi;
pub mod cloud_controllers;
mod cyclecloud;
pub(crate) mod konnectivity;
pub mod rancher;
pub(crate) mod vantage;
