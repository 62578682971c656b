//! Sets up, checks and removes the tunnels that carry the API server into the nodes' network.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use joinctl_core::diagnose::diagnose_tunnel;
use joinctl_core::operation::tunnel::{self, Machines, Readiness, TunnelRequest, recorded};
use joinctl_core::steps::tunnel_ends;
use joinctl_model::facts::cluster::Cluster;
use joinctl_model::facts::host::Host;
use joinctl_model::facts::{Facts, Intent, Purpose};
use joinctl_model::report::{HostReport, Status, StepReport, StepState};
use joinctl_model::spec::Tunnel;
use joinctl_model::spec::tunnel::{DEFAULT_PORT, Ends, RECORDS};
use joinctl_model::step::{Plan, Step, StepError};
use joinctl_reach::{Exec, Local, Target, Vantage};
use tokio::time::{Instant, sleep};

use super::{Outcome, OutcomeKind, RunMode};
use crate::collect::{CollectOptions, Collector, HostCollector};
use crate::confirm::Change;
use crate::context::Context;
use crate::error::Error;
use crate::runner;

/// Long enough for sshd to give up a half-open connection that holds the port.
const START_TIMEOUT: Duration = Duration::from_secs(25);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Which tunnels are meant. One of which the cluster has no record needs both of its machines to be named.
#[derive(Clone, Default)]
pub struct TunnelSelector {
    pub proxy: Option<Target>,
    /// The machine that dials.
    pub from: Option<Target>,
    pub port: Option<u16>,
}

pub struct TunnelConfig {
    /// A machine in the nodes' network.
    pub proxy: Target,
    /// A machine that reaches both the API server and the proxy's sshd.
    pub from: Target,
    pub port: Option<u16>,
    /// The proxy's address in the nodes' network.
    pub address: Option<IpAddr>,
    /// The proxy's sshd, as `from` dials it.
    pub sshd: Option<Target>,
}

impl TunnelConfig {
    fn request(&self) -> Result<TunnelRequest, String> {
        Ok(TunnelRequest {
            proxy: self.proxy.to_string().parse()?,
            from: self.from.to_string().parse()?,
            port: self.port.unwrap_or(DEFAULT_PORT),
            address: self.address,
            sshd: self.sshd.as_ref().map(|sshd| tunnel::host_port(&sshd.host, sshd.port.unwrap_or(22))).transpose()?,
        })
    }
}

/// The tunnel on `proxy`, for nodes to use. One of which the cluster has no record is taken at its word.
pub(super) async fn for_nodes(cluster: &Cluster, Target { host, port, .. }: &Target) -> Result<Tunnel, Error> {
    let known =
        recorded(cluster, Some(host), *port).into_iter().min_by_key(|tunnel| tunnel.listen.port() != DEFAULT_PORT);
    if let Some(known) = known {
        return Ok(known);
    }
    let Some(address) = Local.resolve(host).await.unwrap_or_default().into_iter().min_by_key(IpAddr::is_ipv6) else {
        return Err(Error::Invalid(format!(
            "the cluster has no record of a tunnel on {host}, and the name does not resolve here; give its address"
        )));
    };
    Ok(Tunnel { listen: SocketAddr::new(address, port.unwrap_or(DEFAULT_PORT)), ends: None })
}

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

/// Checks each leg of each tunnel. It changes nothing.
pub async fn status(cx: &Context, selector: &TunnelSelector) -> Result<Vec<HostReport>, Error> {
    let (collector, cluster) = open(cx).await?;
    let mut reports = Vec::new();
    for found in find(&collector, &cluster, selector).await? {
        reports.push(diagnose_tunnel(&collect(&collector.host(&found.proxy.into()), Some(&found.tunnel)).await));
    }
    Ok(reports)
}

