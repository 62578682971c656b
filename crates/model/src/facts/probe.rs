//! What `next_probes` can ask of a collector, and the results.

use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::Fact;
use super::cloud::{Vm, VmId};
use super::cluster::{Event, Pod, PodUsage};
use super::host::Host;
use super::inspection::{Inspection, Record};
use super::link_probe::{DialFailure, LinkProbe, LinkProbeResult};
use crate::formats::proxy;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProbeOrigin {
    /// The operator's machine.
    Here,
    /// An index into the SSH hops.
    Jump(usize),
    Host,
    /// Another node, by name. `Probe::Peer` logs in to it.
    Peer(String),
    /// One of `Intent::vantages`.
    Vantage(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Probe {
    #[serde(rename = "walk")]
    Link {
        from: ProbeOrigin,
        #[serde(rename = "walk")]
        link_probe: LinkProbe,
    },
    /// The route that the kernel would take to each address of a name.
    Routes {
        from: ProbeOrigin,
        name: String,
    },
    /// A TCP connection from the network namespace of a pod that already runs on the host.
    PodDial {
        sandbox: String,
        to: SocketAddr,
    },
    /// The same, and then a request that fills a whole packet.
    PodExchange {
        sandbox: String,
        to: SocketAddr,
    },
    /// A DNS query from the network namespace of a pod.
    PodQuery {
        sandbox: String,
        server: IpAddr,
        name: String,
    },
    /// The end of a pod's log, through the API server. No line of it is kept.
    PodLog {
        namespace: String,
        name: String,
    },
    /// The last errors in the log of kube-proxy or of the pod network's agent.
    AgentErrors {
        namespace: String,
        name: String,
    },
    /// The cluster's DNS Services.
    ClusterDns,
    Inspect {
        on: ProbeOrigin,
        inspection: Inspection,
    },
    /// A name, put straight to one of the host's name servers.
    NameServer {
        server: IpAddr,
        name: String,
    },
    /// The host's Node, read on the host with the kubelet's own credentials.
    OwnNode {
        kubeconfig: String,
        url: String,
    },
    /// Whether apt accepts this source, tried in a scratch folder.
    AptSource {
        file: String,
    },
    /// The API server's way to the kubelet.
    Kubelet {
        node: String,
    },
    /// The node's pods and their warnings.
    Workload {
        node: String,
    },
    /// What each pod uses, from the kubelet.
    Usage {
        node: String,
    },
    /// What `add` recorded of the node's machine, as JSON; empty if nothing.
    Record {
        node: String,
    },
    /// Addresses of pods on other nodes.
    FarPods,
    /// The network policies, of Kubernetes' kinds and of the pod network's own.
    Policies,
    /// The pods of a program, in any namespace, by their `app` or `k8s-app` label.
    PodsOf {
        app: String,
    },
    /// The recent lines in which a platform's management server turns an agent away.
    #[serde(rename = "rancher-log")]
    ServerLog,
    Vm(VmId),
    /// The VM that has an address, in the cloud and the network of another.
    VmAt {
        near: VmId,
        address: IpAddr,
    },
    /// The end of its serial console's log.
    Console(VmId),
    Peer {
        node: String,
        address: Option<IpAddr>,
    },
    /// Takes connections on etcd's ports for a few seconds, so that a dial to a new member has something to reach.
    Listen {
        address: IpAddr,
    },
    StopListening {
        pid: u32,
    },
    /// The files that a reset would delete, other than these and the kubelet's own.
    ForeignFiles {
        own_files: Vec<String>,
    },
}

impl Probe {
    /// Equality, less what redaction may have changed in a saved probe, and the way to a peer.
    pub fn same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Link { from, link_probe }, Self::Link { from: other_from, link_probe: other }) => {
                let proxy = |link_probe: &LinkProbe| link_probe.proxy.as_deref().map(proxy::without_credentials);
                from == other_from
                    && link_probe.url == other.url
                    && link_probe.via == other.via
                    && link_probe.upgrades == other.upgrades
                    && proxy(link_probe) == proxy(other)
            }
            (Self::Peer { node, .. }, Self::Peer { node: other, .. }) => node == other,
            _ => self == other,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProbeResult {
    #[serde(rename = "walked")]
    Link(LinkProbeResult),
    Routes(Vec<RouteTo>),
    Dialled(Result<(), DialFailure>),
    Exchanged(Result<Exchange, DialFailure>),
    DnsServices(Vec<DnsService>),
    Inspected(Vec<Record>),
    /// A DNS response code, or `None` for no response.
    ResponseCode(Option<u8>),
    OwnNode {
        status: u16,
        ready: bool,
    },
    Output(String),
    Kubelet(KubeletReply),
    Workload {
        pods: Vec<Pod>,
        events: Vec<Event>,
    },
    Usage(Vec<PodUsage>),
    Pods(Vec<Pod>),
    Policies(Policies),
    Peer(std::sync::Arc<Host>),
    Vm(std::sync::Arc<Vm>),
    FoundVm(Option<VmId>),
    /// The probe could not be run, and why.
    Unknown(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum KubeletReply {
    Answered,
    /// Milliseconds waited.
    Silent(u64),
    /// The API server's own words.
    Failed(String),
}

/// What came of a large request on a connection that was answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Exchange {
    LargeAnswered,
    OnlySmallAnswered,
    /// The server refused the connection, or answers no request of any size.
    Unanswered,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct DnsService {
    /// `namespace/name`.
    pub name: String,
    pub addresses: Vec<IpAddr>,
    /// Its endpoints that are ready. `None` when they could not be read.
    pub ready: Option<Vec<IpAddr>>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Policies {
    /// The API groups of policies that the cluster serves.
    pub groups: Vec<String>,
    /// Of each kind, the first with each scope.
    pub found: Vec<Policy>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    /// As kubectl takes it: `resource.group/name`.
    pub name: String,
    pub scope: PolicyScope,
}

/// What a policy can select.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PolicyScope {
    Namespace(String),
    Pods,
    NodesAndPods,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RouteTo {
    pub to: IpAddr,
    pub route: Fact<Route>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Route {
    pub device: String,
    pub source: Option<IpAddr>,
    pub gateway: Option<IpAddr>,
}

impl RouteTo {
    /// Reads lines of an address followed by the output of `ip route get` for it.
    pub fn parse(text: &str) -> Vec<Self> {
        let parse_line = |line: &str| {
            let (to, output) = line.split_once(' ')?;
            let after = |word: &str| output.split_whitespace().skip_while(|w| *w != word).nth(1);
            let route = after("dev").ok_or_else(|| output.trim().to_owned()).map(|device| Route {
                device: device.to_owned(),
                source: after("src").and_then(|address| address.parse().ok()),
                gateway: after("via").and_then(|address| address.parse().ok()),
            });
            Some(Self { to: to.parse().ok()?, route })
        };
        text.lines().filter_map(parse_line).collect()
    }
}
