use joinctl_model::report::{Finding, Grade};
use joinctl_model::step::Step;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery, shared};
use crate::context::HostContext;
use crate::steps::kernel;

pub static CAUSE: Cause = Cause {
    name: "host.inotify-exhausted",
    title: "The inotify limits are exhausted",
    explanation: "The kubelet and the runtime watch many files. When the limit on watches or instances is reached, \
        the kernel reports \"no space left on device\" or \"too many open files\", even though disk space and file \
        descriptors are available.",
    check: "`sysctl fs.inotify`",
    advice: "Raise both limits, and persist them in /etc/sysctl.d.",
    command: Some("sysctl -w fs.inotify.max_user_watches=1048576 fs.inotify.max_user_instances=8192"),
    recovered_by: &[recovery::REGISTERED],
    patterns: &[
        Pattern::sure(concat!(
            r"inotify_add_watch\b.*no space left on device|inotify watch limit reached",
            r"|User limit of inotify (instances|watches) reached"
        )),
        Pattern::new(
            94,
            concat!(
                r"inotify.*(too many open files|no space left)",
                r"|watch(er|es)?\b.*(too many open files|no space left on device)",
                r"|fsnotify.*(too many open files|no space left)",
                r"|Failed to allocate (directory watch|manager object): Too many open",
                r"|inotify (instance limit reached|resources exhausted)"
            ),
        ),
        Pattern::new(
            88,
            concat!(
                r"(error creating|failed to create|couldn't initialize|unable to create",
                r"|could not create) (fsnotify |file |a )?(watcher|inotify)|inotify_init\b.*(too many|EMFILE)",
                r"|limit for number of file watchers|inotify cannot be used|upper limit on inotify watches"
            ),
        ),
        shared::OPEN_FILES.odds(55),
        shared::ABOUT_INOTIFY.odds(15),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = context.set_up_host()?;
    let (used, limit) = host.kernel().inotify_instances().filter(|(used, limit)| used >= limit)?;
    let is_failing = ["kubelet", "containerd"]
        .iter()
        .any(|name| host.systemd().service(name).is_some_and(|unit| unit.is_crashing()))
        || host.containerd().cri_state() == Some("error");
    let finding = context
        .likely(&CAUSE, "has no inotify instances left")
        .with_evidence(&context.name, format!("root uses {used} inotify instances, and the limit is {limit}"));
    let step =
        kernel::set_sysctls(Some(host), &[("fs.inotify.max_user_instances", "8192", "128")]).filter(|_| limit < 8192);
    Some(finding.blocks_if(is_failing).fix_with(
        &context.name,
        Grade::Safe,
        step.map(Step::then_restart_kubelet),
        Some("sysctl -w fs.inotify.max_user_instances=8192".into()),
    ))
}
