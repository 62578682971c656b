//! Sets each broken link against the cloud's rules and routes, and judges by those alone where nothing could dial.

use std::net::IpAddr;

use super::{Break, Broken, Links};
use crate::cloud::{Passage, Remote, is_private};
use crate::cni::Port;
use crate::diagnose::Case;
use crate::facts::cloud::{Cloud, DeadEnd, PUBLIC_ADDRESS, RULES, Vm, VmId, VmState};
use crate::report::Link;
use crate::shell::quote;

pub fn may_explain(broken: &Broken) -> bool {
    matches!(broken.kind, Break::Filtered { by: None } | Break::NoRoute { .. }) && broken.link != Link::Service
}

/// The VM of the Node that was dialled, whose rules count as much as the dialler's.
pub fn listener(case: &Case, broken: &Broken) -> Option<VmId> {
    let address = broken.address.filter(|_| broken.dialler == case.name)?;
    VmId::of_provider(&case.cluster?.nodes().iter().find(|node| node.internal_ips.contains(&address))?.provider_id)
}

pub fn assess(case: &Case, links: &mut Links) {
    let mut more = Vec::new();
    for broken in links.broken.iter_mut().filter(|broken| may_explain(broken)) {
        if matches!(broken.kind, Break::Filtered { .. }) {
            set_against_rules(case, broken);
        }
        more.extend(case.vm().and_then(|(id, vm)| set_against_routes(&id, vm, broken)));
    }
    links.broken.extend(more);
    links.broken.extend(unprobed(case));
}

fn set_against_rules(case: &Case, broken: &mut Broken) {
    // Pod traffic is judged toward one healthy node, which may not be the one that was dialled.
    broken.is_probed &= broken.address.is_some();
    let own = case.vm().filter(|(_, vm)| vm.state == VmState::Running);
    let mut ways: Vec<(VmId, &Vm, Vec<Passage>)> = Vec::new();
    if let Some((id, vm)) = own {
        if let Some(address) = broken.address.filter(|address| broken.is_inward && !vm.has(*address)) {
            broken
                .saw(id.cloud.name(), format!("{address} is not {}'s, which has {}", vm.name, vm.describe_addresses()));
        }
        ways.push((id, vm, own_passages(case, vm, broken)));
    }
    if let Some((id, local)) = listener(case, broken).zip(broken.address) {
        let remote = broken.source.map_or(Remote::Unknown, Remote::At);
        let passages = broken.ports.iter().map(|port| Passage::new(true, *port, local, remote)).collect();
        ways.extend(case.vm_of(&id).map(|vm| (id, vm, passages)));
    }
    for (id, vm, passages) in ways {
        let judged: Vec<_> = passages.iter().filter_map(|passage| passage.barriers(&id, vm)).collect();
        if !judged.is_empty() && judged.iter().all(Vec::is_empty) && vm.gaps.iter().all(|(what, _)| what != RULES) {
            broken.saw(id.cloud.name(), format!("the rules of {} let it through", vm.name));
        }
        for barrier in judged.into_iter().flatten() {
            broken.saw(id.cloud.name(), &barrier.text);
            broken.barriers.extend((!barrier.is_doubtful()).then_some((id.cloud, barrier)));
        }
    }
}

fn own_passages(case: &Case, vm: &Vm, broken: &Broken) -> Vec<Passage> {
    // What leaves from another address leaves inside a tunnel, where no rule sees it.
    let own = broken.source.or(vm.private.first().copied()).filter(|source| vm.has(*source));
    let ways: Vec<(bool, Option<IpAddr>, Remote)> = match broken.source {
        _ if broken.link == Link::Overlay && broken.address.is_none() => {
            let peer = case.peers().find_map(|node| node.internal_ips.first().copied());
            [true, false].map(|is_inbound| (is_inbound, own, peer.map_or(Remote::Unknown, Remote::At))).to_vec()
        }
        source if broken.is_inward => {
            let is_public = broken.address.is_some_and(|address| vm.public.contains(&address) && !is_private(address));
            let remote = match source {
                Some(source) if !(is_public && is_private(source)) => Remote::At(source),
                _ if is_public => Remote::Outside,
                _ => Remote::Unknown,
            };
            vec![(true, broken.address, remote)]
        }
        _ if broken.dialler == case.name => vec![(false, own, broken.address.map_or(Remote::Unknown, Remote::At))],
        _ => Vec::new(),
    };
    let each_port = |(is_inbound, local, remote): (bool, Option<IpAddr>, Remote)| {
        broken.ports.iter().filter_map(move |port| Some(Passage::new(is_inbound, *port, local?, remote)))
    };
    ways.into_iter().flat_map(each_port).collect()
}

