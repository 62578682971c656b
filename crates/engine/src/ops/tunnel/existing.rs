//! Finds the tunnels that exist, to use, check or remove them.

use std::net::{IpAddr, SocketAddr};

use anyhow::Context as _;
use joinctl_core::diagnose::diagnose_tunnel;
use joinctl_core::operation::tunnel::{self, recorded};
use joinctl_core::steps::tunnel_ends;
use joinctl_model::facts::cluster::Cluster;
use joinctl_model::report::{HostReport, Status};
use joinctl_model::spec::Tunnel;
use joinctl_model::spec::tunnel::{DEFAULT_PORT, RECORDS};
use joinctl_reach::{Local, Target, Vantage};

use super::{TunnelConfig, collect, open, run_step};
use crate::collect::Collector;
use crate::confirm::Change;
use crate::context::Context;
use crate::error::Error;
use crate::ops::{Outcome, OutcomeKind};

/// Which tunnels are meant. One of which the cluster has no record needs both of its machines to be named.
#[derive(Clone, Default)]
pub struct TunnelSelector {
    pub proxy: Option<Target>,
    /// The machine that dials.
    pub from: Option<Target>,
    pub port: Option<u16>,
}

/// The tunnel on `proxy`, for nodes to use. One of which the cluster has no record is taken at its word.
pub(in crate::ops) async fn for_nodes(cluster: &Cluster, Target { host, port, .. }: &Target) -> Result<Tunnel, Error> {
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
