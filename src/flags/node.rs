//! The flags that describe a node, shared by `add`, `create` and `cloud-init`.

use std::collections::BTreeMap;
use std::time::Duration;

use joinctl_model::spec::{Egress, Label, LabelValue, NodeIp, NodeName, NodeSpec, Reserved, TaintSpec};

#[derive(clap::Args)]
#[command(next_help_heading = "Node")]
pub struct NodeFlags {
    /// The Node's name [default: the machine's host name]
    #[arg(long, value_name = "NAME")]
    node_name: Option<NodeName>,
    /// The address to advertise, or its interface or range [default: the one that routes to the API server]
    #[arg(long, value_name = "ADDRESS|INTERFACE|CIDR")]
    node_ip: Option<NodeIp>,
    /// A label; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_delimiter = ',')]
    label: Vec<Label>,
    /// A taint; may be repeated
    #[arg(long, value_name = "KEY[=VALUE]:EFFECT", value_delimiter = ',')]
    taint: Vec<TaintSpec>,
    /// Sets the label topology.kubernetes.io/region
    #[arg(long)]
    region: Option<LabelValue>,
    /// Sets the label topology.kubernetes.io/zone
    #[arg(long)]
    zone: Option<LabelValue>,
    /// What pods may not use, so that a busy one cannot freeze the machine: cpu=500m,memory=1Gi
    #[arg(long, value_name = "RESOURCES")]
    system_reserved: Option<Reserved>,
    /// How long each wait may take: for a lock, the join, Ready, the test pod
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = super::duration)]
    pub wait_timeout: Duration,
}

impl NodeFlags {
    /// Where a key is given twice, the last one counts.
    pub fn spec(&self, egress: Egress) -> NodeSpec {
        let mut labels: BTreeMap<_, _> = self.label.iter().cloned().map(|label| (label.key, label.value)).collect();
        for (key, value) in
            [("topology.kubernetes.io/region", &self.region), ("topology.kubernetes.io/zone", &self.zone)]
        {
            labels.extend(key.parse().ok().zip(value.clone()));
        }
        let taints: BTreeMap<_, _> =
            self.taint.iter().map(|taint| ((taint.key(), taint.effect()), taint.clone())).collect();
        NodeSpec {
            name: self.node_name.clone(),
            ip: self.node_ip.clone(),
            labels,
            taints: taints.into_values().collect(),
            system_reserved: self.system_reserved.clone(),
            egress,
            ..NodeSpec::default()
        }
    }
}
