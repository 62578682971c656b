use joinctl_model::facts::cluster::Cluster;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, shared};
use crate::context::{HostContext, Stage, workload};

pub static CAUSE: Cause = Cause {
    name: "cloud.controller-conflict",
    title: "A cloud controller manages a node that is not its own",
    explanation: "A cloud controller deletes any NotReady Node that it cannot find in its cloud. If a machine is \
        outside that cloud, or a second controller runs, Nodes are deleted just after they register.",
    check: "List the cloud controllers that run, and compare each Node's `spec.providerID` with their clouds.",
    advice: "Run one cloud controller, or use its exclusion setting so that it ignores nodes outside its cloud.",
    patterns: &[
        Pattern::new(
            80,
            concat!(
                r"providerID .*(expected prefix|didn't match expected format|missing prefix|should start with",
                r"|unsupported prefix|unknown prefix)|Invalid format for AWS instance",
                r"|node updates may not change providerID|error splitting providerID|missing prefix hcloud://",
                r"|provider name from providerID .*should be"
            ),
        ),
        Pattern::new(
            78,
            concat!(
                r"provider.?ID.*(wrong format|invalid format|is (invalid|malformed)|does not match.*format",
                r"|not in the expected format)",
                r"|(invalid|unexpected|unknown|malformed|failed to parse|unable to parse) provider.?ID",
                r"|Provider ?ID .*does not have one of the expected prefix"
            ),
        ),
        shared::CLOUD_DELETES_NODE.odds(62),
        shared::CLOUD_LACKS_NODE.odds(25),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};

/// Cloudfleet always runs its own, whether or not the cluster shows it.
fn controllers(cluster: &Cluster) -> Vec<String> {
    let mut found = cluster.cloud_controllers.clone();
    let is_shown = found.iter().any(|name| ["cfke", "cloudfleet", "Lease"].iter().any(|word| name.contains(word)));
    if cluster.product(&[]).is_some_and(|(name, _)| name == "Cloudfleet") && !is_shown {
        found.push("Cloudfleet's own".to_owned());
    }
    found
}

fn rule(context: &HostContext) -> Option<Finding> {
    let controllers = controllers(context.cluster?);
    let deleted = workload::node_event(context, "DeletingNode").filter(|event| {
        event.message.contains("cloud provider") && context.node.is_none_or(|node| node.created <= event.last)
    });
    let is_gone = context.stage == Stage::Joined && context.node.is_none();
    if deleted.is_none() && (controllers.len() < 2 || (context.node.is_none() && !is_gone)) {
        return None;
    }
    let rest = if deleted.is_some() || is_gone {
        "is deleted by a cloud controller that cannot find the machine in its cloud"
    } else {
        "is in a cluster with two cloud controllers: each deletes the Nodes that it cannot find in its cloud"
    };
    let running = (!controllers.is_empty()).then(|| format!("cloud controllers: {}", controllers.join(", ")));
    Some(
        context
            .likely(&CAUSE, rest)
            .with_optional_evidence("cluster", deleted.map(|event| &event.message))
            .with_optional_evidence("cluster", running)
            .blocks_if(deleted.is_some() || is_gone),
    )
}
