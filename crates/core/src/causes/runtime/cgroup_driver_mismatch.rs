use joinctl_model::formats::containerd;
use joinctl_model::report::{Finding, Grade};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, container_runtime, kubelet_settings};
use crate::steps::runtime;

pub static CAUSE: Cause = Cause {
    name: "runtime.cgroup-driver-mismatch",
    title: "The kubelet and the runtime use different cgroup drivers",
    explanation: "One uses systemd and the other cgroupfs. With Docker the kubelet refuses to start; with \
        containerd, pods start and are killed again every minute or so.",
    check: "Compare `cgroupDriver` in /var/lib/kubelet/config.yaml with `containerd config dump | grep \
        SystemdCgroup` or `docker info`.",
    advice: "Use systemd for both: `SystemdCgroup = true` for containerd's runc, or `native.cgroupdriver=systemd` \
        for Docker. Restart both.",
    recovered_by: &[recovery::REGISTERED, recovery::KUBELET_HEALTHY],
    patterns: &[
        Pattern::sure(r"is different from docker cgroup driver|kubelet cgroup driver: \S+ is different from"),
        Pattern::new(
            94,
            concat!(
                r"expected cgroupsPath to be of format",
                r"|cgroup-parent for systemd cgroup should be a valid slice|did not receive slice as parent",
                r"|systemd slice .*cgroupfs manager|cgroupfs manager conmon received systemd slice",
                r"|invalid slice name: /?kubepods|cgroup driver.* (mismatch|does not match|doesn't match)"
            ),
        ),
        Pattern::new(60, r#"detected "cgroupfs" as the Docker cgroup driver"#).warning(),
        Pattern::new(45, r"(etcd|kube-apiserver|kube-scheduler|kube-proxy)-\S+ +[01]/1 +CrashLoopBackOff"),
        Pattern::new(
            92,
            concat!(
                r"configured with systemd cgroup manager, but|cgroup driver:? \S+ is different",
                r"|systemd cgroup flag passed, but|Unit name \S+ is not valid|expected cgroupsPath"
            ),
        ),
        Pattern::new(95, r"conmon cgroup should be"),
        shared::SANDBOX_RESTARTS.odds(40),
        shared::KUBELET_UNHEALTHY.odds(38),
        shared::KUBELET_START_TIMEOUT.odds(24),
        shared::KUBELET_EXITS.odds(14),
        shared::ABOUT_CGROUP_DRIVER.odds(16),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = container_runtime::containerd_host(context)?;
    let runtime_uses_systemd = container_runtime::containerd_settings(context)?
        .as_ref()
        .ok()
        .filter(|settings| !settings.cri_disabled)?
        .systemd_cgroup?;
    let driver = kubelet_settings::get(context, "cgroup-driver", "cgroupDriver")?;
    // From containerd 2 and Kubernetes 1.31, the kubelet asks the runtime and follows it.
    let follows = host.packages().program_version("containerd")?.major >= 2
        && host.packages().program_version("kubelet")?.minor >= 31;
    if follows || runtime_uses_systemd == (driver == "systemd") {
        return None;
    }
    // Under cgroup v1, a systemd kubelet and a cgroupfs runtime get along until the machine is short of memory.
    let blocks = runtime_uses_systemd || host.kernel().has_cgroup_v2();
    let finding = context
        .confirmed(&CAUSE, "has a cgroup driver mismatch: the kubelet and containerd use different drivers")
        .blocks_if(blocks);
    let finding = finding.with_evidence(
        &context.name,
        format!("the kubelet has cgroupDriver: {driver}, and containerd has SystemdCgroup = {runtime_uses_systemd}"),
    );
    let wanted = containerd::DesiredSettings { systemd_cgroup: Some(!runtime_uses_systemd), ..Default::default() };

    Some(finding.fixed_by_add(blocks || !context.is_member()).fix_with(
        &context.name,
        Grade::Consent,
        runtime::reconfigure(host, &wanted).ok().flatten(),
        None,
    ))
}
