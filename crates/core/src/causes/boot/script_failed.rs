use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, recovery};

pub static CAUSE: Cause = Cause {
    name: "boot.script-failed",
    title: "A first-boot script or VM extension failed",
    explanation: "The machine accepted its user data, but a script that should prepare it or join it ended with an \
        error, so the rest never ran. Examples are cloud-init's runcmd, nodeadm or bootstrap.sh on EKS, the custom \
        script extension on AKS, and a unit from Ignition.",
    check: "Read the lines before the failure in /var/log/cloud-init-output.log, in `journalctl -u nodeadm-config -u \
        nodeadm-run` on EKS, or in /var/log/azure/cluster-provision.log on AKS.",
    advice: "Fix the command that failed in the template or the user data, then replace the machine. A first-boot \
        script does not run again by itself.",
    recovered_by: &[recovery::REGISTERED],
    patterns: &[
        Pattern::new(
            88,
            concat!(
                r"bootstrap\.sh has been removed from|/etc/eks/bootstrap\.sh: (No such file|not found)",
                r"|(Name|Apiserver endpoint|Certificate authority|CIDR) is missing in cluster configuration"
            ),
        ),
        Pattern::new(
            68,
            concat!(
                r"/var/lib/cloud/instances?/\S*(scripts|boothooks)/\S+: (line )?\d+: ",
                r"|Exited with error on line \d+",
                r"|(bootstrap|user-?data|provision|cse_\w+)\.sh: line \d+: \S+ (unbound variable|bad substitution",
                r"|No such file)|\bno config in chain|Boothooks script \S+ execution error"
            ),
        )
        .unless(r"Syntax error|unexpected EOF|warning:"),
        // These say only that the script failed. An error from inside the script says more.
        Pattern::new(
            55,
            concat!(
                r"Failed to run module scripts.(user|per.\w+|vendor)|Failed running /var/lib/cloud/",
                r"|Running module scripts.user .*failed|Runparts: \d+ failures",
                r"|Failed to start .*(nodeadm|cloud-final|Execute cloud user/final|Cloud-init: Final)",
                r"|(nodeadm-\w+|cloud-final|kubeadm|[\w-]+-firstboot",
                r"|google-startup-scripts)\.service: (Failed with|Main process exited)",
                r"|fatal\s+\S*main\.go:\d+\s+Command failed|VMExtensionProvisioningError|VMExtensionError",
                r"|VMExtensionHandlerNonTransientError|reported a failure when processing extension",
                r"|Enable failed: failed to execute command|CSE (has )?failed",
                r#"|startup-script\S* (exit status [1-9]|failed with error)|Script "startup-script" failed"#,
                r"|\bBootstrapFailed\b|cloud-init (status: error|exited with|failed)",
                r"|failed to (run|exec) (cloud.?config|bootstrap)",
                r"|bootstrap-success\.complete.*(no such file|not found|timed out)"
            ),
        )
        .symptom(),
        Pattern::new(45, r"command terminated with exit status=[1-9]|failed (run of )?stage (init|modules)"),
        Pattern::new(52, r"nodeadm/main\.go:\d+\W+(msg\W+)?Command failed").symptom(),
    ],
    details: &[
        Detail::new(r"(?<script>/[\w./-]+): (line )?(?<line>\d+):", "{script} stops at line {line}")
            .check("`sed -n {line}p {script}` shows the command."),
        Detail::new(r"terminated with exit status=(?<status>\d+)", "the extension's script ended with status {status}")
            .check(
                "On AKS, `grep -h '^ERR_.*={status} ' /opt/azure/containers/*.sh` names the step, and \
                /var/log/azure/cluster-provision.log has its output.",
            ),
        Detail::new(r"Failed running (?<script>/[\w./-]+) \[(?<status>\d+)\]", "{script} ended with status {status}"),
    ],
    ..Cause::BLANK
};
