//! The next step for one machine, whatever its pool's size.

use std::collections::HashSet;

use joinctl_model::pool::{MachineStatus, Phase, PoolMachine, Retirement, ServerState};

use super::retirement::forbids_scale_down;
use super::world::{Action, PoolView, Task, World};

/// Before this, a machine's console has nothing to say.
const FIRST_LOOK_SECONDS: i64 = 10;
const KEEP_FAILED_SECONDS: i64 = 7 * 24 * 3600;
const MAX_FAILED_KEPT: usize = 10;

pub(super) fn update(machine: &PoolMachine, status: MachineStatus) -> Action {
    Action::Update { machine: machine.name.clone(), status: Box::new(status) }
}

pub(super) fn run(machine: &PoolMachine, task: Task) -> Action {
    Action::Run { machine: machine.name.clone(), task }
}

/// For a machine whose record or pool has been deleted.
pub(super) fn towards_deletion(world: &World, machine: &PoolMachine) -> Action {
    let status = &machine.status;
    match status.phase {
        Phase::Failed => Action::Forget(machine.name.clone()),
        Phase::Deleting => run(machine, Task::Destroy),
        Phase::Draining if status.retirement == Some(Retirement::Deleted) => run(machine, Task::Drain),
        _ => update(machine, status.retire(Retirement::Deleted, world.now)),
    }
}

/// `occupied` has the Nodes with pods that must not be disturbed, where that is known.
pub(super) fn next(
    world: &World,
    view: &PoolView,
    machine: &PoolMachine,
    is_paused: bool,
    occupied: Option<&HashSet<&str>>,
) -> Option<Action> {
    let (status, now) = (&machine.status, world.now);
    let is_down =
        matches!(world.server_state(machine), Some(ServerState::Off | ServerState::Failed | ServerState::Gone));
    Some(match status.phase {
        _ if machine.is_deleting => towards_deletion(world, machine),
        Phase::Pending | Phase::Joining if view.is_outdated(machine) && !world.has_ready_node(machine) => {
            update(machine, status.retire(Retirement::Outdated, now))
        }
        Phase::Pending if is_paused && status.requested.is_none() => {
            update(machine, status.retire(Retirement::Surplus, now))
        }
        Phase::Pending => run(machine, Task::Launch),
        Phase::Joining if machine.spec.cloud.is_none() => run(machine, Task::Launch),
        Phase::Joining if world.has_ready_node(machine) => run(machine, Task::Complete),
        Phase::Joining if is_down || now.seconds_since(status.since) >= FIRST_LOOK_SECONDS => {
            run(machine, Task::Inspect)
        }
        Phase::Joining => return None,
        Phase::Ready => return delete_duplicate(world, machine).or_else(|| observe(world, view, machine, occupied)),
        Phase::Draining => run(machine, Task::Drain),
        Phase::Deleting => run(machine, Task::Destroy),
        Phase::Failed => return is_forgotten(world, view, machine).then(|| Action::Forget(machine.name.clone())),
    })
}

/// Only once the Node has shown which of the two is the machine.
fn delete_duplicate(world: &World, machine: &PoolMachine) -> Option<Action> {
    let own = machine.status.provider_id.as_ref()?;
    world.node(machine).filter(|found| found.node.is_ready() && found.node.provider_id == *own)?;
    let mut servers = world.servers.get(&machine.uid)?.iter();
    let other = servers.find(|server| server.provider_id != *own && server.state != ServerState::Gone)?;
    Some(run(machine, Task::DeleteDuplicate(other.provider_id.clone())))
}

/// Keeps the times from which repair and scaling down count.
fn observe(world: &World, view: &PoolView, machine: &PoolMachine, occupied: Option<&HashSet<&str>>) -> Option<Action> {
    let mut status = machine.status.clone();
    if world.is_broken(machine) {
        status.broken_since.get_or_insert(world.now);
    } else {
        status = MachineStatus { broken_since: None, examined: None, was_fixed: false, finding: None, ..status };
    }
    if let Some(occupied) = occupied {
        let node = world.node(machine).map(|found| &found.node).filter(|node| node.is_ready());
        let is_idle = node.is_some_and(|node| !occupied.contains(node.name.as_str()) && !forbids_scale_down(node));
        status.idle_since = (is_idle && view.spec.autoscale.is_some()).then(|| status.idle_since.unwrap_or(world.now));
    }
    (status != machine.status).then(|| update(machine, status))
}

/// A host's record also keeps the pool from trying that host again.
fn is_forgotten(world: &World, view: &PoolView, machine: &PoolMachine) -> bool {
    let order = |one: &PoolMachine| (one.status.since, one.name.clone());
    let later =
        view.machines.iter().filter(|other| other.status.phase == Phase::Failed && order(other) > order(machine));
    let bars_host = machine.spec.host.is_some() && view.is_of_this_attempt(machine);
    !bars_host
        && (world.now.seconds_since(machine.status.since) > KEEP_FAILED_SECONDS || later.count() >= MAX_FAILED_KEPT)
}
