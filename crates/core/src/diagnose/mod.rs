//! From facts to root causes: what to probe next, and what the results mean.

mod assessment;
mod failures;
mod fold;
mod foresight;
mod from_logs;
pub mod probe_scripts;
mod probes;
pub mod survey;

use joinctl_model::facts::capi::CapiMachine;
use joinctl_model::facts::probe::{Probe, ProbeOrigin, ProbeResult};
use joinctl_model::facts::{Facts, Purpose};
use joinctl_model::formats::time::duration;
use joinctl_model::link::Link;
use joinctl_model::redact;
use joinctl_model::report::{CauseFamily, Confidence, Finding, Fix, HostReport, Severity, Status, Unchecked};

pub use self::foresight::foreseen_results;
pub use self::probes::next_probes;
use crate::causes::{self, Rule};
use crate::context::{HostContext, Stage, gaps, kubelet_health, restart, stage, vm};
use crate::jobs::checks;
use crate::links::{Links, addresses, return_proxy};
use crate::logs;
use crate::platforms::capi;

pub fn diagnose(facts: &Facts) -> HostReport {
    let context = HostContext::new(facts);
    report(&context, &assessment::assess_links(&context))
}

/// Whether the kubelet may only seem to run, because it was read in the moment between two exits.
pub fn is_unsettled(facts: &Facts) -> bool {
    const MOMENT_SECONDS: i64 = 2;
    let Some(host) = facts.host.as_ref().ok().filter(|_| facts.intent.purpose == Purpose::Diagnose) else {
        return false;
    };
    let was_restarted = host.systemd().service("kubelet").is_some_and(|unit| unit.is_running() && unit.restarts() > 0);
    was_restarted && host.kubelet().process().is_none_or(|process| process.age <= MOMENT_SECONDS)
}

fn report(context: &HostContext, links: &Links) -> HostReport {
    let mut findings = Vec::new();
    for cause in causes::ALL {
        match cause.rule {
            Rule::None => {}
            Rule::One(rule) => findings.extend(rule(context)),
            Rule::Each(rule) => findings.extend(rule(context)),
            Rule::EachBrokenLink(rule) => findings.extend(links.each_broken(|broken| rule(context, broken))),
            Rule::OneWithLinks(rule) => findings.extend(rule(context, links)),
            Rule::EachWithLinks(rule) => findings.extend(rule(context, links)),
            Rule::OneWithLogs(rule) => findings.extend(rule(context, |text| logs::explain("", text))),
        }
    }
    from_logs::extend(context, links, &mut findings);
    let remarks = failures::extend(context, links, &mut findings);
    if context.capi_machine().is_some_and(|capi_machine| capi_machine.is_young() || capi_machine.is_deleting())
        && !context.has_ready_node()
    {
        findings.retain(|finding| is_fault_during_startup(context, finding));
    }
    let jobs = checks::all(context, links, &findings, remarks.doubt.as_deref());
    let mut findings = fold::under_roots(findings);
    if let Some(root) =
        findings.first_mut().filter(|finding| finding.severity == Severity::Blocker && finding.link != Some(Link::Ssh))
    {
        root.explains.extend(hanging_join(context));
    }
    findings.iter_mut().for_each(finish);
    let is_broken = findings.iter().any(|finding| finding.severity == Severity::Blocker);
    HostReport {
        host: context.facts.target.clone(),
        node: context.node.map(|node| node.name.clone()),
        address: address(context),
        status: match remarks.doubt {
            _ if is_broken => Status::Broken,
            Some(_) => Status::Unknown,
            None => status(context, links),
        },
        findings,
        unchecked: unchecked(context, links),
        jobs,
        notes: links
            .notes
            .iter()
            .cloned()
            .chain(remarks.notes)
            .chain(context.capi_machine().filter(|_| !is_broken).and_then(capi::notes))
            .map(|note| redact::text(&note))
            .collect(),
        ..HostReport::default()
    }
}

