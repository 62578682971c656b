use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight};

pub static CAUSE: Cause = Cause {
    name: "installer.version-unsupported",
    title: "The installer does not support this version",
    explanation: "Each release of Kubespray, kubeadm, RKE, Talos or another installer supports a range of versions \
        of Kubernetes, etcd, the network plugin and Ansible. One of the versions that it was given or found is \
        outside that range.",
    check: "Compare the version in the error with the supported versions in the release notes of the installer.",
    advice: "Choose a version that this release of the installer supports, or use the release that supports the \
        version. Upgrade one minor version at a time.",
    patterns: &[
        Pattern::new(
            96,
            concat!(
                r"only supports external etcd version|Kubespray only supports? newer version",
                r"|Ansible must be (between )?v?\d|ansible_version\.\w+ (is |\| ?)version",
                r"|kube_version is version\(kube_version_min_required|You need to upgrade etcd to \S+ or later",
                r"|Calico version not supported|version of calico is not fresh enough",
                r"|version of Kubernetes \S+ is too (new|old) to be used with"
            ),
        ),
        Pattern::new(
            88,
            concat!(
                r"(dict object|type 'dict')'? has no attribute \W{1,3}v?\d+\.\d+|_version in \w+_checksums",
                r"|calico_min_version_required",
                r"|(unsupported|invalid|unknown) (kubernetes|k8s|rke2?|k3s|k0s|etcd) version",
                r"|is an unsupported Kubernetes version",
                r"|(kubernetes|k8s) version \S+ is (not supported|unsupported|no longer supported)",
                r"|does not support (kubernetes|k8s) (version|v?\d)|AgentPoolK8sVersionNotSupported",
                r"|K8sVersionNotSupported|Requested (Nodegroup )?(Kubernetes|release) version \S+ is (invalid",
                r"|not)|Specified version to upgrade to \S+ is (too high|higher than|at least one minor)",
                r"|requires? (ansible|ansible-core)( version)? ?(>=|v?\d)",
                r"|No matching distribution found for ansible",
                r"|version of (kops|kubeone|kubekey|eksctl|rke|k0sctl) .*(not supported|does not support|too old)"
            ),
        )
        .unless(r"\[WARNING|^W\d{4}"),
        Pattern::new(
            54,
            concat!(
                r"couldn't resolve module/action|does not support Ansible version",
                r#"|ansible\.builtin\.include has been removed|No (filter|test) named '|Could not load "\w+": '\w+'"#
            ),
        ),
    ],
    details: &[
        Detail::new(
            r"external etcd version >= (?<least>\d[\w.-]*\d)\. Current version: (?<found>\d[\w.-]*\w)",
            "kubeadm needs etcd {least} or later, and the cluster has {found}",
        )
        .check("`etcdctl endpoint status --cluster -w table` shows the version of each member.")
        .advice("Upgrade the external etcd to {least} or later, or use an older kubeadm."),
        Detail::new(
            concat!(
                r"Ansible must be between (?<least>[\d.]+) and (?<limit>[\d.]+) exclusive - you have",
                r" (?<found>[\d.]*\d)"
            ),
            "it needs Ansible from {least} to below {limit}, and found {found}",
        )
        .check("`ansible --version`")
        .advice("Install the Ansible that this release lists, in a virtual environment.")
        .command("pip install -r requirements.txt"),
        Detail::new(
            r"Kubernetes than v?(?<least>[\d.]+) - You are trying to apply v?(?<found>[\d.]*\d)",
            "it needs Kubernetes {least} or later, and was given {found}",
        ),
        Detail::new(r"has no attribute '(?<found>v?\d+\.[\d.]+)'", "it has no checksum for version {found}"),
    ],
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};
