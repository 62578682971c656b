//! Finds a tunnel's two machines, and sets it up or takes it down on them.

use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use joinctl_core::causes::tunnel::down;
use joinctl_core::diagnose::{Case, diagnose_tunnel};
use joinctl_core::facts::cluster::Cluster;
use joinctl_core::facts::{Facts, Intent, Purpose};
use joinctl_core::plan::{Plan, Step, request::Request, tunnel as plan};
use joinctl_core::report::{HostReport, Status, StepReport, StepState};
use joinctl_core::tunnel::{ANNOTATION, Ends, RECORDS, Tunnel, USUAL_PORT};
use joinctl_reach::{Exec, Target};
use tokio::time::{Instant, sleep};

use super::recorded;
use crate::api::Api;
use crate::collect::{Collector, Visit};
use crate::commands::stopped_short;
use crate::runner::Runner;
use crate::terminal;

/// Long enough for sshd to give up a half-open connection that holds the port.
const FIRST_ANSWER: Duration = Duration::from_secs(25);

pub(super) async fn look(visit: &Visit<'_>, tunnel: Option<&Tunnel>) -> Facts {
    let request = Request { return_proxy: tunnel.cloned(), ..Request::default() };
    visit.look_again(&Intent { purpose: Purpose::Tunnel, request, ..Intent::default() }).await
}

/// Runs one step under that machine's lock.
async fn apply(visit: &Visit<'_>, step: Option<Step>, steps: &mut Vec<StepReport>) -> Result<(), String> {
    let plan = Plan { steps: vec![step.ok_or("a key or an address could not be read")?], ..Plan::default() };
    let facts = look(visit, None).await;
    facts.host.as_ref().map_err(|reason| format!("{}: {reason}", visit.machine.name))?;
    let (ran, outcome) = Runner::run(visit, &facts, &plan, FIRST_ANSWER).await;
    steps.extend(ran);
    outcome.map_err(|failure| failure.to_string())
}

async fn read(visit: &Visit<'_>, script: &str) -> Result<String, String> {
    let host = visit.host().ok_or("the login was lost")?;
    Ok(host.exec(Exec::new(script).as_root()).await.map_err(|error| error.to_string())?.stdout)
}

pub(super) struct Work<'a> {
    pub collector: &'a Collector,
    pub api: &'a Api,
    pub cluster: &'a Cluster,
    pub port: Option<u16>,
}