/// A machine that is starting passes through states that would be faults if they lasted. These findings are faults even then.
fn is_fault_during_startup(context: &HostContext, finding: &Finding) -> bool {
    let lasting = [
        &causes::identity::csr_pending::CAUSE,
        &causes::identity::csr_mismatch::CAUSE,
        &causes::identity::token_invalid::CAUSE,
        &causes::cloud::bastion_unfit::CAUSE,
    ];
    let is_lasting = matches!(finding.family(), Some(CauseFamily::Machine | CauseFamily::Boot))
        || lasting.into_iter().any(|cause| finding.is(cause));
    let is_network = matches!(finding.family(), Some(CauseFamily::Net | CauseFamily::Dns | CauseFamily::Tls));
    // A first control plane is itself what the others would reach.
    let has_server = context.cluster.is_some()
        && context
            .capi_machine()
            .and_then(|capi_machine| capi_machine.machine.as_ref())
            .is_some_and(|machine| !machine.is_control_plane);
    let is_outward =
        matches!(finding.link, Some(Link::Api | Link::Agent | Link::Packages | Link::Registry | Link::Named(_)));
    let is_probed = context.read_host.is_some()
        || finding.is(&causes::net::filtered::CAUSE) && finding.fix.iter().any(|fix| fix.command.is_some());
    !context.capi_machine().is_some_and(CapiMachine::is_deleting)
        && (is_lasting || (has_server && is_outward && is_probed && is_network))
}

/// For `Purpose::Tunnel`: the findings about the tunnel, and nothing else about its proxy.
pub fn diagnose_tunnel(facts: &Facts) -> HostReport {
    let context = HostContext::new(facts);
    let links = assessment::assess_links(&context);
    let mut report = report(&context, &links);
    report.findings.retain(|finding| matches!(finding.link, Some(Link::Ssh | Link::Api | Link::ReturnProxy)));
    report.unchecked.retain(|gap| gap.what.starts_with("the view from") || gap.what == "the api link");
    let legs = return_proxy::legs(&context, &links);
    let status = match (report.blockers().next(), links.works(Link::Api)) {
        (Some(_), _) => Status::Broken,
        (None, true) => Status::Ready,
        (None, false) => Status::Unknown,
    };
    let notes = legs
        .into_iter()
        .map(|(leg, works)| format!("{} {leg}", if works { "✓" } else { "✗ not confirmed:" }))
        .collect();
    HostReport { node: None, status, notes, ..report }
}

fn address(context: &HostContext) -> Option<std::net::IpAddr> {
    let own = || addresses::sources_toward_api(context).into_iter().find(|address| !address.is_loopback());
    let dialled = || context.facts.ssh.as_ref()?.hops.last()?.address;
    context.live_node().and_then(|node| node.addresses().next()).or_else(own).or_else(dialled)
}

fn hanging_join(context: &HostContext) -> Option<String> {
    Some(format!("kubeadm join has been waiting for {}", duration(context.host?.kubeadm().running_join()?.age)))
}

/// Every finding gets a fix, one that is not confirmed gets the check that settles it, and none keeps a secret.
pub fn finish(finding: &mut Finding) {
    if let Some(cause) = causes::find(&finding.cause) {
        if finding.fix.is_empty() {
            let on = finding.evidence.first().map(|evidence| evidence.from.clone()).unwrap_or_default();
            finding.fix.push(Fix {
                on,
                text: cause.advice.to_owned(),
                command: cause.command.map(str::to_owned),
                ..Default::default()
            });
        }
        if finding.confidence != Confidence::Confirmed {
            finding.check.get_or_insert_with(|| cause.check.to_owned());
        }
    }
    finding.redact();
}

/// With no blocker found: what the facts positively show.
fn status(context: &HostContext, links: &Links) -> Status {
    let reaches_api = links.works(Link::Api);
    let is_ready = match context.node {
        Some(node) => {
            let is_unasked =
                context.facts.intent.purpose == Purpose::Add && kubelet_health::reply(context, &node.name).is_none();
            node.is_ready()
                && !context.lease_is_stale(node)
                && (kubelet_health::answers(context, &node.name) || is_unasked || return_proxy::is_used(context))
                && (context.host.is_none() || context.is_member())
                && !gaps::answers_but_is_unread(context)
                && !gaps::could_hide_a_failing_job(context)
        }
        None => reaches_api && matches!(kubelet_health::own_node(context), Some((200, true))),
    };
    let has_seen_cluster = context.cluster.is_some_and(|cluster| cluster.nodes.is_ok());
    let is_busy = context.host.is_some_and(|host| host.kubeadm().running_join().is_some());
    let was_checked = !context.host.is_some_and(gaps::could_hide_a_blocker);
    match context.stage {
        _ if is_ready => Status::Ready,
        Stage::OtherKind if links.works(Link::Agent) || links.works(Link::ReturnProxy) => Status::Ready,
        _ if context.capi_machine().is_some() => Status::Unknown,
        Stage::Fresh | Stage::Attempted if reaches_api && has_seen_cluster && was_checked && !is_busy => {
            Status::Joinable
        }
        _ => Status::Unknown,
    }
}

