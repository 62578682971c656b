//! The host's part in etcd, and the state of the other members.

use joinctl_model::facts::Purpose;
use joinctl_model::facts::cluster::{Cluster, Node};
use joinctl_model::facts::host::etcd::{MANIFEST, Member};
use joinctl_model::facts::host::{Host, Section};

use super::{HostContext, control_plane, identity};

/// A service called etcd on a worker is somebody else's.
pub(crate) fn etcd_host<'a>(context: &HostContext<'a>) -> Option<&'a Host> {
    let is_clusters = |host: &Host| {
        let is_enabled = host.systemd().service("etcd").is_some_and(|unit| unit.is_enabled())
            && control_plane::is_control_plane(context);
        is_enabled
            || control_plane::inventory_entry(context)
                .is_some_and(|listed| listed.is_etcd && host.systemd().service("etcd").is_some())
    };
    context.host.filter(|host| host.presence(MANIFEST).is_present() || is_clusters(host))
}

/// Whether it has, or is to have, an etcd member.
pub(crate) fn is_etcd(context: &HostContext) -> bool {
    let is_new = control_plane::is_joining(context)
        || (context.planned_cluster().is_some() && context.request().spec.is_control_plane());
    let is_stacked = || context.cluster.is_some_and(|cluster| cluster.external_etcd().is_none());
    etcd_host(context).is_some()
        || control_plane::inventory_entry(context).is_some_and(|listed| listed.is_etcd)
        || (is_new && is_stacked())
}

pub(crate) fn is_near_etcd(context: &HostContext) -> bool {
    match context.facts.intent.purpose {
        Purpose::Add => control_plane::is_joining(context),
        Purpose::Tunnel => false,
        Purpose::Diagnose => context.host.is_some() && (control_plane::is_control_plane(context) || is_etcd(context)),
        Purpose::Remove => {
            let node = identity::node_to_remove(context);
            node.is_some_and(Node::is_control_plane)
                || context.host.and_then(|host| host.kubeadm().control_plane_sign()).is_some()
        }
    }
}

pub(crate) fn is_own(context: &HostContext, member: &Member) -> bool {
    let node = control_plane::own_node_of_any_age(context);
    // A name that is to be removed may by now lead to some other machine.
    let host = context.host.filter(|_| node.map(|node| &node.name) == context.node.map(|node| &node.name));
    let is_on_host =
        member.address().zip(host).is_some_and(|(address, host)| host.network().holder_of(address).is_some());
    if is_on_host || node.is_some_and(|node| node.name == member.name) {
        return true;
    }
    // Its address, or the name of a machine that has no Node, may have gone to another control plane since.
    let has_address = |node: &Node| member.address().is_some_and(|address| node.addresses().any(|own| own == address));
    let mut others = context
        .cluster
        .map_or(&[][..], Cluster::nodes)
        .iter()
        .filter(|other| node.is_none_or(|own| own.name != other.name));
    if others.any(|other| other.name == member.name || has_address(other)) {
        return false;
    }
    node.is_some_and(has_address)
        || (node.is_none() && member.name == context.node_name())
        || host.and_then(|host| host.etcd().setting("name")) == Some(&member.name)
}

/// etcd's own list, and who gave it.
pub(crate) fn list(context: &HostContext) -> Option<(String, Vec<Member>)> {
    let peers = control_plane::peers(context);
    let from_peer = peers.iter().find_map(|peer| Some((peer.name.clone(), peer.host?.etcd().members()?)));
    from_peer.or_else(|| Some((context.name.clone(), etcd_host(context)?.etcd().members()?)))
}

/// `Ok` for a member that was seen to follow a leader, else why not.
pub(crate) fn health(context: &HostContext, member: &Member) -> Result<(), String> {
    let peers = control_plane::peers(context);
    let peer = peers.iter().find(|peer| peer.is(member)).ok_or("no control plane has its address")?;
    let host = peer.host.ok_or_else(|| control_plane::login_failure(context, peer))?;
    match host.etcd().has_leader() {
        Some(true) => Ok(()),
        Some(false) => Err("its etcd has no leader".to_owned()),
        None if !host.has_section(Section::Etcd) => Err("its etcd could not be read".to_owned()),
        None if host.etcd().is_running() => Err("its etcd does not answer".to_owned()),
        None => Err("its etcd is not running".to_owned()),
    }
}
