//! Says what has changed in the records since the last pass, whichever process changed it.

use std::collections::HashMap;

use joinctl_model::pool::{MachineStatus, Phase, PoolMachine, PoolState, PoolStatus, Retirement};

use super::reconciler::Snapshot;
use crate::progress::{Event, Progress};

#[derive(Default)]
pub struct Narrator {
    /// The last line about each machine and each pool. Nothing is said of what was settled at the first pass.
    lines: Option<HashMap<String, Option<String>>>,
}

pub fn why_leaving(status: &MachineStatus) -> &'static str {
    match status.retirement {
        Some(Retirement::Surplus) => "is no longer needed",
        Some(Retirement::Idle) => "has been empty for long enough",
        Some(Retirement::Outdated) => "is outdated",
        Some(Retirement::Broken) => "stays broken",
        Some(Retirement::NotJoined) => "did not join",
        Some(Retirement::Deleted) | None => "is to be deleted",
    }
}

fn of_machine(machine: &PoolMachine) -> Option<String> {
    let (status, name) = (&machine.status, machine.title());
    let cause = status.finding.as_ref().map(|finding| format!("{} ({})", finding.summary, finding.cause));
    Some(match (status.phase, &status.obstacle, &status.waiting) {
        (_, Some(obstacle), _) => format!("{} ({})", obstacle.summary, obstacle.cause),
        (_, _, Some(what)) => format!("{name}: waiting for {what}"),
        (Phase::Pending | Phase::Joining, ..) if machine.spec.cloud.is_none() => return None,
        (Phase::Pending, ..) => format!("{name}: asking the cloud for it"),
        (Phase::Joining, ..) => format!("{name}: made, as {}", status.provider_id.as_deref().unwrap_or_default()),
        (Phase::Ready, ..) if status.broken_since.is_some() => {
            cause.unwrap_or_else(|| format!("{name}: its Node does not work"))
        }
        (Phase::Ready, ..) => format!("{name}: Ready"),
        (Phase::Draining, ..) => cause.unwrap_or_else(|| format!("{name} {}", why_leaving(status))),
        (Phase::Deleting, ..) => return None,
        (Phase::Failed, ..) => format!("{name}: removed; its record keeps the cause"),
    })
}

fn of_pool(name: &str, status: &PoolStatus) -> Option<String> {
    let message = status.message.as_ref()?;
    let cause = status.cause.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default();
    match status.state {
        PoolState::Paused => Some(format!("The pool {name} is paused: {message}{cause}")),
        PoolState::Blocked if message.starts_with("the pool") => Some(format!("{message}{cause}")),
        _ => status.cause.is_none().then(|| format!("The pool {name}: {message}")),
    }
}

impl Narrator {
    /// Returns whether anything has changed.
    pub fn tell(&mut self, snapshot: &Snapshot, progress: &dyn Progress) -> bool {
        let of_machines = snapshot.machines.iter().map(|machine| {
            (machine.name.clone(), of_machine(machine), matches!(machine.status.phase, Phase::Ready | Phase::Failed))
        });
        let of_pools =
            snapshot.pools.iter().map(|pool| (format!("pool/{}", pool.name), of_pool(&pool.name, &pool.status), false));
        let before = self.lines.take();
        let mut now = HashMap::new();
        for (key, line, is_settled) in of_machines.chain(of_pools) {
            let is_news = before.as_ref().map_or(!is_settled, |before| before.get(&key) != Some(&line));
            if let Some(line) = line.as_ref().filter(|_| is_news) {
                progress.report(Event::Notice(line));
            }
            now.insert(key, line);
        }
        let has_changed = before.as_ref() != Some(&now);
        self.lines = Some(now);
        has_changed
    }
}