impl Work<'_> {
    /// Each tunnel with its proxy and the machine that dials. One with no record needs both to be named.
    pub(super) async fn find(
        &self,
        proxy: Option<&Target>,
        from: Option<&Target>,
    ) -> anyhow::Result<Vec<(Tunnel, Target, Target)>> {
        let mut found = recorded(self.cluster, proxy.map(|proxy| proxy.host.as_str()), self.port);
        if let Some((proxy, from)) = proxy.zip(from).filter(|_| found.is_empty()) {
            found.push(self.describe(
                &look(&self.collector.visit(&proxy.clone().into()), None).await,
                proxy,
                from,
                None,
                None,
            )?);
        }
        ensure!(
            !found.is_empty(),
            "the cluster has no record of such a tunnel; name both of its machines, as PROXY --from HOST"
        );
        let with_ends = found.into_iter().map(|mut tunnel| {
            let ends = tunnel.ends.as_mut().context("a tunnel's record is not whole")?;
            from.into_iter().for_each(|from| ends.from = from.to_string());
            let (proxy, from) = (ends.proxy.parse()?, ends.from.parse()?);
            Ok((tunnel, proxy, from))
        });
        with_ends.collect()
    }

    fn describe(
        &self,
        facts: &Facts,
        proxy: &Target,
        from: &Target,
        address: Option<IpAddr>,
        sshd: Option<&Target>,
    ) -> anyhow::Result<Tunnel> {
        let network = facts.host.as_ref().map_err(|reason| anyhow!("{}: {reason}", proxy.host))?.network();
        let port = self.port.unwrap_or(USUAL_PORT);
        let known = recorded(self.cluster, Some(&proxy.host), Some(port)).pop();
        let address = address
            .or(known.as_ref().map(|known| known.listen.ip()))
            .or_else(|| network.main_address())
            .context("the proxy has no address")?;
        ensure!(
            network.holder_of(address).is_some() && !address.is_loopback(),
            "{address} is not one of {}'s addresses: it has {}",
            proxy.host,
            Case::new(facts).describe_addresses()
        );
        let hop =
            facts.ssh.as_ref().and_then(|attempt| attempt.hops.last()).context("the proxy was not reached over SSH")?;
        let place = |host: &str, port| Target { user: None, host: host.to_owned(), port: Some(port) }.to_string();
        let ssh = sshd
            .map(|sshd| place(&sshd.host, sshd.port.unwrap_or(22)))
            .or(known.and_then(|known| Some(known.ends?.ssh)));
        let ends = Ends {
            proxy: proxy.to_string(),
            from: from.to_string(),
            ssh: ssh.unwrap_or_else(|| place(&hop.hostname, hop.port)),
            api: self.cluster.endpoint_authority().context("the cluster's endpoint is not a URL")?,
        };
        Ok(Tunnel { listen: SocketAddr::new(address, port), ends: Some(ends) })
    }

    pub(super) async fn up(
        &self,
        proxy: &Target,
        from: &Target,
        address: Option<IpAddr>,
        sshd: Option<&Target>,
        dry_run: bool,
    ) -> anyhow::Result<HostReport> {
        let (near, far) = (self.collector.visit(&proxy.clone().into()), self.collector.visit(&from.clone().into()));
        let (proxy_facts, from_facts) = futures::join!(look(&near, None), look(&far, None));
        let (proxy_host, from_host) = match (&proxy_facts.host, &from_facts.host) {
            (Ok(proxy), Ok(from)) => (proxy, from),
            (Err(_), _) => return Ok(diagnose_tunnel(&proxy_facts)),
            _ => return Ok(diagnose_tunnel(&from_facts)),
        };
        let tunnel = self.describe(&proxy_facts, proxy, from, address, sshd)?;
        let ends = tunnel.ends.as_ref().context("the tunnel has no ends")?;
        let known = recorded(self.cluster, Some(&proxy.host), Some(tunnel.listen.port())).pop();
        let moves = |known: &&Tunnel| {
            known.listen != tunnel.listen
                || known.ends.as_ref().is_some_and(|old| joinctl_core::tunnel::host_in(&old.from) != from.host)
        };
        ensure!(
            known.as_ref().filter(moves).is_none(),
            "{} has another tunnel on that port; take it down first, or choose another --port",
            proxy.host
        );
        let before = diagnose_tunnel(&look(&near, Some(&tunnel)).await);
        if before.blockers().any(|finding| finding.cause != down::CAUSE.name)
            || (before.status == Status::Ready && known.as_ref() == Some(&tunnel))
        {
            return Ok(before);
        }
        let stranger = proxy_host
            .listener(tunnel.listen.port())
            .filter(|listener| !listener.program.starts_with("sshd") || known.is_none());
        let obstacle = stranger.map(|listener| {
            format!("{} already listens on port {}; choose another --port", listener.program, listener.port)
        });
        if let Some(obstacle) =
            obstacle.or((!from_host.has_tool("ssh")).then(|| format!("{} has no ssh client", from.host)))
        {
            return Ok(stopped_short(&proxy.host, &[], &obstacle));
        }
        if dry_run {
            let planned = [
                Some(plan::make_key(&tunnel)),
                plan::admit(&tunnel, proxy_host, "TUNNEL KEY"),
                plan::start(&tunnel, ends, "HOST KEY"),
            ];
            let steps = planned.iter().flatten().map(|step| step.report(StepState::Planned)).collect();
            return Ok(HostReport {
                host: proxy.host.clone(),
                status: Status::Joinable,
                steps,
                ..HostReport::default()
            });
        }
        // First, so that `tunnel down` finds whatever an interrupted run leaves.
        self.api.record_tunnel(&tunnel).await.context("cannot record the tunnel in the cluster")?;
        let mut steps = Vec::new();
        let outcome = async {
            apply(&far, Some(plan::make_key(&tunnel)), &mut steps).await?;
            apply(&near, plan::admit(&tunnel, proxy_host, &read(&far, &plan::read_key(&tunnel)).await?), &mut steps)
                .await?;
            apply(&far, plan::start(&tunnel, ends, &read(&near, plan::READ_HOST_KEYS).await?), &mut steps).await
        };
        if let Err(said) = outcome.await {
            return Ok(HostReport { steps: steps.clone(), ..stopped_short(&proxy.host, &steps, &said) });
        }
        let give_up = Instant::now() + FIRST_ANSWER;
        loop {
            sleep(Duration::from_millis(500)).await;
            let report = diagnose_tunnel(&look(&near, Some(&tunnel)).await);
            if report.status == Status::Ready || Instant::now() > give_up {
                return Ok(HostReport { steps, ..report });
            }
            near.progress.waiting("waiting for the tunnel to carry");
        }
    }

    /// A machine that is gone does not keep the other from being cleaned.
    pub(super) async fn down(
        &self,
        tunnel: &Tunnel,
        proxy: &Target,
        from: &Target,
        without_asking: bool,
    ) -> anyhow::Result<HostReport> {
        let users = self
            .cluster
            .nodes()
            .iter()
            .filter(|node| node.annotations.get(ANNOTATION) == Some(&tunnel.listen.to_string()));
        let users: Vec<&str> = users.map(|node| node.name.as_str()).collect();
        if !users.is_empty() && !without_asking {
            let warning = format!("These nodes reach the API server only through it: {}", users.join(", "));
            ensure!(terminal::can_ask(), "{warning}. To take it down all the same, pass --yes");
            if !terminal::confirm(format!("{warning}\nTake it down?")).await {
                return Ok(stopped_short(&proxy.host, &[], "the answer was no"));
            }
        }
        let (mut steps, mut failures) = (Vec::new(), Vec::new());
        for (target, step) in [(from, plan::stop(tunnel)), (proxy, plan::dismiss(tunnel))] {
            failures.extend(apply(&self.collector.visit(&target.clone().into()), Some(step), &mut steps).await.err());
        }
        if failures.is_empty() {
            self.api.forget_tunnel(tunnel).await.context("cannot delete the tunnel's record")?;
        }
        let done = HostReport { host: proxy.host.clone(), status: Status::Joinable, ..HostReport::default() };
        let again = format!(
            "Run the same command again. If that machine is gone for good, delete {} from the ConfigMap kube-system/{RECORDS}.",
            tunnel.id()
        );
        let report = if failures.is_empty() {
            done
        } else {
            HostReport { notes: vec![again], ..stopped_short(&proxy.host, &steps, &failures.join("\n")) }
        };
        Ok(HostReport { steps, ..report })
    }
}
