//! What Kubespray's groups mean.

use indexmap::IndexSet;

use crate::error::Error;
use crate::tree::{HostId, Tree};

/// Kubespray puts the hosts of the groups on the right into the one on the left, whose `group_vars` then apply.
const IMPLIED_GROUPS: [(&str, &[&str]); 4] = [
    ("kube_control_plane", &["kube-master", "kube_master", "kube-control-plane"]),
    ("kube_node", &["kube-node"]),
    ("calico_rr", &["calico-rr"]),
    ("k8s_cluster", &["k8s-cluster", "kube_control_plane", "kube_node", "calico_rr"]),
];

pub struct Roles {
    pub control_plane: IndexSet<HostId>,
    pub nodes: IndexSet<HostId>,
    pub etcd: IndexSet<HostId>,
    /// The first is the jump host.
    pub bastions: IndexSet<HostId>,
    pub has_kubernetes_groups: bool,
}

impl Roles {
    pub fn assign(tree: &mut Tree) -> Result<Self, Error> {
        for (implied, sources) in IMPLIED_GROUPS {
            for source in sources {
                if tree.groups.contains_key(*source) {
                    let group = tree.ensure_top_group(implied);
                    let present = tree.hosts_under(implied);
                    for host in tree.hosts_under(source).difference(&present) {
                        let location = tree.hosts[*host].location.clone();
                        tree.add_to_group(*host, group, &location)?;
                    }
                }
            }
        }
        let named_bastion = tree.hosts.get_index_of("bastion").filter(|host| !tree.hosts[*host].is_from_host_list);
        Ok(Self {
            control_plane: tree.hosts_under("kube_control_plane"),
            nodes: tree.hosts_under("kube_node"),
            etcd: tree.hosts_under("etcd"),
            bastions: named_bastion.into_iter().chain(tree.hosts_under("bastion")).collect(),
            has_kubernetes_groups: ["kube_control_plane", "kube_node", "etcd"]
                .iter()
                .any(|name| tree.groups.contains_key(*name)),
        })
    }

    pub fn is_in_cluster(&self, host: HostId) -> bool {
        [&self.control_plane, &self.nodes, &self.etcd].iter().any(|hosts| hosts.contains(&host))
    }
}