fn unchecked(context: &HostContext, links: &Links) -> Vec<Unchecked> {
    let mut gaps: Vec<(String, String)> = Vec::new();
    match (gaps::unread_reason(context), context.read_host) {
        (Some(reason), _) => gaps.push(("the host and its outgoing connections".into(), reason)),
        (None, None) => {}
        (_, Some(host)) => gaps.extend(gaps::unread_parts(context, host)),
    }
    if let Some(error) = context.host.and_then(|host| host.firewall().read_error()) {
        gaps.push(("its firewall".into(), error.to_owned()));
    }
    if let Some(platform) = stage::other_kind(context) {
        gaps.push(("Kubernetes".into(), format!("this is a {platform} host with no kubelet")));
    }
    gaps.extend(vm::gaps(context));
    gaps.extend(restart::gap(context));
    if let Some(capi_machine) = context.capi_machine() {
        let objects = [
            ("the Machine's bootstrap config", &capi_machine.bootstrap),
            ("the Machine's infrastructure object", &capi_machine.infrastructure),
        ];
        gaps.extend(objects.into_iter().filter_map(|(what, object)| Some((what.to_owned(), object.clone()?.err()?))));
        let logs = capi_machine.controllers.iter().filter(|controller| !controller.is_stopped());
        gaps.extend(
            logs.filter_map(|controller| {
                Some((format!("the log of {}", controller.name), controller.log.clone().err()?))
            }),
        );
        gaps.extend(capi_machine.gaps.iter().cloned());
    }
    match &context.facts.cluster {
        Ok(_) if context.cluster.is_none() => {
            gaps.extend(gaps::other_clusters_kubeconfig(context).map(|reason| ("the host's cluster".into(), reason)));
        }
        Err(reason) => gaps.push(("the cluster".into(), reason.clone())),
        Ok(cluster) if context.facts.intent.purpose == Purpose::Diagnose => {
            let lists = [
                ("Nodes", cluster.nodes.as_ref().err()),
                ("CSRs", cluster.csrs.as_ref().err()),
                ("DaemonSets", cluster.daemon_sets.as_ref().err()),
            ];
            let tokens =
                ("bootstrap tokens", cluster.tokens.as_ref().err().filter(|_| context.stage == Stage::Attempted));
            gaps.extend(
                lists
                    .into_iter()
                    .chain([tokens])
                    .filter_map(|(what, reason)| Some((format!("the cluster's {what}"), reason?.clone()))),
            );
        }
        Ok(_) => {}
    }
    for (probe, result) in &context.facts.probe_results {
        let ProbeResult::Unknown(reason) = result else { continue };
        let what = match probe {
            Probe::Kubelet { .. } => "the kubelet link".to_owned(),
            Probe::Workload { .. } => "the node's pods and Events".to_owned(),
            Probe::Peer { node, .. } => format!("the view from {node}"),
            Probe::OwnNode { .. } => "the host's Node".to_owned(),
            Probe::ClusterDns if context.host.is_some() => "the cluster's DNS Service".to_owned(),
            Probe::Inspect { on: ProbeOrigin::Host, inspection } => inspection.subject().to_owned(),
            Probe::Inspect { on: ProbeOrigin::Peer(node), .. } => format!("how it differs from {node}"),
            Probe::PodsOf { app } => format!("the pods of {app}"),
            Probe::ServerLog => {
                format!("{}'s log", context.management_server().map_or("the server", |server| server.name))
            }
            _ => continue,
        };
        gaps.push((what, reason.clone()));
    }
    gaps.extend(links.unchecked.iter().map(|(link, reason)| (format!("the {} link", link.name()), reason.clone())));
    gaps.sort();
    gaps.dedup();
    gaps.into_iter().map(|(what, reason)| Unchecked { what, reason: redact::text(&reason) }).collect()
}
