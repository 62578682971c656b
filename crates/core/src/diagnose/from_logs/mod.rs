//! What logs add to the present state. They count only while something still fails, and never against the state.

mod first_boot;

use joinctl_model::facts::host::{Host, Section};
use joinctl_model::facts::probe::{Probe, ProbeResult};
use joinctl_model::link::Link;
use joinctl_model::report::{Confidence, Evidence, Finding, Root, Severity};

use crate::causes::{self, LogWeight};
use crate::context::{HostContext, Stage, container_runtime, kubelet_health, vm, workload};
use crate::jobs::blame::{self, Blame};
use crate::links::Links;
use crate::logs;

const STEP: &str = "the step's output";
/// Words that keep their capital letter when a cause's title is put inside a sentence.
const PROPER_NAMES: [&str; 6] = ["Azure", "Cluster", "Ignition", "Konnectivity", "Kubernetes", "Rancher"];

struct Source {
    from: String,
    label: &'static str,
    text: String,
    /// It shows a failure that goes on, not one that may since have been fixed.
    is_current: bool,
}

pub(super) fn extend(context: &HostContext, links: &Links, findings: &mut Vec<Finding>) {
    findings.extend(first_boot::finding(context));
    let mut fallbacks = Vec::new();
    for source in sources(context).into_iter().filter(|source| !source.text.trim().is_empty()) {
        for mut finding in logs::explain(&source.from, &source.text)
            .findings
            .into_iter()
            .filter(|finding| finding.severity == Severity::Blocker)
        {
            let Some(cause) = causes::find(&finding.cause) else { continue };
            if findings.iter().any(|known| known.cause == finding.cause && known.severity == Severity::Blocker) {
                continue;
            }
            finding.summary = headline(&context.name, cause.title);
            finding.evidence = finding
                .evidence
                .iter()
                .map(|seen| Evidence::new(&source.from, format!("{}, {}", source.label, seen.text)))
                .collect();
            finding.fix.iter_mut().for_each(|fix| fix.on.clone_from(&context.name));
            finding.explains.clear();
            finding.relations.fixed_by_add = !context.is_member() && source.label != STEP;
            finding.relations.is_from_log = true;
            let is_sure = finding.confidence <= Confidence::Likely;
            match cause.log_weight {
                LogWeight::Decisive if is_sure => findings.push(finding),
                LogWeight::WhileFailing | LogWeight::BelowInspection if is_sure && source.is_current => {
                    findings.push(finding)
                }
                LogWeight::BelowState if context.host.is_some() && source.label != STEP => {}
                _ if finding.link.is_some_and(|link| links.works(link)) => {}
                _ if source.is_current && is_sure => fallbacks.push(finding),
                _ => {}
            }
        }
    }
    let is_root = |finding: &Finding| {
        finding.severity == Severity::Blocker
            && finding.link != Some(Link::Ssh)
            && finding.relations.symptom_of != [Root::Any]
    };
    if let Some(mut finding) = fallbacks.into_iter().next().filter(|_| !findings.iter().any(is_root)) {
        finding.confidence = Confidence::Likely;
        findings.insert(0, finding);
    }
}

/// It has no ": ", because a summary's headline ends there.
fn headline(host: &str, title: &str) -> String {
    let first_word = title.split([' ', '\'']).next().unwrap_or_default();
    let is_name = PROPER_NAMES.contains(&first_word) || first_word.chars().skip(1).any(char::is_uppercase);
    let mut title = title.replace(": ", ", ");
    if !is_name && let Some(initial) = title.get_mut(..1) {
        initial.make_ascii_lowercase();
    }
    format!("on {host}, {title}")
}

