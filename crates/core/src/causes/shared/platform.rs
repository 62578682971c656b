//! Wordings of installers and platforms that hide the error, which several causes share.

use joinctl_model::link::Link;

use crate::causes::pattern::Pattern;

/// A platform made a machine, and timed out waiting for its Node.
pub const JOIN_TIMED_OUT: Pattern = Pattern::shared(concat!(
    r"failed to join the cluster in \d|has not (yet )?joined (the )?cluster|machine has no node ref",
    r"|IgnitionNotReached|ReachedIgnitionEndpoint\b.{0,12}False|VMExtensionProvisioningTimeout",
    r"|waiting for (the )?node to (join|become ready).*(deadline|timed out)"
))
.symptom();

/// kubeadm gave up on cluster-info, and the reason is cut off or hidden.
pub const DISCOVERY_STALLS: Pattern = Pattern::shared(concat!(
    r"Failed to request cluster.info|couldn't validate the identity of the API Server",
    r"|abort connecting to API servers after"
))
.unless(r"x509|JWS|refused|no route|unreachable|Forbidden|lookup |pinned|handshake|Unauthorized")
.symptom()
.on(Link::Api);

/// The machine's own API server or balancer is not up, which follows from whatever stopped it.
pub const LOCAL_API_REFUSED: Pattern =
    Pattern::shared(r"(127\.0\.0\.1|localhost|\[::1\]):644[34]\b.*(connection refused|was refused)")
        .symptom()
        .on(Link::Api);

/// A control plane waits for its etcd.
pub const API_WITHOUT_STORE: Pattern = Pattern::shared(concat!(
    r"the server is currently unable to handle the request",
    r"|Waiting for etcd server to become available|runtime core not ready",
    r"|retrying of unary invoker failed.*DeadlineExceeded|Failed to check local etcd status",
    r"|(Wait for|Check if) etcd.* \(\d+ retries left"
))
.unless(r"metrics\.k8s\.io")
.symptom();

/// An etcd member is gone, or cut off.
pub const PEER_DIAL_FAILS: Pattern =
    Pattern::shared(r":2380: (connect: (no route to host|connection refused)|i/o timeout)");

/// Calico's probe fails, for a reason that only its log has.
pub const CALICO_NOT_READY: Pattern =
    Pattern::shared(r"calico/node is not ready|felix is not (ready|live)|unable to connect to BIRDv4 socket")
        .symptom()
        .on(Link::Overlay);

/// The server that gives a new machine its Ignition config has none to give.
pub const CONFIG_SERVER_FAILS: Pattern =
    Pattern::shared(r"GET result: (Internal Server Error|Service Unavailable|Bad Gateway)");
