//! Joins the four layers: each job that fails gets a finding, with its leads, and with a cause if the state shows one.

use joinctl_model::link::Link;
use joinctl_model::report::{Confidence, Evidence, Finding, Job, Root, Severity};
use joinctl_model::shell::quote;

use crate::causes::{self, Cause, LogWeight, Rule, cni, dns, host, join, kubelet, net, node, runtime, service};
use crate::context::{HostContext, Stage};
use crate::jobs::{self, Failure, Scope};
use crate::leads::{self, Lead, LeadKind, Strength, boot, prerequisites};
use crate::links::Links;

/// Besides the one that the finding is about.
const MAX_OTHER_LEADS: usize = 4;
const MAX_BOOT_NOTES: usize = 2;
/// The cause's own advice is about routes and filters, and the request has got past those.
const KUBELET_ADVICE: &str = "The request reaches the kubelet. Read `journalctl -u kubelet` while you ask for a pod's \
    log, and compare the kubelet's config with that of a working node.";

/// What the findings leave unsaid.
#[derive(Default)]
pub(super) struct Remarks {
    /// A pod does not start, and it could not be told whose fault that is.
    pub doubt: Option<String>,
    pub notes: Vec<String>,
}

pub(super) fn extend(context: &HostContext, links: &Links, findings: &mut Vec<Finding>) -> Remarks {
    let mut remarks = Remarks::default();
    let failures = with_leads(context, links);
    drop_unsupported_log_causes(context, &failures, findings);
    let mut reported: Vec<&str> = Vec::new();
    for (failure, leads) in &failures {
        let deciding = leads.first().filter(|lead| decides(context, failure, lead));
        for finding in findings.iter_mut().filter(|finding| finding.relations.is_from_log && failure.flow.is_none()) {
            add_leads(context, finding, leads);
        }
        match deciding {
            Some(lead) if reported.contains(&lead.summary.as_str()) => {}
            Some(lead) => {
                reported.push(&lead.summary);
                replace_vague(context, failure, leads, lead, findings);
            }
            None => remarks.doubt = remarks.doubt.or(leave_open(context, failure, leads, findings)),
        }
    }
    remarks.notes = first_boot(context, findings);
    remarks
}

fn with_leads(context: &HostContext, links: &Links) -> Vec<(Failure, Vec<Lead>)> {
    let current =
        jobs::failures(context, links).into_iter().filter(|failure| !leads::has_been_repaired(context, failure));
    let mut failures: Vec<(Failure, Vec<Lead>)> = Vec::new();
    for failure in current {
        let leads = leads::find(context, &failure);
        failures.push((failure, leads));
    }
    for (failure, leads) in prerequisites::unmet(context) {
        let is_known =
            |lead: &Lead| failures.iter().flat_map(|(_, known)| known).any(|known| known.summary == lead.summary);
        if !leads.iter().any(is_known) {
            failures.push((failure, leads));
        }
    }
    failures
}

/// Whether the lead is enough to say why the job fails.
fn decides(context: &HostContext, failure: &Failure, lead: &Lead) -> bool {
    let is_only_stopped = |service| {
        let unit = context.host.and_then(|host| host.systemd().service(service));
        unit.is_some_and(|unit| !unit.is_crashing() && !unit.is_running() && !unit.is_starting())
    };
    match (lead.strength, failure.scope) {
        (Strength::Proven, _) => true,
        (Strength::Weak, _) | (_, Scope::Join | Scope::Agent(_)) => false,
        (Strength::Strong, Scope::Service(service)) => !is_only_stopped(service) || lead.kind == LeadKind::HeldUp,
        (Strength::Strong, _) => true,
    }
}

/// A log line's cause is kept only where the inspected state does not show something else, or the lack of it.
fn drop_unsupported_log_causes(context: &HostContext, failures: &[(Failure, Vec<Lead>)], findings: &mut Vec<Finding>) {
    let mut of_programs = failures.iter().filter(|(failure, _)| failure.flow.is_none());
    let has_proof =
        of_programs.clone().any(|(_, leads)| leads.first().is_some_and(|lead| lead.strength == Strength::Proven));
    let was_inspected = context.stage == Stage::Joined && of_programs.any(|(failure, _)| failure.is_of_programs());
    findings.retain(|finding| {
        let Some(cause) = causes::find(&finding.cause).filter(|_| finding.relations.is_from_log) else { return true };
        let is_contradicted = match cause.log_weight {
            LogWeight::BelowInspection => true,
            LogWeight::LastResort => !matches!(cause.rule, Rule::None),
            _ => false,
        };
        !(has_proof || (was_inspected && is_contradicted))
    });
}

