//! Diagnoses a pool's machine as `why` would: from the cluster, its cloud, its console and SSH.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use joinctl_core::diagnose::diagnose;
use joinctl_core::pools::{findings, joining, retirement};
use joinctl_core::watch::auto_fix;
use joinctl_model::facts::cloud::VmId;
use joinctl_model::facts::{CloudUse, Facts, Intent};
use joinctl_model::pool::{CloudTemplate, MachineStatus, PoolMachine, ServerState};
use joinctl_model::report::{Finding, HostReport};
use joinctl_model::step::Plan;
use joinctl_reach::{Connector, SshOptions, Target};

use super::session::{Pause, Session, Work, now};
use super::{PoolConfig, servers};
use crate::api::ApiError;
use crate::collect::{CollectOptions, Collector, HostCollector, PeerOptions, PlatformAccess, SHARED_FOR};
use crate::context::Context;
use crate::fleet::HostRef;
use crate::progress::NoProgress;
use crate::runner;
use crate::transport::Transport;

const FIX_TIMEOUT: Duration = Duration::from_secs(60);

/// `addresses` has the private ones first.
pub fn vm_host(
    config: &PoolConfig,
    template: &CloudTemplate,
    name: &str,
    usual_user: Option<String>,
    addresses: &[IpAddr],
    keys: &[String],
) -> HostRef {
    let named = template.ssh_user().map(ToString::to_string);
    let user = if config.has_ssh_user { None } else { named.or(usual_user) };
    let mut order: Vec<IpAddr> = addresses.last().into_iter().chain(addresses.first()).copied().collect();
    order.dedup();
    if config.prefers_private_addresses {
        order.reverse();
    }
    let mut host = HostRef::at(name, user, &order);
    host.overrides.console_keys = keys.to_vec();
    host
}

/// One that prints nothing, logs in to no other node, and asks the cloud under the template's login.
pub fn collector(cx: &Context, config: &PoolConfig, template: Option<&CloudTemplate>) -> Collector {
    let connector = match &cx.transport {
        Transport::Ssh { connector, .. } => connector.clone(),
        _ => Arc::new(Connector::new(SshOptions::default())),
    };
    let platforms = template.map(|template| {
        Arc::new(PlatformAccess::new(
            config.clouds.for_template(template),
            None,
            Vec::new(),
            connector.clone(),
            cx.api.clone(),
        ))
    });
    let transport = match cx.transport {
        Transport::Ssh { .. } => Transport::Ssh { connector, boot_timeout: None },
        _ => Transport::None,
    };
    let options = CollectOptions {
        peers: PeerOptions { is_disabled: true, ..PeerOptions::default() },
        platforms,
        ..CollectOptions::default()
    };
    Collector::new(Context { progress: Arc::new(NoProgress), transport, ..cx.clone() }, options)
}

async fn host_of(session: &Session, machine: &PoolMachine) -> HostRef {
    let Some(template) = &machine.spec.cloud else {
        let target = machine.spec.host.as_ref().and_then(|host| host.parse::<Target>().ok());
        return target.map_or_else(|| HostRef::at(&machine.name, None, &[]), HostRef::from);
    };
    let preview = session.template(template).preview(Duration::MAX).await;
    let user = preview.ok().and_then(|preview| preview.ssh_user.clone());
    vm_host(&session.config, template, &machine.name, user, &machine.status.addresses, &machine.status.host_keys)
}

async fn collect(session: &Session, host: &HostCollector<'_>, machine: &PoolMachine) -> Facts {
    let intent = Intent {
        vm: machine.status.provider_id.as_deref().and_then(VmId::of_provider),
        cloud_use: if machine.spec.cloud.is_some() { CloudUse::OnTrouble } else { CloudUse::Never },
        node_name: machine.node_name().map(str::to_owned),
        ..Intent::default()
    };
    Box::pin(host.collect(session.collector.recent_cluster(SHARED_FOR), &intent)).await
}

pub async fn report(session: &Session, machine: &PoolMachine) -> HostReport {
    let collector = collector(&session.cx, &session.config, machine.spec.cloud.as_ref());
    diagnose(&collect(session, &collector.host(&host_of(session, machine).await), machine).await)
}

/// Why a machine that has been Ready is broken.
pub async fn cause_of_breakage(
    session: &Session,
    machine: &PoolMachine,
    report: &HostReport,
) -> Result<Finding, ApiError> {
    let node = session.api.node(machine.node_name().unwrap_or(&machine.name)).await?;
    let node = node.filter(|node| retirement::is_node_of(machine, node));
    Ok(match servers::state(session, machine).await {
        Some(ServerState::Gone) => findings::gone(machine),
        _ => joining::cause_of_breakage(machine, node.as_ref(), report),
    })
}

impl Work {
    pub async fn examine(&mut self) -> Pause {
        let (session, machine) = (self.session.clone(), self.machine.clone());
        let collector = collector(&self.cx, &session.config, machine.spec.cloud.as_ref());
        let host = collector.host(&host_of(&session, &machine).await);
        let facts = collect(&session, &host, &machine).await;
        let report = diagnose(&facts);
        let finding = cause_of_breakage(&session, &machine, &report).await?;
        let mut was_fixed = false;
        // An address may have gone to another machine since.
        let node = report.node.as_deref().filter(|node| machine.node_name() == Some(node));
        if let Some((node, (cause, step))) = node.zip(auto_fix::choose(&report)) {
            let plan = Plan { node: node.to_owned(), steps: vec![step.clone()], ..Plan::default() };
            was_fixed = Box::pin(runner::run(&host, &facts, &plan, FIX_TIMEOUT)).await.1.is_ok();
            let message = format!("{}: {}: {}", machine.title(), cause.cause, step.title);
            session.event(&self.pool, !was_fixed, if was_fixed { "FixApplied" } else { "FixFailed" }, &message).await;
        }
        self.save(MachineStatus { examined: Some(now()), was_fixed, finding: Some(finding), ..machine.status }).await
    }
}
