//! The planner runs a thousand machines in a made-up cloud that loses replies, fails machines and has outages, while
//! the process that acts is killed at random. The tasks are imitated, with the same decisions as the engine's.

use std::collections::{BTreeMap, BTreeSet};

use joinctl_core::pools::joining::{self, Outlook, Sighting};
use joinctl_core::pools::retirement::{self, Leaving, Next};
use joinctl_core::pools::{Action, Task};
use joinctl_model::facts::cluster::Pod;
use joinctl_model::loss::Consent;
use joinctl_model::pool::{
    MachineSpec, MachineStatus, Period, Phase, PoolMachine, PoolState, Retirement, Server, ServerState, Time,
};
use serde_json::json;

use crate::{State, finding, node, pending, pool};

const STEP_SECONDS: i64 = 20;
const PODS_PER_NODE: usize = 2;
const CAUSES: [&str; 4] = ["net.filtered", "host.disk-full", "dns.name-unknown", "packages.repo-gone"];

struct Vm {
    record: String,
    name: String,
    pool: String,
    state: ServerState,
    /// A request that is still on its way gives nothing that can be seen.
    visible_at: i64,
    /// `None` for one that never joins.
    joins_at: Option<i64>,
}

#[derive(Default)]
struct Simulation {
    state: State,
    seed: u64,
    has_faults: bool,
    outage_ends: i64,
    serial: usize,
    /// By provider ID.
    vms: BTreeMap<String, Vm>,
    tokens: BTreeSet<String>,
    /// How often each thing happened, to show that the run has tried it.
    seen: BTreeMap<&'static str, usize>,
}

impl Simulation {
    /// One time in `odds`, while there are faults.
    fn chance(&mut self, odds: u64) -> bool {
        self.has_faults && self.random().is_multiple_of(odds)
    }

    fn random(&mut self) -> u64 {
        self.seed = self.seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        self.seed >> 33
    }

    fn note(&mut self, what: &'static str) {
        *self.seen.entry(what).or_default() += 1;
    }

    fn run(&mut self, steps: usize) {
        for _ in 0..steps {
            self.state.now += STEP_SECONDS;
            self.move_machines();
            self.schedule();
            self.list();
            let (actions, is_killed) = (self.state.plan().actions, self.chance(10));
            let done = if is_killed { self.random() as usize % (actions.len() + 1) } else { actions.len() };
            let mass_failures = self.mass_failures();
            for action in actions.into_iter().take(done) {
                self.carry_out(action, &mass_failures);
            }
            self.check_sizes();
            self.resume_paused_pools();
        }
    }

    fn is_out(&self) -> bool {
        self.state.now < self.outage_ends
    }

    fn move_machines(&mut self) {
        let now = self.state.now;
        if self.chance(60) {
            self.outage_ends = now + 200;
            self.note("outage");
        }
        for id in self.vms.keys().cloned().collect::<Vec<_>>() {
            let (stops, hangs, vanishes) = (self.chance(9000), self.chance(9000), self.chance(20_000));
            let vm = self.vms.get_mut(&id).unwrap();
            if vm.joins_at.is_some_and(|time| time <= now) && self.tokens.contains(&vm.name) {
                vm.joins_at = None;
                let mut joined = node(&vm.pool, &vm.name, true);
                joined.node.provider_id.clone_from(&id);
                self.state.nodes.entry(vm.name.clone()).or_insert(joined);
            }
            if let Some(found) = self
                .state
                .nodes
                .get_mut(&vm.name)
                .filter(|found| found.node.provider_id == id && (stops || hangs || vanishes))
            {
                found.node.conditions[0].status = "Unknown".into();
                vm.state = if stops { ServerState::Off } else { vm.state };
                if vanishes {
                    self.vms.remove(&id);
                }
            }
        }
    }

    fn schedule(&mut self) {
        let mut used: BTreeMap<String, usize> = BTreeMap::new();
        self.state.pods.iter().for_each(|pod| *used.entry(pod.node.clone()).or_default() += 1);
        let nodes = self.state.nodes.values().map(|found| &found.node);
        let open: BTreeSet<&String> = nodes
            .filter(|node| node.name.starts_with("auto") && node.is_ready() && !node.unschedulable)
            .map(|node| &node.name)
            .collect();
        let mut places =
            open.into_iter().flat_map(|name| std::iter::repeat_n(name, PODS_PER_NODE - used.get(name).unwrap_or(&0)));
        for pod in self.state.pods.iter_mut().filter(|pod| pod.is_unschedulable) {
            let Some(place) = places.next() else { break };
            (pod.node, pod.is_unschedulable) = (place.clone(), false);
        }
    }