fn sources(context: &HostContext) -> Vec<Source> {
    let on_host =
        |label, text: &str, is_current| Source { from: context.name.clone(), label, text: text.to_owned(), is_current };
    let mut sources = Vec::new();
    sources.extend(context.facts.intent.failed_step.as_deref().map(|text| on_host(STEP, text, true)));
    for pair in &context.facts.probe_results {
        if let (Probe::AptSource { .. }, ProbeResult::Output(text)) = pair {
            sources.push(on_host("apt-get update", text, true));
        }
    }
    if let Some(host) = context.set_up_host() {
        let is_crashing = |service| host.systemd().service(service).is_some_and(|unit| unit.is_crashing());
        if is_crashing("containerd") && container_runtime::is_containerd(context) {
            sources.push(on_host("containerd", &host.systemd().last_run_log("containerd"), true));
        }
        if is_crashing("crio") {
            sources.push(on_host("crio", &host.systemd().last_run_log("crio"), true));
        }
        // Before a join has given it a config, the kubelet exits every 10 s, and that is no fault.
        let has_config = matches!(context.stage, Stage::Joined | Stage::Enrolling)
            || host.presence("/etc/kubernetes/bootstrap-kubelet.conf").is_present();
        let is_unregistered = context.cluster.is_some()
            && context.node.is_none()
            && host.kubelet().process().is_some_and(|process| process.age > 10);
        if has_config && (context.kubelet_unit().is_some_and(|unit| unit.is_crashing()) || is_unregistered) {
            sources.push(on_host("kubelet", &host.systemd().last_run_log("kubelet"), true));
        } else if !has_config && host.kubeadm().running_join().is_none() {
            sources.extend(host.section(Section::KubeletLog).map(|log| on_host("kubelet", log, false)));
        }
    }
    if let Some(host) = context.host.filter(|_| context.stage != Stage::Joined && !context.is_adding()) {
        sources.extend(host.section(Section::BootLog).map(|log| on_host("cloud-init-output.log", log, false)));
    }
    let is_unhealthy =
        context.stage == Stage::Enrolling || (context.live_node().is_some() && !context.has_ready_node());
    for (host, agent) in context.host.iter().flat_map(|host| context.agents.iter().map(move |agent| (host, agent))) {
        let is_down =
            host.systemd().service(agent.program).is_some_and(|unit| unit.is_crashing() || unit.is_starting());
        sources
            .extend((!agent.is_pod() && (is_unhealthy || is_down)).then(|| on_host(agent.program, &agent.log, true)));
    }
    if let Some(host) = context.host.filter(|_| is_unhealthy) {
        sources.extend(
            failing_children(context, host)
                .map(|program| on_host(program, &host.systemd().last_run_log(program), true)),
        );
    }
    // Where sshd answers and no Node is awaited, the errors on the console are out of date.
    let is_awaited = context.capi_machine().is_some() || context.node.is_some();
    if let Some(((id, _), log)) =
        vm::silent(context).or(vm::own(context).filter(|_| is_awaited)).zip(vm::console(context))
    {
        sources.push(Source {
            from: id.cloud.name().to_owned(),
            label: "the console",
            text: log.to_owned(),
            is_current: true,
        });
    }
    let in_cluster =
        |label, text: &str| Source { from: "cluster".to_owned(), label, text: text.to_owned(), is_current: true };
    let of_node =
        workload::sandbox_failures(context).into_iter().filter(|(pod, event)| blame::of(pod, event) != Blame::Pod);
    sources.extend(of_node.take(5).map(|(_, event)| in_cluster("Event", &event.message)));
    let not_ready = context
        .live_node()
        .filter(|node| context.host.is_none() && !kubelet_health::is_starting(context, node))
        .and_then(|node| node.condition("Ready"));
    sources.extend(
        not_ready
            .filter(|condition| condition.status == "False")
            .map(|condition| in_cluster("the Ready condition", &condition.message)),
    );
    sources
}

/// The programs that a supervisor starts with a log file of their own, and that show no sign of working.
fn failing_children<'a>(context: &HostContext, host: &'a Host) -> impl Iterator<Item = &'static str> + use<'a> {
    let unit = context.supervisor().and_then(|agent| host.systemd().service(agent.program));
    // The unit counts as started only once its containerd answers.
    let is_stuck = unit.is_some_and(|unit| unit.is_starting() || unit.is_crashing());
    let is_meant_to_run = is_stuck || unit.is_some_and(|unit| unit.is_running());
    let stays_up = host.kubelet().process().is_some_and(|process| process.age > 10);
    let kubelet_fails = is_meant_to_run && (!stays_up || (context.cluster.is_some() && context.node.is_none()));
    let programs = host.systemd().log_files().into_iter().map(|(program, _)| program);
    programs.filter(move |program| if *program == "kubelet" { kubelet_fails } else { is_stuck })
}
