//! The decisions about pools.
#![cfg(test)]

mod files;
mod joining;
mod packing;
mod planner;
mod simulation;

use std::collections::{HashMap, HashSet};

use joinctl_core::pools::{self, Check, Plan, World};
use joinctl_model::facts::cluster::{Condition, Node};
use joinctl_model::pool::{
    MachineSpec, MachineStatus, POOL_LABEL, Phase, PodNeeds, Pool, PoolMachine, PoolNode, Server, Shape, Time,
    read_spec,
};
use joinctl_model::report::Finding;
use serde_json::{Value, json};

const GIB: u64 = 1000 << 30;

/// All that the planner is given.
#[derive(Default)]
struct State {
    now: i64,
    pools: Vec<Pool>,
    machines: Vec<PoolMachine>,
    nodes: HashMap<String, PoolNode>,
    servers: HashMap<String, Vec<Server>>,
    checks: HashMap<String, Check>,
    pods: Vec<PodNeeds>,
    is_gathering: bool,
}

impl State {
    fn plan(&self) -> Plan {
        pools::plan(&World {
            now: Time(self.now),
            pools: &self.pools,
            machines: &self.machines,
            nodes: &self.nodes,
            servers: &self.servers,
            checks: &self.checks,
            pods: Some(&self.pods),
            is_gathering: self.is_gathering,
            repairs: true,
            busy: &HashSet::new(),
        })
    }

    fn check(&mut self, name: &str) -> &mut Check {
        let pool = self.pools.iter().find(|pool| pool.name == name).unwrap();
        let spec = pool.spec.as_ref().unwrap();
        let shape =
            spec.hosts.is_none().then(|| Shape { cores: 4, memory_mib: 16384, disk_gib: 50, ..Shape::default() });
        let check = Check { at: Time(self.now), revision: Check::revision_of(pool, spec), shape, ..Check::default() };
        self.checks.entry(name.to_owned()).insert_entry(check).into_mut()
    }
}

/// In OpenStack, unless `spec` has hosts.
fn pool(name: &str, mut spec: Value) -> Pool {
    if spec["hosts"].is_null() && spec["openstack"].is_null() {
        spec["openstack"] = json!({"flavor": "small", "image": "debian-13", "network": "private"});
    }
    Pool {
        name: name.to_owned(),
        uid: format!("uid-{name}"),
        is_deleting: false,
        spec: Ok(read_spec(&spec).unwrap()),
        attempt: "first".to_owned(),
        agreed_losses: Vec::new(),
        status: Default::default(),
    }
}

fn machine(pool: &Pool, name: &str, phase: Phase) -> PoolMachine {
    let spec = pool.spec.as_ref().unwrap();
    PoolMachine {
        name: name.to_owned(),
        uid: format!("uid-{name}"),
        spec: MachineSpec {
            pool: pool.name.clone(),
            template_hash: spec.template_hash(),
            attempt: pool.attempt.clone(),
            cloud: spec.cloud(),
            ..MachineSpec::default()
        },
        status: MachineStatus {
            phase,
            node: Some(name.to_owned()),
            requested: Some(Time(0)),
            ..MachineStatus::default()
        },
        ..PoolMachine::default()
    }
}

fn node(pool: &str, name: &str, is_ready: bool) -> PoolNode {
    let status = if is_ready { "True" } else { "Unknown" }.to_owned();
    let node = Node {
        name: name.to_owned(),
        labels: [(POOL_LABEL.to_owned(), pool.to_owned())].into(),
        conditions: vec![Condition { kind: "Ready".to_owned(), status, ..Condition::default() }],
        ..Node::default()
    };
    PoolNode {
        node,
        allocatable: [("cpu", 4000), ("memory", 14 * GIB), ("pods", 110_000)]
            .map(|(key, amount)| (key.to_owned(), amount))
            .into(),
    }
}

fn pending(name: &str, millicores: u64) -> PodNeeds {
    let requests = [("cpu".to_owned(), millicores), ("pods".to_owned(), 1000)].into();
    PodNeeds { name: name.to_owned(), group: name.to_owned(), is_unschedulable: true, requests, ..PodNeeds::default() }
}

fn finding(cause: &str) -> Finding {
    Finding::new(joinctl_core::causes::find(cause).unwrap(), joinctl_model::report::Confidence::Confirmed, "it fails")
}