    /// A listing leaves some servers out, and an outage gives none.
    fn list(&mut self) {
        self.state.servers.clear();
        for id in self.vms.keys().cloned().collect::<Vec<_>>() {
            let is_omitted = self.is_out() || self.chance(20);
            let vm = &self.vms[&id];
            if !is_omitted && vm.visible_at <= self.state.now {
                let server = Server {
                    provider_id: id,
                    machine: vm.record.clone(),
                    state: vm.state,
                    private: vec![],
                    public: vec![],
                };
                self.state.servers.entry(vm.record.clone()).or_default().push(server);
            }
        }
    }

    fn mass_failures(&self) -> BTreeSet<String> {
        let is_mass_failure = |name: &&String| {
            let own =
                || self.state.machines.iter().filter(|machine| machine.spec.pool == **name && machine.is_serving());
            let is_broken =
                |machine: &&PoolMachine| self.state.nodes.get(&machine.name).is_none_or(|found| !found.node.is_ready());
            let broken = own().filter(|machine| machine.status.phase == Phase::Ready).filter(is_broken).count();
            broken > 1 && broken * 5 > own().count()
        };
        self.state.pools.iter().map(|pool| &pool.name).filter(is_mass_failure).cloned().collect()
    }

    fn record(&mut self, name: &str) -> &mut PoolMachine {
        self.state.machines.iter_mut().find(|machine| machine.name == name).unwrap()
    }

    fn carry_out(&mut self, action: Action, mass_failures: &BTreeSet<String>) {
        match action {
            Action::Check(pool) => {
                let obstacle = self.is_out().then(|| finding("cloud.unreachable"));
                self.state.check(&pool).obstacle = obstacle;
            }
            Action::Record(spec) => self.save_record(*spec),
            Action::Update { machine, status } => {
                let record = self.record(&machine).clone();
                if status.phase == Phase::Draining && record.status.phase == Phase::Ready {
                    self.check_retirement(&record, status.retirement.unwrap(), mass_failures);
                }
                self.record(&machine).status = *status;
            }
            Action::Run { machine, task } => {
                let record = self.record(&machine).clone();
                let status = self.work(&record, task);
                // Killed between the call and the record of it.
                if let Some(status) = status.filter(|_| !self.chance(25)) {
                    self.record(&machine).status = status;
                }
            }
            Action::Forget(name) => self.forget(&name),
            Action::SetStatus { pool, status } => {
                self.state.pools.iter_mut().find(|one| one.name == pool).unwrap().status = status
            }
            Action::Release(name) => self.state.pools.retain(|pool| pool.name != name),
        }
    }

    fn save_record(&mut self, spec: MachineSpec) {
        assert!(
            !self.state.pools.iter().any(|pool| pool.name == spec.pool && pool.status.is_paused),
            "a paused pool made a machine"
        );
        self.serial += 1;
        let name = format!("{}-{}", spec.pool, self.serial);
        let status = MachineStatus { since: spec.created, ..MachineStatus::default() };
        self.state.machines.push(PoolMachine {
            uid: format!("uid-{name}"),
            name,
            spec,
            status,
            ..PoolMachine::default()
        });
    }

    fn forget(&mut self, name: &str) {
        assert!(self.vms.values().all(|vm| vm.name != name), "the record of {name} went before its server");
        self.state.machines.retain(|machine| machine.name != name);
    }

    fn check_retirement(&mut self, machine: &PoolMachine, reason: Retirement, mass_failures: &BTreeSet<String>) {
        let works = |name: &String| self.state.nodes.get(name).is_some_and(|found| found.node.is_ready());
        match reason {
            Retirement::Broken => {
                assert!(
                    !works(&machine.name) && !mass_failures.contains(&machine.spec.pool),
                    "{} was repaired",
                    machine.name
                );
                self.note("repair");
            }
            Retirement::Idle => {
                assert!(self.state.pods.iter().all(|pod| pod.node != machine.name), "{} is not empty", machine.name);
                self.note("scale-down");
            }
            Retirement::Outdated => {
                let is_successor =
                    |other: &PoolMachine| other.spec.replaces.as_ref() == Some(&machine.name) && works(&other.name);
                assert!(
                    self.state.machines.iter().any(is_successor),
                    "{} went before its replacement worked",
                    machine.name
                );
                self.note("replacement");
            }
            _ => {}
        }
    }

    fn check_sizes(&self) {
        for pool in &self.state.pools {
            let own = || self.state.machines.iter().filter(|machine| machine.spec.pool == pool.name);
            let most = pool.spec.as_ref().unwrap().size().max as usize + 1;
            assert!(own().filter(|machine| machine.is_serving()).count() <= most, "{} is too large", pool.name);
            let replaced =
                own().filter(|machine| machine.is_leaving() && machine.status.retirement == Some(Retirement::Outdated));
            assert!(
                replaced.filter(|machine| machine.status.node.is_some()).count() <= 1,
                "{} replaces two at a time",
                pool.name
            );
        }
    }

