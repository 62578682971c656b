use joinctl_model::facts::host::Section;
use joinctl_model::report::{Finding, Grade, Root};
use joinctl_model::shell::call;
use joinctl_model::step::{Step, StepKind};

use crate::causes::kubelet::stopped::{advise_on_crash, grade_of_start};
use crate::causes::pattern::Pattern;
use crate::causes::{self, Cause, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, Stage, container_runtime};
use crate::error_text::ErrorText;

pub static CAUSE: Cause = Cause {
    name: "runtime.down",
    title: "The container runtime is not running",
    explanation: "Nothing answers on the runtime's socket. containerd, CRI-O or Docker is stopped, has crashed or is \
        not installed. Or the kubelet is configured with a different socket.",
    check: "`systemctl status containerd crio docker`, and `crictl info`.",
    advice: "Start the runtime, and read its journal if it does not stay up. Check that the kubelet is configured \
        with the runtime's socket.",
    command: Some("systemctl enable --now containerd"),
    explained_by: &[
        "runtime.bad-config",
        "runtime.cri-disabled",
        "runtime.too-old",
        "host.disk-full",
        "host.inotify-exhausted",
        "host.module-missing",
        "host.cgroup",
        "host.container-restricted",
        "host.filesystem-unsupported",
        "host.security-denied",
        "gpu.runtime-not-configured",
    ],
    recovered_by: &[recovery::RUNTIME_UP, recovery::REGISTERED, r"containerd successfully booted"],
    patterns: &[
        Pattern::new(
            80,
            concat!(
                r"(containerd|crio|dockershim|cri-dockerd|docker)\.sock\b.*(no such file|connection refused",
                r"|timeout|deadline exceeded)|Cannot connect to the Docker daemon|Is the docker daemon running",
                r"|(docker|containerd|crio) service is not active",
                r"|Failed to start (containerd|Docker Application|Container Runtime Interface|CRI-O)",
                r"|(containerd|crio|docker)\.service: (Failed with result|Start request repeated)",
                r"|Job for (containerd|crio|docker)\.service failed",
                r"|Unit (containerd|crio|docker)\.service (not found|could not be found|is masked)"
            ),
        )
        .unless(r"Waiting for containerd startup"),
        Pattern::new(
            55,
            concat!(
                r"container runtime is (not running|down)|\[ERROR CRI\]",
                r"|failed to (get|connect to) (docker|containerd|container runtime)",
                r"|could not connect to the container runtime",
                r"|make sure you are running as root and the endpoint has been started"
            ),
        )
        .symptom(),
        Pattern::new(60, r"dial unix: missing address|unable to determine runtime API version.*Unavailable"),
        Pattern::new(
            76,
            concat!(
                r"(containerd|docker|cri-?o|cri-dockerd?) (service |daemon )?(is not running|is not active",
                r"|is inactive|is down|exited: |has exited)|failed to dial \S*containerd",
                r"|(runtime|CRI) (endpoint|socket).* (not found|does not exist|no such file)",
                r"|could not (find|detect) (a |any )?(CRI socket|container runtime)",
                r"|no container runtime (detected|found)"
            ),
        )
        .unless(r"Waiting for containerd startup"),
        Pattern::new(45, r"Unable to access the (Docker socket|service on /var/run/docker)"),
        Pattern::new(45, r#"command terminated with exit status=(24)\b|"ExitCode": ?"(24)""#),
        shared::PLEG_STALLS.odds(40),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = context
        .set_up_host()
        .filter(|host| host.has_tool("kubeadm") || matches!(context.stage, Stage::Joined | Stage::Enrolling))
        .filter(|_| context.pending_first_boot().is_none())?;
    let name = container_runtime::in_use(context)?.service();
    let finding = context
        .confirmed(&CAUSE, format!("has no container runtime: {name} is not running"))
        .fixed_by_add(name == "containerd");
    let finding = finding.symptom_of(&[
        Root::Cause(&causes::runtime::bad_config::CAUSE),
        Root::Cause(&causes::host::disk_full::CAUSE),
        Root::Cause(&causes::host::inotify_exhausted::CAUSE),
    ]);
    let Some(unit) = host.systemd().service(name) else {
        return (!host.has_tool(name)).then(|| {
            let finding = finding.with_evidence(&context.name, format!("{name} is not installed"));
            match container_runtime::is_containerd(context) {
                true => finding.suggest("here", "Install containerd.", context.add_command()),
                false => finding
                    .advise(&context.name, "Install CRI-O, or point the kubelet at the runtime that is installed."),
            }
        });
    };
    if unit.is_running()
        && name == "containerd"
        && let Some(output) = host.section(Section::Runtime)
        && host.containerd().cri_state().is_none()
        && host.has_tool("ctr")
        && host.presence("/run/containerd/containerd.sock").is_present()
    {
        let finding = context
            .likely(&CAUSE, "has no container runtime: containerd is running but does not respond")
            .with_evidence(&context.name, format!("ctr plugins ls failed. {output}"));
        return Some(finding.fixed_by_add(true).fix_with_command(
            &context.name,
            Grade::Consent,
            "Restart containerd",
            "systemctl restart containerd",
        ));
    }
    let exit_message = unit
        .is_crashing()
        .then(|| host.systemd().last_run_log(name).lines().last().map(|line| ErrorText::read(line).innermost))
        .flatten();
    let step =
        Step::script(StepKind::Start, format!("Start {name} and enable it at boot"), call("start_service", [name]))
            .then_restart_kubelet();
    let grade = grade_of_start(context, host, unit);
    let finding =
        finding.with_evidence(&context.name, unit.describe()).with_optional_evidence(&context.name, exit_message);
    if unit.is_crashing() {
        return Some(advise_on_crash(context, finding, name));
    }
    (!unit.is_running() && !unit.is_starting())
        .then(|| finding.fix_with(&context.name, grade, Some(step), Some(format!("systemctl enable --now {name}"))))
}
