//! The node's own part of the pod network: its config, its leases and its MTU.

use std::net::IpAddr;

use ipnet::IpNet;
use joinctl_model::facts::cni::{self, PodNetwork};
use joinctl_model::facts::host::{Host, Interface};
use joinctl_model::report::Job;
use joinctl_model::shell::{call, quote};
use joinctl_model::step::{Step, StepKind};

use super::devices::has_address_in;
use super::{Lead, LeadKind, Search, Strength};
use crate::context::{HostContext, container_runtime, other_nodes, workload};
use crate::jobs::Scope;
use crate::links::{overlay, sandboxes};

const LEASES: &str = "/var/lib/cni/networks";
/// host-local's words for a range that is used up.
const NO_ADDRESS: [&str; 2] = ["no IP addresses available", "failed to allocate for range"];

/// Whether the runtime reads the folder that joinctl does.
pub(super) fn is_config_known(context: &HostContext) -> bool {
    let settings = container_runtime::containerd_settings(context).and_then(|settings| settings.as_ref().ok());
    container_runtime::is_containerd(context)
        && settings.is_some_and(|settings| settings.cni_config_folder.as_deref() == Some("/etc/cni/net.d"))
}

fn config<'a>(context: &HostContext<'a>) -> Option<PodNetwork<'a>> {
    cni::pod_network(context.joined_host().filter(|_| is_config_known(context))?)
}

pub(super) fn lease_folder(context: &HostContext) -> Option<String> {
    config(context).filter(|config| !config.subnets.is_empty()).map(|config| format!("{LEASES}/{}", config.name))
}

/// A range that is used up, by its size or by the error, and mostly by leases of no pod.
pub(super) fn leaked_leases(search: &Search) -> Option<Lead> {
    let (pods, _) = workload::pods_and_events(search.context)?;
    let has_error = NO_ADDRESS.iter().any(|words| search.failure.mentions(words));
    let folder = search.inspected.all("leases").into_iter().max_by_key(|folder| folder.all("address").count())?;
    let leases: Vec<IpAddr> = folder.all("address").filter_map(|address| address.parse().ok()).collect();
    // The network's own address, the broadcast address and the gateway are never handed out.
    let is_full = |config: PodNetwork| {
        let sizes = config
            .subnets
            .iter()
            .filter(|net| net.addr().is_ipv4())
            .map(|net| (1_u64 << (32 - net.prefix_len())).saturating_sub(3));
        let held = leases.iter().filter(|lease| config.subnets.iter().any(|net| net.contains(*lease))).count() as u64;
        folder.name.ends_with(&format!("/{}", config.name)) && held > 0 && held >= sizes.sum()
    };
    if !has_error && !config(search.context).is_some_and(is_full) {
        return None;
    }
    let leaked =
        leases.iter().filter(|lease| !pods.iter().any(|pod| pod.ip == Some(**lease) && !pod.has_finished())).count();
    let (path, total) = (&folder.name, leases.len());
    if leaked == 0 {
        let advice = "Give the node a larger pod range, or lower the kubelet's maxPods to fit the range.";
        let source = config(search.context).map(|config| format!("{} sets the range", config.path));
        return Some(
            Lead::proven(LeadKind::LeasesLeaked, format!("pods hold all {total} addresses in {path}"), advice)
                .with_detail(source),
        );
    }
    let summary = format!("{leaked} of the {total} leases in {path} belong to no pod");
    let lead = Lead::proven(
        LeadKind::LeasesLeaked,
        summary,
        "Delete the files whose first line names no sandbox of the runtime.",
    );
    let step = Step::script(
        StepKind::Fix,
        format!("Delete the leases in {path} that belong to no sandbox"),
        call("release_leases", [path]),
    );
    Some(Lead { fix: container_runtime::is_containerd(search.context).then_some(step), ..lead })
}

