//! Lines that show earlier errors to be over.

use joinctl_model::link::Link;

/// Ends every earlier fault.
pub const JOINED: &str = concat!(
    "This node has joined the cluster|Node join complete",
    "|Your Kubernetes (control-plane|master) has initialized successfully",
    "|Finished building Kubernetes cluster successfully",
);

pub const NODE_READY: &str = concat!(
    r#"event="NodeReady"|Recording NodeReady|status is now: NodeReady|Node became ready|node.* just became ready"#,
    "|kubelet is posting ready status",
);

/// The kubelet runs, and the API server accepts it.
pub const REGISTERED: &str = concat!(
    "Successfully registered node|Node .*was previously registered",
    r#"|event="NodeReady"|Recording NodeReady|status is now: NodeReady|node.* just became ready"#,
);

pub const KUBELET_HEALTHY: &str = "The kubelet is healthy after";
pub const RUNTIME_UP: &str = "Container runtime initialized";
pub const DISCOVERED: &str = "Cluster info signature and contents are valid";
pub const PULLED: &str = "Successfully pulled image|PullImage .* returns image reference";
pub const INSTALLED: &str = r"Setting up (kube|containerd|cri-o|docker)|^Complete!$";
pub const UNLOCKED: &str = r"Preparing to unpack |Running transaction";
pub const LOGGED_IN: &str = r"Authenticated to \S+|Authentication succeeded|Detecting the provisioner|SSH is available";
pub const ETCD_SERVING: &str = "ready to serve client requests|elected leader|etcd data store connection OK";
pub const SANDBOX_RUNS: &str = "RunPodSandbox .* returns sandbox id|Started container ";

/// Ends any fault on that link.
pub const BY_LINK: [(Link, &str); 8] = [
    (Link::Ssh, LOGGED_IN),
    (Link::Api, REGISTERED),
    (Link::Api, DISCOVERED),
    (Link::Service, "Datastore connection verified"),
    (Link::Packages, INSTALLED),
    (Link::Registry, PULLED),
    (Link::EtcdClient, ETCD_SERVING),
    (Link::Agent, "Remotedialer connected to proxy|GET result: OK"),
];
