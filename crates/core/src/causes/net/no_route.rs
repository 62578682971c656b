use joinctl_model::link::Link;
use joinctl_model::report::Confidence::{Confirmed, Likely};
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::HostContext;
use crate::links::{BrokenLink, LinkFault, return_proxy};

pub static CAUSE: Cause = Cause {
    name: "net.no-route",
    title: "There is no route to that address",
    explanation: "The machine has no route for the address, or nothing on the local network answers for it. The \
        address may be private to another network, or a gateway may be missing.",
    check: "Run `ip route get ADDRESS` and `ip neigh` on the machine that opens the connection.",
    advice: "Add the missing route, gateway or peering, or use an address that this machine can reach, through a \
        jump host if necessary.",
    explained_by: &["net.ipv6-blocked", "net.cidr-overlap", "net.host-firewall"],
    patterns: &[
        Pattern::new(76, r"network is unreachable|ENETUNREACH").unless(concat!(
            r"(tcp|udp) \[|\([0-9a-f]{1,4}:[0-9a-f:]+\)|(to|for) [0-9a-f]{4}:[0-9a-f:]+",
            r"|(chronyd|ntpd|named|timesyncd|dhclient)\["
        )),
        Pattern::new(58, r"port 22: No route to host|:22: connect: no route to host").on(Link::Ssh),
        Pattern::new(
            88,
            concat!(
                r"no default routes? found|unable to select an IP from default routes",
                r"|Unable to find default route|failed to get default interface",
                r"|could not determine default route"
            ),
        ),
        Pattern::new(30, r"\]:\d+: connect: network is unreachable"),
        Pattern::new(
            74,
            concat!(
                r"Destination Net Unreachable|Nexthop has invalid gateway|no route (found|for) ",
                r"|(unable|failed) to (find|get|determine) (the )?default (route|gateway)|Errno 101\b"
            ),
        )
        .unless(r"[0-9a-f]{4}:[0-9a-f]*:|v6"),
        shared::NO_ROUTE_TO_HOST.odds(48),
        shared::SSH_WAIT.odds(25),
        shared::EKS_JOIN_FAILED.odds(25),
        shared::AKS_NO_EGRESS.odds(22),
        shared::UNANSWERED.odds(18),
    ],
    details: &[shared::DIALLED],
    rule: Rule::EachBrokenLink(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext, broken: &BrokenLink) -> Option<Finding> {
    if let LinkFault::Unrouted { why, advice, command } = &broken.kind {
        let finding = broken.finding(&CAUSE, Likely, why);
        return Some(match command {
            Some(command) => finding.suggest("here", advice, command),
            None => finding.advise("here", advice),
        });
    }
    let LinkFault::NoRoute { certain } = broken.kind else { return None };
    let to = broken.destination();
    Some(match certain {
        true if broken.link == Link::Overlay => {
            broken.finding(&CAUSE, Likely, "it has no route to the pod network").advise(
                "the cluster",
                "Delete the CNI plugin's pod on this node, so that it creates its devices and routes again.",
            )
        }
        true => broken.finding(&CAUSE, Confirmed, format!("it has no route to {to}")).advise(
            &broken.dialler,
            format!(
                "Restore the route to {to}{}.",
                if broken.link == Link::Ssh {
                    ", or use -J to connect through a jump host that has a route"
                } else {
                    ""
                }
            ),
        ),
        false => broken
            .finding(
                &CAUSE,
                Likely,
                format!("no machine answers for {to}, or a router on the network path has no route to it"),
            )
            .advise(
                "the network",
                format!(
                    "Check that {to} is the right address and is up, and that the networks are routed to each other."
                ),
            ),
    })
    .map(|finding| {
        return_proxy::advice(context, broken)
            .filter(|_| !certain)
            .into_iter()
            .fold(finding, |finding, (text, command)| finding.suggest("here", text, command))
    })
}
