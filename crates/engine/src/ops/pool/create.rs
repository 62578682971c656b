//! `create --pool`: makes VMs for the control planes, then the cluster on them, and then the pool of workers.
//!
//! There is no cluster to keep records in yet. So the VMs' tags come from the names of the context and of the pool,
//! and a later run finds the VMs by them.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;
use futures::future::{FutureExt, join_all};
use joinctl_cloud::{Leftovers, Machines};
use joinctl_core::diagnose::diagnose;
use joinctl_core::pools::outline::planned;
use joinctl_core::pools::{findings, joining, preflight};
use joinctl_model::facts::cloud::VmId;
use joinctl_model::facts::{CloudUse, Intent};
use joinctl_model::formats::certs::sha256_hex;
use joinctl_model::link::Link;
use joinctl_model::pool::{CloudTemplate, Launch, Owner, PoolDocument, Preview, Server, ServerState};
use joinctl_model::report::{Finding, HostReport, Report, Status};
use joinctl_model::spec::{NodeSpec, Role};
use joinctl_model::step::StepKind;
use k8s_openapi::api::core::v1::Node;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::session::cloud_finding;
use super::{PoolConfig, Request, change, diagnosis};
use crate::context::Context;
use crate::error::Error;
use crate::fleet::HostRef;
use crate::ops::add::NewNode;
use crate::ops::create::{self as cluster, CreateConfig};
use crate::ops::{Outcome, OutcomeKind, RunMode};
use crate::progress::HostProgress;
use crate::transport::Transport;

const POLL_INTERVAL: Duration = Duration::from_secs(2);
const MAX_CONSOLE_BYTES: usize = 256 << 10;
/// An image that prints no host keys is left to known_hosts after this.
const KEYS_TIMEOUT: Duration = Duration::from_secs(240);
const SSH_TIMEOUT: Duration = Duration::from_secs(60);

pub struct NewCluster {
    /// With the number of workers as its size.
    pub pool: PoolDocument,
    pub control_planes: usize,
    /// For the control planes. The workers have the Pool's.
    pub spec: NodeSpec,
}

/// The control planes' VMs.
struct Vms<'a> {
    cx: &'a Context,
    config: &'a PoolConfig,
    template: CloudTemplate,
    machines: Arc<dyn Machines>,
    preview: Preview,
    /// In place of the cluster's UID.
    tag: String,
    /// What earlier runs have made.
    existing: Vec<Server>,
    timeout: Duration,
}

fn refused(pool: &str, finding: Finding) -> Report {
    let report = Outcome::blocked(OutcomeKind::Refused, &format!("pool/{pool}"), finding).report;
    Report { summary: Some("Nothing was changed.".to_owned()), ..Report::new(vec![report]) }
}

