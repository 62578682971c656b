use joinctl_model::report::{Confidence, Finding};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::{HostContext, etcd_members};

pub static CAUSE: Cause = Cause {
    name: "etcd.learner-busy",
    title: "Another etcd member is still joining",
    explanation: "etcd accepts one learner at a time, and promotes it only when it has caught up. Control planes were \
        joined at the same time, or an earlier learner never finished.",
    check: "`etcdctl member list -w table` shows the learner.",
    advice: "Join control planes one at a time. Remove a learner that will never finish.",
    recovered_by: &[r"promoted (learner|as a voting)"],
    patterns: &[
        Pattern::sure(r"too many learner members in cluster"),
        Pattern::new(76, r"can only promote a learner member which is in sync|rpc not supported for learner"),
        Pattern::new(60, r"Waiting for other members to finish joining etcd").unless(r"unhealthy cluster"),
        Pattern::new(
            74,
            concat!(
                r"failed to promote (the )?(etcd )?learner|etcd.* learner.* (not ready|not in sync|is stalled)",
                r"|too many learner"
            ),
        ),
        Pattern::new(
            55,
            concat!(
                r"another node is currently joining the cluster",
                r"|etcd.* (another|other) (member|node) is (joining|being added)"
            ),
        ),
        shared::ETCD_REFUSES_CHANGE.odds(30),
        shared::ABOUT_LEARNERS.odds(13),
    ],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    if !etcd_members::is_near_etcd(context) {
        return None;
    }
    let (source, members) = etcd_members::list(context)?;
    let learner = members.iter().find(|member| member.is_learner && !etcd_members::is_own(context, member))?;
    let finding = Finding::new(
        &CAUSE,
        Confidence::Confirmed,
        format!("etcd cannot accept a new member: {} is still joining", learner.label()),
    )
    .with_evidence(&source, format!("etcd has the learner {:x} at {}", learner.id, learner.host))
    .blocks_if(etcd_members::etcd_host(context).is_none());
    Some(finding.suggest(
        &source,
        "Let that join finish. If it never will, remove the learner.",
        format!("etcdctl member remove {:x}", learner.id),
    ))
}
