//! Control planes leave one at a time, also when two runs of joinctl know nothing of each other.
//!
//! A run marks its Node first and looks at the others afterwards, so of two runs at least one sees the other.

use joinctl_model::facts::cluster::Node;
use joinctl_model::step::Departure;

/// On a control plane's Node from its cordon until it is deleted.
pub const REMOVING: &str = "joinctl/removing";

pub fn of(node: &Node, nodes: &[Node]) -> Departure {
    let others = nodes.iter().filter(|other| other.is_control_plane() && other.name != node.name);
    Departure {
        node_uid: node.uid.clone(),
        was_cordoned: node.unschedulable,
        others: others.map(|other| (other.name.clone(), other.uid.clone())).collect(),
    }
}

/// Why it cannot leave now, given the Nodes as they are.
pub fn obstacle(departure: &Departure, nodes: &[Node]) -> Option<String> {
    departure.others.iter().find_map(|(name, uid)| {
        match nodes.iter().find(|node| node.uid == *uid && node.name == *name) {
            None => Some(format!("the control plane {name} was removed after this run started")),
            Some(node) if node.unschedulable && node.annotations.contains_key(REMOVING) => Some(format!(
                "the control plane {name} is being removed: finish that removal first, or cancel it with kubectl uncordon {name}"
            )),
            Some(_) => None,
        }
    })
}
