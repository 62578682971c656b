//! Wordings of a failed connection, which several causes share.

use joinctl_model::link::Link;

use crate::causes::Detail;
use crate::causes::pattern::Pattern;

/// The address that a Go program could not reach.
pub const DIALLED: Detail =
    Detail::new(r"dial tcp \[?(?<host>[\w.:-]+?)\]?:(?<port>\d+): ", "the connection to {host}, port {port}, fails");

/// Nothing listens, or a firewall rejects with a reset.
pub const REFUSED: Pattern = Pattern::shared(concat!(
    r"connection refused|ECONNREFUSED|actively refused|connection to the server \S+ was refused",
    r"|NoValidConnectionsError|Unable to connect to port \d+ on"
))
.unless(concat!(
    r"dial unix|\.sock\b|probe failed|prober\.go|:(10248|10255|10251|10252|9099)\b|read udp",
    r"|(\.\d+|\]):53\b|(localhost|127\.0\.0\.1|\[::1\]):(8080|644[34])\b"
));

/// A connection to a listener times out.
pub const UNANSWERED: Pattern = Pattern::shared(concat!(
    r"dial tcp.* i/o timeout|connection timed out|operation timed out|connect: timed out|ETIMEDOUT",
    r"|Timed out connecting|Timeout was reached|urlopen error timed out|ConnectTimeout(Error|[:(])",
    r"|connect timeout|canceled while waiting for connection",
    r"|Failed to connect to \S+ port \d+.*(timed out|timeout)|dial tcp \S+ connect: timeout",
    r"|did not properly respond after a period"
))
.unless(concat!(
    r"lookup \S+( on \S+)?: |probe failed|prober\.go|no servers could be reached|banner exchange",
    r"|dial unix|sshd\[|\b(start|stop|reload)(-pre|-post)? operation timed out"
));

