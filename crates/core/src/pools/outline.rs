//! What a command is going to do to a pool, for its question and its dry run.

use joinctl_model::pool::{Phase, Pool, PoolMachine, PoolSpec};
use joinctl_model::report::{Finding, StepReport, StepState};
use joinctl_model::step::StepKind;

use super::world::{Check, PoolView, World};
use super::{findings, scaling};

const MAX_NAMED: usize = 8;

#[derive(Default)]
pub struct Outline<'a> {
    pub new: u32,
    /// The hosts that would join, of a pool of hosts.
    pub hosts: Vec<String>,
    pub outdated: Vec<&'a PoolMachine>,
    pub leaving: Vec<&'a PoolMachine>,
    /// Those that an earlier run has begun to make.
    pub starting: Vec<&'a PoolMachine>,
}

/// `pool` is as it would be saved.
pub fn of<'a>(world: &World<'a>, pool: &'a Pool) -> Outline<'a> {
    let own = world.machines.iter().filter(|machine| machine.spec.pool == pool.name);
    let Some(spec) = pool.spec.as_ref().ok().filter(|_| !pool.is_deleting) else {
        return Outline {
            leaving: own.filter(|machine| machine.status.phase != Phase::Failed).collect(),
            ..Outline::default()
        };
    };
    let view = PoolView::new(pool, spec, world.machines);
    let mut leaving = scaling::surplus(world, &view);
    leaving.extend(own.filter(|machine| machine.is_leaving()));
    let staying = || view.serving().filter(|machine| leaving.iter().all(|other| other.name != machine.name));
    let outdated: Vec<_> = staying().filter(|machine| view.is_outdated(machine)).collect();
    let starting = staying().filter(|machine| machine.is_starting() && !view.is_outdated(machine)).collect();
    let new = spec.size().min.saturating_sub(view.counted().len().try_into().unwrap_or(u32::MAX));
    let idle = scaling::idle_hosts(world, &view, &Default::default());
    let hosts = idle.iter().take(new as usize + usize::from(!outdated.is_empty())).map(ToString::to_string).collect();
    Outline { new, hosts, outdated, leaving, starting }
}

fn named(names: impl ExactSizeIterator<Item = impl AsRef<str>>) -> String {
    let more = names.len().saturating_sub(MAX_NAMED);
    let listed = names.take(MAX_NAMED).map(|name| name.as_ref().to_owned()).collect::<Vec<_>>().join(", ");
    if more == 0 { listed } else { format!("{listed} and {more} more") }
}

pub fn planned(kind: StepKind, title: String) -> StepReport {
    StepReport { kind, title, state: StepState::Planned, script: None }
}

impl Outline<'_> {
    /// How many more machines than now it needs at one time.
    pub fn growth(&self) -> u32 {
        self.new + u32::from(!self.outdated.is_empty())
    }

    /// Why it cannot be done. The machines that leave make room only afterwards, so that is left to the run.
    pub fn obstacle(&self, pool: &str, spec: &PoolSpec, check: &Check) -> Option<Finding> {
        let needed = if self.leaving.is_empty() { self.growth() } else { 0 };
        let quota = check.quota.as_ref().filter(|quota| quota.room() < needed);
        let lacks_hosts = spec.hosts.is_some() && self.hosts.len() < needed as usize;
        let obstacle = check.obstacle.clone().or_else(|| Some(findings::quota_reached(pool, quota?, needed)));
        obstacle.or_else(|| lacks_hosts.then(|| findings::no_idle_host(pool, spec.hosts().len())))
    }

    pub fn steps(&self, spec: Option<&PoolSpec>) -> Vec<StepReport> {
        let titles = |machines: &[&PoolMachine]| named(machines.iter().map(|machine| machine.title()));
        let template = spec.and_then(PoolSpec::cloud).map(|template| template.describe());
        let mut steps = Vec::new();
        if self.new > 0 {
            let title = match &template {
                Some(template) if self.new == 1 => format!("Make 1 machine: {template}"),
                Some(template) => format!("Make {} machines: {template}", self.new),
                None => format!("Join {}", named(self.hosts[..self.hosts.len().min(self.new as usize)].iter())),
            };
            steps.push(planned(StepKind::CreateMachines, title));
        }
        if !self.starting.is_empty() {
            steps.push(planned(StepKind::Ready, format!("Finish making {}", titles(&self.starting))));
        }
        if !self.outdated.is_empty() {
            let with = template.map(|template| format!(", with {template}")).unwrap_or_default();
            let title = format!("Replace {}, one at a time and new before old{with}", titles(&self.outdated));
            steps.push(planned(StepKind::ReplaceMachines, title));
        }
        let (vms, hosts): (Vec<_>, Vec<_>) = self.leaving.iter().partition(|machine| machine.spec.cloud.is_some());
        for (machines, verb) in
            [(vms, "delete"), (hosts, "reset")].into_iter().filter(|(machines, _)| !machines.is_empty())
        {
            steps.push(planned(StepKind::DeleteMachines, format!("Drain and {verb} {}", titles(&machines))));
        }
        steps
    }
}
