//! Wordings of a node that does not come up, which several causes share.

use joinctl_model::link::Link;

use crate::causes::pattern::Pattern;

/// kubeadm says this whatever stopped the kubelet.
pub const KUBELET_UNHEALTHY: Pattern = Pattern::shared(concat!(
    r"kubelet isn't running or healthy|The kubelet is not healthy after",
    r"|:(10248|10255)/healthz.*(refused|deadline)",
    r"|The kubelet is unhealthy due to a misconfiguration"
))
.symptom();

/// kubeadm timed out waiting for the kubelet's credentials or its Node.
pub const KUBELET_START_TIMEOUT: Pattern = Pattern::shared(concat!(
    r"error execution phase (kubelet-start|kubelet-wait-bootstrap|wait-control-plane).*(timed out",
    r"|deadline|couldn't initialize)|Initial timeout of \d+s passed|error uploading crisocket"
))
.symptom();

/// systemd saw the kubelet fail. It also does so every 10 s until the join.
pub const KUBELET_EXITS: Pattern =
    Pattern::shared(r"kubelet\.service: (Main process exited|Failed with result)").warning();

/// Normal until the join. After it, the join stopped half way or the client certificate lapsed.
pub const NOT_JOINED_YET: Pattern = Pattern::shared(r"bootstrap-kubelet\.conf: no such file").on(Link::Api).warning();

/// The socket answers without CRI v1: the plugin is off, or the runtime predates it.
pub const CRI_V1_MISSING: Pattern = Pattern::shared(concat!(
    r"unknown service runtime\.v1\.(Runtime|Image)Service",
    r"|CRI v1 (runtime|image) API is not implemented"
));

/// systemd removes the cgroups of sandboxes that it does not own, among other things.
pub const SANDBOX_RESTARTS: Pattern =
    Pattern::shared(r"Pod sandbox changed, it will be killed and re-created").symptom();

/// cluster-info is not signed for the token.
pub const NO_SIGNATURE: Pattern = Pattern::shared(concat!(
    r"could not find a JWS signature|no JWS signed token|does not yet contain a JWS signature",
    r"|token id \S+ is invalid for this cluster"
));

/// The API server does not accept the kubelet's credentials.
pub const UNAUTHORIZED: Pattern = Pattern::shared(concat!(
    r"(register node|Failed to (list|watch|get|update|contact)|ensure (node )?lease",
    r"|updating node status|getting node|getting the kubeadm|config map).*\bUnauthorized\b",
    r"|the server has asked for the client to provide credentials",
    r"|You must be logged in to the server|error uploading crisocket: Unauthorized"
))
.unless(r"failed to (pull|resolve|authorize)|/cacerts");

/// The kubelet has no client certificate yet, or has lost it.
pub const ANONYMOUS: Pattern = Pattern::shared(concat!(
    r#"User "system:anonymous" cannot \w+ (resource )?"?(nodes|services|pods|csi|leases|events"#,
    r"|runtimeclasses)"
))
.on(Link::Api)
.symptom();

/// The kubelet has no Node. Every kubelet says so for a moment before it registers.
pub const NODE_NOT_FOUND: Pattern =
    Pattern::shared(r#"nodes? "[^" ]+" not found|Error getting node\b.*not found"#).symptom();

/// The control plane no longer receives a node's heartbeat.
pub const HEARTBEAT_LOST: Pattern = Pattern::shared(concat!(
    r"Kubelet stopped posting node status|NodeStatusUnknown",
    r"|Taints: +node\.kubernetes\.io/unreachable|node\.kubernetes\.io/unreachable:NoSchedule *$",
    r"|Kubelet never posted node status"
))
.symptom();

/// The runtime answers the kubelet too slowly.
pub const PLEG_STALLS: Pattern = Pattern::shared(r"PLEG is not healthy: pleg was last seen active").unless(r"2562047h");

/// etcd misses its deadlines.
pub const SLOW_DISK_OR_CPU: Pattern =
    Pattern::shared(r"etcdserver: request timed out|etcdserver: leader changed").symptom();

/// A member that etcd still lists does not answer.
pub const ETCD_CHECK_FAILS: Pattern = Pattern::shared(concat!(
    r"etcd cluster is not healthy|error execution phase check-etcd",
    r"|failed to dial endpoint \S+ with maintenance client|error syncing endpoints with etc"
));

/// An etcd member cannot reach another.
pub const PEER_UNREACHABLE: Pattern = Pattern::shared(concat!(
    r"health check for peer \w+ could not connect|prober detected unhealthy status",
    r"|failed to reach the peer ?URL"
))
.on(Link::EtcdPeer)
.symptom();

/// A cloud controller did not find the Node's machine.
pub const CLOUD_DELETES_NODE: Pattern = Pattern::shared(concat!(
    r"because it does not exist in the cloud provider|no longer present in (the )?cloud provider",
    r"|not present according to cloud provider"
));

/// A cloud controller looked for the Node's machine by name or ID.
pub const CLOUD_LACKS_NODE: Pattern = Pattern::shared(concat!(
    r"(cloud ?provider|instance metadata|provider ?ID|checking if node",
    r"|node addresses).*instance not found|failed to get instance metadata for node",
    r"|failed to (set node provider id|get provider ID for node)"
));

/// Cluster API has a running machine and no Node with its provider ID.
pub const NO_NODE_FOR_MACHINE: Pattern = Pattern::shared(concat!(
    r"Waiting for a node with matching ProviderID|Cannot assign NodeRef|no matching Node\b",
    r"|WaitingForNodeRef|NodeStartupTimeout|Waiting for a Node with spec\.providerID",
    r"|cannot find node with matching ProviderID|Node failed to report startup",
    r"|Unable to find a matching node|waiting for Kubernetes node on workload cluster to report"
))
.unless(r#"nodeStartupTimeout"?: +"?\d"#)
.symptom();

/// inotify's limit on instances is reported with the error for file handles.
pub const OPEN_FILES: Pattern = Pattern::shared(r"too many open files");

/// The socket answers without the old CRI: the plugin is off, or the client is older than the runtime.
pub const CRI_ALPHA_MISSING: Pattern = Pattern::shared(r"unknown service runtime\.v1alpha2\.(Runtime|Image)Service");

/// etcd changes no membership while a member is unreachable.
pub const ETCD_REFUSES_CHANGE: Pattern = Pattern::shared(r"etcdserver: unhealthy cluster");

/// A row of `kubectl get nodes`.
pub const LISTED_NOT_READY: Pattern = Pattern::shared(r"\S +NotReady(,SchedulingDisabled)? +\S+ +\d+[smhdy]").symptom();

/// A container has no NVML: the toolkit did not put it there, or the host has no driver.
pub const NVML_MISSING: Pattern = Pattern::shared(concat!(
    r"could not load NVML library|libnvidia-ml\.so\S* cannot open shared object",
    r"|ERROR_LIBRARY_NOT_FOUND|couldn't find libnvidia-ml"
));

/// The part of `NO_NODE_FOR_MACHINE` that names the provider ID.
pub const NO_NODE_WITH_ID: Pattern = Pattern::shared(concat!(
    r"(Waiting for a|cannot find) node with (matching |spec\.)ProviderID|Cannot assign NodeRef",
    r"|no matching Node\b"
))
.symptom();
