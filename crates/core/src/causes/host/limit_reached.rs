use crate::causes::Cause;

pub static CAUSE: Cause = Cause {
    name: "host.limit-reached",
    title: "A limit on tasks, memory, files or connections is used up",
    explanation: "The kubelet, the runtime, the pods' control group or the kernel has reached a limit, such as \
        `TasksMax`, `MemoryMax`, `LimitNOFILE`, `kernel.pid_max` or `nf_conntrack_max`. The finding gives the use, the \
        limit and the file that sets it.",
    check: "`systemctl status UNIT` shows the use and the limits, and `systemctl cat UNIT` the files that set them.",
    advice: "Raise or remove the limit, or stop what uses it up.",
    ..Cause::BLANK
};
