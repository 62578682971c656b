//! Errors that name a subject in words that no cause knows. Each gives a `possible` warning, and so only a place to
//! start looking.

use crate::causes::pattern::Pattern;

macro_rules! failure {
    () => {
        r"\b(error|fail(ed|ure)?|fatal|unable|cannot|could not|invalid)\b"
    };
}

/// The prefilter looks for the subject, since the words for a failure are on too many lines.
macro_rules! about {
    ($subject:literal) => {
        Pattern::shared(concat!(failure!(), ".*(", $subject, ")|(", $subject, ").*", failure!()))
            .unless(ROUTINE)
            .warning()
    };
}

/// Command lines, and complaints that healthy machines repeat.
const ROUTINE: &str = concat!(
    r" --\S+ .*--\S+ .*--\S|sudo: unable to resolve",
    "|Failed to get system container stats|Failed to process watch event"
);

pub const ABOUT_CGROUP_DRIVER: Pattern = about!(r"cgroup.?driver|SystemdCgroup|cgroup manager");
pub const ABOUT_CGROUPS: Pattern = about!(r"cgroup");
pub const ABOUT_INOTIFY: Pattern = about!(r"inotify|fsnotify");
pub const ABOUT_SWAP: Pattern = about!(r"swapoff|swap is|swap on|swap memory|disable swap");
pub const ABOUT_MODULES: Pattern = about!(r"modprobe|kernel module|br_netfilter|ip_vs|nf_tables");
pub const ABOUT_FORWARDING: Pattern = about!(r"ip_forward|ip forwarding");
pub const ABOUT_SYSCTLS: Pattern = about!(r"sysctl|/proc/sys/");
pub const ABOUT_NOEXEC: Pattern = about!(r"noexec");
pub const ABOUT_CLOCKS: Pattern = about!(r"clock skew|clock drift|system clock|system time|time sync|ntp server");
pub const ABOUT_DISKS: Pattern = about!(r"disk space|free space|disk usage|disk pressure|out of space");
pub const ABOUT_KERNELS: Pattern = about!(r"kernel version|operating system|os-release|os version|distribution\b");
pub const ABOUT_USER_DATA: Pattern = about!(r"user-data|user data|user_data|userdata|cloud-config|ignition config");
pub const ABOUT_RESOLV_CONF: Pattern = about!(r"resolv\.conf");
pub const ABOUT_SUDO: Pattern = about!(r"sudoers|\bsudo: |privilege escalation|become password");
pub const ABOUT_HOST_KEYS: Pattern = about!(r"known_hosts|knownhosts|host key");
pub const ABOUT_PRIVATE_KEYS: Pattern =
    about!(r"ssh key|ssh-agent|ssh agent|passphrase|identity file|private key|id_rsa|id_ed25519");
pub const ABOUT_PROXIES: Pattern = about!(r"http_proxy|https_proxy|http proxy|no_proxy|proxy server|squid");
pub const ABOUT_MTU: Pattern = about!(r"\bmtu size|path mtu|mtu value|interface mtu|jumbo");
pub const ABOUT_NODE_IP: Pattern = about!(r"node-ip|advertise.address|autodetect");
pub const ABOUT_POD_CIDR: Pattern = about!(r"podcidr|pod cidr");
pub const ABOUT_CNI_BINARIES: Pattern = about!(r"/cni/bin|cni binar");
pub const ABOUT_CNI_CONFIG: Pattern = about!(r"/cni/net\.d|cni config");
pub const ABOUT_RUNTIME_CONFIG: Pattern = about!(r"config\.toml|daemon\.json|crio\.conf");
pub const ABOUT_KUBELET_CONFIG: Pattern = about!(r"KubeletConfiguration|kubelet flag|kubelet-arg|kubelet_extra_args");
pub const ABOUT_TOKENS: Pattern = about!(r"bootstrap token|join token|node-token|cluster token");
pub const ABOUT_CSRS: Pattern = about!(r"certificate signing request|certificatesigningrequest");
pub const ABOUT_MACHINE_IDS: Pattern = about!(r"machine-id|machineid|product_uuid|systemuuid");
pub const ABOUT_PROVIDER_IDS: Pattern = about!(r"providerid|provider id");
pub const ABOUT_QUOTAS: Pattern = about!(r"\bquota\b");
pub const ABOUT_QUORUM: Pattern = about!(r"quorum");
pub const ABOUT_LEARNERS: Pattern = about!(r"learner\b");
pub const ABOUT_KONNECTIVITY: Pattern = about!(r"konnectivity");
pub const ABOUT_SIGNING_KEYS: Pattern = about!(r"gpg key|gpgkey|apt-key|/keyrings/|Release\.key");
pub const ABOUT_SECURITY_MODULES: Pattern = about!(r"selinux|apparmor|fapolicyd");
pub const ABOUT_NESTING: Pattern = about!(r"unprivileged container|user namespace|lxc container|lxd container|openvz");
pub const ABOUT_GPUS: Pattern = about!(r"nvidia");
