//! Reads the cluster, asks the planner, and carries out its actions. One slow machine never holds up another.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use futures::future::FutureExt;
use joinctl_core::pools::{self, Action, Check, Task, World};
use joinctl_model::pool::{MachineSpec, POOL_LABEL, Phase, Pool, PoolMachine, PoolNode, Server};
use joinctl_model::report::Finding;
use k8s_openapi::api::core::v1::Node;
use kube::api::{ListParams, PartialObjectMeta};
use kube::runtime::watcher;
use tokio::sync::Notify;
use tokio::task::{Id, JoinSet};
use tokio::time::{Instant, sleep, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::narrator::Narrator;
use super::pods::{self, Pods};
use super::session::{Pause, Session, Work, now};
use super::{PoolConfig, check, servers};
use crate::api::{ApiClient, ApiError, needs};
use crate::context::Context;
use crate::error::Error;
use crate::random::random_word;

const MIN_INTERVAL: Duration = Duration::from_millis(100);
const BUSY_INTERVAL: Duration = Duration::from_secs(1);
const QUIET_INTERVAL: Duration = Duration::from_secs(5);
/// A listing is for a sign of failure while machines start, and otherwise only for second servers.
const STARTING_LIST_INTERVAL: Duration = Duration::from_secs(5);
const QUIET_LIST_INTERVAL: Duration = Duration::from_secs(300);
const AFTER_ERROR: Duration = Duration::from_secs(2);
const MAX_TASKS: usize = 64;

#[derive(Clone, PartialEq)]
pub enum Role {
    /// It brings these pools to their size.
    Command(Vec<String>),
    /// It works on every pool, and also autoscales and repairs.
    Controller,
}

/// The pools after one pass.
#[derive(Clone, Default)]
pub struct Snapshot {
    pub pools: Vec<Pool>,
    pub machines: Vec<PoolMachine>,
    /// What holds up each pool that is blocked, where this process has found that out.
    pub obstacles: BTreeMap<String, Finding>,
    /// The machines whose Node is Ready.
    pub working: HashSet<String>,
    /// Something is under way that the records do not show.
    pub is_busy: bool,
    pub has_changed: bool,
}

/// What a task is for. There is one at a time for each.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Subject {
    Machine(String),
    Check(String),
    Listing(String),
}

enum Finished {
    Machine(Pause),
    Check(Box<Check>),
    /// The records that it was for, and their servers.
    Listing(Vec<String>, Option<HashMap<String, Vec<Server>>>),
}

struct Running {
    id: Id,
    task: Option<Task>,
    cancel: CancellationToken,
}

pub struct Reconciler {
    pub(super) session: Arc<Session>,
    role: Role,
    tasks: JoinSet<Finished>,
    running: HashMap<Subject, Running>,
    /// The last task on each machine, and when it may run again.
    pauses: HashMap<String, (Task, Instant)>,
    pub(super) checks: HashMap<String, Check>,
    servers: HashMap<String, Vec<Server>>,
    listed: HashMap<String, Instant>,
    /// The Pools that are known to have the finalizer, by UID.
    held: HashSet<String>,
    pods: Option<Pods>,
    wake: Arc<Notify>,
    next_pass: Instant,
    narrator: Narrator,
    _watches: [AbortOnDropHandle<()>; 2],
}

/// The Node of every record that has one, by name.
pub(super) async fn read_nodes(
    api: &ApiClient,
    machines: &[PoolMachine],
) -> Result<HashMap<String, PoolNode>, ApiError> {
    let all = api.all::<Node>();
    let mut objects =
        if machines.is_empty() { Vec::new() } else { all.list(&ListParams::default().labels(POOL_LABEL)).await? };
    let listed: HashSet<String> = objects.iter().filter_map(|node| node.metadata.name.clone()).collect();
    // Someone may have taken the label off.
    let ready = machines.iter().filter(|machine| machine.status.phase == Phase::Ready);
    let unlisted: Vec<&str> = ready.filter_map(PoolMachine::node_name).filter(|name| !listed.contains(*name)).collect();
    for name in unlisted {
        objects.extend(all.get_opt(name).await?);
    }
    Ok(objects.into_iter().map(needs::node).map(|found| (found.node.name.clone(), found)).collect())
}

