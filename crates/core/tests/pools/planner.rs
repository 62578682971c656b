//! Each rule of the planner, on a pool that is small enough to read.

use joinctl_core::pools::retirement::{self, Leaving, Next};
use joinctl_core::pools::{Action, Task, ending};
use joinctl_model::facts::cluster::Pod;
use joinctl_model::loss::Consent;
use joinctl_model::pool::{Phase, PodNeeds, PoolState, Quota, Retirement, Server, ServerState, Time};
use serde_json::{Value, json};

use crate::{State, finding, machine, node, pending, pool};

/// The pool `p`, with this many machines that have been Ready for an hour.
fn with_ready(spec: Value, count: usize) -> State {
    let mut state = State { now: 3600, pools: vec![pool("p", spec)], ..State::default() };
    for name in (0..count).map(|number| format!("m{number}")) {
        state.machines.push(machine(&state.pools[0], &name, Phase::Ready));
        state.nodes.insert(name.clone(), node("p", &name, true));
    }
    state.check("p");
    state
}

impl State {
    fn made(&self) -> usize {
        self.plan().actions.iter().filter(|action| matches!(action, Action::Record(_))).count()
    }

    fn retired(&self) -> Vec<(String, Retirement)> {
        let retired = self.plan().actions.into_iter().filter_map(|action| match action {
            Action::Update { machine, status } => Some((machine, status.retirement?)),
            _ => None,
        });
        retired.collect()
    }

    fn pool_state(&self) -> PoolState {
        self.plan().statuses["p"].state
    }

    fn add_failure(&mut self, name: &str, cause: &str) {
        let mut failed = machine(&self.pools[0], name, Phase::Failed);
        (failed.status.failed, failed.status.since, failed.status.finding) =
            (Some(Time(self.now)), Time(self.now), Some(finding(cause)));
        self.machines.push(failed);
    }

    /// It has been broken for long, and has been diagnosed.
    fn wreck(&mut self, index: usize) {
        let machine = &mut self.machines[index];
        (machine.status.broken_since, machine.status.examined) = (Some(Time(3000)), Some(Time(3500)));
        self.nodes.insert(machine.name.clone(), node("p", &machine.name, false));
    }
}

#[test]
fn nothing_is_made_without_a_fresh_check_or_past_a_quota() {
    let mut state = with_ready(json!({"replicas": 5}), 1);
    assert_eq!(state.made(), 4);
    state.check("p").quota = Some(Quota { resource: "cores".into(), limit: 10, used: 5, per_machine: 2, raise: None });
    assert_eq!(state.made(), 2);
    state.check("p").obstacle = Some(finding("net.filtered"));
    assert_eq!((state.made(), state.pool_state()), (0, PoolState::Blocked));
    state.check("p");
    state.now += 600;
    assert_eq!(state.made(), 0);
    assert!(state.plan().actions.contains(&Action::Check("p".into())));
}

#[test]
fn one_failure_slows_a_pool_and_the_same_cause_twice_pauses_it_until_it_is_applied() {
    let mut state = with_ready(json!({"replicas": 5}), 0);
    state.add_failure("a", "net.filtered");
    state.add_failure("b", "dns.name-unknown");
    assert_eq!(state.made(), 1);
    state.add_failure("c", "net.filtered");
    let status = state.plan().statuses["p"].clone();
    assert_eq!((state.made(), status.state, status.cause.as_deref()), (0, PoolState::Paused, Some("net.filtered")));

    state.pools[0].status = status;
    state.machines.clear();
    assert_eq!((state.made(), state.pool_state()), (0, PoolState::Paused));
    state.pools[0].attempt = "second".into();
    state.check("p");
    assert_eq!(state.made(), 5);
}

#[test]
fn a_machine_that_works_makes_good_the_failures_before_it() {
    let mut state = with_ready(json!({"replicas": 3}), 1);
    state.add_failure("a", "net.filtered");
    state.machines[0].spec.created = Time(state.now + 1);
    state.now += 100;
    state.add_failure("b", "net.filtered");
    assert_eq!((state.made(), state.pool_state()), (1, PoolState::Changing));
}

#[test]
fn a_clouds_word_never_removes_a_node_that_works() {
    let mut state = with_ready(json!({"replicas": 1, "repair": {"after": "1s"}}), 1);
    state.machines[0].status.provider_id = Some("id".into());
    let gone = Server {
        provider_id: "id".into(),
        machine: "uid-m0".into(),
        state: ServerState::Gone,
        private: vec![],
        public: vec![],
    };
    state.servers.insert("uid-m0".into(), vec![gone]);
    assert!(state.plan().actions.iter().all(|action| matches!(action, Action::SetStatus { .. })));
    assert_eq!(state.pool_state(), PoolState::Ready);
}