/// It is safe to repeat. `cx.api` is not used.
pub async fn create(cx: &Context, new: NewCluster, create: CreateConfig, config: &PoolConfig) -> Result<Report, Error> {
    let cx = &Context { api: Err("the cluster is not made yet".to_owned()), ..cx.clone() };
    let pool = new.pool.name.to_string();
    let template = new
        .pool
        .spec
        .cloud()
        .ok_or_else(|| Error::Invalid("--pool needs a cloud; name the hosts instead".to_owned()))?;
    let vms = match cx.unless_cancelled(Vms::open(cx, config, &new, template, &create.context).boxed()).await? {
        Ok(vms) => vms,
        Err(finding) => return Ok(refused(&pool, *finding)),
    };
    let names: Vec<String> = (1..=new.control_planes).map(|number| format!("{pool}-cp{number}")).collect();
    if config.mode == RunMode::DryRun {
        return Ok(vms.dry_run(&new, &names));
    }
    let made =
        cx.unless_cancelled(join_all(names.iter().map(|name| vms.make(name).boxed()).collect::<Vec<_>>())).await?;
    let failures = made.iter().zip(&names).filter_map(|(made, name)| Some((name, made.as_ref().err()?)));
    let failures: Vec<_> = failures
        .map(|(name, finding)| Outcome::blocked(OutcomeKind::Failed, name, (**finding).clone()).report)
        .collect();
    if !failures.is_empty() {
        let summary = "No cluster was made. The VMs that started are kept for the next run.".to_owned();
        return Ok(Report { summary: Some(summary), ..Report::new(failures) });
    }
    let (hosts, ids): (Vec<HostRef>, Vec<String>) = made.into_iter().flatten().unzip();
    let role = if new.pool.spec.size().max == 0 { Role::Both } else { Role::ControlPlane };
    let egress = if new.spec.egress == Default::default() { &new.pool.spec.node.egress } else { &new.spec.egress };
    let nodes = hosts.iter().map(|host| NewNode {
        host: host.clone(),
        spec: NodeSpec { name: host.name.parse().ok(), role, egress: egress.clone(), ..new.spec.clone() },
    });
    let transport = match &cx.transport {
        Transport::Ssh { connector, boot_timeout } => {
            Transport::Ssh { connector: connector.clone(), boot_timeout: boot_timeout.or(Some(SSH_TIMEOUT)) }
        }
        other => other.clone(),
    };
    let created = Box::pin(cluster::create(&Context { transport, ..cx.clone() }, nodes.collect(), create)).await?;
    let mut notes = created.notes;
    notes.push(format!("The control planes are not the pool's, and joinctl never deletes their VMs, which have the tag joinctl-cluster={}.", vms.tag));
    let mut reports: Vec<HostReport> = created.outcomes.into_iter().map(|outcome| outcome.report).collect();
    if let Some(api) = created.api.filter(|_| reports.iter().all(|report| report.status != Status::Broken)) {
        for (name, id) in names.iter().zip(&ids) {
            if api
                .node(name)
                .await
                .context("cannot read a control plane's Node")?
                .is_some_and(|node| node.provider_id.is_empty())
            {
                api.all::<Node>()
                    .patch(name, json!({"spec": {"providerID": id}}))
                    .await
                    .context("cannot set a provider ID")?;
            }
        }
        let workers =
            Box::pin(change(&Context { api: Ok(api), ..cx.clone() }, Request::Apply(vec![new.pool]), config)).await?;
        reports.extend(workers.hosts);
        notes.extend(workers.summary.map(|summary| summary.replace("Nothing was changed.", "No worker was made.")));
    }
    Ok(Report { summary: Some(notes.join(" ")), ..Report::new(reports) })
}

impl<'a> Vms<'a> {
    async fn open(
        cx: &'a Context,
        config: &'a PoolConfig,
        new: &NewCluster,
        template: CloudTemplate,
        context: &str,
    ) -> Result<Self, Box<Finding>> {
        let pool = new.pool.name.as_str();
        let machines = config.clouds.machines(&template);
        let tag = format!("new-{}", &sha256_hex(format!("{context} {pool}").as_bytes())[..16]);
        let read = futures::try_join!(machines.preview(), machines.list(&tag));
        let (preview, existing) =
            read.map_err(|error| cloud_finding(&findings::cannot_grow(pool), &template, &error))?;
        preflight::os(pool, &template, &preview)?;
        if let Some(finding) = preflight::new_cluster(pool, &preview, new.control_planes) {
            return Err(Box::new(finding));
        }
        // A later run may also have made workers, which only the cluster knows of.
        let wanted = new.pool.spec.size().min.saturating_add(new.control_planes.try_into().unwrap_or(u32::MAX));
        if let Some(quota) = preview.quotas.iter().find(|quota| existing.is_empty() && quota.room() < wanted) {
            return Err(Box::new(findings::quota_reached(pool, quota, wanted)));
        }
        Ok(Self {
            cx,
            config,
            template,
            machines,
            preview,
            tag,
            existing,
            timeout: new.pool.spec.join_timeout().duration(),
        })
    }

    /// Its tag ends in the number of earlier VMs of that name, since EC2 takes no client token twice.
    fn owner(&self, name: &str) -> (Owner, bool) {
        let prefix = format!("{}-{}-", self.tag, name.rsplit('-').next().unwrap_or_default());
        let earlier = || self.existing.iter().filter(|server| server.machine.starts_with(&prefix));
        let living = earlier().find(|server| server.state != ServerState::Gone).map(|server| server.machine.clone());
        let exists = living.is_some();
        (
            Owner {
                cluster: self.tag.clone(),
                machine: living.unwrap_or_else(|| format!("{prefix}{}", earlier().count())),
            },
            exists,
        )
    }

