//! What `add` records of a machine, by which `watch --approve-csrs` judges its later requests.

use super::{Action, Step, UNFINISHED_MARK};
use crate::certs::Machine;
use crate::diagnose::Case;
use crate::facts::question::{Answer, Question};

/// A ConfigMap in kube-system. A kubelet may change its own Node, and no ConfigMap.
pub fn name(node: &str) -> String {
    format!("joinctl-node-{node}")
}

/// A member may have a record from an earlier run, which has to be checked.
pub(crate) fn question(case: &Case) -> Option<Question> {
    case.is_member().then(|| Question::Record { node: case.node_name() })
}

/// A node that has no use for a record, and is not joinctl's own work, is left without.
fn needs_one(case: &Case) -> bool {
    case.cluster.is_some_and(|cluster| cluster.kubelet_config()["serverTLSBootstrap"] == true)
        || case.kubelet_setting("rotate-server-certificates", "serverTLSBootstrap").is_some_and(|asks| asks == "true")
        || case.host.is_some_and(|host| host.exists(UNFINISHED_MARK))
}

pub(super) fn step(case: &Case) -> Option<Step> {
    let is_due = match question(case).and_then(|question| case.facts.answer(&question)) {
        Some(Answer::Output(text)) => match serde_json::from_str::<Machine>(text) {
            Ok(known) => is_outdated(case, &known),
            Err(_) => needs_one(case),
        },
        _ => !case.is_member(),
    };
    is_due.then(|| of(case))
}

/// It holds an address that is not the machine's own, or lacks one that the Node rightly advertises.
fn is_outdated(case: &Case, known: &Machine) -> bool {
    let own = case.machine().addresses;
    let mut advertised =
        case.node.into_iter().flat_map(|node| node.addresses()).filter(|address| own.contains(address));
    known.addresses.iter().any(|address| !own.contains(address))
        || advertised.any(|address| !known.addresses.contains(&address))
}

pub(super) fn of(case: &Case) -> Step {
    Step::new("record", "Record the machine's names and addresses", Action::Record(case.machine()))
}