#[test]
fn repair_diagnoses_first_and_stops_above_a_fifth() {
    let spec = json!({"replicas": 10, "repair": {"after": "5m"}});
    let mut state = with_ready(spec.clone(), 10);
    state.wreck(0);
    state.machines[0].status.examined = None;
    assert!(
        state.retired().is_empty()
            && state.plan().actions.contains(&Action::Run { machine: "m0".into(), task: Task::Examine })
    );
    (state.machines[0].status.examined, state.machines[0].status.was_fixed) = (Some(Time(3590)), true);
    assert_eq!(state.retired(), []);

    let mut state = with_ready(spec, 10);
    let retired_after_each = [0, 1, 2].map(|index| {
        state.wreck(index);
        state.retired().len()
    });
    assert_eq!(retired_after_each, [1, 2, 0]);

    let mut state = with_ready(json!({"replicas": 1, "repair": {"after": "5m"}}), 1);
    state.wreck(0);
    assert_eq!(state.retired(), [("m0".to_owned(), Retirement::Broken)]);
    state.check("p").obstacle = Some(finding("cloud.template-invalid"));
    assert_eq!(state.retired(), [], "it could have no successor");
    state.check("p");
    state.nodes.get_mut("m0").unwrap().node.unschedulable = true;
    assert_eq!(state.retired(), [], "someone is working on it");
}

#[test]
fn an_outdated_machine_goes_only_after_its_replacement_works() {
    let mut state = with_ready(json!({"replicas": 2}), 2);
    state.pools[0] = pool("p", json!({"replicas": 2, "node": {"labels": {"tier": "web"}}}));
    state.check("p");
    assert_eq!((state.made(), state.retired()), (1, vec![]));
    let mut new = machine(&state.pools[0], "new", Phase::Joining);
    new.spec.replaces = Some("m0".into());
    state.machines.push(new);
    assert_eq!((state.made(), state.retired()), (0, vec![]));
    state.machines[2].status.phase = Phase::Ready;
    state.nodes.insert("new".into(), node("p", "new", true));
    assert_eq!((state.made(), state.retired()), (0, vec![("m0".to_owned(), Retirement::Outdated)]));
    state.machines[0].status = state.machines[0].status.retire(Retirement::Outdated, Time(3600));
    assert_eq!(state.made(), 0, "one at a time");
}

#[test]
fn only_an_empty_node_that_nothing_protects_is_scaled_away() {
    let mut state = with_ready(json!({"autoscale": {"min": 0, "max": 9, "idleFor": "10m"}}), 5);
    state.machines.iter_mut().for_each(|machine| machine.status.idle_since = Some(Time(0)));
    state.machines[4].status.idle_since = Some(Time(3100));
    let on = |node: &str| PodNeeds { node: node.into(), ..PodNeeds::default() };
    state.pods = vec![
        on("m0"),
        PodNeeds { is_node_bound: true, forbids_eviction: true, ..on("m1") },
        PodNeeds { is_node_bound: true, ..on("m3") },
    ];
    let annotations = &mut state.nodes.get_mut("m2").unwrap().node.annotations;
    annotations.insert("cluster-autoscaler.kubernetes.io/scale-down-disabled".into(), "true".into());
    assert_eq!(state.retired(), [("m3".to_owned(), Retirement::Idle)]);
}

#[test]
fn pending_pods_get_machines_once_they_are_gathered_and_none_twice() {
    let mut state = with_ready(json!({"autoscale": {"max": 9}}), 0);
    state.pools.push(pool("q", json!({"autoscale": {"max": 9}})));
    state.check("q");
    state.pods = (0..5).map(|number| pending(&format!("pod{number}"), 1900)).chain([pending("huge", 5000)]).collect();
    assert_eq!(state.made(), 3);
    state.is_gathering = true;
    assert_eq!(state.made(), 0);
    state.is_gathering = false;
    state.machines = ["a", "b"].map(|name| machine(&state.pools[0], name, Phase::Joining)).into();
    assert_eq!(state.made(), 1);
    state.machines.clear();
    state.check("p").obstacle = Some(finding("cloud.quota-exceeded"));
    assert!(state.plan().actions.iter().any(|action| matches!(action, Action::Record(spec) if spec.pool == "q")));
}

#[test]
fn a_pod_that_cannot_be_judged_gets_one_machine_and_no_more_if_it_does_not_land() {
    let mut state = with_ready(json!({"autoscale": {"max": 9}}), 0);
    let picky = |name: &str| PodNeeds { has_other_constraints: true, group: "set".into(), ..pending(name, 100) };
    state.pods = vec![picky("a"), picky("b"), picky("c")];
    assert_eq!(state.made(), 1);
    state.machines.push(machine(&state.pools[0], "trial", Phase::Ready));
    state.machines[0].spec.for_pods = vec!["set".into()];
    state.machines[0].status.since = Time(state.now - 60);
    state.nodes.insert("trial".into(), node("p", "trial", true));
    state.pods[0] = PodNeeds { node: "trial".into(), is_unschedulable: false, ..picky("a") };
    assert_eq!(state.made(), 1, "one has landed, so the next may");
    state.pods[0] = picky("a");
    assert_eq!(state.made(), 0);
    state.pools[0].status = state.plan().statuses["p"].clone();
    state.machines.clear();
    assert_eq!(state.made(), 0, "not after the empty machine has gone either");
}

