use joinctl_model::facts::cni;
use joinctl_model::report::{Finding, Grade};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, Rule, recovery, shared};
use crate::context::HostContext;
use crate::steps::kernel;

pub static CAUSE: Cause = Cause {
    name: "host.module-missing",
    title: "A kernel module is missing",
    explanation: "A module that the runtime, kube-proxy or the CNI needs is not loaded, or not installed for the \
        running kernel: br_netfilter, overlay, vxlan, nf_conntrack or an iptables extension.",
    check: "`modprobe -n -v MODULE`, and `ls /lib/modules/$(uname -r)`.",
    advice: "Load the module and list it in /etc/modules-load.d. If it is absent, install the extra modules for the \
        running kernel, or reboot into the installed one.",
    explained_by: &["host.container-restricted", "gpu.driver-mismatch"],
    recovered_by: &[recovery::NODE_READY],
    patterns: &[
        Pattern::new(
            93,
            concat!(
                r"bridge-nf-call-ip6?tables'?:? (does not exist|no such file)|Failed to check br_netfilter",
                r"|FATAL: Module \S+ not found|modprobe: ERROR: could not insert",
                r"|can't initialize ip6?tables table|do you need to insmod|missing kernel module\?",
                r"|'overlay' not found as a supported filesystem|required kernel modules are not loaded",
                r"|CONFIG_\w+: missing \(fail\)|unexpected kernel config: CONFIG",
                r"|Couldn't load (match|target) .(comment|conntrack|mark|multiport|statistic|addrtype",
                r"|MASQUERADE|REJECT)|Failed to initialize nft: Protocol not supported",
                r"|nf_conntrack_max: no such file"
            ),
        )
        .unless(r"Module (aufs|configs|nf_conntrack_ipv4|zfs|btrfs)\b|CONFIG_(CGROUP|MEMCG|CPUSETS|CFS_)"),
        Pattern::new(
            66,
            concat!(
                r"(flannel exited|vxlan|wireguard|failed to (create|add) (link|interface|device)",
                r"|Error registering network|failed to register flannel network).*: operation not supported",
                r"|Unknown device type|overlayfs.*(no such device|cannot be enabled)",
                r"|Kernel error received: (set type not supported|Invalid argument)"
            ),
        ),
        Pattern::new(
            50,
            concat!(
                r"Failed to load kernel module|Module (configs|nf_conntrack_ipv4) not found",
                r"|Failed to find module '|Running modprobe \S+ .*failed"
            ),
        )
        .warning(),
        Pattern::new(
            88,
            concat!(
                r"Couldn't find (match|target) .\w+'",
                r"|(CHAIN_ADD|TABLE_ADD|RULE_APPEND|RULE_INSERT) failed \((No such file|Operation not supported)",
                r"|Extension \w+ (revision \d+ )?(is )?not supported",
                r"|Could not fetch rule set generation id: Invalid|Table does not exist \(",
                r"|/proc/sys/net/bridge\S*:? (No such file|does not exist)",
                r"|cannot stat /proc/sys/net/(bridge|netfilter)|unknown filesystem type .overlay|(br_netfilter",
                r#"|ip_tables|nf_conntrack|ip_vs|vxlan|overlay)"? (kernel )?module (is )?(not (loaded|found"#,
                r"|available)|missing)|can't use the IPVS proxier|IPVS (proxier )?(is )?not supported",
                r"|kernel does not support (overlay|vxlan|ipset|wireguard)|Cannot open session to kernel"
            ),
        ),
        Pattern::new(
            45,
            concat!(
                r"iptables: No chain/target/match by that name",
                r"|failed to (create|add) veth.*not supported",
                r"|(netlink|xfrm|rule|route|qdisc|ipset).*: protocol not supported",
                r"|RTNETLINK answers: (Operation )?not supported|could not open moddep file"
            ),
        )
        .unless(r"Running modprobe|KUBE-(PROXY|KUBELET)-CANARY|-[LSCXD] "),
        Pattern::new(46, r"missing br.netfilter module|Hint: \S+ (kernel )?module|is the \S+ module loaded"),
        Pattern::new(90, r"(No match for argument|Unable to find a match): kernel-modules"),
        Pattern::new(26, r"subnet\.env: no such file"),
        Pattern::new(
            70,
            concat!(
                r"(fatal|Error while creating daemon|Unable to (initialize|create|set ?up)",
                r"|failed to (start|initialize|create)).*\bprotocol not supported|could not load module \w+",
                r"|iptables modules could not be initialized|CONFIG_\w+ kernel parameter is required",
                r"|ipset v[\d.]+: Kernel (error|and userspace incompatible)",
                r"|(tunl0|ipip|geneve|cilium_\w+).*(operation not supported|no such device)",
                r"|nft: Protocol not supported|Could not process rule: (No such file|Operation not supported)",
                r#"|command terminated with exit status=(49)\b|"ExitCode": ?"(49)""#
            ),
        )
        .unless(r"address family|level=info|\(delete\)"),
        Pattern::new(
            86,
            concat!(
                r"Couldn't load (match|target) .(socket|set|recent|physdev|rpfilter|bpf|TPROXY|CT|NOTRACK|DNAT",
                r"|SNAT|REDIRECT)'"
            ),
        ),
        // kubeadm reads the kernel's config from this module when /boot has none.
        Pattern::new(58, r#"unable to load kernel module: "configs""#),
        shared::CALICO_NOT_READY.odds(17),
        shared::ABOUT_MODULES.odds(13),
    ],
    details: &[Detail::new(
        r"(FATAL: Module|could not load module|could not insert) '?(?<module>[\w-]+)",
        "the module is {module}",
    )
    .check("`modprobe -v {module}`")
    .advice(
        "Install the package that has {module} for the running kernel, such as linux-modules-extra or \
                kernel-modules-extra, then load it.",
    )
    .command("modprobe {module}")],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    outdated_kernel(context).or_else(|| bridge_unfiltered(context))
}

/// Enterprise Linux's repositories keep the kernels of the current point release alone.
fn outdated_kernel(context: &HostContext) -> Option<Finding> {
    let output = context.facts.intent.failed_step.as_deref()?;
    let line = output.lines().find(|line| line.contains("No match for argument: kernel-modules-extra-"))?;
    let finding =
        context.confirmed(&CAUSE, "lacks a kernel module: no repository has the modules for the running kernel");
    Some(finding.with_evidence(&context.name, line).suggest(
        &context.name,
        "Install the current kernel with its extra modules, reboot, and run the same command again.",
        "dnf install kernel kernel-modules-extra && dnf upgrade 'kernel*'",
    ))
}

fn bridge_unfiltered(context: &HostContext) -> Option<Finding> {
    let host =
        context.joined_host().filter(|host| cni::uses_bridge(host) && !host.kernel().module_works("br_netfilter"))?;
    let finding = context
        .likely(&CAUSE, "lacks br_netfilter: pods on its bridge cannot use Services whose endpoints are on this node");
    let step = kernel::load_modules(Some(host), host.os().family(), &["br_netfilter"]);
    Some(finding.with_evidence(&context.name, "/proc/sys/net/bridge does not exist").fixed_by_add(true).fix_with(
        &context.name,
        Grade::Safe,
        Some(step),
        Some("modprobe br_netfilter".into()),
    ))
}