/// A config that gives pods addresses to which no other node has a route.
fn foreign_config(search: &Search) -> Option<Lead> {
    let context = search.context;
    let config = config(context)?;
    let ranges = context.cluster?.pod_ranges();
    let subnet = config.subnets.iter().find(|subnet| subnet.addr().is_ipv4())?;
    let overlaps = |net: &IpNet| net.contains(&subnet.network()) || subnet.contains(&net.network());
    let is_own = context.node?.pod_cidrs.iter().filter_map(|range| range.parse().ok()).any(|range| overlaps(&range));
    let has_others = context.cluster?.nodes().len() > 1 && ranges.iter().any(|range| range.addr().is_ipv4());
    let path = config.path;
    let next = context.host?.files_under("/etc/cni/net.d/").nth(1).map(|(next, _)| next);
    let advice = match next {
        Some(next) => format!(
            "Move {path} out of that folder, so that the runtime uses {next}. Then delete the pods that have an address in {subnet}."
        ),
        None => format!("Correct the range in {path}. Then delete the pods that have an address in {subnet}."),
    };
    if has_others && !is_own && !ranges.iter().any(overlaps) {
        let summary =
            format!("the runtime uses {path}, which gives pods addresses in {subnet}, outside the cluster's pod range");
        let lead = Lead::proven(LeadKind::Other, summary, advice);
        return Some(match next {
            Some(_) => lead.with_fix(
                format!("Rename {path}, so that the runtime ignores it"),
                format!("mv {0} {0}.disabled", quote(path)),
            ),
            None => lead,
        });
    }
    let holds_it = |peer: &Host| {
        peer.network().interfaces.iter().any(|one| one.is_local_bridge() && one.addresses.iter().any(overlaps))
    };
    let (node, _) = other_nodes::logged_in(context).into_iter().find(|(_, peer)| holds_it(peer))?;
    Some(Lead::proven(
        LeadKind::Other,
        format!("{path} gives pods addresses in {subnet}, and so does {}", node.name),
        advice,
    ))
}

fn pod_bridge(host: &Host, ranges: &[IpNet]) -> Option<Interface> {
    host.network().interfaces.iter().find(|one| one.kind == "bridge" && has_address_in(one, ranges)).cloned()
}

/// Pods that send larger packets than the tunnel to other nodes carries, where a working node's do not.
fn mtu_above_tunnel(search: &Search) -> Option<Lead> {
    let context = search.context;
    let host = context.joined_host()?;
    let ranges = context.pod_ranges();
    let route = host.network().route_to(overlay::far_address(context)?)?;
    let tunnel = host.network().interface(&route.device).filter(|device| device.is_tunnel())?;
    let of_config = config(context).and_then(|config| Some((config.mtu?, config.path.to_owned())));
    let (mtu, source) = of_config.or_else(|| pod_bridge(host, &ranges).map(|bridge| (bridge.mtu, bridge.name)))?;
    let (node, peer) = other_nodes::logged_in(context).into_iter().next().filter(|_| mtu > tunnel.mtu)?;
    let theirs = peer.network().interface(&tunnel.name)?.mtu;
    if pod_bridge(peer, &ranges).is_some_and(|bridge| bridge.mtu > theirs) {
        return None;
    }
    let name = &tunnel.name;
    let summary =
        format!("pods get an MTU of {mtu} from {source}, and the tunnel {name} has an MTU of only {}", tunnel.mtu);
    let lead = match theirs >= mtu {
        true => {
            Lead::proven(LeadKind::Mtu, summary, format!("Set the MTU of {name} back, and find out what changed it."))
                .with_command(format!("ip link set {} mtu {theirs}", quote(name)))
        }
        false => Lead::proven(
            LeadKind::Mtu,
            summary,
            format!("Lower the pod network's MTU to {}, and restart the node's pods.", tunnel.mtu),
        ),
    };
    Some(lead.with_detail(Some(format!("on {}, {name} has an MTU of {theirs}", node.name))))
}

/// What the settings alone show to be wrong.
pub(super) fn of_settings(search: &Search) -> impl Iterator<Item = Lead> + use<> {
    foreign_config(search).into_iter().chain(mtu_above_tunnel(search))
}

pub(super) fn of_starts(search: &Search) -> Option<Lead> {
    leaked_leases(search).filter(|_| search.failure.scope == Scope::Job(Job::Pods))
}

pub(super) fn of_traffic(search: &Search) -> Vec<Lead> {
    let Some(flow) = search.failure.flow else { return Vec::new() };
    let mut leads: Vec<Lead> = foreign_config(search).filter(|_| flow.pod.is_some()).into_iter().collect();
    leads.extend(mtu_above_tunnel(search).filter(|_| flow.loses_only_large));
    let sandboxes = sandboxes::identified(search.context);
    if let Some(sandbox) =
        sandboxes.iter().find(|sandbox| Some(sandbox.address) == flow.pod && !sandbox.has_default_route)
    {
        let file = config(search.context).map_or("the pod network's config", |config| config.path);
        let summary = format!("the pod {} has no default route", sandbox.pod.full_name());
        let advice = format!(
            "Check the gateway and the routes in {file} (isDefaultGateway, ipam.routes), and then delete the pod."
        );
        leads.push(Lead::new(Strength::Strong, summary, advice));
    }
    leads
}
