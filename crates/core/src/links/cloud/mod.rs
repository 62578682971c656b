//! Checks each broken link against the cloud's rules and routes, and judges by those alone where nothing could dial.

mod opening;
pub(crate) mod rules;

use std::net::IpAddr;

use joinctl_model::address::is_private;
use joinctl_model::facts::cloud::{Cloud, DeadEnd, PUBLIC_ADDRESS, RULES, Vm, VmId, VmState};
use joinctl_model::facts::probe::{Probe, ProbeResult};
use joinctl_model::facts::{CloudUse, Purpose};
use joinctl_model::firewall::Port;
use joinctl_model::formats::urls;
use joinctl_model::link::Link;
use joinctl_model::shell::quote;

use self::rules::{Connection, Direction, Remote};
use super::{BrokenLink, LinkFault, Links};
use crate::context::{HostContext, Stage, login, other_nodes, vm};

pub fn may_explain(broken: &BrokenLink) -> bool {
    matches!(broken.kind, LinkFault::Filtered { by: None } | LinkFault::NoRoute { .. }) && broken.link != Link::Service
}

/// The VM that was dialled, whose rules count as much as the dialler's.
pub fn listener(context: &HostContext, broken: &BrokenLink) -> Option<VmId> {
    let found = || match context.facts.result_of(&search_for_listener(context, broken)?)? {
        ProbeResult::FoundVm(id) => id.clone(),
        _ => None,
    };
    listening_node(context, broken).or_else(found)
}

fn listening_node(context: &HostContext, broken: &BrokenLink) -> Option<VmId> {
    let address = broken.address.filter(|_| broken.dialler == context.name)?;
    VmId::of_provider(&context.cluster?.nodes().iter().find(|node| node.internal_ips.contains(&address))?.provider_id)
}

/// For a listener that is no Node, such as a scheduler's server or an etcd member, in the networks of the dialler's VM.
fn search_for_listener(context: &HostContext, broken: &BrokenLink) -> Option<Probe> {
    let (near, vm) = vm::own(context).filter(|_| broken.dialler == context.name)?;
    let is_near = |address: &IpAddr| !vm.has(*address) && vm.networks.iter().any(|range| range.contains(address));
    let address = broken.address.filter(is_near)?;
    listening_node(context, broken).is_none().then_some(Probe::VmAt { near, address })
}

pub fn assess(context: &HostContext, links: &mut Links) {
    let mut more = Vec::new();
    for broken in links.broken.iter_mut().filter(|broken| may_explain(broken)) {
        if matches!(broken.kind, LinkFault::Filtered { .. }) {
            check_security_rules(context, broken);
        }
        more.extend(vm::own(context).and_then(|(id, vm)| check_routes(&id, vm, broken)));
    }
    links.broken.extend(more);
    links.broken.extend(unprobed(context));
}

fn check_security_rules(context: &HostContext, broken: &mut BrokenLink) {
    // Pod traffic is judged toward one healthy node, which may not be the one that was dialled.
    broken.is_probed &= broken.address.is_some();
    let own = vm::own(context).filter(|(_, vm)| vm.state == VmState::Running);
    let mut ways: Vec<(VmId, &Vm, Vec<Connection>)> = Vec::new();
    if let Some((id, vm)) = own {
        if let Some(address) = broken.address.filter(|address| broken.is_inward && !vm.has(*address)) {
            broken.add_evidence(
                id.cloud.name(),
                format!("{address} does not belong to {}, which has {}", vm.name, vm.describe_addresses()),
            );
        }
        ways.push((id, vm, own_connections(context, vm, broken)));
    }
    if let Some((id, local)) = listener(context, broken).zip(broken.address) {
        let remote = broken.source.map_or(Remote::Unknown, Remote::At);
        let connections =
            broken.ports.iter().map(|port| Connection::new(Direction::Inbound, *port, local, remote)).collect();
        ways.extend(vm::by_id(context, &id).map(|vm| (id, vm, connections)));
    }
    for (id, vm, connections) in ways {
        let judged: Vec<_> = connections.iter().filter_map(|connection| connection.blocking_rules(&id, vm)).collect();
        if !judged.is_empty() && judged.iter().all(Vec::is_empty) && vm.gaps.iter().all(|(what, _)| what != RULES) {
            broken.add_evidence(id.cloud.name(), format!("the security rules of {} allow the connection", vm.name));
        }
        for blocking_rule in judged.into_iter().flatten() {
            broken.add_evidence(id.cloud.name(), &blocking_rule.text);
            broken.blocking_rules.extend((!blocking_rule.is_doubtful()).then_some((id.cloud, blocking_rule)));
        }
    }
}