    fn resume_paused_pools(&mut self) {
        for index in 0..self.state.pools.len() {
            if self.state.pools[index].status.state == PoolState::Paused && (!self.has_faults || self.chance(4)) {
                self.state.pools[index].attempt = self.state.now.to_string();
                self.state.pools[index].status = Default::default();
                self.note("pause");
            }
        }
    }

    fn server_state(&self, machine: &PoolMachine) -> Option<ServerState> {
        let id = machine.status.provider_id.as_ref().filter(|_| !self.is_out())?;
        Some(self.vms.get(id).map_or(ServerState::Gone, |vm| vm.state))
    }

    fn work(&mut self, machine: &PoolMachine, task: Task) -> Option<MachineStatus> {
        let (now, status) = (Time(self.state.now), &machine.status);
        let node = self.state.nodes.get(&machine.name).map(|found| found.node.clone());
        match task {
            Task::Launch => self.launch(machine),
            Task::Inspect => {
                let seen = Sighting {
                    server: self.server_state(machine),
                    console: "",
                    node: node.as_ref(),
                    now,
                    join_timeout: Period::minutes(4),
                };
                let cause = CAUSES[self.random() as usize % CAUSES.len()];
                (joining::outlook(machine, &seen) == Outlook::Lost).then(|| status.fail(finding(cause), now))
            }
            Task::Complete => {
                self.tokens.remove(&machine.name);
                Some(MachineStatus {
                    node: Some(machine.name.clone()),
                    provider_id: Some(node?.provider_id),
                    ..status.enter(Phase::Ready, now)
                })
            }
            Task::Examine => {
                Some(MachineStatus { examined: Some(now), finding: Some(finding("host.down")), ..status.clone() })
            }
            Task::Drain => self.drain(machine),
            Task::Destroy => self.destroy(machine),
            Task::DeleteDuplicate(id) => {
                assert_ne!(node?.provider_id, id, "the server of a working Node was taken for a duplicate");
                self.vms.remove(&id);
                self.note("duplicate");
                None
            }
        }
    }

    fn launch(&mut self, machine: &PoolMachine) -> Option<MachineStatus> {
        let now = self.state.now;
        self.tokens.insert(machine.name.clone());
        let status = MachineStatus { requested: Some(Time(now)), is_request_settled: false, ..machine.status.clone() };
        self.record(&machine.name).status = status.clone();
        if self.is_out() {
            return None;
        }
        let found =
            self.vms.iter().find(|(_, vm)| vm.record == machine.uid && vm.visible_at <= now).map(|(id, _)| id.clone());
        let id = match found {
            Some(id) => id,
            None => {
                let (is_lost, fails, hangs) = (self.chance(15), self.chance(150), self.chance(150));
                let delay = if is_lost { self.random() as i64 % 70 } else { 0 };
                let state = if fails { ServerState::Failed } else { ServerState::Running };
                let joins_at = (!fails && !hangs).then_some(now + delay + 40);
                self.serial += 1;
                let vm = Vm {
                    record: machine.uid.clone(),
                    name: machine.name.clone(),
                    pool: machine.spec.pool.clone(),
                    state,
                    visible_at: now + delay,
                    joins_at,
                };
                self.vms.insert(format!("vm{}", self.serial), vm);
                if is_lost {
                    self.note("lost reply");
                    return None;
                }
                format!("vm{}", self.serial)
            }
        };
        // An earlier request may still be on its way.
        let is_request_settled = machine.status.requested.is_none();
        Some(MachineStatus { provider_id: Some(id), is_request_settled, ..status.enter(Phase::Joining, Time(now)) })
    }

    fn drain(&mut self, machine: &PoolMachine) -> Option<MachineStatus> {
        let now = Time(self.state.now);
        self.tokens.remove(&machine.name);
        let node = self.state.nodes.get(&machine.name).map(|found| found.node.clone());
        let own = self.state.pods.iter().filter(|pod| pod.node == machine.name);
        let pods: Vec<Pod> =
            own.map(|pod| Pod { name: pod.name.clone(), owner: Some(Default::default()), ..Pod::default() }).collect();
        let leaving = Leaving {
            machine,
            node: node.as_ref(),
            pods: &pods,
            protected_pod: None,
            server: self.server_state(machine),
            consent: &Consent::default(),
        };
        let next = retirement::next(&leaving);
        if let Some(found) =
            self.state.nodes.get_mut(&machine.name).filter(|_| matches!(next, Next::Cordon | Next::Keep))
        {
            found.node.unschedulable = matches!(next, Next::Cordon);
        }
        match next {
            Next::Keep => {
                Some(MachineStatus { retirement: None, idle_since: None, ..machine.status.enter(Phase::Ready, now) })
            }
            Next::Done => Some(machine.status.enter(Phase::Deleting, now)),
            // A budget refuses some of the time.
            Next::Evict(_) if !self.chance(2) => {
                self.free_pods(&machine.name);
                None
            }
            _ => None,
        }
    }

