pub mod network_failing;
pub mod not_ready;
pub mod pods_failing;
pub mod takes_no_pods;
