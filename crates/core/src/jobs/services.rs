//! The kubelet and the container runtime, without which a node does none of its jobs.

use joinctl_model::facts::host::{Host, Unit};

use super::{Failure, Scope, Signal};
use crate::context::{HostContext, Stage, container_runtime, kubelet_health};
use crate::error_text;

const MAX_ERRORS: usize = 3;

/// The last different errors of the service's latest run, the last first.
pub(super) fn add_errors(context: &HostContext, failure: &mut Failure, service: &str) {
    let log = context.host.map(|host| host.systemd().last_run_log(service)).unwrap_or_default();
    let is_fatal = |line: &&str| {
        ["command failed", "level=fatal", "panic: ", "fatal error: "].iter().any(|mark| line.contains(mark))
    };
    let is_own_exit = |line: &&str| line.starts_with(&format!("{service}: "));
    let errors = log.lines().rev().filter(|line| error_text::is_error(line) && !is_routine(line));
    let fatal = log.lines().rev().find(|line| is_fatal(line) || is_own_exit(line));
    let mut shapes = Vec::new();
    for line in fatal.into_iter().chain(errors) {
        let shape = error_text::shape(line);
        if shapes.len() < MAX_ERRORS && !shapes.contains(&shape) {
            shapes.push(shape);
            failure.add_error(&context.name, service, line);
        }
    }
}

/// Healthy services print these as they start.
fn is_routine(line: &str) -> bool {
    const ROUTINE: [&str; 9] = [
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