    fn free_pods(&mut self, node: &str) {
        for pod in self.state.pods.iter_mut().filter(|pod| pod.node == node) {
            (pod.node, pod.is_unschedulable) = (String::new(), true);
        }
    }

    fn destroy(&mut self, machine: &PoolMachine) -> Option<MachineStatus> {
        let (now, before) = (self.state.now, self.vms.len());
        if self.is_out() {
            return None;
        }
        let has_pods = self.state.pods.iter().any(|pod| pod.node == machine.name);
        assert!(
            !has_pods || self.server_state(machine) != Some(ServerState::Running),
            "{} was deleted with its pods",
            machine.name
        );
        self.vms.retain(|_, vm| vm.record != machine.uid || vm.visible_at > now);
        if self.vms.len() < before || !retirement::is_absence_final(&machine.status, Time(now)) {
            return None;
        }
        self.state.nodes.remove(&machine.name);
        self.free_pods(&machine.name);
        let last = retirement::after_deletion(machine, Time(now));
        if last.is_none() {
            self.forget(&machine.name);
        }
        last
    }

    fn ready(&self, pool: &str) -> usize {
        self.state.nodes.values().filter(|found| found.node.name.starts_with(pool) && found.node.is_ready()).count()
    }
}

fn simulate(seed: u64) {
    let repair = json!({"after": "2m"});
    let pools = vec![
        pool("large", json!({"replicas": 780, "repair": repair})),
        pool("rolled", json!({"replicas": 20, "repair": repair})),
        pool("auto", json!({"autoscale": {"min": 10, "max": 200, "idleFor": "3m"}, "repair": repair})),
    ];
    let mut run =
        Simulation { state: State { pools, ..State::default() }, seed, has_faults: true, ..Simulation::default() };
    run.state.pods = (0..400).map(|number| pending(&format!("pod{number}"), 1900)).collect();
    run.run(150);
    let attempt = run.state.pools[1].attempt.clone();
    run.state.pools[1] = pool("rolled", json!({"replicas": 20, "repair": repair, "node": {"labels": {"new": "yes"}}}));
    run.state.pools[1].attempt = attempt;
    run.run(60);
    run.has_faults = false;
    run.run(50);
    assert_eq!(["large", "auto"].map(|pool| run.ready(pool)), [780, 200], "seed {seed}");

    // A third of the large pool is cut off for a quarter of an hour, and most pods end.
    run.state.pods.truncate(30);
    let cut: Vec<String> = run
        .state
        .machines
        .iter()
        .filter(|machine| machine.spec.pool == "large" && machine.is_serving())
        .step_by(3)
        .map(|machine| machine.name.clone())
        .collect();
    for (status, steps) in [("Unknown", 45), ("True", 110)] {
        cut.iter().for_each(|name| run.state.nodes.get_mut(name).unwrap().node.conditions[0].status = status.into());
        run.run(steps);
    }
    let holding: BTreeSet<&String> = run.state.pods.iter().map(|pod| &pod.node).collect();
    assert_eq!(["large", "rolled", "auto"].map(|pool| run.ready(pool)), [780, 20, holding.len()], "seed {seed}");
    assert_eq!((run.vms.len(), run.tokens.len()), (run.state.nodes.len(), 0), "seed {seed}");
    assert!(run.state.pools.iter().all(|pool| pool.status.state == PoolState::Ready), "seed {seed}");

    run.has_faults = true;
    run.state.pools.push(pool("brief", json!({"replicas": 50})));
    run.run(3);
    run.state.pools.iter_mut().for_each(|pool| pool.is_deleting = true);
    run.run(30);
    run.has_faults = false;
    run.run(25);
    let left =
        [run.vms.len(), run.tokens.len(), run.state.nodes.len(), run.state.machines.len(), run.state.pools.len()];
    assert_eq!(left, [0; 5], "seed {seed}");
    let tried: Vec<&str> = run.seen.keys().copied().collect();
    assert_eq!(
        tried,
        ["duplicate", "lost reply", "outage", "pause", "repair", "replacement", "scale-down"],
        "seed {seed}"
    );
}

#[test]
fn a_thousand_machines_with_faults_leak_nothing_and_break_no_guard() {
    let seeds = std::env::var("JOINCTL_SEEDS").map_or(1, |count| count.parse().unwrap());
    (1..=seeds).for_each(simulate);
}
