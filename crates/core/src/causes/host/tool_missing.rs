use joinctl_model::formats::os::Family;
use joinctl_model::report::{Finding, Grade};
use joinctl_model::shell::call;
use joinctl_model::step::{Step, StepKind};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight, Rule, recovery};
use crate::context::{HostContext, Stage, container_runtime, workload};

pub static CAUSE: Cause = Cause {
    name: "host.tool-missing",
    title: "A program is not installed",
    explanation: "A command that the join or the kubelet runs is not on the PATH of the user or service that runs \
        it.",
    check: "`command -v NAME`, as root and under sudo.",
    advice: "Install the package that provides it, or add its folder to the PATH.",
    recovered_by: &[recovery::NODE_READY],
    patterns: &[
        Pattern::sure(r"\[ERROR FileExisting-"),
        Pattern::new(
            84,
            concat!(
                r"not found in system path|executable file not found in .?PATH|command not found",
                r"|/python[\d.]*: (not found|No such file)|sh: (line )?\d+: [\w./-]+: not found",
                r"|env: \S+: No such file|is required but (is )?not installed",
                r"|(socat|conntrack|ipset|ebtables|ethtool|iptables|nfs-common|apparmor_parser) is required",
                r"|Failed to find (the )?(iptables|apparmor_parser)|socat not found",
                r"|Failed to find required executable|Can not find curl or wget",
                r"|module interpreter \S+ was not found",
                r"|do not seem to be installed, but one of them is required|No python interpreters found"
            ),
        )
        .unless(concat!(
            r"starting container process|unable to start container process|OCI runtime exec|skipping",
            r#"|"(zfs|fuse-overlayfs|xfs_\w+|mkfs\.erofs|unpigz|igzip)""#
        )),
        Pattern::new(
            82,
            concat!(
                r"Errno::ENOENT: No such file or directory - [\w.-]+$",
                r#"|No such file or directory: b?'[\w.-]+'("|$| )|\b(conntrack|socat|ipset|ipvsadm|ebtables"#,
                r"|ethtool|iptables|crictl|curl|tar|unzip|openssl|runc)\b (binary |command )?(is ",
                r"|was )?(not (found|installed|available)|missing|required)\b",
                r"|(unable|failed) to (find|locate) (the )?(\S+ )?(binary|executable|command)",
                r"|(required|missing) (command|binary|executable|tool)s?:? |Missing (required )?dependenc",
                r"|Failed to import the required Python library|python-?apt must be installed",
                r"|bindings \(libselinux-python\) aren't installed|No iptables binary"
            ),
        )
        .unless(r"skipping|\.(ya?ml|json|conf|cfg|txt|pem)'|OCI runtime exec|container process|\bcni\b|credential"),
        Pattern::new(35, r#"exit (status|code):? 127\b|exited with status:? 127\b|"rc": 127\b"#).symptom(),
        Pattern::new(55, r"which: no \S+ in \(").unless(r"^\W*(\+|warn)"),
        Pattern::new(
            84,
            concat!(
                r"invalid (conmon|pinns) path|(conmon|pinns|crun|runc)\W? (binary |executable )?not found in",
                r"|invalid runtime_path for runtime|mount\.(nfs4?|cifs|ceph) helper program",
                r"|bad option; for several filesystems"
            ),
        ),
        Pattern::new(
            86,
            concat!(
                r"netaddr is not present|requires python\W?s? ?-?(netaddr|jmespath)",
                r"|You need to install \W?(netaddr|jmespath)|Requires: container-selinux",
                r"|nothing provides (container-selinux|socat|conntrack)"
            ),
        ),
    ],
    details: &[Detail::new(
        r#"(?<program>[\w.+-]+)"?:? (executable file not found|command not found|not found in system path)"#,
        "the program is {program}",
    )
    .check("`command -v {program}`, as root.")
    .advice("Install the package that provides {program}, or add its folder to the service's PATH.")],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowInspection,
    ..Cause::BLANK
};

/// What kubeadm's preflight looks for, and the package that has it on Debian and on Enterprise Linux.
const TOOLS: [(&str, &str, &str); 4] = [
    ("losetup", "mount", "util-linux"),
    ("mount", "mount", "util-linux"),
    ("cp", "coreutils", "coreutils"),
    ("conntrack", "conntrack", "conntrack-tools"),
];

fn rule(context: &HostContext) -> Option<Finding> {
    let host = context.host.filter(|host| host.has_tool("kubeadm"))?;
    let wants_conntrack = host.packages().program_version("kubelet").is_some_and(|version| version.minor < 32)
        && context.stage == Stage::Attempted;
    let is_needed = |tool: &str| {
        if context.stage == Stage::Joined { tool == "mount" } else { tool != "conntrack" || wants_conntrack }
    };
    let runc = ("runc", "runc", "containerd.io");
    let lacks_runc = container_runtime::containerd_host(context).is_some()
        && !host.has_tool("runc")
        && workload::sandbox_failures(context).iter().any(|(_, event)| event.message.contains("runc"));
    let (tool, deb, rpm) =
        TOOLS.into_iter().find(|(tool, ..)| is_needed(tool) && !host.has_tool(tool)).or(lacks_runc.then_some(runc))?;
    let command = host.os().family().map(|family| match family {
        Family::Apt => "apt_update\n".to_owned() + &call("apt_install --reinstall", [deb]),
        Family::Dnf => call("dnf_reinstall", [rpm]),
    });
    let finding = context
        .confirmed(&CAUSE, format!("lacks {tool}, which a node needs"))
        .with_evidence(&context.name, format!("{tool} is not on the PATH"));
    Some(finding.fix_with(
        &context.name,
        Grade::Safe,
        command.map(|command| Step::script(StepKind::Install, format!("Install {tool}"), command)),
        None,
    ))
}
