//! A pool and its machines at a glance. Its JSON form is what `pool list` prints.

use serde::Serialize;

use super::{Phase, Pool, PoolMachine, PoolState};

#[derive(Clone, Debug, Serialize)]
pub struct PoolSummary {
    pub name: String,
    /// `openstack`, `aws`, `azure` or `hosts`. `None` for a spec that cannot be read.
    pub provider: Option<&'static str>,
    pub wanted: u32,
    pub ready: u32,
    pub state: PoolState,
    pub cause: Option<String>,
    pub message: Option<String>,
    pub machines: Vec<MachineSummary>,
}

#[derive(Clone, Debug, Serialize)]
pub struct MachineSummary {
    pub name: String,
    pub phase: Phase,
    pub node: Option<String>,
    pub host: Option<String>,
    pub provider_id: Option<String>,
    pub cause: Option<String>,
    /// The cause in a sentence, or else what the machine is waiting for.
    pub message: Option<String>,
}

impl PoolSummary {
    pub fn of(pool: &Pool, machines: &[PoolMachine]) -> Self {
        let (spec, status) = (pool.spec.as_ref().ok(), &pool.status);
        let wanted = spec.map_or(0, |spec| status.wanted.clamp(spec.size().min, spec.size().max));
        // A status is only as new as the last run, and kubectl may have scaled the pool since.
        let state = match status.state {
            _ if pool.is_deleting => PoolState::Deleting,
            PoolState::Ready if wanted != status.replicas => PoolState::Changing,
            state => state,
        };
        Self {
            name: pool.name.clone(),
            provider: spec.map(|spec| spec.cloud().map_or("hosts", |template| template.field())),
            wanted: if pool.is_deleting { 0 } else { wanted },
            ready: status.ready,
            state,
            cause: status.cause.clone(),
            message: pool.spec.clone().err().or(status.message.clone()),
            machines: machines
                .iter()
                .filter(|machine| machine.spec.pool == pool.name)
                .map(MachineSummary::of)
                .collect(),
        }
    }
}

impl MachineSummary {
    fn of(machine: &PoolMachine) -> Self {
        let status = &machine.status;
        let finding = status.obstacle.as_ref().or(status.finding.as_ref());
        let waiting = status.waiting.as_ref().map(|what| format!("waiting for {what}"));
        Self {
            name: machine.name.clone(),
            phase: status.phase,
            node: status.node.clone(),
            host: machine.spec.host.as_ref().map(ToString::to_string),
            provider_id: status.provider_id.clone(),
            cause: finding.map(|finding| finding.cause.clone()),
            message: finding.map(|finding| finding.summary.clone()).or(waiting),
        }
    }
}
