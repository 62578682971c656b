use crate::causes::kubelet::stopped::grade_of_start;
use crate::causes::{Cause, LogWeight, Pattern, Rule, recovery, shared};
use crate::diagnose::{Case, Stage};
use crate::plan::Step;
use crate::report::{Finding, Grade};

pub static CAUSE: Cause = Cause {
    name: "runtime.down",
    title: "The container runtime is not running",
    explanation: "Nothing answers on the runtime's socket. containerd, CRI-O or Docker is stopped, has crashed or is \
        not installed; or the kubelet is set to another socket.",
    check: "`systemctl status containerd crio docker`, and `crictl info`.",
    advice: "Start the runtime, and read its journal if it does not stay up. Check that the kubelet names its \
        socket.",
    command: Some("systemctl enable --now containerd"),
    explained_by: &[
        "runtime.bad-config",
        "runtime.cri-disabled",
        "runtime.too-old",
        "host.disk-full",
        "host.inotify-exhausted",
        "host.module-missing",
        "host.cgroup",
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
        shared::PLEG_STALLS.odds(40),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(case: &Case) -> Option<Finding> {
    let host = case
        .set_up_host()
        .filter(|host| host.has_tool("kubeadm") || matches!(case.stage, Stage::Joined | Stage::Enrolling))
        .filter(|host| host.first_boot().is_none())?;
    let name = case.runtime()?.service();
    let finding = case
        .confirmed(&CAUSE, format!("has no container runtime: {name} does not run"))
        .add_mends(name == "containerd");
    let finding = finding.symptom_of(&["runtime.bad-config", "host.disk-full", "host.inotify-exhausted"]);
    let Some(unit) = host.service(name) else {
        return (!host.has_tool(name)).then(|| {
            let finding = finding.saw(&case.name, format!("{name} is not installed"));
            match case.uses_containerd() {
                true => finding.suggest("here", "Install it.", case.add_command()),
                false => finding.advise(&case.name, "Install CRI-O, or point the kubelet at the runtime that it has."),
            }
        });
    };
    if unit.is_running()
        && name == "containerd"
        && host.has_section("runtime")
        && host.cri_state().is_none()
        && host.has_tool("ctr")
        && host.exists("/run/containerd/containerd.sock")
    {
        let finding = case
            .likely(&CAUSE, "has no container runtime: containerd runs, and does not answer")
            .saw(&case.name, format!("ctr plugins ls failed. {}", host.section("runtime")));
        return Some(finding.add_mends(true).mend_by(
            &case.name,
            Grade::Consent,
            "Restart containerd",
            "systemctl restart containerd",
        ));
    }
    let last_words = unit.is_crashing().then(|| host.last_run_log(name).lines().last().map(str::to_owned)).flatten();
    let step = Step::script("start", format!("Start {name}, now and at boot"), format!("start_service {name}\n"))
        .then_restart_kubelet();
    let grade = grade_of_start(host, unit);
    let finding = finding.saw(&case.name, unit.describe()).saw_if(&case.name, last_words);
    (!unit.is_running() && !unit.is_starting())
        .then(|| finding.mend(&case.name, grade, Some(step), Some(format!("systemctl enable --now {name}"))))
}