impl Reconciler {
    pub async fn new(cx: &Context, config: PoolConfig, role: Role) -> Result<Self, Error> {
        let session = Arc::new(Session::open(cx, config).await?);
        let wake = Arc::new(Notify::new());
        let nodes = session.api.all::<PartialObjectMeta<Node>>().into_api();
        let _watches = [
            pods::wake_on(nodes, watcher::Config::default().labels(POOL_LABEL), wake.clone()),
            pods::wake_on(session.api.pools_to_watch(), watcher::Config::default(), wake.clone()),
        ];
        Ok(Self {
            session,
            role,
            tasks: JoinSet::new(),
            running: HashMap::new(),
            pauses: HashMap::new(),
            checks: HashMap::new(),
            servers: HashMap::new(),
            listed: HashMap::new(),
            held: HashSet::new(),
            pods: None,
            wake,
            next_pass: Instant::now(),
            narrator: Narrator::default(),
            _watches,
        })
    }

    /// It changes nothing unless `may_act` holds, which is asked again before each change.
    pub async fn pass(&mut self, may_act: &(dyn Fn() -> bool + Sync)) -> Result<Snapshot, ApiError> {
        self.next_pass = Instant::now() + AFTER_ERROR;
        if !may_act() {
            self.running.values().for_each(|running| running.cancel.cancel());
        }
        // Before the records are read, so that what a task that has ended wrote is among them.
        while let Some(finished) = self.tasks.try_join_next_with_id() {
            self.take(finished);
        }
        let (mut pools, all_machines) = self.session.api.pools().await?.unwrap_or_default();
        if let Role::Command(names) = &self.role {
            pools.retain(|pool| names.contains(&pool.name));
        }
        let is_ours = |machine: &&PoolMachine| pools.iter().any(|pool| pool.name == machine.spec.pool);
        let machines: Vec<PoolMachine> = all_machines.iter().filter(is_ours).cloned().collect();
        let nodes = read_nodes(&self.session.api, &machines).await?;
        let works = |machine: &&PoolMachine| {
            machine.node_name().and_then(|name| nodes.get(name)).is_some_and(|found| found.node.is_ready())
        };
        let working = machines.iter().filter(works).map(|machine| machine.name.clone()).collect();
        let mut snapshot = Snapshot { pools, machines, working, ..Snapshot::default() };
        if may_act() {
            self.act(&mut snapshot, &all_machines, &nodes, may_act).await?;
        } else {
            self.pods = None;
        }
        snapshot.has_changed = self.narrator.tell(&snapshot, &*self.session.cx.progress);
        let is_quiet = self.role == Role::Controller
            && snapshot.machines.iter().all(|machine| {
                machine.status.phase == Phase::Failed
                    || (machine.status.phase == Phase::Ready && machine.status.broken_since.is_none())
            });
        let gathered = self.pods.as_ref().and_then(Pods::gathers_until);
        let usual = Instant::now() + if is_quiet { QUIET_INTERVAL } else { BUSY_INTERVAL };
        self.next_pass = gathered.map_or(usual, |end| end.min(usual));
        Ok(snapshot)
    }

