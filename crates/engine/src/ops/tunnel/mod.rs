//! Sets up, checks and removes the tunnels that carry the API server into the nodes' network.

mod existing;
mod setup;

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use joinctl_core::operation::tunnel::{self, TunnelRequest};
use joinctl_model::facts::cluster::Cluster;
use joinctl_model::facts::{Facts, Intent, Purpose};
use joinctl_model::report::StepReport;
use joinctl_model::spec::Tunnel;
use joinctl_model::spec::tunnel::DEFAULT_PORT;
use joinctl_model::step::{Plan, Step, StepError};
use joinctl_reach::Target;

pub(super) use self::existing::for_nodes;
pub use self::existing::{TunnelSelector, down, status};
pub use self::setup::up;
use crate::collect::{CollectOptions, Collector, HostCollector};
use crate::context::Context;
use crate::error::Error;
use crate::runner;

/// Long enough for sshd to give up a half-open connection that holds the port.
const START_TIMEOUT: Duration = Duration::from_secs(25);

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

async fn open(cx: &Context) -> Result<(Collector, Arc<Cluster>), Error> {
    let collector = Collector::new(cx.clone(), CollectOptions::default());
    match collector.read_cluster().await {
        Ok(cluster) => Ok((collector, cluster)),
        Err(reason) => {
            Err(Error::ClusterUnreadable(format!("{reason}. `joinctl why NODE` checks a tunnel's legs without it")))
        }
    }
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
