use joinctl_model::facts::host::Host;
use joinctl_model::formats::os::Os;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, shared};
use crate::context::{HostContext, Stage, gaps};
use crate::steps::support;

pub static CAUSE: Cause = Cause {
    name: "host.unsupported-os",
    title: "The operating system is not supported",
    explanation: "The distribution, kernel, C library or processor is one that this Kubernetes version or its \
        installer does not run on.",
    check: "`cat /etc/os-release; uname -rm`",
    advice: "Use a supported release and architecture, or binaries built for this one.",
    patterns: &[
        Pattern::new(
            88,
            concat!(
                r"unsupported kernel release|kernel release \S+ is unsupported",
                r"|unsupported (operating system|OS\b|linux distr|distribution|architecture)",
                r"|(operating system|distribution|\bOS)\b.{0,40} is not supported|exec format error",
                r"|GLIBC_[\d.]+' not found|CPU does not support x86-64|OS type not recognized",
                r"|os support module not found|Can not find systemd or openrc|not been booted with systemd",
                r"|no supported init system detected|is not a known OS|can only be run on AMD64 processors",
                r"|kernel (version )?(is )?too old|minimal supported kernel version",
                r"|does not support (this |the )?(OS|operating system|distribution)|unsupported host\b",
                r"|OS release not supported|ansible_distribution in supported_os",
                r"|Unable to detect (the )?(OS|operating system)|unknown (operating system|distribution)"
            ),
        )
        .unless(r"modprobe|insmod"),
        Pattern::new(
            55,
            concat!(
                r"Illegal instruction|failed to parse kernel config",
                r"|requires (a )?(linux )?kernel (version )?\d|Requires: (libc\.so|systemd)",
                r"|container-selinux >= "
            ),
        ),
        Pattern::new(
            84,
            concat!(
                r"is not recognized or supported|(host )?OS not recognized|unrecognized architecture",
                r"|system architecture \S+ is not supported",
                r"|kernel version \S+ (is too old|is (lower|less) than|is not supported)",
                r"|needs kernel \d\S* or newer|minimum (required|supported) kernel|in supported_os_distributions",
                r"|service_mgr\W* == \W*systemd|kernel\W*\.split\(.*is version|Linux kernel release: .*rejected",
                r"|(unsupported|not supported|unknown) (platform|OS family|distro|ubuntu|debian|centos|rhel)\b",
                r"|OS \S+ is not supported|(doesn't|does not|don't) support (this )?(distro|platform|arch)",
                r"|cannot execute binary file|Error detecting OS|rpmlib\(PayloadIsZstd\)",
                r"|uses unknown compression for member"
            ),
        ),
        Pattern::new(
            76,
            concat!(
                r"kernel version: NOT OK|(BPF|eBPF)\b.*(requires|needs) (a |Linux )?kernel",
                r"|Require support for .*\(Linux [\d.]+ or newer\)|requirements failed.*(bpf|kernel)",
                r"|Fatal glibc error: CPU does not support|x86-64-v[234]\b.*(required|not supported)",
                r"|v[234] microarchitecture support"
            ),
        ),
        shared::ABOUT_KERNELS.odds(12),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    // A kubelet that is already installed works on this OS. Only `add` needs to support the OS.
    let is_set_up = |host: &&Host| {
        context.is_member()
            || context.stage == Stage::Enrolling
            || context.capi_machine().is_some()
            || (host.has_tool("kubelet") || context.stage == Stage::Joined)
                && context.stage != Stage::Fresh
                && !context.is_adding()
    };
    let host = context.host.or_else(|| gaps::partly_read_host(context)).filter(|host| !is_set_up(host))?;
    let reason = support::unsupported(host)?;
    let finding = context
        .confirmed(&CAUSE, "runs an operating system that joinctl cannot set up")
        .with_evidence(&context.name, reason);
    Some(finding.advise(&context.name, format!("Install one of these, on amd64 or arm64: {}.", Os::SUPPORTED)))
}
