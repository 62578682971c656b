//! One pass over every pool.

use std::collections::HashSet;

use joinctl_model::pool::{MachineSpec, Phase, Pool, PoolStatus, Retirement};
use joinctl_model::report::Finding;

use super::scaling::{self, Workload};
use super::status::{self, Progress};
use super::world::{Action, Check, Plan, PoolView, World};
use super::{failures, findings, lifecycle, repair};

/// A check is made again this often while it may be needed, and is not relied on after three times as long.
const CHECK_SECONDS: i64 = 60;
const FAILED_CHECK_SECONDS: i64 = 15;
/// So many machines of a pool are asked for at a time.
const MAX_PENDING: usize = 50;

/// What the pools of one pass share.
struct Pass<'a> {
    world: &'a World<'a>,
    workload: Option<Workload<'a>>,
    claimed_hosts: HashSet<String>,
    plan: Plan,
}

/// How many more machines a pool can have now, and why no more.
struct Room {
    count: usize,
    limit: Option<Finding>,
}

pub fn plan<'a>(world: &'a World<'a>) -> Plan {
    let mut pass =
        Pass { world, workload: world.pods.map(Workload::of), claimed_hosts: HashSet::new(), plan: Plan::default() };
    let mut pools: Vec<&Pool> = world.pools.iter().collect();
    pools.sort_by_key(|pool| &pool.name);
    for pool in pools {
        match &pool.spec {
            _ if pool.is_deleting => pass.delete(pool),
            Ok(spec) => pass.reconcile(&PoolView::new(pool, spec, world.machines)),
            Err(fault) => {
                let finding = findings::invalid_template(&pool.name, fault);
                pass.finish(pool, status::invalid(pool, &finding), Some(finding), Vec::new());
            }
        }
    }
    pass.plan
}

impl<'a> Pass<'a> {
    fn delete(&mut self, pool: &Pool) {
        let machines: Vec<_> = self.world.machines.iter().filter(|machine| machine.spec.pool == pool.name).collect();
        let mut actions: Vec<_> =
            machines.iter().map(|machine| lifecycle::towards_deletion(self.world, machine)).collect();
        actions.extend(machines.is_empty().then(|| Action::Release(pool.name.clone())));
        self.finish(pool, status::deleting(&machines), None, actions);
    }

    fn reconcile(&mut self, view: &PoolView<'a>) {
        let world = self.world;
        let failures = failures::unresolved(world, view);
        let pause = failures::reason_to_pause(&failures);
        let is_paused = pause.is_some() || view.saved_status().is_some_and(|status| status.is_paused);
        let unhelped = scaling::unhelped(world, view, self.workload.as_ref());
        let check = world.check(view).filter(|check| world.now.seconds_since(check.at) < 3 * CHECK_SECONDS);
        let room = match check {
            Some(check) if !is_paused => self.room(view, check),
            _ => Room { count: 0, limit: None },
        };

        let mut actions = self.retirements(view);
        let wanted = self.wanted(view, check.filter(|_| !is_paused), &unhelped, room.count);
        let pending = view.serving().filter(|machine| machine.status.phase == Phase::Pending).count();
        let starting = view.serving().filter(|machine| machine.is_starting()).count();
        // After a failure, one machine has to succeed before more are paid for.
        let at_once =
            if failures.is_empty() { MAX_PENDING.saturating_sub(pending) } else { 1usize.saturating_sub(starting) };
        if let Some(check) = check {
            actions.extend(self.records(view, check, &wanted[..wanted.len().min(room.count).min(at_once)]));
        }
        actions.extend(repair::actions(world, view, self.replaceable(view, check, is_paused, wanted.len())));
        let occupied = self.workload.as_ref().map(|workload| &workload.occupied);
        actions.extend(
            view.machines.iter().filter_map(|machine| lifecycle::next(world, view, machine, is_paused, occupied)),
        );

        let may_grow = !wanted.is_empty()
            || (view.spec.autoscale.is_some() && world.pods.is_some())
            || (view.spec.repair.is_some() && world.repairs && !repair::broken(world, view).is_empty());
        let interval = if room.count == 0 && !wanted.is_empty() { FAILED_CHECK_SECONDS } else { CHECK_SECONDS };
        if may_grow && !is_paused && check.is_none_or(|check| world.now.seconds_since(check.at) >= interval) {
            actions.push(Action::Check(view.pool.name.clone()));
        }
        let obstacle = room.limit.filter(|_| {
            room.count == 0 && (!wanted.is_empty() || check.is_some_and(|check| check.obstacle.is_some()) && may_grow)
        });
        let progress = Progress { is_paused, pause, obstacle: obstacle.as_ref(), missing: wanted.len(), unhelped };
        let status = status::of(world, view, progress);
        self.finish(view.pool, status, obstacle, actions);
    }

