//! When a command has nothing more to do for a pool, and what it then reports.

use joinctl_model::pool::{Phase, Pool, PoolMachine, PoolState, Time};
use joinctl_model::report::{Finding, HostReport, Status, StepReport, StepState};
use joinctl_model::step::StepKind;

use super::world::Check;
use super::{findings, outline};
use crate::causes::cloud::unreachable;

/// An outage may pass, so it is waited for. Any other obstacle needs the operator.
pub fn is_settled(pool: &Pool, machines: &[PoolMachine]) -> bool {
    let is_outage = |cause: &str| cause == unreachable::CAUSE.name;
    let is_stuck =
        |machine: &PoolMachine| machine.status.obstacle.as_ref().is_some_and(|obstacle| !is_outage(&obstacle.cause));
    let mut own = machines.iter().filter(|machine| machine.spec.pool == pool.name).peekable();
    if pool.is_deleting {
        return own.peek().is_some() && own.all(is_stuck);
    }
    let Ok(spec) = &pool.spec else { return true };
    let moving: Vec<_> = own.filter(|machine| machine.is_starting() || machine.is_leaving()).collect();
    let is_current = pool.status.revision == Check::revision_of(pool, spec);
    is_current
        && moving.iter().all(|machine| is_stuck(machine))
        && match pool.status.state {
            PoolState::Ready => pool.status.wanted.clamp(spec.size().min, spec.size().max) == pool.status.replicas,
            PoolState::Degraded | PoolState::Paused => true,
            PoolState::Blocked => !pool.status.cause.as_deref().is_some_and(is_outage),
            PoolState::Changing => moving.iter().any(|machine| machine.is_starting()),
            PoolState::New | PoolState::Deleting => false,
        }
}

/// Whether a machine is joining and still has time. A command waits for that however little changes.
pub fn is_joining(pool: &Pool, machines: &[PoolMachine], now: Time) -> bool {
    let Ok(spec) = &pool.spec else { return false };
    let mut own = machines.iter().filter(|machine| machine.spec.pool == pool.name);
    own.any(|machine| {
        machine.status.phase == Phase::Joining
            && now.seconds_since(machine.status.since) < spec.join_timeout().seconds()
    })
}

fn broken(host: &str, finding: Finding) -> HostReport {
    HostReport { host: host.to_owned(), status: Status::Broken, findings: vec![finding], ..HostReport::default() }
}

/// `unfinished` is why the run stopped early. `None` for a machine that is Ready and has no working Node, which
/// takes a diagnosis, and for a failure that no longer matters.
pub fn of_machine(pool: &Pool, machine: &PoolMachine, works: bool, unfinished: Option<&str>) -> Option<HostReport> {
    let (status, name) = (&machine.status, machine.title());
    let has_failed = status.failed.is_some() && machine.spec.attempt == pool.attempt;
    let is_short = pool.status.state != PoolState::Ready && !pool.is_deleting;
    let report = match (status.phase, &status.obstacle, &status.finding) {
        (Phase::Ready, ..) if works => {
            let joined = StepReport {
                state: StepState::Done,
                ..outline::planned(StepKind::Ready, "Wait for the Node to be Ready".to_owned())
            };
            let steps = (machine.spec.attempt == pool.attempt).then_some(joined).into_iter().collect();
            HostReport { host: name.to_owned(), status: Status::Ready, steps, ..HostReport::default() }
        }
        (Phase::Ready, ..) => return None,
        (_, Some(obstacle), _) => broken(name, obstacle.clone()),
        (_, _, Some(finding)) if has_failed && is_short => broken(name, finding.clone()),
        (Phase::Failed, ..) => return None,
        _ => {
            let waiting =
                status.waiting.as_ref().map(|what| format!("; it was waiting for {what}")).unwrap_or_default();
            broken(
                name,
                findings::unfinished(name, &format!("{}{waiting}", unfinished.unwrap_or("it is not finished"))),
            )
        }
    };
    Some(HostReport { node: status.node.clone(), address: status.addresses.first().copied(), ..report })
}

/// For a pool that is not as it was asked to be, when none of its machines says why.
pub fn of_pool(pool: &Pool, obstacle: Option<&Finding>, unfinished: Option<&str>) -> Option<HostReport> {
    let name = &pool.name;
    let finding = match (obstacle, unfinished, pool.status.state) {
        (Some(obstacle), ..) => obstacle.clone(),
        (_, _, PoolState::Blocked | PoolState::Paused | PoolState::Degraded) => findings::of_status(name, &pool.status),
        (_, Some(reason), _) => findings::unfinished(&format!("the pool {name}"), reason),
        _ => return None,
    };
    Some(broken(&format!("pool/{name}"), finding))
}

/// Sentences about the pool as a whole.
pub fn summary(pool: &Pool, machines: &[PoolMachine]) -> String {
    let (name, status) = (&pool.name, &pool.status);
    let mut text = match status.state {
        _ if pool.is_deleting => format!("The pool {name} is not deleted yet."),
        _ => format!("The pool {name} has {} of {} machines Ready.", status.ready, status.wanted),
    };
    let failed = machines.iter().filter(|machine| machine.spec.pool == *name && machine.spec.attempt == pool.attempt);
    let failed: Vec<_> = failed
        .filter_map(|machine| Some((machine, machine.status.failed.and(machine.status.finding.as_ref())?)))
        .collect();
    if status.is_paused {
        text +=
            " It is paused, so that it makes no more machines that fail. Fix the cause, and apply or scale it again.";
    } else if let Some((machine, finding)) = failed.first().filter(|_| status.state == PoolState::Ready) {
        text += &format!(
            " {} failed on the way, with {}; `kubectl get poolmachines` has each failure.",
            machine.title(),
            finding.cause
        );
    }
    text
}