    fn dry_run(&self, new: &NewCluster, names: &[String]) -> Report {
        let missing: Vec<&str> = names.iter().filter(|name| !self.owner(name).1).map(String::as_str).collect();
        let (pool, described) = (&new.pool.name, self.template.describe());
        let mut steps = Vec::new();
        steps.extend(
            (!missing.is_empty())
                .then(|| planned(StepKind::CreateMachines, format!("Make {}: {described}", missing.join(", ")))),
        );
        steps.push(planned(StepKind::Init, format!("Make the cluster on {}", names.join(", "))));
        steps.push(planned(
            StepKind::Pool,
            format!("Save the Pool {pool}, and bring it to {} machines", new.pool.spec.size().min),
        ));
        Report::new(vec![HostReport {
            host: format!("pool/{pool}"),
            status: Status::Joinable,
            steps,
            ..HostReport::default()
        }])
    }

    /// The host to log in to, and its provider ID.
    async fn make(&self, name: &str) -> Result<(HostRef, String), Box<Finding>> {
        let progress = HostProgress::start(self.cx.progress.clone(), name);
        let (owner, exists) = self.owner(name);
        progress.status(if exists { "using the VM that an earlier run made" } else { "asking the cloud for it" });
        let launch = Launch { name: name.to_owned(), owner, user_data: Vec::new() };
        let started = Instant::now();
        let mut last = "the cloud to prepare it".to_owned();
        let mut made: Option<Server> = None;
        while started.elapsed() < self.timeout {
            let answer = match &made {
                None => self.machines.launch(&launch).await,
                Some(server) => self.machines.server(&server.provider_id).await,
            };
            match answer {
                Ok(Some(server)) => {
                    let first = made.get_or_insert_with(|| server.clone());
                    let mut addresses = [&first.private[..], &server.private, &first.public, &server.public].concat();
                    addresses.dedup();
                    match server.state {
                        ServerState::Failed | ServerState::Off | ServerState::Gone => {
                            return Err(self.give_up(&launch, &server, exists).await);
                        }
                        ServerState::Running => match self.host_keys(&server).await {
                            keys if keys.is_empty() && started.elapsed() < KEYS_TIMEOUT => {
                                "its host keys on its console".clone_into(&mut last)
                            }
                            keys => {
                                let host = diagnosis::vm_host(
                                    self.config,
                                    &self.template,
                                    name,
                                    self.preview.ssh_user.clone(),
                                    &addresses,
                                    &keys,
                                );
                                return Ok((host, server.provider_id));
                            }
                        },
                        _ => "it to start".clone_into(&mut last),
                    }
                }
                Ok(None) => {}
                Err(error) if error.kind.is_transient() => last = format!("the cloud: {error}"),
                Err(error) => {
                    if made.is_none() && !exists {
                        self.destroy(&launch).await;
                    }
                    return Err(Box::new(cloud_finding(&format!("{name} was not made"), &self.template, &error)));
                }
            }
            progress.waiting(format!("waiting for {last}"));
            sleep(POLL_INTERVAL).await;
        }
        Err(Box::new(findings::unfinished(name, &format!("it was still waiting for {last}"))))
    }

    async fn host_keys(&self, server: &Server) -> Vec<String> {
        let Some(id) = VmId::of_provider(&server.provider_id) else { return Vec::new() };
        let console = self.config.clouds.for_template(&self.template).console(&id, MAX_CONSOLE_BYTES).await;
        joining::host_keys(&console.unwrap_or_default())
    }

    /// A VM that this run asked for and that never started is deleted. One from an earlier run may hold the cluster.
    async fn give_up(&self, launch: &Launch, server: &Server, is_earlier: bool) -> Box<Finding> {
        let collector = diagnosis::collector(self.cx, self.config, Some(&self.template));
        let intent =
            Intent { vm: VmId::of_provider(&server.provider_id), cloud_use: CloudUse::OnTrouble, ..Intent::default() };
        let report = diagnose(&collector.host(&HostRef::at(&launch.name, None, &[])).refresh(&intent).boxed().await);
        if server.state != ServerState::Off && !is_earlier {
            self.destroy(launch).await;
        }
        let cause = report.blockers().find(|finding| finding.link != Some(Link::Ssh)).cloned();
        Box::new(cause.unwrap_or_else(|| findings::unfinished(&launch.name, "its VM does not run")))
    }

    async fn destroy(&self, launch: &Launch) {
        let started = Instant::now();
        while started.elapsed() < self.config.wait_timeout {
            match self.machines.destroy(&launch.name, None, &launch.owner).await {
                Ok(Leftovers::None) => return,
                Err(error) if !error.kind.is_transient() => break,
                _ => sleep(POLL_INTERVAL).await,
            }
        }
        tracing::warn!(
            "{}: what was made for it is not all deleted; it has the tag joinctl-cluster={}",
            launch.name,
            self.tag
        );
    }
}
