//! Identifies the program that manages a rule, because a change must be made through that program.

use super::model::{Backend, ChainRule, Table};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Manager {
    Nftables,
    Iptables,
    Ufw,
    /// The zone is None when the packet was stopped before any zone took it.
    Firewalld {
        zone: Option<String>,
    },
    /// kube-proxy, the kubelet or the pod network.
    Kubernetes,
}

const KUBERNETES_CHAINS: [&str; 6] = ["KUBE-", "cali-", "CILIUM", "OLD_CILIUM", "FLANNEL-", "WEAVE-"];
const KUBERNETES_TABLES: [&str; 4] = ["kube-", "calico", "cilium", "flannel"];

impl Manager {
    pub(super) fn of(table: &Table, chain: &str, rule: Option<&ChainRule>, zone: Option<&str>) -> Self {
        let is_policy = rule.is_none();
        // A disabled ufw leaves its chains behind, empty.
        let has_rules = |name: &str| table.chains.get(name).is_some_and(|chain| !chain.rules.is_empty());
        let ufw_is_on = has_rules("ufw-before-input") || has_rules("ufw6-before-input");
        if KUBERNETES_CHAINS.iter().any(|prefix| chain.starts_with(prefix))
            || KUBERNETES_TABLES.iter().any(|prefix| table.name.starts_with(prefix))
        {
            Self::Kubernetes
        } else if table.name == "firewalld" || zone.is_some() {
            Self::Firewalld { zone: zone.map(str::to_owned) }
        } else if ufw_is_on && (is_policy || ufw_chain(chain).is_some()) {
            Self::Ufw
        } else if table.backend == Backend::Nft {
            Self::Nftables
        } else {
            Self::Iptables
        }
    }
}

/// The rest of the name of one of ufw's chains, such as `user-input`.
pub fn ufw_chain(chain: &str) -> Option<&str> {
    chain.strip_prefix("ufw-").or_else(|| chain.strip_prefix("ufw6-"))
}

/// The zone, if this is the chain through which firewalld hands packets to one.
pub fn firewalld_zone<'a>(table: &Table, chain: &'a str) -> Option<&'a str> {
    let name = if table.name == "firewalld" { chain.strip_prefix("filter_")? } else { chain };
    let zone = ["IN_", "FWD_", "FWDI_"].iter().find_map(|prefix| name.strip_prefix(prefix))?;
    let has_parts = ["allow", "deny"].iter().all(|part| table.chains.contains_key(&format!("{chain}_{part}")));
    (has_parts && !zone.starts_with("policy_")).then_some(zone)
}
