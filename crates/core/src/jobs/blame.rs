//! Whose fault it is that a pod does not start: its own, or its node's.

use joinctl_model::facts::cluster::{Event, Pod};

use crate::context::test_pod::is_test_pod;
use crate::error_text::{Errno, ErrorText};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Blame {
    Pod,
    Node,
    /// The state of the node, or other pods that fail alike, have to decide.
    Unclear,
}

/// What a pod's spec can ask of its sandbox, and be refused.
const OWN_SANDBOX: &[&str] = &[
    "RuntimeClass",
    "sysctl",
    "/proc/sys/",
    "network-attachment-definition",
    "NetworkAttachmentDefinition",
    "seccomp profile",
    "memory limit too low",
    "FQDN",
    "hostport",
    "user namespace",
    "hostUsers",
    "requested IP address",
];
/// The same, of its containers.
const OWN_CONTAINER: &[&str] = &[
    "unable to start container process: exec",
    "during container init: exec",
    "starting container process caused",
    "error mounting",
    "to rootfs at",
    "subPath",
    "subpath",
    "chdir to cwd",
    "no command specified",
    "unable to find user",
    "unable to find group",
    "no users found",
    "unable to setup user",
    "runAsNonRoot",
    "non-root policy",
    "secret \"",
    "configmap \"",
    "couldn't find key",
    "seccomp profile",
    "apparmor profile not found",
    "memory limit too low",
    "argument list too long",
    "invalid environment variable",
    "nul byte",
    "cpu.cfs_quota_us",
    "cpu.max",
    "PostStartHook",
];
/// Where only the node writes.
const NODE_FOLDERS: &[&str] = &["/containerd", "/containers/storage", "/var/log/pods", "/sys/fs/cgroup", "/etc/"];
/// These repeat an earlier failure, or stop nothing.
const ECHOES: &[&str] = &["Error: ErrImagePull", "Error: ImagePullBackOff"];
const REASONS: &[&str] = &[
    "FailedCreatePodSandBox",
    "FailedCreatePodContainer",
    "FailedPodSandBoxStatus",
    "FailedMount",
    "FailedSync",
    "Failed",
    "InspectFailed",
    "ErrImageNeverPull",
    "FailedAttachVolume",
    "FailedMapVolume",
    "FailedPostStartHook",
    "FailedPrepareDynamicResources",
];

/// Whether it reports why a pod does not start.
pub fn is_start_failure(event: &Event) -> bool {
    REASONS.contains(&event.reason.as_str()) && !ECHOES.contains(&event.message.as_str())
}

/// A new pod's first mount often fails this way, and the next one works.
pub(super) fn awaits_cache(event: &Event) -> bool {
    event.reason == "FailedMount"
        && ["failed to sync", "not registered"].iter().any(|words| event.message.contains(words))
}

/// For when the pod itself is not known.
pub fn may_be_nodes_fault(event: &Event) -> bool {
    is_start_failure(event) && of(&Pod::default(), event) != Blame::Pod
}

pub fn of(pod: &Pod, event: &Event) -> Blame {
    let message = event.message.as_str();
    let mentions = |words: &[&str]| words.iter().any(|word| message.contains(word));
    let error = || ErrorText::read(message);
    let lacks_resource = || error().errno.is_some_and(Errno::is_resource_failure);
    match event.reason.as_str() {
        _ if is_test_pod(pod) => Blame::Node,
        "FailedCreatePodSandBox" if pod.has_runtime_class => Blame::Pod,
        "FailedCreatePodSandBox" if mentions(OWN_SANDBOX) && !lacks_resource() => Blame::Pod,
        "FailedCreatePodSandBox" | "FailedCreatePodContainer" => Blame::Node,
        "FailedMount" if pod.has_remote_volume || message.contains("hostPath") => Blame::Pod,
        "FailedMount" if lacks_resource() || message.contains("mount failed: ") => Blame::Node,
        "FailedMount" if mentions(&["not found", "non-existent", "forbidden"]) && error().errno.is_none() => Blame::Pod,
        "FailedMount" | "FailedSync" | "FailedPodSandBoxStatus" => Blame::Unclear,
        "Failed" if message.contains("pod data directories") => Blame::Node,
        "Failed" if message.starts_with("Failed to pull image") => of_pull(&error()),
        // Only the node's config can add an OCI hook. NVIDIA's also refuses an image that needs a newer driver.
        "Failed" if message.contains(" hook #") && !pod.has_runtime_class && !mentions(&["unsatisfied condition"]) => {
            Blame::Node
        }
        "Failed" if pod.has_runtime_class || mentions(OWN_CONTAINER) => Blame::Pod,
        "Failed" if lacks_resource() && names_node_folder(&error()) => Blame::Node,
        "Failed" => Blame::Unclear,
        _ => Blame::Pod,
    }
}

/// The registry link judges the network. An image may also be too large for any node.
fn of_pull(error: &ErrorText) -> Blame {
    if error.errno.is_some() && names_node_folder(error) { Blame::Unclear } else { Blame::Pod }
}

fn names_node_folder(error: &ErrorText) -> bool {
    error.paths().any(|path| NODE_FOLDERS.iter().any(|folder| path.contains(folder)))
}

#[cfg(test)]
mod tests {
    use super::Blame::{Node, Pod as Own, Unclear};
    use super::*;

    #[test]
    fn a_pods_own_fault_is_not_the_nodes() {
        let cases = [
            ("FailedMount", r#"MountVolume.SetUp failed for volume "v" : secret "db" not found"#, Own),
            (
                "FailedMount",
                r#"MountVolume.SetUp failed for volume "v" : mkdir /k/pods/1: read-only file system"#,
                Node,
            ),
            ("FailedMount", r#"SetUp failed for volume "v" : mount failed: exec: "mount": not found in $PATH"#, Node),
            ("Failed", r#"Failed to pull image "a/b:1": failed to resolve reference "a/b:1": not found"#, Own),
            ("Failed", r#"Failed to pull image "a/b:1": mkdir /var/lib/containerd/t: read-only file system"#, Unclear),
            ("Failed", r#"Error: unable to start container process: exec: "/app": permission denied"#, Own),
            ("Failed", "Error: container has runAsNonRoot and image will run as root", Own),
            ("Failed", "Error: open /var/log/pods/a_b_1/c/0.log: no space left on device", Node),
            ("Failed", "Error: failed to create containerd task: error running hook #0: exit status 1", Node),
            ("Failed", "Error: error running hook #0: requirement error: unsatisfied condition: cuda>=12.4", Unclear),
            ("FailedCreatePodSandBox", r#"Failed to create pod sandbox: RuntimeClass "x" not found"#, Own),
            ("FailedCreatePodSandBox", "open /proc/sys/net/ipv4/tcp_mem: no such file or directory", Own),
            ("FailedCreatePodSandBox", "a failure that nobody has seen before", Node),
        ];
        for (reason, message, blame) in cases {
            let event = Event { reason: reason.into(), message: message.into(), ..Event::default() };
            assert_eq!(of(&Pod::default(), &event), blame, "{message}");
        }
    }
}
