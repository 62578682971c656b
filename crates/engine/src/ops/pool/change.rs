//! `pool apply`, `pool scale` and `pool delete`: check, show, ask, save, and then work until it is done.

use std::collections::{HashMap, HashSet};

use anyhow::Context as _;
use joinctl_core::pools::outline::{self, planned};
use joinctl_core::pools::{World, retirement};
use joinctl_model::loss::Loss;
use joinctl_model::pool::{MachineStatus, Pool, PoolDocument, PoolMachine, PoolSpec, PoolStatus, read_spec};
use joinctl_model::report::{HostReport, Report, Status};
use joinctl_model::step::StepKind;
use serde_json::json;

use super::reconciler::{Reconciler, Role, read_nodes};
use super::session::now;
use super::{PoolConfig, check, converge, unreadable};
use crate::api::pods_on;
use crate::confirm::Change;
use crate::context::Context;
use crate::error::Error;
use crate::ops::{Outcome, RunMode};
use crate::random::random_word;

pub enum Request {
    Apply(Vec<PoolDocument>),
    Scale { pool: String, replicas: u32 },
    Delete(String),
}

/// It is safe to repeat. An error means that no machine was changed.
pub async fn change(cx: &Context, request: Request, config: &PoolConfig) -> Result<Report, Error> {
    let api = cx.require_api()?;
    let stored = cx.unless_cancelled(api.pools()).await?.map_err(unreadable)?;
    let are_served = stored.is_some();
    let (stored, machines) = stored.unwrap_or_default();
    if let Request::Delete(name) = &request
        && !stored.iter().any(|pool| pool.name == *name)
    {
        return absent(name, &machines);
    }
    let pools = as_requested(request, &stored)?;
    let names = pools.iter().map(|pool| pool.name.clone()).collect();
    let mut reconciler = Reconciler::new(cx, config.clone(), Role::Command(names)).await?;
    let mut reports = cx.unless_cancelled(Box::pin(review(&mut reconciler, &pools, &stored, &machines))).await??;
    if let Some(first) = reports.first_mut().filter(|first| !are_served && first.status != Status::Broken) {
        first.steps.insert(
            0,
            planned(StepKind::Definitions, "Install the CustomResourceDefinitions Pool and PoolMachine".to_owned()),
        );
    }
    if reports.iter().any(|report| report.status == Status::Broken) {
        reports.retain(|report| report.status == Status::Broken);
        return Ok(Report { summary: Some("Nothing was changed.".to_owned()), ..Report::new(reports) });
    }
    let has_work = reports.iter().any(|report| !report.steps.is_empty());
    if config.mode == RunMode::DryRun {
        reports.retain(|report| !report.steps.is_empty());
        return Ok(Report { summary: (!has_work).then(|| "Nothing would change.".to_owned()), ..Report::new(reports) });
    }
    if has_work && !cx.confirm(Change::Pools { cluster: api.context_name(), pools: &reports }).await {
        return Ok(Report::new(reports.iter().map(|report| Outcome::declined(&report.host, &[]).report).collect()));
    }
    if pools.iter().any(|pool| !pool.is_deleting) {
        api.install_pool_definitions(are_served).await.context("cannot install the CustomResourceDefinitions")?;
    }
    for (pool, report) in pools.iter().zip(&reports) {
        save(cx, pool, &report.losses, &machines)
            .await
            .with_context(|| format!("cannot save the Pool {}", pool.name))?;
    }
    Box::pin(converge::run(reconciler, &pools, &machines)).await
}

fn absent(name: &str, machines: &[PoolMachine]) -> Result<Report, Error> {
    if machines.iter().any(|machine| machine.spec.pool == name) {
        let reason =
            format!("there is no Pool {name}, but its machines have records: apply it again, and then delete it");
        return Err(Error::Invalid(reason));
    }
    Ok(Report {
        summary: Some(format!("There is no pool called {name}, and nothing was changed.")),
        ..Report::new(Vec::new())
    })
}

