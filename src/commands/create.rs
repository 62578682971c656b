//! `joinctl create`: one host starts the cluster, and the others are added to it.

mod version;

use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, anyhow, bail, ensure};
use ipnet::IpNet;
use joinctl_core::facts::Intent;
use joinctl_core::plan::Decision;
use joinctl_core::plan::create::{self, Blueprint, Wishes};
use joinctl_core::plan::request::{self, Request, Role};
use joinctl_core::report::{HostReport, Report, Status, StepState};
use joinctl_core::version::Version;
use joinctl_reach::{Exec, Target};
use serde_json::Value;

use super::add::{Job, Joining, Pipeline, add_all};
use super::{broken, stopped_short};
use crate::api::{self, Api, Wanted};
use crate::collect::{Collector, Visit, Way};
use crate::fleet::{self, Fleet};
use crate::kubeconfig::Destination;
use crate::supply::{Supply, fetch};
use crate::text_file;

#[derive(clap::Args)]
pub struct Args {
    /// [user@]host[:port], or an ssh_config alias; the first are the control planes
    #[arg(required_unless_present = "inventory", value_name = "HOST")]
    hosts: Vec<Target>,
    /// How many of the hosts are control planes [default: 1, or the inventory's kube_control_plane]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=9))]
    control_plane: Option<u8>,
    /// Where nodes reach the API servers: a name or a load balancer [default: the first host's address]
    #[arg(long, value_name = "NAME[:PORT]", value_parser = create::endpoint)]
    endpoint: Option<String>,
    /// The pod network's manifest, as a file or an https:// URL. Without one, no Node becomes Ready
    #[arg(long, value_name = "FILE|URL")]
    cni: Option<String>,
    /// The version of the new cluster [default: the newest that the package repository serves, up to 1.37]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<Version>,
    /// The range of pod addresses [default: 10.244.0.0/16]
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    pod_cidr: Vec<IpNet>,
    /// The range of Service addresses [default: 10.96.0.0/12]
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    service_cidr: Vec<IpNet>,
    /// kubeadm's own configuration, for what has no flag here
    #[arg(long, value_name = "FILE")]
    kubeadm_config: Option<PathBuf>,
    /// The kubeconfig that gets the new context [default: $KUBECONFIG, or ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The new context's name; one that is taken gets a number
    #[arg(long, value_name = "NAME", default_value = "joinctl", value_parser = request::node_name)]
    context: String,
    #[command(flatten)]
    joining: Joining,
}

