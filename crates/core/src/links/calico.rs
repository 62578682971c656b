//! What Calico needs besides its tunnel: a way to Typha, and a BGP session.

use std::net::{IpAddr, SocketAddr};

use joinctl_model::facts::Purpose;
use joinctl_model::facts::host::{Host, Section};
use joinctl_model::facts::probe::Probe;
use joinctl_model::link::Link;

use super::checks::{Check, Expect, check};
use super::{LinkFault, Links, outbound};
use crate::context::{HostContext, other_nodes, workload};

const TYPHA: &str = "calico-typha";

/// For each need, the listeners of which any one will do.
fn needs(context: &HostContext) -> Vec<Vec<Check>> {
    let Some(host) = context.joined_host().filter(|_| context.facts.intent.purpose == Purpose::Diagnose) else {
        return Vec::new();
    };
    let to = |what, port, addresses: Vec<IpAddr>| {
        let url = |address| format!("tcp://{}", SocketAddr::new(address, port));
        let checks = addresses
            .into_iter()
            .take(3)
            .map(|address| check(context, host, Link::Overlay, "calico-node", url(address), Expect::Open));
        checks.map(|check| Check { what, ..check }).collect()
    };
    let typhas = workload::pods_of(context, TYPHA)
        .unwrap_or_default()
        .into_iter()
        .filter(|pod| pod.ready)
        .filter_map(|pod| pod.ip);
    let peers = other_nodes::healthy(context)
        .filter(|_| lacks_session(host))
        .filter_map(|node| node.internal_ips.first().copied());
    vec![to("Calico's Typha", 5473, typhas.collect()), to("its BGP peers", 179, peers.collect())]
}

/// One session is enough: with route reflectors, the other nodes are not its peers.
fn lacks_session(host: &Host) -> bool {
    host.listener(179).is_some_and(|listener| listener.program.starts_with("bird"))
        && host.section(Section::Bgp).is_some_and(|sessions| sessions.trim().is_empty())
}

pub fn probes(context: &HostContext) -> Vec<Probe> {
    let has_calico =
        context.cluster.is_some_and(|cluster| cluster.daemon_sets().iter().any(|set| set.name == "calico-node"));
    let typhas = (has_calico && context.joined_host().is_some()).then(|| Probe::PodsOf { app: TYPHA.to_owned() });
    needs(context).iter().flatten().flat_map(|check| outbound::probes(context, check)).chain(typhas).collect()
}

pub fn assess(context: &HostContext, links: &mut Links) {
    for checks in needs(context) {
        let mut found = Links::default();
        checks.iter().for_each(|check| outbound::assess(context, check, &mut found));
        let is_bgp = checks.iter().any(|check| check.link_probe.url.ends_with(":179"));
        // A peer that refuses runs no BGP, and so is none.
        let first = found.broken.into_iter().find(|broken| !(is_bgp && matches!(broken.kind, LinkFault::Refused)));
        let Some(mut broken) = first.filter(|_| found.working.is_empty()) else { continue };
        if is_bgp {
            broken.add_evidence(&context.name, "Calico's BGP daemon, bird, is running but has no session");
            broken.blocks = !links.works(Link::Overlay);
        }
        // First, since it says more than the silence on the pod network that follows from it.
        links.broken.insert(0, broken);
    }
}
