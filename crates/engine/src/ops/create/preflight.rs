//! Checks every host of a new cluster before any is changed.

use futures::future::FutureExt;
use joinctl_core::context::HostContext;
use joinctl_core::operation::create::preflight;
use joinctl_core::plan::create::{self, Blueprint, InitRole};
use joinctl_model::facts::Intent;

use crate::batch::{self, HostResult};
use crate::collect::Collector;
use crate::fleet::HostRef;
use crate::ops::Outcome;
use crate::ops::add::Job;

pub struct Checked {
    pub outcome: Outcome,
    pub address: Option<std::net::IpAddr>,
    /// The machine under the name of its Node, by which a later control plane looks for it.
    pub by_node_name: HostRef,
    /// An earlier run has made the cluster on it.
    pub is_initialized: bool,
}

impl HostResult for Checked {
    fn is_broken(&self) -> bool {
        self.outcome.is_broken()
    }
}

pub async fn check_all(collector: &Collector, blueprint: &Blueprint, jobs: &[Job], parallel: usize) -> Vec<Checked> {
    let indexes: Vec<usize> = (0..jobs.len()).collect();
    let checked = batch::run(&*collector.context().progress, &indexes, parallel, |index| {
        let role = if *index == 0 { InitRole::First } else { InitRole::Joining };
        check(collector, blueprint, &jobs[*index], role).boxed()
    });
    checked.await
}

async fn check(collector: &Collector, blueprint: &Blueprint, job: &Job, role: InitRole) -> Checked {
    let facts = collector.host(&job.host).refresh(&Intent::to_add(job.request.clone())).await;
    Checked {
        outcome: preflight(&facts, create::plan_init(&facts, blueprint, role)),
        address: create::address(&facts),
        by_node_name: HostRef { name: HostContext::new(&facts).node_name(), ..job.host.clone() },
        is_initialized: create::is_initialized(&facts),
    }
}