fn own_connections(context: &HostContext, vm: &Vm, broken: &BrokenLink) -> Vec<Connection> {
    // What leaves from another address leaves inside a tunnel, where no rule sees it.
    let own = broken.source.or(vm.private.first().copied()).filter(|source| vm.has(*source));
    let ways: Vec<(Direction, Option<IpAddr>, Remote)> = match broken.source {
        _ if broken.link == Link::Overlay && broken.address.is_none() => {
            let peer = other_nodes::healthy(context).find_map(|node| node.internal_ips.first().copied());
            let remote = peer.map_or(Remote::Unknown, Remote::At);
            [Direction::Inbound, Direction::Outbound].map(|direction| (direction, own, remote)).to_vec()
        }
        source if broken.is_inward => {
            let is_public = broken.address.is_some_and(|address| vm.public.contains(&address) && !is_private(address));
            let remote = match source {
                Some(source) if !(is_public && is_private(source)) => Remote::At(source),
                _ if is_public => Remote::Outside,
                _ => Remote::Unknown,
            };
            vec![(Direction::Inbound, broken.address, remote)]
        }
        _ if broken.dialler == context.name => {
            vec![(Direction::Outbound, own, broken.address.map_or(Remote::Unknown, Remote::At))]
        }
        _ => Vec::new(),
    };
    let each_port = |(direction, local, remote): (Direction, Option<IpAddr>, Remote)| {
        broken.ports.iter().filter_map(move |port| Some(Connection::new(direction, *port, local?, remote)))
    };
    ways.into_iter().flat_map(each_port).collect()
}

/// A private address was dialled from outside the VM's networks. Returns a second fault, where a rule is the first.
fn check_routes(id: &VmId, vm: &Vm, broken: &mut BrokenLink) -> Option<BrokenLink> {
    let is_near = broken.source.is_some_and(|source| vm.networks.iter().any(|range| range.contains(&source)));
    let is_known =
        broken.link == Link::Ssh && broken.is_inward && vm.state == VmState::Running && !vm.networks.is_empty();
    // A jump host or a server in Azure or AWS is more likely in a peered network than outside.
    let is_outside = !is_near && (id.cloud == Cloud::OpenStack || broken.dialler == login::HERE);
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
            format!("no router is attached to the VM's subnet {subnet}"),
            "Attach the subnet to a router that has a gateway.".to_owned(),
            Some(format!("openstack router add subnet ROUTER {}", quote(subnet))),
        ),
        (Some(DeadEnd { router: Some(router), .. }), _) => (
            format!("the VM's router {router} has no external gateway"),
            format!("Give the router a gateway, then give the VM a {public}."),
            Some(format!("openstack router set --external-gateway EXTERNAL-NETWORK {}", quote(router))),
        ),
        (None, Some(address)) => (
            format!(
                "the VM's private address was used from outside its network, although the VM has the {public} {address}"
            ),
            format!("Connect to {address} instead."),
            None,
        ),
        (None, None) => (
            format!("the VM has no {public}, and joinctl found no route from {} into its network", broken.dialler),
            format!("Give the VM a {public}, or connect through a jump host in its network."),
            attach,
        ),
    };
    let mut unrouted =
        BrokenLink { blocking_rules: Vec::new(), kind: LinkFault::Unrouted { why, advice, command }, ..broken.clone() };
    unrouted.evidence.retain(|seen| broken.blocking_rules.is_empty() || seen.from != id.cloud.name());
    let networks: Vec<String> = vm.networks.iter().map(ToString::to_string).collect();
    unrouted.add_evidence(
        id.cloud.name(),
        format!("{} has {}, in {}", vm.name, vm.describe_addresses(), networks.join(", ")),
    );
    if broken.blocking_rules.is_empty() {
        *broken = unrouted;
        return None;
    }
    vm.dead_end.is_some().then_some(unrouted)
}

