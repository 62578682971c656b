use joinctl_model::formats::time::ago;
use joinctl_model::report::{Finding, Root};

use crate::causes::pattern::Pattern;
use crate::causes::{self, Cause, LogWeight, Rule, shared};
use crate::context::{HostContext, stage};

pub static CAUSE: Cause = Cause {
    name: "cloud.not-initialized",
    title: "The cloud controller has not initialised the node",
    explanation: "A kubelet with `--cloud-provider=external` taints its Node until a cloud controller has filled in \
        its addresses and ID. No cloud controller is running, or the controller cannot find this machine.",
    check: "`kubectl get node NAME -o jsonpath='{.spec.taints}'`, and the cloud controller's log.",
    advice: "Install or repair the cloud controller. A machine outside the cloud should not use \
        `--cloud-provider=external`.",
    explained_by: &["cloud.permission-denied"],
    recovered_by: &[r"Successfully initialized node"],
    patterns: &[
        Pattern::new(
            82,
            concat!(
                r"(untolerated |had )taints? .*cloudprovider\.kubernetes\.io/uninitialized",
                r"|cloudprovider\.kubernetes\.io/uninitialized(=true)?:NoSchedule *$",
                r"|failed to initialize node \S+ at cloudprovider"
            ),
        )
        .unless(r"tolerations"),
        Pattern::new(55, r"cloudprovider\.kubernetes\.io/uninitialized")
            .unless(r"op=Exists|tolerations|--register-with-taints"),
        Pattern::new(45, r"no preferred addresses found; known addresses: \[\]|host IP unknown; known addresses: \[\]"),
        Pattern::new(
            60,
            concat!(
                r"nodeID is empty|provider.?ID (is |cannot be |can not be )?(empty|not set|missing)",
                r"|(empty|missing) provider.?ID|does(n't| not) have (a )?provider.?ID|has no provider.?ID",
                r"|without (a )?provider.?ID"
            ),
        )
        .unless(r"instance does not have providerID yet"),
        Pattern::new(
            34,
            concat!(
                r"providerID .*(should start with|expected prefix|missing prefix|didn't match expected format)",
                r"|is registered without the cloud taint"
            ),
        )
        .unless(r"k3s://|rke2://"),
        Pattern::new(62, r"cluster\.x-k8s\.io/uninitialized(:NoSchedule|: ?\})")
            .unless(r"op=Exists|tolerations|--register-with-taints"),
        shared::CLOUD_LACKS_NODE.odds(60),
        shared::NO_NODE_FOR_MACHINE.odds(42),
        shared::ABOUT_PROVIDER_IDS.odds(12),
    ],
    rule: Rule::One(rule),
    log_weight: LogWeight::WhileFailing,
    ..Cause::BLANK
};

pub const TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";

/// How long a controller that works may take.
const GRACE_SECONDS: i64 = 30;

fn rule(context: &HostContext) -> Option<Finding> {
    let node = context.live_node().filter(|node| node.taints.iter().any(|taint| taint.key == TAINT))?;
    let cluster = context.cluster?;
    let controllers = &cluster.cloud_controllers;
    // A platform may run its controller where the cluster does not show it.
    let may_be_hidden = stage::is_hosted(context) || cluster.lacks_config_map("kubeadm-config");
    let rest = "cannot run pods: no cloud controller has initialised its Node";
    let finding = match context.age(node.created) > GRACE_SECONDS {
        true => context.confirmed(&CAUSE, rest),
        false if controllers.is_empty() && !may_be_hidden => context.likely(&CAUSE, rest),
        false => return None,
    };
    let seen = match controllers.is_empty() {
        true => "joinctl found no cloud controller among the workloads and Leases that it could read".to_owned(),
        false => format!("cloud controllers: {}", controllers.join(", ")),
    };
    let advice = match (may_be_hidden, controllers.is_empty()) {
        (_, false) => "Search that controller's log for this Node's name. Do not add a second controller.",
        (true, true) => {
            "If the platform provides a cloud controller, read its log and do not add another. Otherwise, install one."
        }
        (false, true) => "Install a cloud controller.",
    };
    let outside = "A machine outside the cloud should not use `--cloud-provider=external`.";
    Some(
        finding
            .with_evidence(
                "cluster",
                format!("the Node registered {}, and still has the taint {TAINT}", ago(context.now(), node.created)),
            )
            .with_evidence("cluster", seen)
            .advise("the cluster", format!("{advice} {outside}"))
            .symptom_of(&[Root::Cause(&causes::cloud::controller_conflict::CAUSE)]),
    )
}
