use joinctl_model::report::Confidence::Confirmed;
use joinctl_model::report::Finding;

use crate::causes::pattern::{Comparison, Pattern};
use crate::causes::{Cause, Detail, Rule, shared};
use crate::context::HostContext;
use crate::links::{LinkFault, Links, addresses};

pub static CAUSE: Cause = Cause {
    name: "net.cidr-overlap",
    title: "Two address ranges overlap",
    explanation: "The pod range, the service range or a local bridge covers addresses that belong to the real \
        network, so traffic for them never leaves the machine.",
    check: "Compare `ip route` with the cluster's pod and service ranges, and run `ip route get ADDRESS`.",
    advice: "Move the pod range, service range or local bridge to addresses that nothing else uses.",
    patterns: &[
        Pattern::new(
            88,
            concat!(
                r"overlaps with (existing|an existing|the |other|another|host|pod|service|cluster|node)",
                r"|(cidr|subnet|range|network|pool)s? .*\b(must not|cannot|should not|can't|may not) overlap",
                r"|ClusterNetworkCIDRConflict\b.*True|CIDR.* (overlaps?|overlapping|conflicts with)\b",
                r"|ServiceCidrOverlap|SubnetsAssignedCidrsOverlap|non-overlapping IPv4 address pool",
                r"|networks have overlapping|overlapping (cidr|subnet|ip range|network)"
            ),
        )
        .unless(r"port"),
        Pattern::new(16, r"\b(172\.1[789]|192\.168|10\.(244|96|42|43|32))\.\d+\.\d+:\d+: connect: no route to host"),
        Pattern::new(60, r"failed to add vxlanRoute.*invalid argument|range set \d+ overlaps with"),
        Pattern::new(
            84,
            concat!(
                r"(subnet|cidr|network|range)\b.* (collides|clashes|conflicts) with",
                r"|does not collide with.*(failed|false)|Pool overlaps",
                r"|kube_pods_subnet \| \S*ipaddr\(kube_service|\bip\b.* (is )?(within|inside",
                r"|in the range of) (the )?(pod|service|cluster).?(cidr|subnet|network)",
                r"|overlap(s|ped|ping)? (with )?.*(cidr|subnet)|InvalidSubnet\.Conflict"
            ),
        )
        .unless(r"\bport|TASK \[|\bnot (within|inside|in the)"),
        Pattern::new(66, r"(route|subnet|range)\w*\b.*(conflict|already in use|already exists|file exists)")
            .when(Comparison::RangesOverlap),
        Pattern::new(88, r"cannot be the same network segment as"),
        shared::SERVICE_UNANSWERED.odds(35),
    ],
    details: &[Detail::new(
        concat!(
            r"(?<first>\d+\.\d+\.\d+\.\d+/\d+)\W.*(overlap|conflict",
            r"|collide).*?(?<second>\d+\.\d+\.\d+\.\d+/\d+)"
        ),
        "{first} overlaps {second}",
    )],
    rule: Rule::EachWithLinks(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext, links: &Links) -> Vec<Finding> {
    let mut findings = links.each_broken(|broken| {
        let LinkFault::Overlap { device } = &broken.kind else { return None };
        let advice = format!("Move {device} to a range that the network does not use (for Docker: `bip` and `default-address-pools` in daemon.json).");
        Some(broken.finding(&CAUSE, Confirmed, format!("the range of {device} overlaps with {}", broken.destination())).advise(&context.name, advice))
    });
    findings.extend(cluster_ranges(context));
    findings
}

/// The overlap causes trouble only when a pod or a Service is given an address that a machine has.
fn cluster_ranges(context: &HostContext) -> Option<Finding> {
    let cluster = context.cluster?;
    let own = *addresses::sources_toward_api(context).iter().find(|address| !address.is_loopback())?;
    let ranges = [("pod", cluster.pod_ranges()), ("Service", cluster.service_ranges())];
    let (kind, range) =
        ranges.iter().find_map(|(kind, ranges)| Some((kind, ranges.iter().find(|range| range.contains(&own))?)))?;
    let finding = context.likely(&CAUSE, format!("has an address in the cluster's {kind} range"));
    Some(finding.with_evidence(&context.name, format!("{own} is in {range}")).blocks_if(false))
}
