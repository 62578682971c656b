//! From facts to root causes: what to ask next, and what the answers mean.

mod case;
pub(crate) mod control_plane;
mod finding;
mod fold;
mod from_logs;
mod identity;
pub mod kubelet_port;
pub(crate) mod links;
pub mod liveness;
mod questions;
mod restart;
mod stage;
pub(crate) mod strain;
pub mod survey;
mod vm;

pub use self::case::Case;
pub use self::finding::{ago, duration};
pub(crate) use self::identity::shares_ids;
pub use self::questions::next_probes;
pub use self::stage::Stage;
use crate::causes::{self, Rule};
use crate::facts::machine::Lineage;
use crate::facts::question::{Answer, Question};
use crate::facts::{Facts, Purpose};
use crate::redact;
use crate::report::{Finding, HostReport, Link, Severity, Status, Unchecked};

pub fn diagnose(facts: &Facts) -> HostReport {
    let case = Case::new(facts);
    let mut findings = Vec::new();
    for cause in causes::ALL {
        match cause.rule {
            Rule::None => {}
            Rule::One(rule) => findings.extend(rule(&case)),
            Rule::Each(rule) => findings.extend(rule(&case)),
        }
    }
    from_logs::extend(&case, &mut findings);
    if case.lineage().is_some_and(|lineage| lineage.is_young() || lineage.is_deleting()) && !case.has_ready_node() {
        findings.retain(|finding| outlasts_a_start(&case, finding));
    }
    let mut findings = fold::under_roots(findings);
    if let Some(root) =
        findings.first_mut().filter(|finding| finding.severity == Severity::Blocker && finding.link != Some(Link::Ssh))
    {
        root.explains.extend(hanging_join(&case));
    }
    findings.iter_mut().for_each(finish);
    let is_broken = findings.iter().any(|finding| finding.severity == Severity::Blocker);
    HostReport {
        host: facts.target.clone(),
        node: case.node.map(|node| node.name.clone()),
        address: address(&case),
        status: if is_broken { Status::Broken } else { status(&case) },
        findings,
        unchecked: unchecked(&case),
        notes: case
            .links()
            .notes
            .iter()
            .cloned()
            .chain(case.lineage().filter(|_| !is_broken).and_then(Lineage::notes))
            .map(|note| redact::text(&note))
            .collect(),
        ..HostReport::default()
    }
}

/// A machine that is starting passes through states that would be faults if they lasted. These do not pass.
fn outlasts_a_start(case: &Case, finding: &Finding) -> bool {
    let is = |starts: &[&str]| starts.iter().any(|start| finding.cause.starts_with(start));
    // A first control plane is itself what the others would reach.
    let has_server =
        case.cluster.is_some() && case.cluster_api_machine().is_some_and(|machine| !machine.is_control_plane);
    let is_outward =
        matches!(finding.link, Some(Link::Api | Link::Agent | Link::Packages | Link::Registry | Link::Named(_)));
    let is_probed = case.seen.is_some()
        || finding.cause == causes::net::filtered::CAUSE.name && finding.fix.iter().any(|fix| fix.command.is_some());
    !case.lineage().is_some_and(Lineage::is_deleting)
        && (is(&["machine.", "boot.", "identity.csr-", "identity.token-invalid", "cloud.bastion"])
            || (has_server && is_outward && is_probed && is(&["net.", "dns.", "tls."])))
}

/// For `Purpose::Tunnel`: what bears on the tunnel, and nothing else about its proxy.
pub fn diagnose_tunnel(facts: &Facts) -> HostReport {
    let (case, mut report) = (Case::new(facts), diagnose(facts));
    report.findings.retain(|finding| matches!(finding.link, Some(Link::Ssh | Link::Api | Link::ReturnProxy)));
    report.unchecked.retain(|gap| gap.what.starts_with("the view from") || gap.what == "the api link");
    let legs = links::return_proxy::legs(&case);
    let status = match (report.blockers().next(), case.links().works(Link::Api)) {
        (Some(_), _) => Status::Broken,
        (None, true) => Status::Ready,
        (None, false) => Status::Unknown,
    };
    let notes =
        legs.into_iter().map(|(leg, works)| format!("{} {leg}", if works { "✓" } else { "✗ not seen:" })).collect();
    HostReport { node: None, status, notes, ..report }
}

fn address(case: &Case) -> Option<std::net::IpAddr> {
    let own = || case.sources_toward_api().into_iter().find(|address| !address.is_loopback());
    let dialled = || case.facts.ssh.as_ref()?.hops.last()?.address;
    case.live_node().and_then(|node| node.addresses().next()).or_else(own).or_else(dialled)
}

fn hanging_join(case: &Case) -> Option<String> {
    Some(format!("kubeadm join has been waiting for {}", duration(case.host?.running_join()?.age)))
}