#[test]
fn a_machine_that_was_drained_or_emptied_later_does_not_stop_the_autoscaling_of_its_pods() {
    let mut state = with_ready(json!({"autoscale": {"max": 9}}), 1);
    state.machines[0].spec.for_pods = vec!["set".into()];
    state.pods = vec![pending("set", 100)];
    assert_eq!(state.made(), 1);
    state.machines[0].status.since = Time(state.now - 60);
    assert_eq!(state.made(), 0);
    state.nodes.get_mut("m0").unwrap().node.unschedulable = true;
    assert_eq!(state.made(), 1);
}

#[test]
fn a_smaller_pool_loses_its_newest_machine_whatever_pods_it_has() {
    let mut state = with_ready(json!({"replicas": 1}), 2);
    state.machines[0].spec.created = Time(10);
    state.pods = vec![PodNeeds { node: "m0".into(), forbids_eviction: true, ..PodNeeds::default() }];
    assert_eq!(state.retired(), [("m0".to_owned(), Retirement::Surplus)]);
}

#[test]
fn a_command_waits_for_a_joining_machine_only_until_its_timeout() {
    let pool = pool("p", json!({"replicas": 1, "joinTimeout": "10m"}));
    let machines = [machine(&pool, "m", Phase::Joining)];
    assert!(ending::is_joining(&pool, &machines, Time(599)));
    assert!(!ending::is_joining(&pool, &machines, Time(600)));
}

#[test]
fn hosts_that_are_nodes_already_do_not_pause_a_pool() {
    let mut state = with_ready(json!({"replicas": 1, "hosts": ["a", "b", "c"]}), 0);
    for (index, host) in ["a", "b"].into_iter().enumerate() {
        state.add_failure(host, "identity.duplicate-machine");
        (state.machines[index].spec.host, state.machines[index].status.requested) = (host.parse().ok(), None);
    }
    assert_eq!((state.made(), state.pool_state()), (1, PoolState::Changing));
}

#[test]
fn a_host_serves_one_pool_and_one_that_has_failed_is_passed_over() {
    let mut state = with_ready(json!({"replicas": 1, "hosts": ["ops@a", "b", "c"]}), 0);
    state.pools.push(pool("q", json!({"replicas": 2, "hosts": ["root@B", "d"]})));
    state.check("q");
    state.add_failure("f", "ssh.login-refused");
    state.machines[0].spec.host = "ops@a".parse().ok();
    let hosts = state
        .plan()
        .actions
        .into_iter()
        .filter_map(|action| if let Action::Record(spec) = action { spec.host } else { None });
    assert_eq!(hosts.map(|host| host.to_string()).collect::<Vec<_>>(), ["b", "d"]);
}

#[test]
fn a_drain_keeps_budgets_and_data_unless_the_cloud_shows_the_machine_off_or_gone() {
    let pool = pool("p", json!({"replicas": 1}));
    let owned = Pod {
        name: "web".into(),
        phase: "Running".into(),
        owner: Some(("ReplicaSet".into(), "web".into())),
        ..Pod::default()
    };
    let next = |reason, is_ready, server, pod: &Pod| {
        let mut machine = machine(&pool, "m", Phase::Draining);
        machine.status.retirement = Some(reason);
        let mut node = node("p", "m", is_ready).node;
        node.unschedulable = true;
        let pods = std::slice::from_ref(pod);
        let leaving = Leaving {
            machine: &machine,
            node: Some(&node),
            pods,
            protected_pod: None,
            server,
            consent: &Consent::default(),
        };
        match retirement::next(&leaving) {
            Next::Blocked(finding) => finding.cause,
            other => format!("{other:?}").split('(').next().unwrap().to_owned(),
        }
    };
    let (bare, ending) = (Pod { owner: None, ..owned.clone() }, Pod { deleting: true, ..owned.clone() });
    assert_eq!(next(Retirement::Broken, false, None, &owned), "Evict");
    assert_eq!(next(Retirement::Broken, false, Some(ServerState::Other), &owned), "Evict");
    assert_eq!(next(Retirement::Broken, false, Some(ServerState::Off), &owned), "Done");
    assert_eq!(next(Retirement::Broken, false, Some(ServerState::Off), &bare), "drain.data-loss");
    assert_eq!(next(Retirement::Broken, false, Some(ServerState::Gone), &bare), "Done");
    assert_eq!(next(Retirement::Surplus, true, Some(ServerState::Gone), &owned), "Evict");
    assert_eq!(next(Retirement::Surplus, true, None, &ending), "Wait");
    assert_eq!(next(Retirement::Idle, true, None, &owned), "Keep");
}
