//! The kubelet and the container runtime, without which a node does none of its jobs.

use joinctl_model::facts::host::{Host, Unit};

use super::{Failure, Scope, Signal};
use crate::context::{HostContext, Stage, container_runtime, kubelet_health};
use crate::error_text;

const MAX_ERRORS: usize = 3;
const LAST_LINES: usize = 12;
const FATAL: [&str; 4] = ["command failed", "level=fatal", "panic: ", "fatal error: "];

/// The error with which the service's latest run ended, and the errors that led up to it.
pub(super) fn add_errors(context: &HostContext, failure: &mut Failure, service: &str) {
    let log = context.host.map(|host| host.systemd().last_run_log(service)).unwrap_or_default();
    let is_fatal =
        |line: &&str| FATAL.iter().any(|mark| line.contains(mark)) || line.starts_with(&format!("{service}: "));
    let fatal = log.lines().rfind(is_fatal);
    // containerd goes on without a plugin, and the first to fail takes those that need it along.
    let of_plugin = log.lines().find(|line| line.contains("failed to load plugin") && !is_routine(line));
    let last = log.lines().rev().take(LAST_LINES).filter(|line| error_text::is_error(line) && !is_routine(line));
    for line in fatal.into_iter().chain(of_plugin) {
        failure.add_error(&context.name, service, line);
    }
    for line in last {
        if failure.errors().count() < MAX_ERRORS {
            failure.add_side_error(&context.name, service, line);
        }
    }
}

/// Healthy services print these as they start.
fn is_routine(line: &str) -> bool {
    const ROUTINE: [&str; 15] = [
        "exiting analyzeLines",
        "oom score",
        "no imagefs label",
        "modprobe: ",
        "devmapper not configured",
        "tracing",
        "has been deprecated",
        "skip plugin",
        "skip loading plugin",
        "could not use snapshotter",
        "failed to load cni during init",
        "Image garbage collection failed once",
        "Skipping pod synchronization",
        "failed to get summary stats",
        "/dev/kmsg",
    ];
    let is_fatal = line.contains("command failed");
    line.starts_with('W') || (!is_fatal && ROUTINE.iter().any(|words| line.contains(words)))
}

fn down(context: &HostContext, unit: Unit, service: &'static str) -> Failure {
    let state = if unit.is_crashing() { "keeps exiting" } else { "does not work" };
    let mut failure = Failure::new(Scope::Service(service), format!("{} has a {service} that {state}", context.name));
    failure.is_certain = unit.is_crashing();
    failure.signals.push(Signal::plain(&context.name, unit.describe()));
    if unit.is_crashing() || unit.is_running() {
        add_errors(context, &mut failure, service);
    }
    failure
}

fn runtime(context: &HostContext, host: &Host) -> Option<Failure> {
    let service = container_runtime::in_use(context)?.service();
    let unit = host.systemd().service(service)?;
    let is_deaf = service == "containerd" && host.has_tool("ctr") && host.containerd().is_silent();
    let has_failed_plugin = service == "containerd" && host.containerd().cri_state() == Some("error");
    let mut failure = down(context, unit, service);
    failure.is_certain |= unit.is_running() && has_failed_plugin;
    (!unit.is_running() || is_deaf || has_failed_plugin).then_some(failure)
}

fn kubelet(context: &HostContext, host: &Host) -> Option<Failure> {
    let should_run =
        context.stage == Stage::Joined || host.presence("/etc/kubernetes/bootstrap-kubelet.conf").is_present();
    let unit = context.kubelet_unit().filter(|unit| should_run && unit.name() == "kubelet.service")?;
    (!unit.is_running() && context.supervisor().is_none()).then(|| down(context, unit, "kubelet"))
}

/// The kubelet exits when its runtime is away, so the runtime comes first.
pub(super) fn failure(context: &HostContext) -> Option<Failure> {
    let host = context.set_up_host().filter(|_| context.pending_first_boot().is_none())?;
    runtime(context, host).or_else(|| kubelet(context, host))
}

/// Both services run, and the Node still does not work.
pub(super) fn not_ready(context: &HostContext) -> Option<Failure> {
    let node =
        context.live_node().filter(|node| !context.has_ready_node() && !kubelet_health::is_starting(context, node))?;
    let mut failure = Failure::new(Scope::Node, format!("{} is not working as a Node", context.name));
    failure.is_certain = false;
    if let Some(ready) = node.condition("Ready").filter(|ready| ready.status == "False") {
        failure.add_error("cluster", "Ready is False", &ready.message);
    }
    add_errors(context, &mut failure, "kubelet");
    Some(failure)
}

/// The kubelet runs and is known to the API server, which refuses to create its Node.
pub(super) fn unregistered(context: &HostContext) -> Option<Failure> {
    context.cluster.filter(|cluster| cluster.nodes.is_ok() && context.node.is_none())?;
    let log = context.set_up_host()?.systemd().last_run_log("kubelet");
    let latest = log.lines().rfind(|line| line.contains("Unable to register node") || line.contains("registered node"));
    let refusal = latest.filter(|line| line.contains(" is forbidden: ") || line.contains(" denied "))?;
    let mut failure = Failure::new(Scope::Node, format!("the API server refuses the Node of {}", context.name));
    failure.signals.push(Signal::plain(&context.name, refusal));
    Some(failure)
}
