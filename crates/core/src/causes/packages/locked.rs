use joinctl_model::facts::host::Section;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery};
use crate::context::{HostContext, Stage};
use crate::links::checks;

pub static CAUSE: Cause = Cause {
    name: "packages.locked",
    title: "Another process holds the package lock",
    explanation: "The package manager is busy, most often with the automatic updates or cloud-init of a machine that \
        has just booted. Or an earlier run was interrupted.",
    check: "`fuser -v /var/lib/dpkg/lock-frontend /var/lib/apt/lists/lock`, or `pgrep -a 'dnf|yum'`.",
    advice: "Wait for the other run to finish, then try again. Do not delete the lock file.",
    command: Some("cloud-init status --wait"),
    recovered_by: &[recovery::INSTALLED, recovery::UNLOCKED],
    patterns: &[
        Pattern::sure(concat!(
            r"Could not get lock /var/|holding the yum lock|Existing lock /var/run/yum\.pid",
            r"|System management is locked|dpkg.* (is|was) locked by another process"
        ))
        .unless(r"Permission denied|Waiting for cache lock"),
        Pattern::new(
            88,
            concat!(
                r"is another process using it|Unable to lock directory /var/|Failed to lock apt for exclusive",
                r"|Waiting for process with pid \d+ to finish|yum lockfile is held",
                r"|can't create transaction lock.*temporarily|dpkg was interrupted|Waiting for cache lock",
                r"|Failed to obtain the transaction lock"
            ),
        )
        .unless(r"Permission denied"),
        Pattern::new(
            86,
            concat!(
                r"Unable to acquire the dpkg frontend lock|dpkg (frontend|status database) (lock )?is locked",
                r"|Another app is currently holding|Could not get lock \S|rpmdb.* (is locked|Lock table)",
                r"|Failed to acquire (the )?(apt|dpkg|yum|rpm)\b|waiting for (release of )?(apt|dpkg|yum) locks?",
                r"|APT_LOCK_TIMEOUT|Transaction in progress:"
            ),
        )
        .unless(r"Permission denied|are you root|_TIMEOUT="),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = context.host.filter(|host| checks::lacks_kubernetes(context, host) && !context.is_adding())?;
    let lock = host.packages().lock()?;
    let was_refused = context.stage == Stage::Attempted
        && ["Could not get lock", "Waiting for cache lock", "Unable to lock"]
            .iter()
            .any(|words| host.section(Section::BootLog).is_some_and(|log| log.contains(words)));
    let finding = context
        .confirmed(&CAUSE, format!("cannot install packages: {} holds the package lock", lock.program))
        .blocks_if(was_refused);
    let finding =
        finding.with_evidence(&context.name, format!("{} (process {}) holds {}", lock.program, lock.pid, lock.file));
    Some(finding.suggest(
        "here",
        "Wait for that process to finish, and do not delete the lock file. `joinctl add` waits for the lock.",
        context.add_command(),
    ))
}
