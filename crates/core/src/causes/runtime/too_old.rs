use joinctl_model::formats::version::Version;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, Stage, container_runtime, node_setup};
use crate::steps::packages;

pub static CAUSE: Cause = Cause {
    name: "runtime.too-old",
    title: "The runtime is too old for this kubelet",
    explanation: "From Kubernetes 1.26, the kubelet needs CRI v1, which means containerd 1.6 or later. From 1.38, it \
        needs containerd 2.0. Docker alone has not been enough since 1.24.",
    check: "`containerd --version; crictl version`",
    advice: "Install a runtime version that this Kubernetes release supports.",
    recovered_by: &[recovery::RUNTIME_UP],
    patterns: &[
        Pattern::new(
            88,
            concat!(
                r"(docker|containerd|runtime) (API )?version (is |\S+ is )?(older than|too old|not supported)",
                r"|unsupported docker version|client version [\d.]+ is too (new|old)",
                r"|must update your container runtime|does not support the CRI.*RuntimeConfig",
                r"|Runtime API version .* is not supported|ERROR ContainerRuntimeVersion",
                r"|Using dockershim is deprecated.*removed"
            ),
        ),
        Pattern::new(35, r"unknown method RuntimeConfig").warning(),
        Pattern::new(
            80,
            concat!(
                r"containerd.?version.* (is too low|below the minimum)",
                r"|(docker|containerd|runc|cri-?o).* (is too old|minimum (required|supported) version)",
                r"|Minimum supported API version is|requires (containerd|runc|docker|cri-?o) (version )?(>=|v?\d)",
                r"|(containerd|runc) v?\d\S* or (later|newer|higher) is required|undefined symbol: seccomp_"
            ),
        ),
        Pattern::new(
            45,
            concat!(
                r"OCI runtime create failed: (json: cannot unmarshal|.*(unknown (flag|capability|seccomp)",
                r"|flag provided but not defined))|Unimplemented desc = unknown method"
            ),
        )
        .unless(r"RuntimeConfig"),
        Pattern::new(
            76,
            concat!(
                r"unsupported shim version|(container create failed|crun",
                r"|OCI runtime error): unknown version specified"
            ),
        ),
        shared::CRI_V1_MISSING.odds(45),
        shared::CRI_ALPHA_MISSING.odds(30),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = context.host.filter(|_| {
        !matches!(context.stage, Stage::Joined | Stage::Enrolling) || container_runtime::is_containerd(context)
    })?;
    let installed = host.packages().program_version("containerd")?;
    let kubelet = host
        .packages()
        .program_version("kubelet")
        .filter(|_| context.stage == Stage::Joined)
        .or_else(|| context.cluster?.node_version())?;
    // The kubelet speaks only CRI v1 from 1.26, and containerd has that from 1.6.
    let lacks_cri = kubelet.minor >= 26 && installed < Version::new(1, 6, 0);
    // The end of containerd 1 has been put off twice, so a kubelet that runs on it outranks the date.
    let is_unsupported = packages::oldest_containerd(kubelet).major > installed.major && host.listener(10250).is_none();
    if !lacks_cri && !is_unsupported {
        return None;
    }
    let is_replaced = node_setup::package_needs(context)
        .is_some_and(|needs| needs.containerd != packages::ContainerdSource::Installed);
    let finding = context
        .confirmed(&CAUSE, format!("has containerd {installed}, too old for Kubernetes {kubelet}"))
        .with_evidence(&context.name, format!("containerd --version reports {installed}"));
    let finding = finding
        .advise(&context.name, format!("Upgrade containerd to {} or later.", packages::oldest_containerd(kubelet)));
    (!is_replaced || context.stage != Stage::Fresh).then(|| finding.fixed_by_add(is_replaced))
}
