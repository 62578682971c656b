use joinctl_model::facts::host::{Host, Unit, etcd};
use joinctl_model::facts::probe::KubeletReply;
use joinctl_model::report::{Finding, Grade, Root};
use joinctl_model::shell::call;
use joinctl_model::step::{Step, StepKind};

use crate::causes::pattern::Pattern;
use crate::causes::{self, Cause, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, Stage, kubelet_health, kubelet_port};

pub static CAUSE: Cause = Cause {
    name: "kubelet.stopped",
    title: "The kubelet is not running",
    explanation: "The kubelet's unit is stopped, disabled, masked or missing, so nothing reports the node's status or \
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
        "host.container-restricted",
        "host.filesystem-unsupported",
        "host.security-denied",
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

fn rule(context: &HostContext) -> Option<Finding> {
    let Some(host) = context.host else { return from_cluster_state(context) };
    let should_run = matches!(context.stage, Stage::Joined | Stage::Enrolling)
        || (host.presence("/etc/kubernetes/bootstrap-kubelet.conf").is_present()
            && host.kubeadm().running_join().is_some_and(|join| join.age > 3));
    if context.pending_first_boot().is_some() {
        return None;
    }
    let of_platforms =
        || context.platform_programs().filter(|program| program.role.runs_kubelet()).map(|program| program.name);
    // A platform may install two units, and use one.
    let units = || ["kubelet"].into_iter().chain(of_platforms()).filter_map(|name| host.systemd().service(name));
    let is_up = units().any(|unit| unit.is_running() || unit.is_starting());
    let unit = units()
        .min_by_key(|unit| (!unit.is_crashing() && !unit.is_enabled(), may_run_datastore(context, *unit)))
        .filter(|_| should_run && !is_up)?;
    let name = unit.name().trim_end_matches(".service");
    let of_agent = || Some(context.agent(name)?.last_log_line(&["level=fatal", "level=error"])?.to_owned());
    let exit_message = context
        .log_line("kubelet", &["command failed", "Error:", "ailed to"])
        .or_else(of_agent)
        .filter(|_| unit.is_crashing());
    let roots: &[Root] =
        if context.stage == Stage::Enrolling { &[Root::Cause(&causes::agent::stopped::CAUSE)] } else { &[] };
    let finding = match unit.is_crashing() {
        true => context.likely(&CAUSE, format!("has a {name} that keeps exiting")).symptom_of(&[Root::Any]),
        // A platform's agent starts it for the first time. After that, starting the agent would not bring it back.
        false => context.confirmed(&CAUSE, format!("is not running {name}: the service is stopped")).symptom_of(roots),
    };
    let step =
        Step::script(StepKind::Start, format!("Start {name} and enable it at boot"), call("start_service", [name]));
    let grade = grade_of_start(context, host, unit);
    let finding = finding
        .with_evidence(&context.name, unit.describe())
        .with_optional_evidence(&context.name, exit_message)
        .fixed_by_add(true);
    if unit.is_crashing() {
        return Some(advise_on_crash(context, finding, name));
    }
    Some(finding.fix_with(&context.name, grade, Some(step), Some(format!("systemctl enable --now {name}"))))
}

/// Starting it again would only repeat the error.
pub(crate) fn advise_on_crash(context: &HostContext, finding: Finding, service: &str) -> Finding {
    let advice = format!("Fix the error with which {service} exits. Its journal has the lines that lead up to it.");
    finding.suggest(&context.name, advice, format!("journalctl -u {service} -n 50"))
}

/// A masked unit was stopped on purpose. A datastore may be stopped for a restore, so starting one needs consent too.
pub(crate) fn grade_of_start(context: &HostContext, host: &Host, unit: Unit) -> Grade {
    let starts_etcd = host.presence(etcd::MANIFEST).may_be_present() && !host.etcd().is_running();
    if unit.is_masked() || may_run_datastore(context, unit) || starts_etcd { Grade::Consent } else { Grade::Safe }
}

fn may_run_datastore(context: &HostContext, unit: Unit) -> bool {
    let name = unit.name().trim_end_matches(".service");
    context.platform_programs().any(|program| program.name == name && program.role.may_run_datastore())
}

fn from_cluster_state(context: &HostContext) -> Option<Finding> {
    if let Some(dial) = kubelet_port::refused_dial(context) {
        return Some(
            context.likely(&CAUSE, "is up, but its kubelet is not running").with_evidence("here", dial.describe()),
        );
    }
    let KubeletReply::Failed(error) = kubelet_health::reply(context, &context.live_node()?.name)? else { return None };
    error
        .contains("connection refused")
        .then(|| context.likely(&CAUSE, "is up, but its kubelet is not running").with_evidence("cluster", error))
}