pub async fn run(args: &Args, verbose: bool) -> anyhow::Result<Report> {
    let (fleet, flags) = args.joining.read(&args.hosts)?;
    let mut blueprint = blueprint(args).await?;
    let pod_network = match &args.cni {
        Some(source) => objects(source).await.with_context(|| format!("cannot read the pod network {source}"))?,
        None => Vec::new(),
    };
    let destination = Destination::check(&api::Args::for_file(args.kubeconfig.clone()).files())?;
    let flags = Request { lacks_pod_network: pod_network.is_empty(), images: create::images_in(&pod_network), ..flags };
    let mut jobs = jobs(args, &fleet, &flags)?;
    let supply = Supply::new(&flags.egress)?;
    let way = Way::ssh(args.joining.ssh.options()?, args.joining.ssh.wait_for_ssh);
    let collector = |api| {
        let mut collector = Collector::new(way.clone(), api, Wanted::default(), verbose);
        collector.supply.clone_from(&supply);
        collector
    };

    let mut before = collector(Err("the cluster is not made yet".to_owned()));
    let mut version_unknown = None;
    if let Some(first) = jobs.first().filter(|_| !blueprint.has_version()) {
        match version::choose(&before.visit(&first.machine), &flags.egress).await {
            Ok(version) => blueprint.set_version(version),
            Err(reason) => version_unknown = Some(reason),
        }
    }
    before.planned = Some(Arc::new(blueprint.cluster(crate::clock::now())));
    before.forget_cluster();
    let inspection = inspect(&before, &blueprint, &mut jobs, fleet.parallel).await;
    let (first, others) = jobs.split_first().context("there is no host")?;
    let visit = before.visit(&first.machine);
    let mut founding = Vec::new();
    if let Some(reports) = inspection.reports {
        let is_refused = jobs
            .iter()
            .zip(&reports)
            .any(|(job, report)| job.request.is_control_plane() && report.status == Status::Broken);
        // A refusal names the cause, where the question to the repository can only say that it failed.
        if let Some(reason) = version_unknown.filter(|_| !is_refused) {
            let reason =
                format!("no version of Kubernetes was chosen: {reason:#}\nName one with --kubernetes-version.");
            return Ok(without_others(stopped_short(&first.machine.name, &[], &reason), others));
        }
        if is_refused || args.joining.dry_run {
            let is_shown =
                |report: HostReport| if is_refused { HostReport { steps: Vec::new(), ..report } } else { report };
            let summary = is_refused.then(|| "Nothing was changed, since a control plane cannot work.".to_owned());
            return Ok(Report { summary, ..Report::new(reports.into_iter().map(is_shown).collect()) });
        }
        let decide = |facts: &_| create::found(facts, &blueprint, true);
        let report = Pipeline::new(&before, &args.joining)?
            .run(&visit, &first.request, before.read_cluster(), false, decide)
            .await;
        if report.status == Status::Broken {
            return Ok(without_others(report, others));
        }
        founding = report.steps;
    } else {
        visit.look_again(&Intent::to_add(first.request.clone())).await;
    }

    let (api, summary) = adopt(args, &visit, &destination).await?;
    let mut after = collector(Ok(Arc::new(api)));
    after.peers.known = inspection.by_node;
    after.api_timeout = args.joining.node.wait_timeout;
    let pipeline = Pipeline::new(&after, &args.joining)?;
    let settle = |facts: &_| match create::settle(facts, &pod_network) {
        Ok(plan) => Decision::Proceed(plan, HostReport { host: first.machine.name.clone(), ..HostReport::default() }),
        Err(finding) => Decision::Refuse(broken(&first.machine.name, *finding)),
    };
    let mut report =
        pipeline.run(&after.visit(&first.machine), &first.request, after.read_cluster(), false, settle).await;
    report.steps.splice(..0, founding);
    if report.status == Status::Broken {
        return Ok(Report { summary: Some(summary), ..without_others(report, others) });
    }
    let (control_planes, workers) = others.split_at(others.iter().filter(|job| job.request.is_control_plane()).count());
    let mut reports = vec![report];
    for group in [control_planes, workers] {
        after.forget_cluster();
        reports.extend(add_all(&pipeline, group, fleet.parallel).await);
    }
    let cautions = [
        (flags.lacks_pod_network, " It has no pod network: install one, and the Nodes become Ready."),
        (
            !blueprint.has_endpoint() && !control_planes.is_empty(),
            " Without --endpoint, every node depends on the first control plane.",
        ),
    ];
    let summary = cautions.into_iter().filter(|(holds, _)| *holds).fold(summary, |text, (_, caution)| text + caution);
    Ok(Report { summary: Some(summary), ..Report::new(reports) })
}

fn without_others(first: HostReport, others: &[Job]) -> Report {
    let reason = format!("{}, the first control plane, does not work", first.host);
    Report::new(
        [first].into_iter().chain(others.iter().map(|job| stopped_short(&job.machine.name, &[], &reason))).collect(),
    )
}

async fn objects(source: &str) -> anyhow::Result<Vec<Value>> {
    let text = match source.split_once("://") {
        Some((scheme, _)) if !scheme.eq_ignore_ascii_case("https") => {
            bail!(
                "only an https:// URL will do, since whoever can change the answer would control the cluster; download it, check it, and name the file"
            )
        }
        Some(_) => text_file::decode(
            &fetch::whole(fetch::get(&fetch::client()?, source).await?, text_file::LONGEST as usize).await?,
        )?,
        None => text_file::read(Path::new(source))?,
    };
    joinctl_core::yaml::objects(&text).map_err(|reason| anyhow!(reason))
}

async fn blueprint(args: &Args) -> anyhow::Result<Blueprint> {
    let documents = match &args.kubeadm_config {
        Some(file) => {
            objects(&file.to_string_lossy()).await.with_context(|| format!("cannot read {}", file.display()))?
        }
        None => Vec::new(),
    };
    let (pod_ranges, service_ranges) = (args.pod_cidr.clone(), args.service_cidr.clone());
    let wishes = Wishes {
        version: args.kubernetes_version,
        endpoint: args.endpoint.clone(),
        pod_ranges,
        service_ranges,
        documents,
    };
    Blueprint::new(wishes).map_err(|reason| anyhow!(reason))
}