/// Whether the finding says that this fails, and not why.
fn is_vague(failure: &Failure, finding: &Finding) -> bool {
    let is_any = |causes: &[&Cause]| causes.iter().any(|cause| finding.is(*cause));
    let is_silence =
        is_any(&[&net::filtered::CAUSE, &net::no_route::CAUSE, &net::mtu::CAUSE, &dns::server_unreachable::CAUSE]);
    finding.severity == Severity::Blocker
        && match failure.scope {
            Scope::Service("kubelet") => is_any(&[&kubelet::stopped::CAUSE]),
            Scope::Service(_) => is_any(&[&runtime::down::CAUSE]),
            Scope::Agent(Job::Services) => is_any(&[&service::proxy_down::CAUSE]),
            Scope::Agent(_) => is_any(&[&cni::not_configured::CAUSE]),
            Scope::Node => is_any(&[&node::not_ready::CAUSE]),
            _ => failure.flow.is_some() && is_silence && finding.link == failure.link,
        }
}

fn cause_of_lead(lead: &Lead) -> Option<&'static Cause> {
    Some(match lead.kind {
        LeadKind::NoRoute => &net::no_route::CAUSE,
        LeadKind::Mtu => &net::mtu::CAUSE,
        _ if lead.strength != Strength::Proven => return None,
        LeadKind::NoSpace => &host::disk_full::CAUSE,
        LeadKind::NoExec => &host::noexec::CAUSE,
        LeadKind::MissingProgram => &host::tool_missing::CAUSE,
        LeadKind::UnusablePath => &host::path_unusable::CAUSE,
        LeadKind::CorruptState => &host::corrupt_state::CAUSE,
        LeadKind::LimitReached => &host::limit_reached::CAUSE,
        LeadKind::Denied => &host::security_denied::CAUSE,
        LeadKind::LeasesLeaked => &cni::ip_exhausted::CAUSE,
        LeadKind::HeldUp | LeadKind::Other => return None,
    })
}

fn cause_of_failure(failure: &Failure) -> &'static Cause {
    match failure.scope {
        Scope::Job(Job::Pods) => &node::pods_failing::CAUSE,
        Scope::Job(_) | Scope::Agent(_) | Scope::ApiLink => &node::network_failing::CAUSE,
        Scope::Service("kubelet") => &kubelet::stopped::CAUSE,
        Scope::Service(_) => &runtime::down::CAUSE,
        Scope::Node => &node::not_ready::CAUSE,
        Scope::Join => &join::unfinished::CAUSE,
    }
}

fn finding(failure: &Failure, cause: &Cause, confidence: Confidence, why: &str) -> Finding {
    let mut finding = Finding::new(cause, confidence, format!("{}: {why}", failure.headline));
    finding.link = failure.link;
    finding.evidence = failure.signals.iter().map(|signal| signal.evidence.clone()).collect();
    finding.relations.stops = if let Scope::Job(job) | Scope::Agent(job) = failure.scope { Some(job) } else { None };
    finding
}

fn add_leads(context: &HostContext, finding: &mut Finding, leads: &[Lead]) {
    let from = if context.host.is_some() { &context.name } else { "cluster" };
    let shown = leads.iter().take(MAX_OTHER_LEADS);
    finding.evidence.extend(shown.map(|lead| Evidence::new(from, &lead.summary)));
}

fn replace_vague(context: &HostContext, failure: &Failure, leads: &[Lead], lead: &Lead, findings: &mut Vec<Finding>) {
    let is_proven = lead.strength == Strength::Proven;
    let vague: Vec<Finding> = findings.extract_if(.., |finding| is_vague(failure, finding)).collect();
    // Whatever keeps the queries from them, it stays true that the name servers do not answer.
    let of_lookup = Some(&dns::server_unreachable::CAUSE).filter(|cause| vague.iter().any(|vague| vague.is(*cause)));
    let cause = cause_of_lead(lead).or(of_lookup).unwrap_or_else(|| cause_of_failure(failure));
    let confidence = if is_proven || failure.is_certain { Confidence::Likely } else { Confidence::Possible };
    let why = if is_proven { lead.summary.clone() } else { format!("the cause is not known, but {}", lead.summary) };
    let mut new = finding(failure, cause, confidence, &why);
    let others = leads.get(1..).unwrap_or_default();
    if is_proven {
        // Beside a proof, only what may be a second fault is worth reading.
        new.evidence =
            failure.signals.iter().filter(|signal| !signal.is_nearby).map(|signal| signal.evidence.clone()).collect();
        let is_another = |other: &&Lead| {
            other.strength == Strength::Proven && (other.kind != lead.kind || other.kind == LeadKind::Other)
        };
        new = lead.support(&context.name, new);
        add_leads(context, &mut new, &others.iter().filter(is_another).cloned().collect::<Vec<_>>());
    } else {
        new = lead.support(&context.name, new);
        add_leads(context, &mut new, others);
    }
    new.relations.symptom_of = vec![if is_proven { Root::AnyCause } else { Root::Any }];
    if let Some(vague) = vague.first() {
        new.path.clone_from(&vague.path);
        new.relations.fixed_by_add = vague.relations.fixed_by_add;
        // What only a known cause could explain before, a guess cannot push aside.
        if !is_proven && vague.relations.symptom_of != [Root::Any] {
            new.relations.symptom_of.clone_from(&vague.relations.symptom_of);
        }
        if !is_proven && vague.is(&net::filtered::CAUSE) {
            new.check =
                Some("Undo that change. If the traffic still fails, a firewall outside the host drops it.".to_owned());
        }
    }
    // What stops one lookup, or every new socket, stops the lookups of the other links too.
    let stops_lookups = failure.flow.is_some() && (of_lookup.is_some() || lead.kind == LeadKind::LimitReached);
    let is_symptom = |other: &Finding| {
        let is_lookup = other.is(&dns::server_unreachable::CAUSE) && other.link != Some(Link::Ssh);
        (follows_from(failure, other) && (is_proven || failure.flow.is_some()))
            || (is_lookup && stops_lookups && is_proven)
    };
    for other in findings.iter_mut().filter(|other| is_symptom(other)) {
        other.relations.symptom_of.retain(|root| *root != Root::Any);
        other.relations.symptom_of.extend([Root::Any, Root::Cause(cause)]);
    }
    findings.push(new);
}