/// A private address was dialled from outside the VM's networks. Returns a second fault, where a rule is the first.
fn set_against_routes(id: &VmId, vm: &Vm, broken: &mut Broken) -> Option<Broken> {
    let is_near = broken.source.is_some_and(|source| vm.networks.iter().any(|range| range.contains(&source)));
    let is_known =
        broken.link == Link::Ssh && broken.is_inward && vm.state == VmState::Running && !vm.networks.is_empty();
    // A jump host or a server in Azure or AWS is more likely in a peered network than outside.
    let is_outside = !is_near && (id.cloud == Cloud::OpenStack || broken.dialler == super::ssh::HERE);
    let is_whole = vm.gaps.iter().all(|(what, _)| what != PUBLIC_ADDRESS);
    broken
        .address
        .filter(|address| is_known && is_whole && is_outside && vm.private.contains(address) && is_private(*address))?;
    let public = if id.cloud == Cloud::OpenStack { "floating IP" } else { "public address" };
    let attach = (id.cloud == Cloud::OpenStack).then(|| {
        format!(
            "openstack server add floating ip {} $(openstack floating ip create -f value -c floating_ip_address EXTERNAL-NETWORK)",
            quote(&id.id)
        )
    });
    let (why, advice, command) = match (&vm.dead_end, vm.public.first()) {
        (Some(DeadEnd { subnet, router: None }), _) => (
            format!("no router is attached to its subnet {subnet}"),
            "Attach the subnet to a router that has a gateway.".to_owned(),
            Some(format!("openstack router add subnet ROUTER {}", quote(subnet))),
        ),
        (Some(DeadEnd { router: Some(router), .. }), _) => (
            format!("its router {router} has no external gateway"),
            format!("Give the router a gateway, and then the VM a {public}."),
            Some(format!("openstack router set --external-gateway EXTERNAL-NETWORK {}", quote(router))),
        ),
        (None, Some(address)) => (
            format!("its private address was dialled from outside its network, and it has the {public} {address}"),
            format!("Dial {address}."),
            None,
        ),
        (None, None) => (
            format!("it has no {public}, and nothing shows a route from {} into its network", broken.dialler),
            format!("Give it a {public}, or go through a machine in its network."),
            attach,
        ),
    };
    let mut unrouted =
        Broken { barriers: Vec::new(), kind: Break::Unrouted { why, advice, command }, ..broken.clone() };
    unrouted.evidence.retain(|seen| broken.barriers.is_empty() || seen.from != id.cloud.name());
    let networks: Vec<String> = vm.networks.iter().map(ToString::to_string).collect();
    unrouted.saw(id.cloud.name(), format!("{} has {}, in {}", vm.name, vm.describe_addresses(), networks.join(", ")));
    if broken.barriers.is_empty() {
        *broken = unrouted;
        return None;
    }
    vm.dead_end.is_some().then_some(unrouted)
}

/// The links of a running VM that cannot be entered.
fn unprobed(case: &Case) -> Vec<Broken> {
    let running = case.vm().filter(|(_, vm)| vm.state == VmState::Running);
    let Some((id, vm)) = running.filter(|_| case.seen.is_none() && !case.has_ready_node()) else { return Vec::new() };
    let Some(&own) = vm.private.first() else { return Vec::new() };
    let ignition = case.lineage().and_then(|lineage| lineage.ignition.as_ref()).map(|host| format!("https://{host}"));
    let wanted = [
        (Link::Api, "the API server", case.cluster.map(|cluster| cluster.endpoint())),
        (Link::Agent, "the Ignition server", ignition),
    ];
    let judge = |(link, what, url): (Link, &str, Option<String>)| {
        let url = url::Url::parse(&url?).ok()?;
        let (name, port) = (crate::proxy::host_of(&url)?, Port::Tcp(url.port_or_known_default()?));
        let address: Option<IpAddr> = name.parse().ok();
        // That is the operator's own way in, and no node's.
        if name == "localhost" || address.is_some_and(|address| address.is_loopback()) {
            return None;
        }
        let barriers = Passage::new(false, port, own, address.map_or(Remote::Unknown, Remote::At)).barriers(&id, vm)?;
        let headline = format!("{} would not reach {what}", case.name);
        let mut broken = Broken::new(link, Break::Filtered { by: None }, headline, &case.name, &name, &[port]);
        (broken.address, broken.is_probed) = (address, false);
        for barrier in barriers.into_iter().filter(|barrier| !barrier.is_doubtful()) {
            broken.saw(id.cloud.name(), &barrier.text);
            broken.barriers.push((id.cloud, barrier));
        }
        (!broken.barriers.is_empty()).then_some(broken)
    };
    wanted.into_iter().filter_map(judge).collect()
}