/// The control planes first. In a cluster with no worker, they take ordinary pods too.
fn jobs(args: &Args, fleet: &Fleet, flags: &Request) -> anyhow::Result<Vec<Job>> {
    let has_groups =
        fleet.chosen.iter().filter_map(|machine| machine.entry.as_ref()).any(|entry| entry.is_control_plane);
    let count = match args.control_plane {
        Some(_) if has_groups => bail!("the inventory names the control planes, so --control-plane has no place"),
        count => usize::from(count.unwrap_or(1)),
    };
    ensure!(count <= fleet.chosen.len(), "--control-plane is {count}, and there are {} hosts", fleet.chosen.len());
    let role = |index| match (index < count, count == fleet.chosen.len()) {
        (true, true) => Role::Both,
        (true, false) => Role::ControlPlane,
        (false, _) => Role::Worker,
    };
    let jobs = fleet.chosen.iter().enumerate().map(|(index, machine)| {
        Ok(Job { machine: machine.clone(), request: machine.request(flags, (!has_groups).then(|| role(index)))? })
    });
    let mut jobs = jobs.collect::<anyhow::Result<Vec<_>>>()?;
    jobs.sort_by_key(|job| !job.request.is_control_plane());
    Ok(jobs)
}

struct Inspection {
    /// `None` when an earlier run has made the cluster.
    reports: Option<Vec<HostReport>>,
    /// Each machine under the name of its Node, by which a later control plane looks for it.
    by_node: Vec<fleet::Machine>,
}

/// Looks at every host before any is changed, and tells each job of the others' addresses.
async fn inspect(collector: &Collector, blueprint: &Blueprint, jobs: &mut [Job], parallel: usize) -> Inspection {
    let (companions, by_node, is_founded) = (RefCell::new(Vec::new()), RefCell::new(Vec::new()), RefCell::new(false));
    let numbered: Vec<_> = jobs.iter().enumerate().collect();
    let reports = fleet::each(&numbered, parallel, async |(index, job)| {
        let facts = collector.visit(&job.machine).look_again(&Intent::to_add(job.request.clone())).await;
        companions.borrow_mut().extend(create::address(&facts).map(|address| (address, job.request.role)));
        let name = joinctl_core::diagnose::Case::new(&facts).node_name();
        by_node.borrow_mut().push(fleet::Machine { name, ..job.machine.clone() });
        *is_founded.borrow_mut() |= *index == 0 && create::is_founded(&facts);
        match create::found(&facts, blueprint, *index == 0) {
            Decision::Refuse(report) => report,
            Decision::Wait(finding) => {
                HostReport { host: facts.target, notes: vec![finding.summary], ..HostReport::default() }
            }
            Decision::Proceed(plan, report) => HostReport {
                status: Status::Joinable,
                steps: plan.steps().map(|step| step.report(StepState::Planned)).collect(),
                ..report
            },
        }
    });
    let reports = reports.await;
    jobs.iter_mut().for_each(|job| job.request.companions.clone_from(&companions.borrow()));
    Inspection { reports: (!is_founded.into_inner()).then_some(reports), by_node: by_node.into_inner() }
}

/// Takes the new cluster's credentials into the kubeconfig, and says what became of them.
async fn adopt(args: &Args, visit: &Visit<'_>, destination: &Destination) -> anyhow::Result<(Api, String)> {
    let (name, file) = (&visit.machine.name, destination.file.display());
    let host = visit.host().with_context(|| format!("the login on {name} was lost; run the same command again"))?;
    let admin = host
        .exec(Exec::new("cat /etc/kubernetes/admin.conf").as_root())
        .await
        .with_context(|| format!("cannot read admin.conf on {name}"))?;
    let (context, mut summary) = (args.context.clone(), format!("The cluster on {name} was made by an earlier run."));
    if !args.joining.dry_run {
        let merged = destination.add(&admin.stdout, &context);
        let merged = merged
            .with_context(|| format!("the cluster runs, and {file} was not written; run the same command again"))?;
        let switch = if merged.is_current {
            String::new()
        } else {
            format!(" To switch to it: kubectl config use-context {}", merged.context)
        };
        summary = format!("The cluster is the context {} in {file}.{switch}", merged.context);
    }
    let (api, is_direct) =
        Api::of_new_cluster(&admin.stdout, &context, visit.collector.way.via(&visit.machine)).await?;
    Ok((
        api,
        if is_direct {
            summary
        } else {
            format!("This machine cannot reach its API server, so joinctl went through {name}. {summary}")
        },
    ))
}
