//! Times the planner on 5,000 pending pods of mixed sizes, beside a sort of the same pods. See docs/benchmarks.md.

use std::collections::{HashMap, HashSet};
use std::hint::black_box;
use std::time::{Duration, Instant};

use joinctl_core::pools::{Check, World, plan};
use joinctl_model::pool::{HostPort, PodNeeds, Pool, Shape, Time, read_spec};
use serde_json::json;

const PODS: u64 = 5000;
const ROUNDS: usize = 9;

fn pod(number: u64) -> PodNeeds {
    let requests = [
        ("cpu", 100 + number * 7919 % 3400),
        ("memory", (64 + number * 104_729 % 6000) * (1000 << 20)),
        ("pods", 1000),
    ];
    let port = number.is_multiple_of(10).then(|| HostPort { protocol: "TCP".to_owned(), address: None, port: 80 });
    PodNeeds {
        name: format!("default/pod-{number}"),
        group: format!("set-{}", number % 250),
        is_unschedulable: true,
        requests: requests.map(|(name, amount)| (name.to_owned(), amount)).into(),
        selector: [("tier".to_owned(), "web".to_owned())].into(),
        host_ports: port.into_iter().collect(),
        ..PodNeeds::default()
    }
}

fn median<T>(work: impl Fn() -> T) -> Duration {
    let time = |_| {
        let started = Instant::now();
        black_box(work());
        started.elapsed()
    };
    let mut times: Vec<Duration> = (0..ROUNDS).map(time).collect();
    times.sort();
    times[ROUNDS / 2]
}

fn main() -> Result<(), String> {
    let template = json!({"flavor": "large", "image": "debian-13", "network": "private"});
    let spec =
        read_spec(&json!({"autoscale": {"max": PODS}, "node": {"labels": {"tier": "web"}}, "openstack": template}))?;
    let pool = Pool {
        name: "web".to_owned(),
        uid: String::new(),
        is_deleting: false,
        spec: Ok(spec.clone()),
        attempt: String::new(),
        agreed_losses: Vec::new(),
        status: Default::default(),
    };
    let shape = Shape { cores: 4, memory_mib: 16384, disk_gib: 80, ..Shape::default() };
    let check = Check { revision: Check::revision_of(&pool, &spec), shape: Some(shape), ..Check::default() };
    let pods: Vec<PodNeeds> = (0..PODS).map(pod).collect();
    let world = World {
        now: Time(0),
        pools: &[pool],
        machines: &[],
        nodes: &HashMap::new(),
        servers: &HashMap::new(),
        checks: &HashMap::from([("web".to_owned(), check)]),
        pods: Some(&pods),
        is_gathering: false,
        repairs: true,
        busy: &HashSet::new(),
    };
    let machines = plan(&world).statuses.get("web").map_or(0, |status| status.wanted);
    let least = pods.iter().filter_map(|pod| pod.requests.get("cpu")).sum::<u64>().div_ceil(4000);
    let sorted = median(|| pods.clone().sort_by(|one, other| one.requests.cmp(&other.requests)));
    println!("copying and sorting {PODS} pods  {sorted:.1?}");
    println!("planning for them               {:.1?}", median(|| plan(&world)));
    println!("machines wanted                 {machines}, where their CPU alone needs {least}");
    Ok(())
}
