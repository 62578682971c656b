//! The dns link: from a pod to the name server that the kubelet gives it.

use std::net::{IpAddr, SocketAddr};

use joinctl_model::facts::probe::{DnsService, Probe, ProbeResult};
use joinctl_model::firewall::{Port, Protocol};
use joinctl_model::link::Link;

use super::policies::{self, PolicyTarget};
use super::sandboxes::{self, Sandbox};
use super::{BrokenLink, LinkFault, Links, Symptom, pod_traffic};
use crate::context::{HostContext, kubelet_settings, test_pod};

const PORT: u16 = 53;
const DEFAULT_DOMAIN: &str = "cluster.local";

/// `None` when the Services could not be listed.
pub fn services<'a>(context: &HostContext<'a>) -> Option<&'a [DnsService]> {
    match context.facts.result_of(&Probe::ClusterDns)? {
        ProbeResult::DnsServices(services) => Some(services),
        _ => None,
    }
}

/// The name servers that the kubelet gives to pods. `None` when its settings are not known.
pub fn kubelet_servers(context: &HostContext) -> Option<Vec<IpAddr>> {
    let kubelet = context.joined_host()?.kubelet();
    if let Some(flag) = kubelet.flag("cluster-dns") {
        return Some(flag.split(',').filter_map(|server| server.trim().parse().ok()).collect());
    }
    Some(addresses(&kubelet.config()?["clusterDNS"]))
}

pub fn addresses(list: &serde_json::Value) -> Vec<IpAddr> {
    list.as_array().into_iter().flatten().filter_map(|server| server.as_str()?.parse().ok()).collect()
}

pub fn domain(context: &HostContext) -> String {
    let domain = kubelet_settings::get(context, "cluster-domain", "clusterDomain");
    domain.filter(|domain| !domain.is_empty()).unwrap_or_else(|| DEFAULT_DOMAIN.to_owned())
}

/// A cache on each node, such as NodeLocal DNSCache, has an address that is no Service's.
pub fn is_node_local(context: &HostContext, server: IpAddr) -> bool {
    matches!(server, IpAddr::V4(address) if address.is_link_local())
        || context.host.is_some_and(|host| host.network().holder_of(server).is_some())
}

/// A query is sent only where something should answer it.
fn server(context: &HostContext) -> Option<IpAddr> {
    let server = *kubelet_servers(context)?.first()?;
    let is_served =
        services(context)?.iter().any(|service| service.ready.as_ref().is_none_or(|ready| !ready.is_empty()));
    let is_allowed = !server.is_loopback() && !joinctl_model::address::is_metadata(server);
    (is_served && is_allowed).then_some(server)
}

fn query(context: &HostContext, sandbox: &Sandbox, server: IpAddr) -> Probe {
    let name = format!("kubernetes.default.svc.{}", domain(context));
    Probe::PodQuery { sandbox: sandbox.path.to_owned(), server, name }
}

/// The first sandbox, and the others only if that one got no answer. `Some(None)` stands for silence.
fn replies<'a>(context: &HostContext<'a>, server: IpAddr) -> Vec<(Sandbox<'a>, Option<Option<u8>>)> {
    let reply = |sandbox: &Sandbox| match context.facts.result_of(&query(context, sandbox, server))? {
        ProbeResult::ResponseCode(code) => Some(*code),
        _ => None,
    };
    let mut sandboxes = sandboxes::identified(context);
    if sandboxes.first().is_some_and(|first| reply(first) != Some(None)) {
        sandboxes.truncate(1);
    }
    let replies: Vec<_> = sandboxes.iter().map(reply).collect();
    sandboxes.into_iter().zip(replies).collect()
}

/// The best answer that a pod got: a response code, or `Some(None)` if none got one.
pub fn response(context: &HostContext) -> Option<Option<u8>> {
    let replies = replies(context, server(context)?);
    replies.into_iter().filter_map(|(_, reply)| reply).min_by_key(|code| code.unwrap_or(u8::MAX))
}

pub fn probes(context: &HostContext) -> Vec<Probe> {
    if context.cluster.is_none() || context.live_node().is_none() || !test_pod::probes_pod_network(context) {
        return Vec::new();
    }
    let mut wanted = vec![Probe::ClusterDns];
    if let Some(server) = server(context) {
        wanted.extend(replies(context, server).iter().map(|(sandbox, _)| query(context, sandbox, server)));
        wanted.extend((response(context) == Some(None)).then_some(Probe::Policies));
    }
    wanted
}

/// The causes in `dns` judge the kubelet's setting and the name server's own health.
pub fn assess(context: &HostContext, links: &mut Links) {
    let (Some(server), Some(response)) = (server(context), response(context)) else { return };
    if response == Some(0) {
        links.proofs.push((Link::Dns, format!("{server} answers a pod's query for the kubernetes Service")));
        return links.working.push(Link::Dns);
    }
    let service = services(context).into_iter().flatten().find(|service| service.addresses.contains(&server));
    let replies = replies(context, server);
    let Some((sandbox, _)) = replies.first().filter(|_| response.is_none()) else { return };
    if service.is_none() && !is_node_local(context, server) {
        return;
    }
    let namespace = service.and_then(|service| service.name.split('/').next()).unwrap_or("kube-system");
    let policy =
        sandbox.blocking_policy(context).or_else(|| policies::may_block(context, PolicyTarget::PodIn(namespace)));
    if let Some(reason) = policy {
        return links.unchecked.push((Link::Dns, format!("the node's pods get no answer, but {reason}")));
    }
    let headline = format!("pods on {} cannot reach the cluster's DNS", context.name);
    let dialler = format!("a pod on {}", context.name);
    let mut broken =
        BrokenLink::new(Link::Dns, LinkFault::Unforwarded, headline, &dialler, &server.to_string(), &[Port::Udp(PORT)]);
    let endpoint = service.and_then(|service| service.ready.as_ref()?.first().copied());
    broken.address = Some(endpoint.unwrap_or(server));
    broken.source = Some(sandbox.address);
    broken.add_evidence(
        &context.name,
        format!("from the pod {}, two queries to {server} got no answer", sandbox.pod.full_name()),
    );
    let rule = endpoint.and_then(|endpoint| {
        let service = Some(SocketAddr::new(server, PORT));
        pod_traffic::forwarding_rule(context, sandbox, Protocol::Udp, SocketAddr::new(endpoint, PORT), service)
    });
    match rule {
        Some(rule) => broken.kind = rule,
        None => broken.symptom = Some(Symptom::ServiceSilent),
    }
    links.broken.push(broken);
}
