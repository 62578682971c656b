use crate::causes::Cause;

pub static CAUSE: Cause = Cause {
    name: "host.security-denied",
    title: "SELinux, AppArmor or fapolicyd denies an operation",
    explanation: "A security module refuses something that the kubelet, the runtime or a plugin has to do. The file's \
        permissions look right, and the denial is in the audit log.",
    check: "`ausearch -m avc,fanotify -ts recent`, or `journalctl -k -g denied`.",
    advice: "Restore the file's label, or change the policy or profile so that it allows this one operation.",
    ..Cause::BLANK
};