/// The links of a running VM that joinctl cannot log in to.
fn unprobed(context: &HostContext) -> Vec<BrokenLink> {
    let running = vm::own(context).filter(|(_, vm)| vm.state == VmState::Running);
    let Some((id, vm)) = running.filter(|_| context.read_host.is_none() && !context.has_ready_node()) else {
        return Vec::new();
    };
    let Some(&own) = vm.private.first() else { return Vec::new() };
    let ignition = context
        .capi_machine()
        .and_then(|capi_machine| capi_machine.ignition.as_ref())
        .map(|host| format!("https://{host}"));
    let wanted = [
        (Link::Api, "the API server", context.cluster.map(|cluster| cluster.endpoint())),
        (Link::Agent, "the Ignition server", ignition),
    ];
    let judge = |(link, what, url): (Link, &str, Option<String>)| {
        let url = url::Url::parse(&url?).ok()?;
        let name = urls::host_of(&url)?;
        let port = Port::Tcp(url.port_or_known_default()?);
        let address: Option<IpAddr> = name.parse().ok();
        // That is the operator's own way in, and no node's.
        if name == "localhost" || address.is_some_and(|address| address.is_loopback()) {
            return None;
        }
        let blocking_rules =
            Connection::new(Direction::Outbound, port, own, address.map_or(Remote::Unknown, Remote::At))
                .blocking_rules(&id, vm)?;
        let headline = format!("{} would not reach {what}", context.name);
        let mut broken =
            BrokenLink::new(link, LinkFault::Filtered { by: None }, headline, &context.name, &name, &[port]);
        broken.address = address;
        broken.is_probed = false;
        for blocking_rule in blocking_rules.into_iter().filter(|blocking_rule| !blocking_rule.is_doubtful()) {
            broken.add_evidence(id.cloud.name(), &blocking_rule.text);
            broken.blocking_rules.push((id.cloud, blocking_rule));
        }
        (!broken.blocking_rules.is_empty()).then_some(broken)
    };
    wanted.into_iter().filter_map(judge).collect()
}

/// A cloud needs a login and limits its calls, so it is asked only when something is wrong.
pub(crate) fn probes(context: &HostContext, links: &Links) -> Vec<Probe> {
    let intent = &context.facts.intent;
    if intent.purpose != Purpose::Diagnose || intent.cloud_use == CloudUse::Never || context.facts.is_host_pending {
        return Vec::new();
    }
    let is_unreachable = context.stage == Stage::Unseen && !context.has_ready_node();
    let cut: Vec<_> = links.broken.iter().filter(|broken| may_explain(broken)).collect();
    let is_due = is_unreachable
        || !cut.is_empty()
        || login::failed_hop(context).is_some_and(|failed| failed.is_host && failed.was_refused())
        || intent.vm.is_some()
        || intent.cloud_use == CloudUse::Always;
    let own = vm::own_id(context).filter(|_| is_due);
    let console = own.clone().filter(|_| is_unreachable).map(Probe::Console);
    let searches = cut.iter().filter_map(|broken| search_for_listener(context, broken));
    let listeners = cut.iter().filter_map(|broken| listener(context, broken));
    let is_in_doubt = |id: &&VmId| {
        intent.vm.is_none() && vm::by_id(context, id).is_some_and(Vm::is_unlisted) && !vm::would_be_listed(context, id)
    };
    let neighbour = own.as_ref().filter(is_in_doubt).and_then(|id| vm::neighbour(context, id));
    own.into_iter().chain(neighbour).chain(listeners).map(Probe::Vm).chain(searches).chain(console).collect()
}
