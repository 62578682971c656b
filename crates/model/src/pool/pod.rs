//! What the scheduler looks at in a pod and in a Node.

use std::collections::BTreeMap;

use crate::facts::cluster::Node;

/// By name, in thousandths. A pod asks for one of `pods`.
pub type Resources = BTreeMap<String, u64>;

#[derive(Clone, Debug, Default)]
pub struct PoolNode {
    pub node: Node,
    pub allocatable: Resources,
}

/// A pod that has not finished, or a DaemonSet's template.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct PodNeeds {
    /// `namespace/name`.
    pub name: String,
    /// The UID of its controller, or else its own.
    pub group: String,
    /// Empty until it is scheduled.
    pub node: String,
    /// The scheduler has found no node for it, and it waits for nothing else.
    pub is_unschedulable: bool,
    /// A DaemonSet's pod, or a static one.
    pub is_node_bound: bool,
    /// It has one of the annotations that ask an autoscaler to leave its node alone.
    pub forbids_eviction: bool,
    pub requests: Resources,
    pub selector: BTreeMap<String, String>,
    /// Of its required node affinity. One must hold, if there are any.
    pub terms: Vec<NodeTerm>,
    pub tolerations: Vec<Toleration>,
    pub host_ports: Vec<HostPort>,
    /// It depends on other pods, on a volume or on a device, which only the scheduler can judge.
    pub has_other_constraints: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct NodeTerm {
    pub labels: Vec<Requirement>,
    /// On the Node's name.
    pub fields: Vec<Requirement>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Requirement {
    pub key: String,
    pub operator: Operator,
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

/// An empty key or effect stands for any.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Toleration {
    pub key: String,
    /// `None` for any.
    pub value: Option<String>,
    pub effect: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct HostPort {
    pub protocol: String,
    /// `None` for all of the node's.
    pub address: Option<String>,
    pub port: i32,
}
