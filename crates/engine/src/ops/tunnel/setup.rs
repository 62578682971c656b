//! Sets a tunnel up, or repairs it.

use std::time::Duration;

use anyhow::Context as _;
use joinctl_core::diagnose::diagnose_tunnel;
use joinctl_core::operation::tunnel::{self, Machines, Readiness};
use joinctl_core::steps::tunnel_ends;
use joinctl_model::facts::host::Host;
use joinctl_model::report::{HostReport, Status, StepReport, StepState};
use joinctl_model::spec::Tunnel;
use joinctl_model::spec::tunnel::Ends;
use joinctl_model::step::StepError;
use joinctl_reach::Exec;
use tokio::time::{Instant, sleep};

use super::{START_TIMEOUT, TunnelConfig, collect, open, run_step};
use crate::collect::HostCollector;
use crate::context::Context;
use crate::error::Error;
use crate::ops::{Outcome, OutcomeKind, RunMode};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Sets a tunnel up, or repairs it. It is safe to repeat.
pub async fn up(cx: &Context, config: &TunnelConfig, mode: RunMode) -> Result<Outcome, Error> {
    let request = config.request().map_err(Error::Invalid)?;
    let (collector, cluster) = open(cx).await?;
    let name = &config.proxy.host;
    let proxy = collector.host(&config.proxy.clone().into());
    let from = collector.host(&config.from.clone().into());
    let (proxy_facts, from_facts) = futures::join!(collect(&proxy, None), collect(&from, None));
    let machines = match (&proxy_facts.host, &from_facts.host) {
        (Ok(proxy), Ok(from)) => Machines { proxy, from, from_name: &config.from.host },
        (Err(_), _) => return Ok(Outcome::new(OutcomeKind::Refused, diagnose_tunnel(&proxy_facts))),
        (_, Err(_)) => return Ok(Outcome::new(OutcomeKind::Refused, diagnose_tunnel(&from_facts))),
    };
    let wanted = request.resolve(&cluster, &proxy_facts).map_err(Error::Invalid)?;
    let ends = wanted.ends.as_ref().context("the tunnel has no ends")?;
    let record = request.record(&cluster);
    if record.as_ref().is_some_and(|record| request.would_replace(record, &wanted)) {
        let reason = format!("{name} has another tunnel on that port; take it down first, or choose another --port");
        return Err(Error::Invalid(reason));
    }
    let diagnosis = diagnose_tunnel(&collect(&proxy, Some(&wanted)).await);
    match tunnel::readiness(&wanted, record.as_ref(), &diagnosis, &machines) {
        Readiness::UpToDate => return Ok(Outcome::new(OutcomeKind::Done, diagnosis)),
        Readiness::Blocked => return Ok(Outcome::new(OutcomeKind::Refused, diagnosis)),
        Readiness::Refused(reason) => return Ok(Outcome::stopped(OutcomeKind::Refused, name, &[], &reason)),
        Readiness::NeedsSetUp => {}
    }
    let setup = Setup { proxy: &proxy, from: &from, proxy_host: machines.proxy, tunnel: &wanted, ends };
    if mode == RunMode::DryRun {
        return Ok(setup.planned());
    }
    // First, so that `tunnel down` finds whatever an interrupted run leaves.
    cx.require_api()?.record_tunnel(&wanted).await.context("cannot record the tunnel in the cluster")?;
    let mut steps = Vec::new();
    let mut outcome = match setup.apply(&mut steps).await {
        Ok(()) => setup.await_working().await,
        Err(error) => Outcome::from_error(name, &steps, &error),
    };
    outcome.report.steps = steps;
    Ok(outcome)
}

async fn read(host: &HostCollector<'_>, script: &str) -> Result<String, StepError> {
    let vantage = host.vantage().ok_or(StepError::ConnectionLost)?;
    let output = vantage.exec(Exec::new(script).as_root()).await;
    Ok(output.map_err(|error| StepError::Failed(error.to_string()))?.stdout)
}

struct Setup<'a> {
    proxy: &'a HostCollector<'a>,
    from: &'a HostCollector<'a>,
    proxy_host: &'a Host,
    tunnel: &'a Tunnel,
    ends: &'a Ends,
}

impl Setup<'_> {
    fn planned(&self) -> Outcome {
        let steps = [
            Some(tunnel_ends::make_key(self.tunnel)),
            tunnel_ends::authorize_key(self.tunnel, self.proxy_host, "TUNNEL KEY"),
            tunnel_ends::start(self.tunnel, self.ends, "HOST KEY"),
        ];
        let report = HostReport {
            host: self.proxy.host.name.clone(),
            status: Status::Joinable,
            steps: steps.iter().flatten().map(|step| step.report(StepState::Planned)).collect(),
            ..HostReport::default()
        };
        Outcome::new(OutcomeKind::Planned, report)
    }

    async fn apply(&self, steps: &mut Vec<StepReport>) -> Result<(), StepError> {
        run_step(self.from, Some(tunnel_ends::make_key(self.tunnel)), steps).await?;
        let public_key = read(self.from, &tunnel_ends::read_key(self.tunnel)).await?;
        run_step(self.proxy, tunnel_ends::authorize_key(self.tunnel, self.proxy_host, &public_key), steps).await?;
        let host_keys = read(self.proxy, tunnel_ends::READ_HOST_KEYS).await?;
        run_step(self.from, tunnel_ends::start(self.tunnel, self.ends, &host_keys), steps).await
    }

    async fn await_working(&self) -> Outcome {
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            sleep(CHECK_INTERVAL).await;
            let report = diagnose_tunnel(&collect(self.proxy, Some(self.tunnel)).await);
            if report.status == Status::Ready {
                return Outcome::new(OutcomeKind::Done, report);
            }
            if Instant::now() > deadline {
                return Outcome::new(OutcomeKind::TimedOut, report);
            }
            self.proxy.progress.waiting("waiting for the tunnel to reach the API server");
        }
    }
}
