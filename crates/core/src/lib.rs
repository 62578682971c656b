//! Every decision that joinctl makes, as pure functions of data: no I/O, no clock, no async.

pub mod bundle;
pub mod capi;
pub mod causes;
pub mod certs;
pub mod cloud;
pub mod cluster;
mod cni;
mod containerd;
pub mod diagnose;
pub mod egress;
pub mod facts;
pub mod firewall;
pub mod groups;
pub mod html;
pub mod kubeconfig;
pub mod logs;
pub mod plan;
pub mod proxy;
pub mod rancher;
pub mod redact;
pub mod report;
mod repos;
pub mod shell;
pub mod tunnel;
pub mod version;
pub mod watch;
pub mod yaml;

#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