/// The pools as they would be saved.
fn as_requested(request: Request, stored: &[Pool]) -> Result<Vec<Pool>, Error> {
    let attempt = random_word(8).context("cannot name this attempt")?;
    let find = |name: &str| stored.iter().find(|pool| pool.name == name);
    let existing = |name: &str| {
        let names: Vec<&str> = stored.iter().map(|pool| pool.name.as_str()).collect();
        let has = if names.is_empty() { "none".to_owned() } else { names.join(", ") };
        find(name).ok_or_else(|| Error::Invalid(format!("there is no pool called {name}; the cluster has {has}")))
    };
    let with_spec = |name: &str, spec: PoolSpec| match find(name) {
        Some(pool) if pool.is_deleting => {
            Err(Error::Invalid(format!("the pool {name} is being deleted: finish that with joinctl pool delete")))
        }
        found => Ok(Pool {
            name: name.to_owned(),
            uid: found.map(|pool| pool.uid.clone()).unwrap_or_default(),
            is_deleting: false,
            spec: Ok(spec),
            attempt: attempt.clone(),
            agreed_losses: found.map(|pool| pool.agreed_losses.clone()).unwrap_or_default(),
            status: PoolStatus::default(),
        }),
    };
    match request {
        Request::Apply(documents) => {
            documents.into_iter().map(|document| with_spec(&document.name, document.spec)).collect()
        }
        Request::Delete(name) => {
            Ok(vec![Pool { is_deleting: true, attempt: attempt.clone(), ..existing(&name)?.clone() }])
        }
        Request::Scale { pool, replicas } => {
            let spec = existing(&pool)?.spec.clone().map_err(Error::Invalid)?;
            if spec.autoscale.is_some() {
                return Err(Error::Invalid(format!(
                    "the pool {pool} is autoscaled: change its min and max, and apply it"
                )));
            }
            let spec = read_spec(&json!(PoolSpec { replicas: Some(replicas), ..spec })).map_err(Error::Invalid)?;
            Ok(vec![with_spec(&pool, spec)?])
        }
    }
}

/// For each pool, what would be done and lost, or why it cannot be done.
async fn review(
    reconciler: &mut Reconciler,
    pools: &[Pool],
    stored: &[Pool],
    machines: &[PoolMachine],
) -> Result<Vec<HostReport>, Error> {
    let session = reconciler.session.clone();
    let nodes = read_nodes(&session.api, machines).await.map_err(unreadable)?;
    let (servers, checks, busy) = (HashMap::new(), HashMap::new(), HashSet::new());
    let world = World {
        now: now(),
        pools,
        machines,
        nodes: &nodes,
        servers: &servers,
        checks: &checks,
        pods: None,
        is_gathering: false,
        repairs: false,
        busy: &busy,
    };
    let mut reports = Vec::new();
    for pool in pools {
        let name = &pool.name;
        let outline = outline::of(&world, pool);
        let spec = pool.spec.as_ref().ok().filter(|_| !pool.is_deleting);
        let before = stored.iter().find(|other| other.name == *name).and_then(|other| other.spec.as_ref().ok());
        let mut report = HostReport {
            host: format!("pool/{name}"),
            status: Status::Joinable,
            steps: outline.steps(spec),
            ..HostReport::default()
        };
        match spec {
            None => report.steps.push(planned(StepKind::Pool, format!("Delete the Pool {name}"))),
            Some(_) if spec == before => {}
            Some(_) => report.steps.insert(0, planned(StepKind::Pool, format!("Save the Pool {name}"))),
        }
        // A template is checked when it is new, even with no machine to make yet.
        if let Some(spec) = spec
            .filter(|spec| outline.growth() > 0 || before.map(PoolSpec::template_hash) != Some(spec.template_hash()))
        {
            let check = check::check(&session, pool, spec).await;
            report.findings.extend(outline.obstacle(name, spec, &check).into_iter().chain(check.warnings.clone()));
            reconciler.checks.insert(name.clone(), check);
        }
        let mut losses: Vec<Loss> = Vec::new();
        let departing = outline.leaving.iter().chain(&outline.outdated);
        for node in departing.filter_map(|machine| nodes.get(machine.node_name()?)).collect::<Vec<_>>() {
            losses.extend(retirement::losses(&session.api.pods(&pods_on(&node.node.name)).await.map_err(unreadable)?));
        }
        let unagreed = retirement::consent(Some(pool), &session.config.consent).missing_for(&losses);
        if session.config.mode == RunMode::DryRun {
            report.notes.extend(joinctl_core::plan::drain::flags_note(&unagreed));
        } else if !unagreed.is_empty() && !session.cx.confirm.is_interactive() {
            report.findings.push(retirement::loss_refusal(&format!("the pool {name}"), &unagreed));
        }
        if report.blockers().next().is_some() {
            report = HostReport { status: Status::Broken, steps: Vec::new(), ..report };
            losses.clear();
        }
        reports.push(report.with_losses(losses));
    }
    Ok(reports)
}

async fn save(cx: &Context, pool: &Pool, agreed: &[Loss], machines: &[PoolMachine]) -> anyhow::Result<()> {
    let api = cx.require_api()?;
    // What held a machine up last time is to be found again, or the run would end before it has tried.
    for machine in machines.iter().filter(|machine| machine.spec.pool == pool.name && machine.status.obstacle.is_some())
    {
        drop(api.set_machine_status(machine, &MachineStatus { obstacle: None, ..machine.status.clone() }).await);
    }
    api.save_pool(&pool.name, pool.spec.as_ref().ok().filter(|_| !pool.is_deleting), &pool.attempt, agreed).await?;
    if pool.is_deleting {
        api.delete_pool(pool).await?;
    }
    Ok(())
}
