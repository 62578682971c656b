//! What logs add to the present state. They count only while something still fails, and never against the state.

mod first_boot;

use super::{Case, Stage};
use crate::causes::{self, LogWeight};
use crate::facts::host::Host;
use crate::facts::question::{Answer, Question};
use crate::logs;
use crate::report::{Confidence, Evidence, Finding, Link, Severity};

const STEP: &str = "the step's output";

struct Source {
    from: String,
    label: &'static str,
    text: String,
    /// It shows a failure that goes on, not one that may since have been mended.
    is_current: bool,
}

pub(super) fn extend(case: &Case, findings: &mut Vec<Finding>) {
    findings.extend(first_boot::finding(case));
    let mut last_resorts = Vec::new();
    for source in sources(case).into_iter().filter(|source| !source.text.trim().is_empty()) {
        for mut finding in logs::explain(&source.from, &source.text)
            .findings
            .into_iter()
            .filter(|finding| finding.severity == Severity::Blocker)
        {
            let Some(cause) = causes::find(&finding.cause) else { continue };
            if findings.iter().any(|known| known.cause == finding.cause && known.severity == Severity::Blocker) {
                continue;
            }
            finding.summary = format!("{}: {}", case.name, cause.title);
            finding.evidence = finding
                .evidence
                .iter()
                .map(|seen| Evidence::new(&source.from, format!("{}, {}", source.label, seen.text)))
                .collect();
            finding.fix.iter_mut().for_each(|fix| fix.on.clone_from(&case.name));
            finding.explains.clear();
            finding.bearing.add_mends = !case.is_member() && source.label != STEP;
            let is_sure = finding.confidence <= Confidence::Likely;
            match cause.log_weight {
                LogWeight::Decisive if is_sure => findings.push(finding),
                LogWeight::WhileFailing if is_sure && source.is_current => findings.push(finding),
                LogWeight::BelowState if case.host.is_some() && source.label != STEP => {}
                _ if finding.link.is_some_and(|link| case.links().works(link)) => {}
                _ if source.is_current && is_sure => last_resorts.push(finding),
                _ => {}
            }
        }
    }
    let is_root = |finding: &Finding| {
        finding.severity == Severity::Blocker && finding.link != Some(Link::Ssh) && finding.bearing.symptom_of != ["*"]
    };
    if let Some(mut finding) = last_resorts.into_iter().next().filter(|_| !findings.iter().any(is_root)) {
        finding.confidence = Confidence::Likely;
        findings.insert(0, finding);
    }
}

fn sources(case: &Case) -> Vec<Source> {
    let on_host =
        |label, text: &str, is_current| Source { from: case.name.clone(), label, text: text.to_owned(), is_current };
    let mut sources = Vec::new();
    sources.extend(case.facts.intent.failed_step.as_deref().map(|text| on_host(STEP, text, true)));
    for pair in &case.facts.answers {
        if let (Question::AptSource { .. }, Answer::Output(text)) = pair {
            sources.push(on_host("apt-get update", text, true));
        }
    }
    if let Some(host) = case.set_up_host() {
        let is_crashing = |service| host.service(service).is_some_and(|unit| unit.is_crashing());
        if is_crashing("containerd") && case.uses_containerd() {
            sources.push(on_host("containerd", &host.last_run_log("containerd"), true));
        }
        if is_crashing("crio") {
            sources.push(on_host("crio", &host.last_run_log("crio"), true));
        }
        // Before a join has given it a config, the kubelet exits every 10 s, and that is no fault.
        let has_config = matches!(case.stage, Stage::Joined | Stage::Enrolling)
            || host.exists("/etc/kubernetes/bootstrap-kubelet.conf");
        let is_unregistered = case.cluster.is_some()
            && case.node.is_none()
            && host.kubelet_process().is_some_and(|process| process.age > 10);
        if has_config && (host.kubelet_service().is_some_and(|unit| unit.is_crashing()) || is_unregistered) {
            sources.push(on_host("kubelet", &host.last_run_log("kubelet"), true));
        } else if !has_config && host.running_join().is_none() {
            sources.push(on_host("kubelet", host.section("kubelet_log"), false));
        }
    }
    if let Some(host) = case.host.filter(|_| case.stage != Stage::Joined && !case.is_adding()) {
        sources.push(on_host("cloud-init-output.log", host.section("boot_log"), false));
    }
    let is_unwell = case.stage == Stage::Enrolling || (case.live_node().is_some() && !case.has_ready_node());
    for (host, agent) in case.host.iter().flat_map(|host| host.agents().iter().map(move |agent| (host, agent))) {
        let is_down = host.service(agent.program).is_some_and(|unit| unit.is_crashing() || unit.is_starting());
        sources.extend((!agent.is_pod() && (is_unwell || is_down)).then(|| on_host(agent.program, &agent.log, true)));
    }
    if let Some(host) = case.host.filter(|_| is_unwell) {
        sources.extend(failing_children(case, host).map(|program| on_host(program, &host.last_run_log(program), true)));
    }
    // Where sshd answers and no Node is awaited, the machine has outlived what its console shows.
    let is_awaited = case.lineage().is_some() || case.node.is_some();
    if let Some(((id, _), log)) = case.silent_vm().or(case.vm().filter(|_| is_awaited)).zip(case.console()) {
        sources.push(Source {
            from: id.cloud.name().to_owned(),
            label: "the console",
            text: log.to_owned(),
            is_current: true,
        });
    }
    let in_cluster =
        |label, text: &str| Source { from: "cluster".to_owned(), label, text: text.to_owned(), is_current: true };
    sources.extend(case.sandbox_failures().iter().take(5).map(|(_, event)| in_cluster("Event", &event.message)));
    let not_ready = case
        .live_node()
        .filter(|node| case.host.is_none() && !case.is_starting(node))
        .and_then(|node| node.condition("Ready"));
    sources.extend(
        not_ready
            .filter(|condition| condition.status == "False")
            .map(|condition| in_cluster("the Ready condition", &condition.message)),
    );
    sources
}

/// The programs that k3s or RKE2 starts with a log file of their own, and that show no sign of working.
fn failing_children<'a>(case: &Case, host: &'a Host) -> impl Iterator<Item = &'static str> + use<'a> {
    let unit = host.supervisor().and_then(|agent| host.service(agent.program));
    // The unit counts as started only once its containerd answers.
    let is_stuck = unit.is_some_and(|unit| unit.is_starting() || unit.is_crashing());
    let is_meant_to_run = is_stuck || unit.is_some_and(|unit| unit.is_running());
    let stays_up = host.kubelet_process().is_some_and(|process| process.age > 10);
    let kubelet_fails = is_meant_to_run && (!stays_up || (case.cluster.is_some() && case.node.is_none()));
    let programs = host.log_files().into_iter().map(|(program, _)| program);
    programs.filter(move |program| if *program == "kubelet" { kubelet_fails } else { is_stuck })
}
