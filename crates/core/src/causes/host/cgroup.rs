use joinctl_model::facts::host::Host;
use joinctl_model::formats::version::Version;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery, shared};
use crate::context::{HostContext, Stage, kubelet_settings};

pub static CAUSE: Cause = Cause {
    name: "host.cgroup",
    title: "The cgroup set-up is not usable",
    explanation: "A controller that the kubelet needs is off, as the memory controller is on many ARM boards; or the \
        machine runs cgroup v1, which the kubelet refuses from 1.35; or the software predates cgroup v2.",
    check: "`stat -fc %T /sys/fs/cgroup; cat /sys/fs/cgroup/cgroup.controllers /proc/cmdline`",
    advice: "Boot with cgroup v2 and the missing controller, for example `systemd.unified_cgroup_hierarchy=1 \
        cgroup_enable=memory`.",
    explained_by: &["host.container-restricted"],
    recovered_by: &[recovery::REGISTERED, recovery::KUBELET_HEALTHY],
    patterns: &[
        Pattern::new(
            96,
            concat!(
                r"missing required cgroups|missing cgroups: |failed to find \w+ cgroup",
                r"|not run on a host using cgroup v1",
                r"|cgroups? v1 support is (deprecated|unsupported).*FailCgroupV1",
                r"|Following Cgroup subsystem not mounted|CGROUPS_(MEMORY|CPU|CPUSET|PIDS|DEVICES)\S*: missing",
                r"|cgroup mountpoint does not exist|mountpoint for \w+ not found|cgroup v1 is not supported",
                r"|cgroups?( v2)? controller.* (is )?not (available|enabled|delegated)",
                r"|unable to find cgroup mounts|Devices cgroup isn't mounted",
                r"|cgroup \S+ has some missing (paths|controllers)|unhandled cgroup mode"
            ),
        )
        .unless(r"level=warning|Failed to get system container stats"),
        Pattern::new(
            66,
            concat!(
                r"/sys/fs/cgroup/\S+/(cpu\.(max|weight|cfs_\w+)|memory\.(max|swap\.max)",
                r#"|pids\.max)"?: no such file.*unknown|root container \S+ doesn't exist"#
            ),
        ),
        Pattern::new(40, r"cgroups? v1 support is in maintenance mode").warning(),
        Pattern::new(
            45,
            concat!(
                r"failed to find (cpu|cpuset|memory|pids) cgroup|cgroup hierarchy not unified",
                r"|kernel does not support (cgroup|swap memory|memory) limit"
            ),
        )
        .warning(),
        Pattern::new(
            92,
            concat!(
                r"Failed to find subsystem mount|/proc/self/cgroup: no such file",
                r"|failed to get cgroup (mounts?|subsystems).*not (found|mounted)",
                r"|CONFIG_(CGROUP\w*|MEMCG|CPUSETS|CFS_BANDWIDTH): (missing \(fail|not set)",
                r#"|cgroup hierarchy: nonexistent|cgroup controller "\w+": .*rejected"#,
                r"|cgroups? v2.* (is required|not (enabled|supported|mounted))|requires cgroups? v2",
                r"|cannot enter cgroupv2 |Unable to find cgroup",
                r"|unable to apply cgroup configuration.*(read-only|no such file|not supported)",
                r"|memory cgroup is not enabled|cgroup_enable=memory.* to your|Cgroup controller detection is not",
                r"|wrong number of fields \(expected \d+, got \d+\).*(cgroup|mount)"
            ),
        )
        .unless(r"level=warning|Failed to get system container stats"),
        Pattern::new(
            45,
            concat!(
                r"failed to initialize top level QOS containers|error setting cgroup config for",
                r"|Failed to start ContainerManager"
            ),
        )
        .symptom(),
        Pattern::new(
            84,
            concat!(
                r"cpu\.(max|weight|cfs_\w+)\W+ no such file",
                r"|controller \W?(cpu|cpuset|memory|pids|io)\W? is not available",
                r"|cgroups?:? .*(memory|cpuset|pids) (cgroup|controller",
                r"|subsystem) (is )?(not (found|mounted|supported|enabled)|disabled|missing)",
                r"|Failed to mount cgroup2?\b.*(no such|invalid argument)",
                r"|cgroup2? (root|filesystem) .*(is not|not) mounted"
            ),
        )
        .unless(r"level=(info|warning)|Failed to get system container stats"),
        shared::KUBELET_UNHEALTHY.odds(8),
        shared::ABOUT_CGROUPS.odds(12),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = context.host?;
    if host.listener(10250).is_some() {
        return before_upgrade(context, host);
    }
    let missing = host.kernel().missing_cgroup_controllers();
    if !missing.is_empty() {
        let finding = context.confirmed(
            &CAUSE,
            format!("cannot run a kubelet: it lacks the cgroup controller {}", missing.join(" and ")),
        );
        let advice = format!(
            "Add cgroup_enable={} to the kernel command line, then reboot the host.",
            missing.join(" cgroup_enable=")
        );
        return Some(
            finding
                .with_evidence(&context.name, format!("not enabled: {}", missing.join(", ")))
                .advise(&context.name, advice),
        );
    }
    let version = host
        .packages()
        .program_version("kubelet")
        .filter(|_| context.stage != Stage::Fresh)
        .or_else(|| context.cluster?.node_version())?;
    let by_default = version.minor >= 35 && kubelet_settings::gap(context).is_none();
    let refuses =
        kubelet_settings::get(context, "fail-cgroupv1", "failCgroupV1").map_or(by_default, |fails| fails == "true");
    let finding = context
        .confirmed(&CAUSE, format!("uses cgroup v1, which this kubelet ({version}) refuses"))
        .with_evidence(&context.name, "/sys/fs/cgroup is not a cgroup2 file system");
    (refuses && !host.kernel().has_cgroup_v2()).then(|| finding.advise(&context.name, ADVICE))
}

const ADVICE: &str = "Boot the host with systemd.unified_cgroup_hierarchy=1, or set failCgroupV1: false in the \
    cluster's KubeletConfiguration.";

/// kubeadm would refuse only after the drain. It takes the kubelet's config from the cluster, whatever the node has.
fn before_upgrade(context: &HostContext, host: &Host) -> Option<Finding> {
    let cluster = context.cluster.filter(|_| context.request().options.upgrade && !host.kernel().has_cgroup_v2())?;
    let node = context.node?;
    let announced = cluster.kubeadm_config()["kubernetesVersion"].as_str().and_then(Version::find_in);
    let to = announced.filter(|_| node.is_control_plane()).or_else(|| cluster.node_version())?;
    let is_due = Version::find_in(&node.kubelet_version)? < to;
    (is_due && to.minor >= 35 && cluster.kubelet_config()["failCgroupV1"] != false).then(|| {
        context
            .confirmed(&CAUSE, format!("cannot be upgraded: it uses cgroup v1, which Kubernetes {to} refuses"))
            .with_evidence(&context.name, "/sys/fs/cgroup is not a cgroup2 file system")
            .advise(&context.name, ADVICE)
    })
}
