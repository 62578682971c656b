//! What `add` records of a machine, by which `watch --approve-csrs` judges its later requests.

use joinctl_model::facts::NodeRecord;
use joinctl_model::facts::probe::ProbeResult;
use joinctl_model::step::{Action, Step, StepKind};

use crate::context::{HostContext, kubelet_settings, serving_csr};
use crate::links::addresses;
use crate::steps::marks::UNFINISHED_MARK;

/// A ConfigMap in kube-system. A kubelet may change its own Node, and no ConfigMap.
pub fn name(node: &str) -> String {
    format!("joinctl-node-{node}")
}

/// A node that has no use for a record, and is not joinctl's own work, is left without.
fn needs_one(context: &HostContext) -> bool {
    context.cluster.is_some_and(|cluster| cluster.kubelet_config()["serverTLSBootstrap"] == true)
        || kubelet_settings::get(context, "rotate-server-certificates", "serverTLSBootstrap")
            .is_some_and(|asks| asks == "true")
        || context.host.is_some_and(|host| host.presence(UNFINISHED_MARK).is_present())
}

pub(super) fn step(context: &HostContext) -> Option<Step> {
    let is_due = match serving_csr::record_probe(context).and_then(|probe| context.facts.result_of(&probe)) {
        Some(ProbeResult::Output(text)) => match serde_json::from_str::<NodeRecord>(text) {
            Ok(known) => is_outdated(context, &known),
            Err(_) => needs_one(context),
        },
        _ => !context.is_member(),
    };
    is_due.then(|| of(context))
}

/// It holds an address that is not the machine's own, or lacks one that the Node rightly advertises.
fn is_outdated(context: &HostContext, known: &NodeRecord) -> bool {
    let own = addresses::node_record(context).addresses;
    let mut advertised =
        context.node.into_iter().flat_map(|node| node.addresses()).filter(|address| own.contains(address));
    known.addresses.iter().any(|address| !own.contains(address))
        || advertised.any(|address| !known.addresses.contains(&address))
}

pub(super) fn of(context: &HostContext) -> Step {
    Step::new(
        StepKind::Record,
        "Record the machine's names and addresses",
        Action::Record(addresses::node_record(context)),
    )
}
