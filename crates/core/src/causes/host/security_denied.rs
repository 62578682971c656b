use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight, recovery, shared};

pub static CAUSE: Cause = Cause {
    name: "host.security-denied",
    title: "SELinux, AppArmor or fapolicyd denies an operation",
    explanation: "A security module refuses something that the kubelet, the runtime or a plugin has to do. The file's \
        permissions look right, and the denial is in the audit log.",
    check: "`ausearch -m avc,fanotify -ts recent`, or `journalctl -k -g denied`.",
    advice: "Restore the file's label, or change the policy or profile so that it allows this one operation.",
    recovered_by: &[recovery::NODE_READY],
    patterns: &[
        // Healthy hosts log denials of other programs, so only those about containers count.
        Pattern::new(
            90,
            concat!(
                r"avc: +denied .*(container_|svirt_|spc_t|kube|runc|crun|crio|containerd|conmon|k3s|rke2|etcd",
                r"|calico|cilium|flannel|iptables_t)",
                r#"|apparmor="DENIED".*(containerd|docker-default|runc|crun|crio|kube|k3s|rke2|microk8s|calico"#,
                r"|cilium)|SELinux is preventing \S*(kube|runc|crun|crio|containerd|k3s|rke2|etcd)",
                r"|dec=deny\w* perm=\w+ .*(kube|runc|containerd|rancher|/cni/)"
            ),
        )
        .unless(r#"permissive=1|operation="ptrace"|profile="(lxc|lxd|incus)-"#),
        Pattern::new(
            86,
            concat!(
                r"/proc/(self|thread-self)/attr/[\w/]+: (permission denied|invalid argument",
                r"|operation not permitted|no such file)|apparmor failed to apply profile",
                r"|(failed|unable) to (load|apply|generate) (the )?(default )?apparmor (profile|spec)",
                r"|apparmor profile (not found|\S+ (is )?not (found|loaded))|Cannot enforce AppArmor",
                r"|AppArmor enabled on system but the \S+ profile could not be loaded",
                r"|process is not running in context '?container_runtime_t",
                r"|(failed to|error) (set(ting)? (the )?(selinux|file|process|mount) label|relabel)",
                r"|relabel failed|SELinux relabeling of \S+ is not allowed",
                r"|Failed to apply container_runtime_exec_t",
                r"|cannot (apply additional memory protection|restore segment prot) after reloc",
                r"|(blocked|denied|prevented) by (SELinux|AppArmor|fapolicyd)",
                r"|unable to signal init: permission denied|SELinux.*(must|should) be (disabled|permissive)"
            ),
        )
        .unless(r"executable file not found"),
        // fapolicyd gives this error. A mount with noexec, or a missing mode bit, gives "permission denied".
        Pattern::new(
            73,
            concat!(
                r"(fork/exec|execve?|spawning|Failed to execute) /(usr|var|opt|run",
                r"|bin)\S+ operation not permitted|sh: (line \d+: )?/\S+ Operation not permitted",
                r"|error while loading shared libraries: .*(Operation not permitted|Permission denied)",
                r"|Failed to find the (k3s|rke2)-selinux policy"
            ),
        ),
        Pattern::new(
            48,
            concat!(
                r"Failed (at step EXEC spawning|to execute|to locate executable) .*Permission denied",
                r"|(open|mkdir|stat|create( regular file)?) \W?/(host|etc/kubernetes",
                r"|var/lib/(etcd|kubelet|rancher|calico)|etc/cni|opt/cni|run/flannel)\S* permission denied",
                r"|exec (user process caused|/\S+)\W+(permission denied|operation not permitted)"
            ),
        ),
        Pattern::new(
            40,
            concat!(
                r#"avc: +denied |apparmor="DENIED"|SELinux is preventing |dec=deny\w* perm="#,
                r"|type=FANOTIFY .*resp=(2|deny)"
            ),
        )
        .unless(r"permissive=1")
        .warning(),
        shared::ABOUT_SECURITY_MODULES.odds(14),
    ],
    details: &[
        Detail::new(
            r#"avc: +denied +\{ (?<action>\w+).* comm="?(?<program>[\w.:-]+).* tcontext=\w+:\w+:(?<label>\w+)"#,
            "SELinux does not let {program} {action} an object with the label {label}",
        )
        .check("`ausearch -m avc -c {program} | audit2why`"),
        Detail::new(
            r#"apparmor="DENIED".* operation="(?<action>\w+)".* profile="(?<profile>[\w./-]+)""#,
            "the AppArmor profile {profile} denies the operation {action}",
        )
        .check("`aa-status`, and `journalctl -k -g {profile}`."),
        Detail::new(r"(fork/exec|spawning) (?<program>/[\w./-]+): operation not permitted", "{program} may not run")
            .check("`systemctl is-active fapolicyd`, and `ausearch -m fanotify -f {program}`."),
    ],
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};
