use joinctl_model::formats::version::Version;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight, Rule, recovery};
use crate::context::HostContext;

pub static CAUSE: Cause = Cause {
    name: "kubelet.version-skew",
    title: "The version skew between the node and the cluster is not supported",
    explanation: "The kubelet may not be newer than the API server, nor more than three minor versions older, and \
        kubeadm must match the cluster's minor version.",
    check: "Compare `kubelet --version` and `kubeadm version` on the node with `kubectl version`.",
    advice: "Install the cluster's version of kubeadm and the kubelet.",
    recovered_by: &[recovery::REGISTERED],
    patterns: &[
        Pattern::new(
            96,
            concat!(
                r"kubelet version is higher than the control plane|not a supported version skew",
                r"|only supports deploying clusters with the control plane version",
                r"|Kubelet version \S+ is lower than kubeadm can support",
                r"|uses (an old|a deprecated) API spec.*(use kubeadm|migrate)",
                r"|kubelet version.* (too old|newer than|too new)"
            ),
        )
        .unless(r"^W\d{4}|\] your configuration file uses a deprecated"),
        Pattern::new(
            82,
            concat!(
                r#""kubelet-config-1\.\d+" (is forbidden|not found)"#,
                r#"|no kind "(Cluster|Init|Join|Master|Node)Configuration" is registered for version"#,
                r#"|configmaps "kubelet-config" (is forbidden|not found)"#
            ),
        ),
        Pattern::new(
            55,
            concat!(
                r"(Failed to (list|watch) \*v1\w*\.(CSIDriver|CSINode|RuntimeClass)|CSINode",
                r"|ensure (node )?lease).*the server could not find the requested resource",
                r#"|no kind "\w+" is registered for version"#
            ),
        ),
        Pattern::new(
            45,
            r"Kubernetes version is greater than kubeadm version|exceeds the supported minor version skew",
        )
        .warning(),
        Pattern::new(
            80,
            concat!(
                r"version skew.*(kubelet|kubeadm|node)",
                r"|(kubelet|node|worker) version.* (higher|greater|newer) than|can't perform a downgrade",
                r"|installed Kubernetes version .* does not match|this version of kubeadm only supports",
                r#"|incompatible (kubelet|kubernetes) version|unknown API groupVersion "kubeadm"#
            ),
        )
        .unless(r"^W\d{4}|external etcd"),
        Pattern::new(
            40,
            concat!(
                r"failed to decode cluster configuration data|could not parse \S+ as version",
                r"|failed to get component configs|unknown (conversion|field) .*kubeadm"
            ),
        ),
        Pattern::new(28, r#"is forbidden: User "system:bootstrap:"#),
        Pattern::new(
            80,
            r"joining node has (a )?different version|(node|nodes) must (run|have) the same (minor )?version",
        ),
    ],
    details: &[
        Detail::new(
            r#"Kubelet version: "?v?(?<kubelet>[\d.]*\d)\S* Control plane version: "?v?(?<cluster>[\d.]*\d)"#,
            "the kubelet is {kubelet}, and the control plane is {cluster}",
        )
        .advice("Install the kubelet and kubeadm of version {cluster} on the node."),
        Detail::new(
            r"control plane version >= v?(?<least>[\d.]*\d)\. Current version: v?(?<cluster>[\d.]*\d)",
            "this kubeadm needs a control plane of {least} or later, and the cluster has {cluster}",
        )
        .advice("Install the kubelet and kubeadm of version {cluster} on the node."),
        Detail::new(
            r#""kubelet-config-(?<minor>1\.\d+)""#,
            "the node asks for the settings of version {minor}, which the cluster does not offer",
        ),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let server = Version::find_in(&context.cluster?.version)?;
    let on_host = context.set_up_host().and_then(|host| host.packages().program_version("kubelet"));
    let kubelet = on_host.or_else(|| Version::find_in(&context.live_node()?.kubelet_version))?;
    let how = match i64::from(kubelet.minor) - i64::from(server.minor) {
        1.. => "newer than the API server",
        ..-3 => "more than three minor versions behind the API server",
        _ => return None,
    };
    let finding = context
        .confirmed(&CAUSE, format!("has a kubelet that is {how}"))
        .with_evidence(&context.name, format!("the kubelet is {kubelet}"));
    let is_working = context.live_node().is_some_and(|node| node.is_ready() && !context.lease_is_stale(node));
    let finding = finding
        .with_evidence("cluster", format!("the API server is {server}"))
        .blocks_if(!is_working)
        .fixed_by_add(!context.is_member());
    Some(finding.advise(&context.name, format!("Install kubelet and kubeadm {server}.")))
}
