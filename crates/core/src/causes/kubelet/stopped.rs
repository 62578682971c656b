use crate::causes::{Cause, LogWeight, Pattern, Rule, recovery, shared};
use crate::diagnose::{Case, Stage};
use crate::facts::host::{Host, KUBELITE, Unit, etcd};
use crate::facts::question::KubeletReply;
use crate::plan::Step;
use crate::report::{Finding, Grade};

pub static CAUSE: Cause = Cause {
    name: "kubelet.stopped",
    title: "The kubelet is not running",
    explanation: "The kubelet's unit is stopped, disabled, masked or missing, so nothing reports for the node or \
        starts its pods.",
    check: "`systemctl status kubelet`",
    advice: "Start the kubelet and enable it at boot.",
    command: Some("systemctl enable --now kubelet"),
    explained_by: &[
        "host.swap-on",
        "kubelet.bad-config",
        "host.cgroup",
        "runtime.down",
        "runtime.cri-disabled",
        "runtime.cgroup-driver-mismatch",
        "tls.cert-expired",
    ],
    recovered_by: &[recovery::REGISTERED, recovery::KUBELET_HEALTHY, r"Started.*kubelet"],
    patterns: &[
        Pattern::new(
            80,
            concat!(
                r"kubelet\.service:? (is masked|not found|could not be found|does not exist)",
                r"|kubelet service (does not exist|is not active)",
                r"|kubelet\.service: Failed (at step EXEC|to locate executable|to execute)",
                r"|couldn't detect a kubelet service"
            ),
        ),
        Pattern::new(60, r"Active: inactive \(dead\)").given(r"kubelet\.service - "),
        Pattern::new(45, r"Stopped (kubelet|Kubernetes Kubelet)|systemd\[1\]: Stopped .*kubelet").symptom(),
        Pattern::new(30, r"kubelet service is not enabled").warning(),
        Pattern::new(
            66,
            concat!(
                r"kubelet (service )?(is|was) (not running|stopped|inactive|dead|disabled)\b",
                r"|kubelet service must be running|Could not find the requested service kubelet"
            ),
        )
        .unless(r"- The kubelet is not running"),
        shared::KUBELET_REFUSED.odds(45),
        shared::HEARTBEAT_LOST.odds(36),
        shared::LISTED_NOT_READY.odds(21),
        shared::KUBELET_UNHEALTHY.odds(7),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(case: &Case) -> Option<Finding> {
    let Some(host) = case.host else { return from_the_cluster(case) };
    let is_due = matches!(case.stage, Stage::Joined | Stage::Enrolling)
        || (host.exists("/etc/kubernetes/bootstrap-kubelet.conf")
            && host.running_join().is_some_and(|join| join.age > 3));
    if host.first_boot().is_some() {
        return None;
    }
    let agents = ["kubelet", "k3s-agent", "k3s", "rke2-agent", "rke2-server", KUBELITE];
    // RKE2 installs two units, and uses one.
    let units = || agents.iter().filter_map(|name| host.service(name));
    let is_up = units().any(|unit| unit.is_running() || unit.is_starting());
    let unit = units().min_by_key(|unit| !unit.is_crashing() && !unit.is_enabled()).filter(|_| is_due && !is_up)?;
    let name = unit.name().trim_end_matches(".service");
    let of_agent = || {
        Some(
            host.agents().iter().find(|agent| agent.program == name)?.said(&["level=fatal", "level=error"])?.to_owned(),
        )
    };
    let last_words = case
        .log_line("kubelet", &["command failed", "Error:", "ailed to"])
        .or_else(of_agent)
        .filter(|_| unit.is_crashing());
    let finding = match unit.is_crashing() {
        true => case.likely(&CAUSE, format!("has a {name} that keeps exiting")).symptom_of(&["*"]),
        // Rancher's agent starts it for the first time. After that, starting the agent would not bring it back.
        false => case
            .confirmed(&CAUSE, format!("does not run its {name}: the service is stopped"))
            .symptom_of(if case.stage == Stage::Enrolling { &["agent.stopped"] } else { &[] }),
    };
    let step = Step::script("start", format!("Start {name}, now and at boot"), format!("start_service {name}\n"));
    let grade = grade_of_start(host, unit);
    let finding = finding.saw(&case.name, unit.describe()).saw_if(&case.name, last_words).add_mends(true);
    Some(finding.mend(&case.name, grade, Some(step), Some(format!("systemctl enable --now {name}"))))
}

/// A masked unit was stopped on purpose. So may a datastore have been, for a restore, and these would start it.
pub(crate) fn grade_of_start(host: &Host, unit: Unit) -> Grade {
    let is_server = ["k3s", "rke2-server", KUBELITE].contains(&unit.name().trim_end_matches(".service"));
    let starts_etcd = host.exists(etcd::MANIFEST) && !host.runs_etcd();
    if unit.is_masked() || is_server || starts_etcd { Grade::Consent } else { Grade::Safe }
}

fn from_the_cluster(case: &Case) -> Option<Finding> {
    if let Some(dial) = case.stopped_kubelet_port() {
        return Some(case.likely(&CAUSE, "is up, and its kubelet does not run").saw("here", dial.describe()));
    }
    let KubeletReply::Failed(error) = case.kubelet_reply(&case.live_node()?.name)? else { return None };
    error
        .contains("connection refused")
        .then(|| case.likely(&CAUSE, "is up, and its kubelet does not run").saw("cluster", error))
}
