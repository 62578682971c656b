//! What is done about machines that stay broken.

use joinctl_model::pool::{Phase, PoolMachine, Retirement};

use super::lifecycle::{run, update};
use super::world::{Action, PoolView, Task, World};

/// A kubelet that was restarted needs this long to be Ready, and `watch` to say so.
const FIX_SECONDS: i64 = 60;
/// One that breaks so soon may share its fault with the next.
const YOUNG_SECONDS: i64 = 600;

pub(super) fn broken<'a>(world: &World, view: &PoolView<'a>) -> Vec<&'a PoolMachine> {
    view.serving().filter(|machine| machine.status.phase == Phase::Ready && world.is_broken(machine)).collect()
}

/// Then the cause is most likely not on the machines.
pub(super) fn is_mass_failure(world: &World, view: &PoolView) -> bool {
    let broken = broken(world, view).len();
    broken > 1 && broken * 5 > view.counted().len()
}

/// At most `replaceable` machines are given up, since one that is broken may still recover.
pub(super) fn actions(world: &World, view: &PoolView, mut replaceable: usize) -> Vec<Action> {
    let Some(repair) = view.spec.repair.filter(|_| world.repairs && !is_mass_failure(world, view)) else {
        return Vec::new();
    };
    let mut actions = Vec::new();
    for machine in broken(world, view) {
        let status = &machine.status;
        let Some(since) = status.broken_since.filter(|since| world.now.seconds_since(*since) >= repair.after.seconds())
        else {
            continue;
        };
        // Someone is working on it.
        if world.node(machine).is_some_and(|found| found.node.unschedulable) {
            continue;
        }
        match status.examined.filter(|examined| *examined >= since) {
            None => actions.push(run(machine, Task::Examine)),
            Some(examined) if status.was_fixed && world.now.seconds_since(examined) < FIX_SECONDS => {}
            Some(_) if replaceable == 0 => {}
            Some(_) => {
                replaceable -= 1;
                let mut retired = status.retire(Retirement::Broken, world.now);
                retired.failed = (since.seconds_since(status.since) < YOUNG_SECONDS).then_some(world.now);
                actions.push(update(machine, retired));
            }
        }
    }
    actions
}
