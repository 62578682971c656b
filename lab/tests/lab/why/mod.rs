//! `why`, `--fix` and `dump`, against real faults.

mod bundles;
mod cluster_faults;
mod cost;
mod etcd;
mod healthy;
mod jobs;
mod joining;
mod links;
mod logins;
mod running;
mod vantages;
