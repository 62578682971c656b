use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight, recovery, shared};

pub static CAUSE: Cause = Cause {
    name: "host.container-restricted",
    title: "The node is a container that lacks a privilege",
    explanation: "The machine is itself an LXC, Docker or OpenVZ container. It shares its host's kernel, and may not \
        open a device, mount a file system or change a kernel setting that the kubelet or the runtime needs.",
    check: "`systemd-detect-virt --container` names the kind of container. `cat /proc/self/uid_map` shows whether it \
        is unprivileged.",
    advice: "On the container's host, allow nesting, pass in /dev/kmsg, load the kernel modules and set the sysctls. \
        In an unprivileged container, turn on the kubelet's KubeletInUserNamespace feature gate. A virtual machine \
        needs none of this.",
    recovered_by: &[recovery::NODE_READY],
    patterns: &[
        Pattern::new(
            93,
            concat!(
                r"/dev/kmsg'?: (no such file|operation not permitted|permission denied)",
                r"|enable KubeletInUserNamespace feature",
                r#"|apparmor="DENIED".* operation="(mount|pivotroot)".* profile="(lxc|lxd|incus)-"#,
                r"|OpenVZ.* (is not supported|unsupported)"
            ),
        )
        .unless(r"running in UserNS, ignoring|Could not configure a source for OOM"),
        Pattern::new(
            86,
            concat!(
                r"(open|write) /proc/sys/(kernel|vm|net/netfilter)/\S+ (read-only file system|permission denied",
                r"|operation not permitted)",
                r"|nf_conntrack/parameters/hashsize: (permission denied|operation not (permitted|supported)",
                r"|read-only)|sysctl: (permission denied on|setting) key \S+ ?(read-only file system",
                r"|permission denied|$)|open sysctl \S+ file: reopen fd \d+: permission denied",
                r"|snapshotter cannot be enabled.*(operation not permitted|permission denied)",
                r"|mounting \W*(proc|sysfs|cgroup2?|devpts|mqueue)\W* to rootfs.*(permission denied",
                r"|operation not permitted)|(mkdir|mount|open) /sys/fs/cgroup\S* read-only file system",
                r"|cannot create directory \W*/sys/fs/cgroup.*read-only",
                r"|(unshare|setns|pivot_root|setrlimit|setgroups",
                r"|sethostname)\b[^:]{0,30}: operation not permitted",
                r"|error setting rlimits?\b.*operation not permitted",
                r"|bpf_prog_query\(BPF_CGROUP_DEVICE\) failed: operation not permitted",
                r"|failed to (set|remove|increase) (the )?(memlock|RLIMIT_MEMLOCK).*not permitted",
                r"|unable to apply caps: operation not permitted",
                r"|You need policy admin privileges to manage profiles|attempted to load a profile while confined",
                r"|(container|docker) must be (run|ran|started) with .{0,12}--privileged",
                r"|is not running in privileged mode",
                r"|Failed to mount (cgroup2?|tmpfs|proc|sysfs) (\(type \w+\) )?(at",
                r"|on) /\S+.*Operation not permitted"
            ),
        )
        .unless(r"ignoring"),
        Pattern::new(
            66,
            concat!(
                r"/proc/\S*oom_score_adj\W* permission denied",
                r"|failed to (apply|set|write|adjust) oom.?score.*(denied|not permitted)",
                r"|/proc/self/exe: operation not permitted",
                r"|failed to (mount|remount) \S+.*: operation not permitted|mknod\b.*operation not permitted",
                r"|failed to (create|convert) whiteout.*not permitted|Permission denied \(you must be root\)",
                r"|mount: /\S+ permission denied|/dev/(net/tun|fuse): (no such file|operation not permitted)",
                r"|Failed to mount API filesystems|RTNETLINK answers: Operation not permitted"
            ),
        )
        .unless(r"^W\d{4}|Failed to ensure process in container"),
        // These kernels belong to the container's host, so the container has no modules for them.
        Pattern::new(
            94,
            concat!(
                r"(Module \S+ not found in directory",
                r"|could not open (moddep|builtin) file) \W*/lib/modules/\S*(-pve|stab\d|\.vz\d)",
                r"|unsupported kernel release: \S*stab\d"
            ),
        )
        .unless(r"Module (aufs|zfs|btrfs)\b"),
        Pattern::new(
            42,
            concat!(
                r"session key(ring)?: (disk quota exceeded|operation not permitted|function not implemented)",
                r"|in cached partitions map|is not a shared (or slave )?mount",
                r"|failed to (create|add) veth.*not (supported|permitted)",
                r"|ExecStartPre=\S*modprobe (overlay|br_netfilter) \(code=exited, status=1"
            ),
        ),
        Pattern::new(56, r#"unable to load kernel module: "configs""#),
        shared::ABOUT_NESTING.odds(15),
    ],
    details: &[
        Detail::new(r"/dev/kmsg", "the kubelet cannot open /dev/kmsg")
            .advice("Pass the host's /dev/kmsg into the container as a character device, then restart the container."),
        Detail::new(r"(open|write) (?<path>/proc/sys/[\w./-]+):", "it may not write {path}")
            .check("`systemd-detect-virt --container`, and compare `cat {path}` with the value in the error."),
    ],
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};