/// Every finding gets a fix, one that is not confirmed gets the check that settles it, and none keeps a secret.
pub fn finish(finding: &mut Finding) {
    if let Some(cause) = causes::find(&finding.cause) {
        if finding.fix.is_empty() {
            let on = finding.evidence.first().map(|evidence| evidence.from.clone()).unwrap_or_default();
            finding.fix.push(crate::report::Fix {
                on,
                text: cause.advice.to_owned(),
                command: cause.command.map(str::to_owned),
                ..Default::default()
            });
        }
        if finding.confidence != crate::report::Confidence::Confirmed {
            finding.check.get_or_insert_with(|| cause.check.to_owned());
        }
    }
    finding.redact();
}

/// With no blocker found: what the facts positively show.
fn status(case: &Case) -> Status {
    let reaches_api = case.links().works(Link::Api);
    let is_ready = match case.node {
        Some(node) => {
            let is_unasked = case.facts.intent.purpose == Purpose::Add && case.kubelet_reply(&node.name).is_none();
            node.is_ready()
                && !case.lease_is_stale(node)
                && (case.kubelet_answers(&node.name) || is_unasked || case.is_behind_return_proxy())
                && (case.host.is_none() || case.is_member())
        }
        None => reaches_api && matches!(case.own_node(), Some((200, true))),
    };
    let has_seen_cluster = case.cluster.is_some_and(|cluster| cluster.nodes.is_ok());
    let is_busy = case.host.is_some_and(|host| host.running_join().is_some());
    match case.stage {
        _ if is_ready => Status::Ready,
        Stage::OtherKind if case.links().works(Link::Agent) || case.links().works(Link::ReturnProxy) => Status::Ready,
        _ if case.lineage().is_some() => Status::Unknown,
        Stage::Fresh | Stage::Attempted if reaches_api && has_seen_cluster && !is_busy => Status::Joinable,
        _ => Status::Unknown,
    }
}

fn unchecked(case: &Case) -> Vec<Unchecked> {
    let mut gaps: Vec<(String, String)> = Vec::new();
    match (case.unseen_because(), case.seen) {
        (Some(reason), _) => gaps.push(("the host, and the links from it".into(), reason)),
        (None, None) => {}
        (_, Some(host)) => gaps.extend(case.unread_parts(host)),
    }
    if let Some(gap) = case.host.and_then(|host| host.firewall().gap()) {
        gaps.push(("its firewall".into(), gap.to_owned()));
    }
    if case.stage == Stage::OtherKind {
        gaps.push(("Kubernetes".into(), "this is a CycleCloud host with no kubelet".into()));
    }
    gaps.extend(vm::gaps(case));
    gaps.extend(restart::gap(case));
    if let Some(lineage) = case.lineage() {
        let objects =
            [("its bootstrap config", &lineage.bootstrap), ("its infrastructure machine", &lineage.infrastructure)];
        gaps.extend(objects.into_iter().filter_map(|(what, object)| Some((what.to_owned(), object.clone()?.err()?))));
        let logs = lineage.controllers.iter().filter(|controller| !controller.is_stopped());
        gaps.extend(
            logs.filter_map(|controller| {
                Some((format!("the log of {}", controller.name), controller.log.clone().err()?))
            }),
        );
        gaps.extend(lineage.gaps.iter().cloned());
    }
    match &case.facts.cluster {
        Ok(_) if case.cluster.is_none() => {
            gaps.push(("its cluster".into(), "the kubeconfig is of the cluster that Rancher runs in".into()));
        }
        Err(reason) => gaps.push(("the cluster".into(), reason.clone())),
        Ok(cluster) if case.facts.intent.purpose == Purpose::Diagnose => {
            let lists = [
                ("Nodes", cluster.nodes.as_ref().err()),
                ("CSRs", cluster.csrs.as_ref().err()),
                ("DaemonSets", cluster.daemon_sets.as_ref().err()),
            ];
            let tokens = ("bootstrap tokens", cluster.tokens.as_ref().err().filter(|_| case.stage == Stage::Attempted));
            gaps.extend(
                lists
                    .into_iter()
                    .chain([tokens])
                    .filter_map(|(what, reason)| Some((format!("the cluster's {what}"), reason?.clone()))),
            );
        }
        Ok(_) => {}
    }
    for (question, answer) in &case.facts.answers {
        let (what, Answer::Unknown(reason)) = (
            match question {
                Question::Kubelet { .. } => "the kubelet link".to_owned(),
                Question::Workload { .. } => "the node's pods and Events".to_owned(),
                Question::Peer { node, .. } => format!("the view from {node}"),
                Question::OwnNode { .. } => "its Node".to_owned(),
                Question::PodsOf { app } => format!("the pods of {app}"),
                Question::RancherLog => "Rancher's log".to_owned(),
                _ => continue,
            },
            answer,
        ) else {
            continue;
        };
        gaps.push((what, reason.clone()));
    }
    gaps.extend(
        case.links().unchecked.iter().map(|(link, reason)| (format!("the {} link", link.name()), reason.clone())),
    );
    gaps.sort();
    gaps.dedup();
    gaps.into_iter().map(|(what, reason)| Unchecked { what, reason: redact::text(&reason) }).collect()
}