    async fn act(
        &mut self,
        snapshot: &mut Snapshot,
        all_machines: &[PoolMachine],
        nodes: &HashMap<String, PoolNode>,
        may_act: &(dyn Fn() -> bool + Sync),
    ) -> Result<(), ApiError> {
        let is_controller = self.role == Role::Controller;
        if !is_controller
            || snapshot.pools.iter().all(|pool| pool.spec.as_ref().is_ok_and(|spec| spec.autoscale.is_none()))
        {
            self.pods = None;
        } else if self.pods.is_none() {
            self.pods = Some(Pods::watch(&self.session.api, self.wake.clone()));
        }
        let is_gathering = self.pods.as_ref().and_then(Pods::gathers_until).is_some();
        let pods = self.pods.as_ref().and_then(Pods::all);
        let busy = self.busy();
        let plan = pools::plan(&World {
            now: now(),
            pools: &snapshot.pools,
            machines: all_machines,
            nodes,
            servers: &self.servers,
            checks: &self.checks,
            pods: pods.as_deref(),
            is_gathering,
            repairs: is_controller,
            busy: &busy,
        });
        if is_gathering && self.pods.as_ref().and_then(Pods::gathers_until).is_none() {
            self.wake.notify_one();
        }
        self.list_servers(snapshot);
        let pools: HashMap<&str, Arc<Pool>> =
            snapshot.pools.iter().map(|pool| (&*pool.name, Arc::new(pool.clone()))).collect();
        let machines: HashMap<&str, &PoolMachine> =
            snapshot.machines.iter().map(|machine| (&*machine.name, machine)).collect();
        let mut has_written = false;
        for action in plan.actions {
            if !may_act() {
                break;
            }
            match self.carry_out(action, &pools, &machines).await {
                Ok(is_write) => has_written |= is_write,
                // Someone has changed it since it was read.
                Err(error) if error.is_conflict() || error.is_not_found() => has_written = true,
                Err(error) => return Err(error),
            }
        }
        if has_written {
            self.wake.notify_one();
        }
        self.pauses.retain(|name, _| machines.contains_key(name.as_str()));
        self.servers.retain(|uid, _| snapshot.machines.iter().any(|machine| machine.uid == *uid));
        if is_controller {
            self.session.losses.lock().clear();
        }
        snapshot.is_busy = has_written || self.running.values().any(|running| running.task != Some(Task::Inspect));
        snapshot.obstacles = plan.obstacles;
        for pool in &mut snapshot.pools {
            pool.status = plan.statuses.get(&pool.name).cloned().unwrap_or_default();
        }
        Ok(())
    }

    /// A look at a machine gives way to anything else.
    fn busy(&self) -> HashSet<String> {
        let changing = self.running.iter().filter(|(_, running)| running.task != Some(Task::Inspect));
        changing
            .filter_map(|(subject, _)| if let Subject::Machine(name) = subject { Some(name.clone()) } else { None })
            .collect()
    }

    /// Returns whether it has changed a record.
    async fn carry_out(
        &mut self,
        action: Action,
        pools: &HashMap<&str, Arc<Pool>>,
        machines: &HashMap<&str, &PoolMachine>,
    ) -> Result<bool, ApiError> {
        let session = self.session.clone();
        let unknown = || ApiError::Invalid("the plan names something that was not read".to_owned());
        let pool = |name: &str| pools.get(name).cloned().ok_or_else(unknown);
        let record = |name: &str| machines.get(name).map(|machine| (*machine).clone()).ok_or_else(unknown);
        match action {
            Action::Check(name) => {
                self.start_check(pool(&name)?);
                return Ok(false);
            }
            Action::Run { machine, task } => {
                let machine = record(&machine)?;
                self.start(pool(&machine.spec.pool)?, machine, task);
                return Ok(false);
            }
            Action::Record(spec) => {
                let pool = pool(&spec.pool)?;
                let machine = self.record(&pool, *spec).await?;
                self.start(pool, machine, Task::Launch);
            }
            Action::Update { machine, status } => {
                let mut machine = record(&machine)?;
                session.save(&*pool(&machine.spec.pool)?, &mut machine, *status).await?;
            }
            Action::Forget(name) => session.api.forget_machine(&record(&name)?).await?,
            Action::Release(name) => session.api.release_pool(&*pool(&name)?).await?,
            Action::SetStatus { pool: name, status } => {
                let pool = pool(&name)?;
                session.api.set_pool_status(&name, &status).await?;
                if let Some(message) =
                    status.message.as_ref().filter(|message| pool.status.message.as_ref() != Some(message))
                {
                    session.event(&pool, true, &status.state.to_string(), message).await;
                }
                return Ok(false);
            }
        }
        Ok(true)
    }

