//! The report of a command that has changed pools.

use joinctl_core::pools::ending;
use joinctl_model::pool::{Phase, Pool, PoolMachine};
use joinctl_model::report::{HostReport, Report, Status};

use super::diagnosis;
use super::reconciler::Snapshot;
use super::session::Session;

/// So many broken machines are diagnosed. `why` has the rest.
const MAX_DIAGNOSES: usize = 10;

/// `requested` are the pools as they were saved, and `before` the records from then.
pub async fn of(
    session: &Session,
    requested: &[Pool],
    before: &[PoolMachine],
    after: &Snapshot,
    unfinished: Option<&str>,
) -> Report {
    let (mut hosts, mut sentences) = (Vec::new(), Vec::new());
    for Pool { name, is_deleting, .. } in requested {
        let is_own = |machine: &&PoolMachine| machine.spec.pool == *name;
        let is_left = |machine: &&PoolMachine| after.machines.iter().all(|other| other.uid != machine.uid);
        for machine in
            before.iter().filter(is_own).filter(is_left).filter(|machine| machine.status.phase != Phase::Failed)
        {
            let removed = HostReport {
                host: machine.title().to_owned(),
                node: machine.status.node.clone(),
                status: Status::Joinable,
                ..HostReport::default()
            };
            hosts.push(with_losses(session, machine, removed));
        }
        match after.pools.iter().find(|pool| pool.name == *name) {
            Some(pool) => {
                hosts.extend(of_pool(session, pool, after, unfinished).await);
                sentences.push(ending::summary(pool, &after.machines));
            }
            None if *is_deleting => sentences.push(format!("The pool {name} is deleted.")),
            None => {
                let finding =
                    joinctl_core::pools::findings::unfinished(&format!("the pool {name}"), "someone has deleted it");
                hosts.push(HostReport {
                    host: format!("pool/{name}"),
                    status: Status::Broken,
                    findings: vec![finding],
                    ..HostReport::default()
                });
            }
        }
    }
    Report { summary: Some(sentences.join(" ")), ..Report::new(hosts) }
}

fn with_losses(session: &Session, machine: &PoolMachine, report: HostReport) -> HostReport {
    let mut losses: Vec<_> =
        session.losses.lock().iter().filter(|(of, _)| *of == machine.name).map(|(_, loss)| loss.clone()).collect();
    losses.dedup();
    report.with_losses(losses)
}

async fn of_pool(session: &Session, pool: &Pool, after: &Snapshot, unfinished: Option<&str>) -> Vec<HostReport> {
    let mut reports = Vec::new();
    let mut diagnoses = 0;
    for machine in after.machines.iter().filter(|machine| machine.spec.pool == pool.name) {
        let works = after.working.contains(&machine.name) && machine.status.broken_since.is_none();
        let mut report = ending::of_machine(pool, machine, works, unfinished);
        if report.is_none() && machine.status.phase == Phase::Ready && diagnoses < MAX_DIAGNOSES {
            diagnoses += 1;
            report = session.cx.unless_cancelled(Box::pin(diagnosed(session, machine))).await.ok();
        }
        reports.extend(report.map(|report| with_losses(session, machine, report)));
    }
    let obstacle = after.obstacles.get(&pool.name);
    if obstacle.is_some() || reports.iter().all(|report| report.status != Status::Broken) {
        reports.extend(ending::of_pool(pool, obstacle, unfinished));
    }
    reports
}

async fn diagnosed(session: &Session, machine: &PoolMachine) -> HostReport {
    let report = diagnosis::report(session, machine).await;
    let findings = diagnosis::cause_of_breakage(session, machine, &report).await.into_iter().collect();
    HostReport { status: Status::Broken, findings, ..report }
}