/// A connection to the Internet times out.
pub const UNANSWERED_ABROAD: Pattern = Pattern::shared(concat!(
    r"(gcr\.io|k8s\.io|docker\.(io|com)|quay\.io|pkg\.dev|google\.com|github\.com",
    r"|ubuntu\.com).*(i/o timeout|timed out|Client\.Timeout)"
))
.unless(r#"lookup \S+( on \S+)?: |/apis/|k8s\.io/(client-go|kubernetes|apimachinery)|\.k8s\.io ""#);

/// A pod gets no answer from the `kubernetes` Service.
pub const SERVICE_UNANSWERED: Pattern = Pattern::shared(concat!(
    r"(\b(10\.\d+|172\.\d+|192\.168)\.0\.1|kubernetes\.default[.\w]*):443\b.*i/o timeout",
    r"|Hit error connecting to datastore.*(timeout|deadline)"
))
.on(Link::Service);

/// The API server gets no answer from a kubelet.
pub const KUBELET_UNANSWERED: Pattern =
    Pattern::shared(r":10250\b.*(i/o timeout|timed out|deadline exceeded)").on(Link::Kubelet);

/// Nothing listens on the kubelet's port.
pub const KUBELET_REFUSED: Pattern = Pattern::shared(r":10250: \w+: connection refused").on(Link::Kubelet);

/// firewalld's reject rule gives the same error as a missing neighbour.
pub const NO_ROUTE_TO_HOST: Pattern =
    Pattern::shared(r"no route to host|EHOSTUNREACH|host is unreachable|Destination Host Unreachable")
        .unless(r"probe failed|prober\.go");

/// A request ran out of time, and the text does not say at which stage.
pub const DEADLINE: Pattern = Pattern::shared(concat!(
    r#"(Get|Post|Put|Patch|Head) "?https?://.*(context deadline exceeded|Client\.Timeout"#,
    r"|request canceled|would exceed context deadline)",
    r"|couldn't validate the identity of the API Server.*(deadline|timed out|timeout)",
    r"|failed to get CA certs.*(deadline|timeout)",
    r"|Unable to connect to the server: .*(deadline|request canceled)"
))
.unless(r"probe failed|prober\.go|:10248\b")
.symptom();

/// TCP connects and the first large packets never arrive.
pub const HANDSHAKE_STALLS: Pattern = Pattern::shared(concat!(
    r"TLS handshake timeout|SSL connection timeout|handshake operation timed out",
    r"|Timeout or context cancellation while reading body"
));

/// The other end hung up. A load balancer without a live back end does that.
pub const CUT_OFF: Pattern = Pattern::shared(concat!(
    r#"(Get|Post|Head) "?https?://\S+ .*connection reset by peer"#,
    r#"|(Get|Post|Head) "?https?://\S+(: EOF|: unexpected EOF)"#,
    r"|Unable to connect to the server: (EOF|.*reset by peer)|SSL_ERROR_SYSCALL",
    r"|Recv failure: Connection reset"
))
.unless(r"probe failed|prober\.go")
.symptom();

/// A CNI cannot reach its peers.
pub const PEERS_SILENT: Pattern = Pattern::shared(concat!(
    r"BGP not established|Number of node\(s\) with BGP peering established = 0",
    r"|Failed to connect to Typha|cilium.*health.*unreachable"
))
.on(Link::Overlay);

/// A node group gave up on its instances.
pub const EKS_JOIN_FAILED: Pattern = Pattern::shared(concat!(
    r"Instances failed to join the kubernetes cluster|NodeCreationFailure",
    r"|timed out .*waiting for at least \d+ nodes to join|Node not registered with cluster"
))
.symptom();

/// AKS's set-up script, exit codes 50 and 51.
pub const AKS_NO_EGRESS: Pattern = Pattern::shared(concat!(
    r#"exit status=5[01]\b|"ExitCode": ?"5[01]"|OutboundConnFail|K8SAPIServerConnFail"#,
    r"|ERR_OUTBOUND_CONN_FAIL\b[^=]|ERR_K8S_API_SERVER_CONN_FAIL\b[^=]",
    r"|Unable to establish (outbound )?connection from agents"
));

/// AKS's set-up script, exit codes 52 and 53.
pub const AKS_NO_DNS: Pattern = Pattern::shared(concat!(
    r#"exit status=5[23]\b|"ExitCode": ?"5[23]"|K8SAPIServerDNSLookupFail"#,
    r"|unable to resolve Kubernetes API server name"
))
.on(Link::Api);

/// The resolver gave up, without saying whether a server answered.
pub const RESOLVER_FAILED: Pattern = Pattern::shared(concat!(
    r"Temporary failure in name resolution|Temporary failure resolving|server misbehaving",
    r"|lookup \S+ Try again|EAI_AGAIN|got SERVFAIL|: SERVFAIL"
))
.unless(r"sudo: unable");

/// curl has one wording for every resolver failure.
pub const CURL_UNRESOLVED: Pattern =
    Pattern::shared(r"Could not resolve host\b|Couldn't resolve host|unable to resolve host address");

/// Without a name server in resolv.conf, Go asks the loopback address.
pub const LOOPBACK_RESOLVER: Pattern = Pattern::shared(r"on (\[::1\]|127\.0\.0\.1):53: .*connection refused");

/// A certificate chain ends in a CA that the client does not trust.
pub const UNKNOWN_AUTHORITY: Pattern = Pattern::shared(concat!(
    r"certificate signed by unknown authority|unable to get (local )?issuer certificate",
    r"|self.signed certificate in certificate chain|SSL certificate problem: self.signed",
    r"|CERTIFICATE_VERIFY_FAILED|Certificate validation failed|certificate issuer is unknown",
    r"|issuer has been marked as not trusted|Issuer is not recognized",
    r"|server certificate verification failed|PKIX path building failed",
    r"|certificate is not trusted\b[^ ]|Unable to locally verify the issuer"
));

/// Older Go does not say on which side of the validity the clock is.
pub const OUT_OF_DATE: Pattern =
    Pattern::shared(r"certificate has expired or is not yet valid").unless(r"is (before|after) \d");

/// The other side did not accept a certificate.
pub const PEER_REJECTS_CERTIFICATE: Pattern =
    Pattern::shared(r"remote error: tls: (bad certificate|unknown certificate)").symptom();

/// A provisioner waits for SSH and hides the error.
pub const SSH_WAIT: Pattern = Pattern::shared(concat!(
    r"Waiting for SSH to be available|Too many retries waiting for SSH",
    r"|Timeout (when )?waiting for (SSH|\S+:22)|timed out waiting for ping module",
    r"|Failed to set up SSH tunneling|Timed out while waiting for the machine to boot"
))
.on(Link::Ssh)
.symptom();

/// sshd closed the connection before its greeting.
pub const SSH_HUNG_UP: Pattern = Pattern::shared(concat!(
    r"_exchange_identification: (read: )?Connection (closed|reset)",
    r"|ssh: handshake failed: (EOF|read tcp.*reset by peer)|Error reading SSH protocol banner",
    r"|Connection (closed|reset) by [\d.]+ port 22\b"
))
.unless(r"sshd(-session)?\[")
.on(Link::Ssh);

/// TCP connects, perhaps only to a jump host, and no greeting follows.
pub const SSH_NO_GREETING: Pattern = Pattern::shared(r"timed out during banner exchange").on(Link::Ssh);

/// A jump host's channel closed.
pub const SSH_JUMP_CLOSED: Pattern =
    Pattern::shared(r"Connection closed by UNKNOWN port 65535|stdio forwarding failed").on(Link::Ssh).symptom();

/// OpenSSH ends both host key errors with this line.
pub const HOST_KEY_REJECTED: Pattern = Pattern::shared(r"Host key verification failed").symptom();

/// A dial failed, and the text does not say how.
pub const NO_REASON_GIVEN: Pattern = Pattern::shared(concat!(
    r"Could not connect to \S+|Failed to connect to \S+ port \d+|Unable to reach ",
    r"|Couldn't connect to server"
))
.unless(r"refused|container runtime|D-Bus")
.symptom();