    async fn record(&mut self, pool: &Pool, spec: MachineSpec) -> Result<PoolMachine, ApiError> {
        if !self.held.contains(&pool.uid) {
            self.session.api.hold_pool(&pool.name).await?;
            self.held.insert(pool.uid.clone());
        }
        let random = |length| random_word(length).map_err(|error| ApiError::Invalid(error.to_string()));
        let token_id = if spec.cloud.is_some() { random(6)? } else { String::new() };
        self.session
            .api
            .create_machine(&format!("{}-{}", pool.name, random(5)?), &MachineSpec { token_id, ..spec })
            .await
    }

    fn spawn(
        &mut self,
        subject: Subject,
        task: Option<Task>,
        cancel: CancellationToken,
        work: impl Future<Output = Finished> + Send + 'static,
    ) {
        let id = self.tasks.spawn(work).id();
        if let Some(replaced) = self.running.insert(subject, Running { id, task, cancel }) {
            replaced.cancel.cancel();
        }
    }

    fn start(&mut self, pool: Arc<Pool>, machine: PoolMachine, task: Task) {
        let subject = Subject::Machine(machine.name.clone());
        let server = self
            .servers
            .get(&machine.uid)
            .into_iter()
            .flatten()
            .find(|server| Some(&server.provider_id) == machine.status.provider_id.as_ref());
        let server = server.cloned();
        let is_running = self.running.get(&subject).is_some_and(|running| running.task.as_ref() == Some(&task));
        let is_paused =
            self.pauses.get(&machine.name).is_some_and(|(last, until)| *last == task && Instant::now() < *until);
        // Looks are many and may be slow, so they leave room for the rest.
        let limit = if task == Task::Inspect { MAX_TASKS / 2 } else { MAX_TASKS };
        if is_running || is_paused || self.running.len() >= limit {
            return;
        }
        let cancel = self.session.cx.cancel.child_token();
        let cx = Context { cancel: cancel.clone(), ..self.session.cx.clone() };
        let work = Work { session: self.session.clone(), pool, machine, cx };
        self.spawn(subject, Some(task.clone()), cancel, run(work, task, server).map(Finished::Machine).boxed());
    }

    fn start_check(&mut self, pool: Arc<Pool>) {
        let (subject, session) = (Subject::Check(pool.name.clone()), self.session.clone());
        let Some(spec) = pool.spec.clone().ok().filter(|_| !self.running.contains_key(&subject)) else { return };
        let work = async move { Finished::Check(Box::new(check::check(&session, &pool, &spec).await)) };
        self.spawn(subject, None, CancellationToken::new(), work.boxed());
    }

    fn list_servers(&mut self, snapshot: &Snapshot) {
        let mut places: HashMap<String, Vec<&PoolMachine>> = HashMap::new();
        for machine in
            snapshot.machines.iter().filter(|machine| matches!(machine.status.phase, Phase::Joining | Phase::Ready))
        {
            if let Some(template) = &machine.spec.cloud {
                places.entry(format!("{} {}", template.place(), machine.spec.account)).or_default().push(machine);
            }
        }
        for (place, machines) in places {
            let interval = if machines.iter().any(|machine| machine.is_starting()) {
                STARTING_LIST_INTERVAL
            } else {
                QUIET_LIST_INTERVAL
            };
            let subject = Subject::Listing(place.clone());
            let Some(template) = machines.first().and_then(|machine| machine.spec.cloud.clone()) else { continue };
            if self.running.contains_key(&subject) || self.listed.get(&place).is_some_and(|at| at.elapsed() < interval)
            {
                continue;
            }
            self.listed.insert(place, Instant::now());
            let machines: Vec<_> =
                machines.into_iter().map(|machine| (machine.clone(), !machine.is_starting())).collect();
            let session = self.session.clone();
            let work = async move {
                let found = servers::list(&session, &template, &machines).await;
                let found = found.inspect_err(|error| tracing::debug!("cannot list the servers: {error}")).ok();
                Finished::Listing(machines.into_iter().map(|(machine, _)| machine.uid).collect(), found)
            };
            self.spawn(subject, None, CancellationToken::new(), work.boxed());
        }
    }