/// Findings that would have been roots of their own, and that the same state accounts for.
fn follows_from(failure: &Failure, other: &Finding) -> bool {
    let is_silence = other.is(&net::filtered::CAUSE) || other.is(&net::no_route::CAUSE) || other.is(&net::mtu::CAUSE);
    match failure.flow {
        Some(_) => is_silence && other.link != Some(Link::Ssh) && other.confidence != Confidence::Confirmed,
        None if matches!(failure.scope, Scope::Agent(_)) => {
            other.link == failure.link && other.confidence != Confidence::Confirmed
        }
        None => other.is(&runtime::image_pull::CAUSE) || other.is(&service::proxy_down::CAUSE),
    }
}

/// No lead decides. Returns why the node cannot be called well, if no finding says so.
fn leave_open(context: &HostContext, failure: &Failure, leads: &[Lead], findings: &mut Vec<Finding>) -> Option<String> {
    if let Some(vague) = findings.iter_mut().find(|finding| is_vague(failure, finding)) {
        let lacks_errors = matches!(failure.scope, Scope::Node | Scope::Agent(_));
        let errors = failure.signals.iter().filter(|signal| signal.error.is_some() && lacks_errors);
        vague.evidence.extend(errors.map(|signal| signal.evidence.clone()));
        if failure.is_certain || lacks_errors {
            add_leads(context, vague, leads);
        }
        return None;
    }
    // kube-proxy's missing rule has a cause of its own.
    let is_explained = findings
        .iter()
        .any(|finding| finding.link.is_some() && finding.link == failure.link && finding.severity == Severity::Blocker);
    if failure.is_certain && !is_explained {
        let mut new =
            finding(failure, cause_of_failure(failure), Confidence::Likely, "joinctl does not know the cause");
        new.relations.fixed_by_add = matches!(failure.scope, Scope::Service(_));
        add_leads(context, &mut new, leads);
        let of_lead = leads.iter().find(|lead| !lead.advice.is_empty()).map(|lead| lead.advice.clone());
        let is_of_kubelet = failure.scope == Scope::Job(Job::Logs) && failure.flow.is_none();
        let advice = of_lead.or_else(|| is_of_kubelet.then(|| KUBELET_ADVICE.to_owned()));
        let new = advice.into_iter().fold(new, |new, advice| new.advise(&context.name, advice));
        findings.push(new.symptom_of(&[Root::Any]));
        return None;
    }
    failure.signals.first().filter(|_| failure.scope == Scope::Job(Job::Pods)).map(|signal| {
        format!("{}. That may be the pod's own fault. `joinctl why --probe` can tell", signal.evidence.text)
    })
}

/// A unit that is stuck is a blocker only on a machine that is trying to join. Returns the notes about the others.
fn first_boot(context: &HostContext, findings: &mut Vec<Finding>) -> Vec<String> {
    let errors = boot::repeated_errors(context);
    let is_joining =
        context.stage == Stage::Enrolling || context.capi_machine().is_some() || boot::holds_up_kubelet(context);
    let has_blocker = findings
        .iter()
        .any(|finding| finding.severity == Severity::Blocker && finding.relations.symptom_of != [Root::Any]);
    match errors.first().filter(|error| is_joining && error.state.is_some()) {
        _ if has_blocker => Vec::new(),
        Some(error) => {
            let finding = context.likely(
                &causes::boot::script_failed::CAUSE,
                format!("is stuck in its first boot: {} keeps failing", error.unit),
            );
            let command = format!("journalctl -b -u {}", quote(error.unit));
            let finding = finding.with_evidence(&context.name, error.describe()).symptom_of(&[Root::Any]);
            findings.push(finding.suggest(&context.name, "Fix the error that the unit repeats.", command));
            Vec::new()
        }
        None => errors.iter().take(MAX_BOOT_NOTES).map(|error| format!("The unit {}", error.describe())).collect(),
    }
}
