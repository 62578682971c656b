//! Control planes leave one at a time, also when two runs of joinctl know nothing of each other.
//!
//! A run marks its Node first and looks at the others afterwards, so of two runs at least one sees the other.

use crate::facts::cluster::Node;

/// On a control plane's Node from its cordon until it is deleted.
pub const REMOVING: &str = "joinctl/removing";

#[derive(Clone, Debug, PartialEq)]
pub struct Departure {
    pub node_uid: String,
    pub was_cordoned: bool,
    /// The name and UID of each other control plane, on which the plan relies.
    others: Vec<(String, String)>,
}

impl Departure {
    pub fn new(node: &Node, nodes: &[Node]) -> Self {
        let others = nodes.iter().filter(|other| other.is_control_plane() && other.name != node.name);
        Self {
            node_uid: node.uid.clone(),
            was_cordoned: node.unschedulable,
            others: others.map(|other| (other.name.clone(), other.uid.clone())).collect(),
        }
    }

    /// Why it cannot leave now, given the Nodes as they are.
    pub fn obstacle(&self, nodes: &[Node]) -> Option<String> {
        self.others.iter().find_map(|(name, uid)| match nodes.iter().find(|node| node.uid == *uid && node.name == *name) {
            None => Some(format!("the control plane {name} was removed meanwhile")),
            Some(node) if node.unschedulable && node.annotations.contains_key(REMOVING) => Some(format!(
                "the control plane {name} is being removed: finish that first, or keep it with kubectl uncordon {name}"
            )),
            Some(_) => None,
        })
    }
}
