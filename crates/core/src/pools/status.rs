//! What a Pool's status says.

use joinctl_model::pool::{Phase, Pool, PoolMachine, PoolState, PoolStatus};
use joinctl_model::report::Finding;

use super::repair;
use super::world::{PoolView, World};

/// What a pass has found out about one pool.
pub(super) struct Progress<'a> {
    pub is_paused: bool,
    /// Why, if it has only just paused.
    pub pause: Option<&'a Finding>,
    pub obstacle: Option<&'a Finding>,
    /// The machines that it wants and does not have.
    pub missing: usize,
    pub unhelped: Vec<String>,
}

fn count(number: usize) -> u32 {
    number.try_into().unwrap_or(u32::MAX)
}

fn naming(finding: &Finding, status: PoolStatus) -> PoolStatus {
    PoolStatus { cause: Some(finding.cause.clone()), message: Some(finding.summary.clone()), ..status }
}

pub(super) fn invalid(pool: &Pool, finding: &Finding) -> PoolStatus {
    naming(finding, PoolStatus { state: PoolState::Blocked, ..pool.status.clone() })
}

pub(super) fn deleting(machines: &[&PoolMachine]) -> PoolStatus {
    let replicas = count(machines.iter().filter(|machine| machine.status.phase != Phase::Failed).count());
    let status = PoolStatus { state: PoolState::Deleting, replicas, ..PoolStatus::default() };
    let obstacle = machines.iter().find_map(|machine| machine.status.obstacle.as_ref());
    obstacle.into_iter().fold(status, |status, finding| naming(finding, status))
}

pub(super) fn of(world: &World, view: &PoolView, progress: Progress) -> PoolStatus {
    let Progress { is_paused, pause, obstacle, missing, unhelped } = progress;
    let size = view.spec.size();
    let counted = view.counted().len();
    let broken = repair::broken(world, view);
    let ready = view.serving().filter(|machine| machine.status.phase == Phase::Ready).count() - broken.len();
    let stuck = view.machines.iter().find_map(|machine| machine.status.obstacle.as_ref());
    let is_changing = view.machines.iter().any(|machine| {
        machine.is_starting() || machine.is_deleting || (machine.is_leaving() && machine.status.obstacle.is_none())
    });
    let is_unfinished = missing > 0 || counted > size.max as usize || view.serving().count() > counted;
    let state = match () {
        () if is_paused => PoolState::Paused,
        () if is_changing => PoolState::Changing,
        () if obstacle.is_some() => PoolState::Blocked,
        () if is_unfinished && (missing > 0 || broken.is_empty()) => PoolState::Changing,
        () if stuck.is_some() => PoolState::Blocked,
        () if !broken.is_empty() => PoolState::Degraded,
        () => PoolState::Ready,
    };
    let status = PoolStatus {
        wanted: count(counted + missing).clamp(size.min, size.max),
        replicas: count(view.serving().count()),
        ready: count(ready),
        state,
        revision: view.revision.clone(),
        is_paused,
        message: (!unhelped.is_empty())
            .then(|| "some pods did not land on the machine that was made for them, so they get no other".to_owned()),
        unhelped,
        cause: None,
    };
    let saved = view.saved_status().filter(|saved| saved.is_paused);
    match (saved, pause.or(obstacle).or(stuck)) {
        (Some(saved), _) => PoolStatus { cause: saved.cause.clone(), message: saved.message.clone(), ..status },
        (None, Some(finding)) => naming(finding, status),
        (None, None) if view.spec.repair.is_some() && repair::is_mass_failure(world, view) => {
            let message = format!("repair has stopped, since {} of {counted} machines are broken", broken.len());
            PoolStatus { message: Some(message), ..status }
        }
        (None, None) => {
            let finding = broken.iter().find_map(|machine| machine.status.finding.as_ref());
            finding.into_iter().fold(status, |status, finding| naming(finding, status))
        }
    }
}