    fn room(&self, view: &PoolView, check: &Check) -> Room {
        let name = &view.pool.name;
        if check.obstacle.is_some() {
            return Room { count: 0, limit: check.obstacle.clone() };
        }
        if view.spec.hosts.is_some() {
            let count = scaling::idle_hosts(self.world, view, &self.claimed_hosts).len();
            return Room { count, limit: Some(findings::no_idle_host(name, view.spec.hosts().len())) };
        }
        let Some(quota) = &check.quota else { return Room { count: usize::MAX, limit: None } };
        // The cloud had not counted these when it was asked.
        let uncounted = self.world.machines.iter().filter(|machine| {
            machine.is_serving()
                && machine.spec.account == check.account
                && machine.status.requested.is_none_or(|requested| requested >= check.at)
        });
        let count = (quota.room() as usize).saturating_sub(uncounted.count());
        // A check that had room is made again before the quota is blamed.
        Room { count, limit: (quota.room() == 0).then(|| findings::quota_reached(name, quota, 1)) }
    }

    fn retirements(&self, view: &PoolView<'a>) -> Vec<Action> {
        let (world, workload) = (self.world, self.workload.as_ref());
        let surplus = scaling::surplus(world, view);
        let replaced = scaling::replaced(world, view);
        // Each kind counts the machines that are left, so one pass has only one kind.
        match workload {
            _ if !replaced.is_empty() => scaling::retire(world, replaced, Retirement::Outdated),
            Some(workload) if surplus.is_empty() => {
                scaling::retire(world, scaling::idle(world, view, workload), Retirement::Idle)
            }
            _ => scaling::retire(world, surplus, Retirement::Surplus),
        }
    }

    /// The machines that the pool lacks, with only the reason for each filled in.
    fn wanted(
        &mut self,
        view: &PoolView<'a>,
        check: Option<&'a Check>,
        unhelped: &[String],
        room: usize,
    ) -> Vec<MachineSpec> {
        let (world, size) = (self.world, view.spec.size());
        let counted = view.counted().len();
        let mut wanted = Vec::new();
        if let Some((check, workload)) = check.zip(self.workload.as_mut())
            && view.spec.autoscale.is_some()
            && check.obstacle.is_none()
            && !workload.pending.is_empty()
        {
            // One more than there is room for shows that the pool is held up, and leaves the rest to other pools.
            let max_new = (size.max as usize).saturating_sub(counted).min(room.max(1));
            let before = workload.pending.clone();
            let machines = scaling::for_pending_pods(world, view, check, workload, unhelped, max_new);
            if room == 0 && !machines.is_empty() {
                workload.pending = before;
            }
            if !world.is_gathering {
                wanted.extend(machines.into_iter().map(|for_pods| MachineSpec { for_pods, ..MachineSpec::default() }));
            }
        }
        wanted.resize(wanted.len().max((size.min as usize).saturating_sub(counted)), MachineSpec::default());
        if wanted.is_empty()
            && counted <= size.max as usize
            && let Some(old) = scaling::next_outdated(world, view)
        {
            wanted.push(MachineSpec { replaces: Some(old.name.clone()), ..MachineSpec::default() });
        }
        wanted
    }

    fn records(&mut self, view: &PoolView, check: &Check, wanted: &[MachineSpec]) -> Vec<Action> {
        let mut hosts = scaling::idle_hosts(self.world, view, &self.claimed_hosts).into_iter().cloned();
        let mut actions = Vec::new();
        for MachineSpec { replaces, for_pods, .. } in wanted.iter().cloned() {
            let host = hosts.next();
            self.claimed_hosts.extend(host.as_ref().map(scaling::host_key));
            let spec = MachineSpec { host, replaces, for_pods, ..scaling::new_machine(self.world, view, check) };
            actions.push(Action::Record(Box::new(spec)));
        }
        actions
    }

    /// How many broken machines could have a successor. A VM that is deleted gives its quota back.
    fn replaceable(&self, view: &PoolView, check: Option<&Check>, is_paused: bool, wanted: usize) -> usize {
        match check {
            Some(check) if is_paused || check.obstacle.is_some() => 0,
            Some(_) if view.spec.hosts.is_none() => usize::MAX,
            Some(_) => scaling::idle_hosts(self.world, view, &HashSet::new()).len().saturating_sub(wanted),
            None => 0,
        }
    }

    /// Keeps the first action for each machine, and none for one that a task is changing.
    fn finish(&mut self, pool: &Pool, status: PoolStatus, obstacle: Option<Finding>, mut actions: Vec<Action>) {
        let mut decided = HashSet::new();
        actions.retain(|action| match action {
            Action::Update { machine, .. } | Action::Run { machine, .. } | Action::Forget(machine) => {
                !self.world.busy.contains(machine) && decided.insert(machine.clone())
            }
            _ => true,
        });
        if status != pool.status {
            self.plan.actions.push(Action::SetStatus { pool: pool.name.clone(), status: status.clone() });
        }
        self.plan.actions.extend(actions);
        self.plan.statuses.insert(pool.name.clone(), status);
        self.plan.obstacles.extend(obstacle.map(|finding| (pool.name.clone(), finding)));
    }
}
