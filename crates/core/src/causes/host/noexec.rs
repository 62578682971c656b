use joinctl_model::formats::containerd;
use joinctl_model::report::{Finding, Grade};
use joinctl_model::shell;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight, Rule, shared};
use crate::context::{HostContext, Stage, container_runtime};

pub static CAUSE: Cause = Cause {
    name: "host.noexec",
    title: "Programs cannot run from that folder",
    explanation: "The file system that holds a script or binary is mounted `noexec`, as hardened images do with /tmp \
        and /var. A missing execute bit gives the same error.",
    check: "`findmnt -T PATH -o TARGET,OPTIONS` and `ls -l PATH`",
    advice: "Run from a file system that allows programs, or remount that one with `exec`.",
    explained_by: &["host.security-denied"],
    patterns: &[
        Pattern::new(
            90,
            concat!(
                r"mounted (with |as )?(the )?.?noexec|noexec (mount|flag|option)",
                r"|failed to map segment from shared object"
            ),
        ),
        Pattern::new(
            66,
            concat!(
                r"(sh|sudo|env): (line \d+: |\d+: |unable to execute )?\.?/(tmp|var|opt|home|run|usr/local",
                r"|dev/shm)/\S+ Permission denied|fork/exec /\S+ permission denied",
                r"|bad interpreter: Permission denied",
                r"|Failed (at step EXEC spawning|to execute|to locate executable) .*Permission denied",
                r#"|exec(ve)?:? "?/\S+ permission denied|\.sh: Permission denied"#,
                r"|exec \S+ failed: permission denied"
            ),
        ),
        Pattern::new(30, r"exit (status|code):? 126\b|exited with status:? 126\b").symptom(),
        Pattern::new(30, r#"level=fatal msg="permission denied""#),
        Pattern::new(
            60,
            concat!(
                r"sh: (line \d+: |\d+: )?\.{1,2}/\S+ Permission denied|FATA ?\[\d+\] permission denied",
                r"|unable to execute \S+ Permission denied",
                r"|Errno 13\] Permission denied: b?'/(tmp|var/tmp|var/lib/cloud|opt|usr/local/bin)/",
                r#"|Can't exec "/\S+ Permission denied|(cannot|could not|failed to|unable to) (execute|exec"#,
                r"|run) .*/(tmp|var|opt)/\S+ permission denied|env: \S+ Permission denied"
            ),
        ),
        shared::ABOUT_NOEXEC.odds(15),
    ],
    details: &[Detail::new(r#"(?<program>/[\w./+-]+)"?: Permission denied"#, "{program} may not run")
        .check("`findmnt -T {program}` shows noexec. If it does not, see `ls -lZ {program}`.")],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowInspection,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let mount = context.host.filter(|_| context.stage != Stage::Enrolling)?.basic("noexec_cni")?;
    let in_use = container_runtime::containerd_settings(context)
        .and_then(|settings| settings.as_ref().ok())
        .filter(|_| context.is_member());
    if in_use.is_some_and(|settings| !settings.cni_folders.iter().any(|folder| folder == containerd::CNI_FOLDER)) {
        return None;
    }
    let finding = context.confirmed(
        &CAUSE,
        format!("cannot run the pod network's plugins: {} is mounted noexec", containerd::CNI_FOLDER),
    );
    let command = format!("mount -o remount,bind,exec {}", shell::quote(mount));
    let finding = finding.with_evidence(&context.name, format!("{mount} has the option noexec")).fix_with_command(
        &context.name,
        Grade::Consent,
        "Remount the file system with exec",
        command,
    );
    Some(finding.advise(&context.name, "Also remove noexec from /etc/fstab, or the option returns at the next boot."))
}