/// Removes one tunnel. A machine that is gone does not keep the other from being cleaned.
pub async fn down(cx: &Context, selector: &TunnelSelector) -> Result<Outcome, Error> {
    let (collector, cluster) = open(cx).await?;
    let all = find(&collector, &cluster, selector).await?;
    let [Found { tunnel, proxy, from }] = &all[..] else {
        let name = selector.proxy.as_ref().map_or("the cluster", |proxy| &proxy.host);
        return Err(Error::Invalid(format!("{name} has {} tunnels; say which with --port", all.len())));
    };
    let users = tunnel::users(&cluster, tunnel);
    if !users.is_empty() && !cx.confirm(Change::RemoveTunnel { users: &users }).await {
        if cx.confirm.is_interactive() {
            return Ok(Outcome::declined(&proxy.host, &[]));
        }
        return Err(Error::Invalid(format!(
            "These nodes reach the API server only through it: {}. To take it down all the same, pass --yes",
            users.join(", ")
        )));
    }
    let mut steps = Vec::new();
    let mut errors = Vec::new();
    for (target, step) in [(from, tunnel_ends::stop(tunnel)), (proxy, tunnel_ends::revoke_key(tunnel))] {
        if let Err(error) = run_step(&collector.host(&target.clone().into()), Some(step), &mut steps).await {
            errors.push(error.to_string());
        }
    }
    if errors.is_empty() {
        cx.require_api()?.delete_tunnel_record(tunnel).await.context("cannot delete the tunnel's record")?;
        let report = HostReport { host: proxy.host.clone(), status: Status::Joinable, steps, ..HostReport::default() };
        return Ok(Outcome::new(OutcomeKind::Done, report));
    }
    let mut outcome = Outcome::stopped(OutcomeKind::Failed, &proxy.host, &steps, &errors.join("\n"));
    outcome.report.steps = steps;
    outcome.report.notes.push(format!(
        "Run the same command again. If that machine is gone for good, delete {} from the ConfigMap kube-system/{RECORDS}.",
        tunnel.id()
    ));
    Ok(outcome)
}

async fn open(cx: &Context) -> Result<(Collector, Arc<Cluster>), Error> {
    let collector = Collector::new(cx.clone(), CollectOptions::default());
    match collector.read_cluster().await {
        Ok(cluster) => Ok((collector, cluster)),
        Err(reason) => {
            Err(Error::ClusterUnreadable(format!("{reason}. `joinctl why NODE` checks a tunnel's legs without it")))
        }
    }
}

struct Found {
    tunnel: Tunnel,
    proxy: Target,
    from: Target,
}

async fn find(collector: &Collector, cluster: &Cluster, selector: &TunnelSelector) -> Result<Vec<Found>, Error> {
    let TunnelSelector { proxy, from, port } = selector.clone();
    let mut tunnels = recorded(cluster, proxy.as_ref().map(|proxy| proxy.host.as_str()), port);
    if tunnels.is_empty() {
        let Some((proxy, from)) = proxy.zip(from.clone()) else {
            let reason = "the cluster has no record of such a tunnel; name both of its machines, as PROXY --from HOST";
            return Err(Error::Invalid(reason.to_owned()));
        };
        let facts = collect(&collector.host(&proxy.clone().into()), None).await;
        let config = TunnelConfig { proxy, from, port, address: None, sshd: None };
        tunnels.push(config.request().and_then(|request| request.resolve(cluster, &facts)).map_err(Error::Invalid)?);
    }
    let mut found = Vec::new();
    for mut tunnel in tunnels {
        let ends = tunnel.ends.as_mut().context("a tunnel's record is incomplete")?;
        if let Some(from) = &from {
            ends.from = from.to_string().parse().map_err(Error::Invalid)?;
        }
        let proxy = ends.proxy.parse().context("a tunnel's record is damaged")?;
        let from = ends.from.parse().context("a tunnel's record is damaged")?;
        found.push(Found { tunnel, proxy, from });
    }
    Ok(found)
}

async fn collect(host: &HostCollector<'_>, tunnel: Option<&Tunnel>) -> Facts {
    let mut intent = Intent { purpose: Purpose::Tunnel, ..Intent::default() };
    intent.request.spec.return_proxy = tunnel.cloned();
    host.refresh(&intent).await
}

/// Runs one step under that machine's lock.
async fn run_step(host: &HostCollector<'_>, step: Option<Step>, steps: &mut Vec<StepReport>) -> Result<(), StepError> {
    let step = step.ok_or_else(|| StepError::Failed("a key or an address could not be read".to_owned()))?;
    let facts = collect(host, None).await;
    if let Err(reason) = &facts.host {
        return Err(StepError::Failed(format!("{}: {reason}", host.host.name)));
    }
    let (ran, result) = runner::run(host, &facts, &Plan { steps: vec![step], ..Plan::default() }, START_TIMEOUT).await;
    steps.extend(ran.steps);
    result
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
