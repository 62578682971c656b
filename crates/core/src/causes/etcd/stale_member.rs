use joinctl_model::facts::host::etcd::Member;
use joinctl_model::report::{Confidence, Finding};

use crate::causes::pattern::{Comparison, Pattern};
use crate::causes::{Cause, Detail, Rule, shared};
use crate::context::{HostContext, control_plane, etcd_members};
use crate::links::etcd::is_alive;

pub static CAUSE: Cause = Cause {
    name: "etcd.stale-member",
    title: "etcd still lists a member that is gone",
    explanation: "A control plane was removed or rebuilt without leaving etcd. Its entry fails health checks and \
        blocks a new member with the same name or address.",
    check: "Compare `etcdctl member list` with the machines that exist.",
    advice: "Remove the old member, then join again.",
    command: Some("etcdctl member remove ID"),
    patterns: &[
        Pattern::new(
            86,
            concat!(
                r"Peer URLs already exists|etcdserver: (member ID|peerURL) (already )?exist",
                r"|member count is unequal|has been permanently removed from the cluster",
                r"|rejected stream from remote peer because it was removed",
                r"|etcd member \S+ does not have a corresponding Machine|etcd members do not match",
                r"|is (a )?not a member of the etcd cluster|tombstone file has been detected",
                r"|unmatched member while checking PeerURLs"
            ),
        ),
        Pattern::new(
            84,
            concat!(
                r"is listed as an existing etcd member|duplicate (etcd )?member|etcd member .*already exists",
                r"|member \S+ is unhealthy.*remove"
            ),
        ),
        // The new member has the address of one that is still listed.
        Pattern::new(90, r"Adding member \S+ to etcd cluster \[").when(Comparison::RepeatsAnAddress),
        shared::ETCD_CHECK_FAILS.odds(73),
        shared::ETCD_REFUSES_CHANGE.odds(54),
        shared::PEER_UNREACHABLE.odds(30),
        shared::API_WITHOUT_STORE.odds(16),
        shared::PEER_DIAL_FAILS.odds(38),
    ],
    details: &[Detail::new(
        r"Adding member \S+=https://(?<address>[\d.]+):2380 to",
        "the new member's address is {address}",
    )
    .check("`etcdctl member list` on a working server shows an older member with {address}.")],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let cluster = context.cluster.filter(|cluster| {
        cluster.nodes.is_ok() && cluster.external_etcd().is_none() && etcd_members::is_near_etcd(context)
    })?;
    let (source, members) = etcd_members::list(context)?;
    let peers = control_plane::peers(context);
    let stale = |member: &Member| match peers.iter().find(|peer| peer.is(member)) {
        _ if etcd_members::is_own(context, member) => {
            let lacks_etcd = etcd_members::etcd_host(context).is_none()
                && context.host.is_some_and(|host| host.kubeadm().running_join().is_none());
            lacks_etcd.then(|| {
                (
                    Confidence::Confirmed,
                    format!("{} has that member's name or address, but does not run etcd", context.name),
                )
            })
        }
        _ if member.is_learner => None,
        Some(peer) if is_alive(context, peer) => None,
        Some(peer) if peer.node.is_some() => {
            Some((Confidence::Likely, "that member's machine does not respond".to_owned()))
        }
        _ => Some((Confidence::Likely, "no control plane node has that member's address".to_owned())),
    };
    let (member, (confidence, why)) = members.iter().find_map(|member| Some((member, stale(member)?)))?;
    let finding = Finding::new(&CAUSE, confidence, format!("etcd still lists {}: {why}", member.label()))
        .with_evidence(&source, format!("etcd has the member {:x} at {}", member.id, member.host))
        .blocks_if(etcd_members::etcd_host(context).is_none());
    Some(match cluster.node(&member.name) {
        Some(node) => finding.suggest(
            "here",
            "If that member is permanently gone, remove it.",
            format!("joinctl remove {}", node.name),
        ),
        None => finding.suggest(
            &source,
            "If that member is permanently gone, remove it.",
            format!("etcdctl member remove {:x}", member.id),
        ),
    })
}