    fn take(&mut self, finished: Result<(Id, Finished), tokio::task::JoinError>) {
        let id = finished.as_ref().map_or_else(|error| error.id(), |(id, _)| *id);
        let Some((subject, Running { task, .. })) = self.running.extract_if(|_, running| running.id == id).next()
        else {
            return;
        };
        match (subject, finished.map(|(_, finished)| finished)) {
            (Subject::Check(pool), Ok(Finished::Check(check))) => drop(self.checks.insert(pool, *check)),
            (Subject::Listing(_), Ok(Finished::Listing(records, mut found))) => {
                for uid in records {
                    let servers = found.as_mut().and_then(|found| found.remove(&uid)).unwrap_or_default();
                    self.servers.insert(uid, servers);
                }
            }
            (Subject::Machine(name), result) => {
                let pause = match result {
                    Ok(Finished::Machine(Ok(pause))) => pause,
                    Ok(Finished::Machine(Err(error))) if error.is_conflict() => Duration::ZERO,
                    Ok(Finished::Machine(Err(error))) => {
                        tracing::warn!("{name}: the API server: {error}");
                        AFTER_ERROR * 2
                    }
                    _ => AFTER_ERROR,
                };
                if let Some(Task::DeleteDuplicate(id)) = &task {
                    self.servers.values_mut().for_each(|servers| servers.retain(|server| server.provider_id != *id));
                }
                self.pauses.extend(task.map(|task| (name, (task, Instant::now() + pause))));
            }
            _ => {}
        }
    }

    /// Until another pass is worth making.
    pub async fn wait(&mut self) {
        sleep(MIN_INTERVAL).await;
        tokio::select! {
            () = sleep_until(self.next_pass) => {}
            () = self.wake.notified() => {}
            Some(finished) = self.tasks.join_next_with_id() => self.take(finished),
        }
    }

    /// Waits for the tasks on hosts, which delete their tokens and release their locks.
    pub async fn stop(&mut self) {
        self.running.values().for_each(|running| running.cancel.cancel());
        while self.running.values().any(|running| running.task.is_some())
            && let Some(finished) = self.tasks.join_next_with_id().await
        {
            self.take(finished);
        }
    }
}

async fn run(mut work: Work, task: Task, server: Option<Server>) -> Pause {
    let cancel = work.cx.cancel.clone();
    let template = work.machine.spec.cloud.clone();
    // These may hold a lock on a host, so they see to a cancellation themselves.
    match (&task, &template) {
        (Task::Launch, None) => return work.join_host().boxed().await,
        (Task::Drain, None) => return work.drain().boxed().await,
        (Task::Examine, _) => return work.examine().boxed().await,
        _ => {}
    }
    let task = match (&task, &template) {
        (Task::Launch, Some(template)) => work.launch(template).boxed(),
        (Task::Inspect, Some(template)) => work.inspect(template, server).boxed(),
        (Task::Complete, Some(template)) => work.complete(template).boxed(),
        (Task::DeleteDuplicate(id), Some(template)) => work.delete_duplicate(template, id).boxed(),
        (Task::Drain, _) => work.drain().boxed(),
        (Task::Destroy, _) => work.destroy().boxed(),
        _ => return Ok(QUIET_INTERVAL),
    };
    cancel.run_until_cancelled(task).await.unwrap_or(Ok(Duration::ZERO))
}
