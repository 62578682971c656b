//! The machines that run the control plane and etcd, as far as the cluster, an inventory and etcd itself name them.

use std::net::IpAddr;

use joinctl_model::facts::cluster::{Cluster, Node};
use joinctl_model::facts::host::Host;
use joinctl_model::facts::host::etcd::{MANIFEST, Member};
use joinctl_model::facts::probe::{Probe, ProbeOrigin, ProbeResult};
use joinctl_model::facts::{InventoryHost, Purpose};
use joinctl_model::formats::urls;

use super::{HostContext, etcd_members, identity};
use crate::steps::marks::JOINING_MARK;

const MAX_PEERS: usize = 14;
const RECENT_JOIN_SECONDS: i64 = 3600;

/// A control plane or an etcd member, other than the machine in question.
#[derive(Clone, Debug)]
pub struct ControlPlanePeer<'a> {
    pub name: String,
    pub address: Option<IpAddr>,
    pub is_etcd: bool,
    pub is_control_plane: bool,
    pub node: Option<&'a Node>,
    /// Once it has been logged in to.
    pub host: Option<&'a Host>,
}

impl ControlPlanePeer<'_> {
    pub fn place(&self) -> ProbeOrigin {
        ProbeOrigin::Peer(self.name.clone())
    }

    fn login(&self) -> Probe {
        Probe::Peer { node: self.name.clone(), address: self.address }
    }

    pub fn is(&self, member: &Member) -> bool {
        let holds = |address| {
            self.address == Some(address) || self.host.is_some_and(|host| host.network().holder_of(address).is_some())
        };
        member.address().map_or_else(|| [&member.name, &member.host].contains(&&self.name), holds)
    }
}

pub(crate) fn probes(context: &HostContext) -> Vec<Probe> {
    let endpoint = |from: ProbeOrigin| Some(Probe::Routes { from, name: context.cluster?.endpoint_host()? });
    if context.planned_cluster().is_some() {
        return context.host.and_then(|_| endpoint(ProbeOrigin::Host)).into_iter().collect();
    }
    let peers =
        if context.facts.ssh.is_some() && etcd_members::is_near_etcd(context) { peers(context) } else { Vec::new() };
    let resolving_peer =
        peers.iter().find(|peer| peer.host.is_some() && context.facts.intent.purpose == Purpose::Remove);
    let login_targets =
        peers.iter().filter(|peer| peer.node.is_some() || context.facts.intent.purpose == Purpose::Diagnose);
    login_targets.map(ControlPlanePeer::login).chain(resolving_peer.and_then(|peer| endpoint(peer.place()))).collect()
}

pub(crate) fn inventory_entry<'a>(context: &HostContext<'a>) -> Option<&'a InventoryHost> {
    context.facts.intent.listed.iter().find(|listed| listed.name == context.name)
}

/// Whether `add` is to make it a control plane, which it is not yet. A worker cannot be made one.
pub(crate) fn is_joining(context: &HostContext) -> bool {
    context.is_adding()
        && context.request().spec.is_control_plane()
        && context.host.is_some_and(|host| !has_finished_joining(context, host))
        && context.planned_cluster().is_none()
}

/// The Node's role proves nothing while the mark is there, because the Node may be left from an earlier join.
fn has_finished_joining(context: &HostContext, host: &Host) -> bool {
    if !context.is_member() || !host.presence(JOINING_MARK).is_present() {
        return context.is_member();
    }
    let has_role = context.node.is_some_and(Node::is_control_plane);
    let certificate = context.credentials.as_ref().and_then(|credentials| credentials.client.as_ref());
    let is_external = context.cluster.is_some_and(|cluster| cluster.external_etcd().is_some());
    let has_member = match host.etcd().members() {
        Some(members) => {
            members.iter().any(|member| !member.is_learner && host.etcd().setting("name") == Some(&member.name))
        }
        // One that has been a node for long is not reset because its etcd happens to be down.
        None => {
            host.presence(MANIFEST).is_present()
                && certificate.is_some_and(|held| context.age(held.not_before) > RECENT_JOIN_SECONDS)
        }
    };
    has_role && certificate.is_some() && host.kubeadm().running_join().is_none() && (is_external || has_member)
}

pub(crate) fn is_control_plane(context: &HostContext) -> bool {
    is_joining(context)
        || context.host.is_some_and(|host| host.presence("/etc/kubernetes/manifests/kube-apiserver.yaml").is_present())
        || inventory_entry(context).is_some_and(|listed| listed.is_control_plane)
}

pub(super) fn own_node_of_any_age<'a>(context: &HostContext<'a>) -> Option<&'a Node> {
    if context.facts.intent.purpose == Purpose::Remove { identity::node_to_remove(context) } else { context.node }
}

pub(crate) fn peers<'a>(context: &HostContext<'a>) -> Vec<ControlPlanePeer<'a>> {
    let external = context.cluster.and_then(Cluster::external_etcd);
    let unknown = |name: &str, address, is_etcd, is_control_plane| ControlPlanePeer {
        name: name.to_owned(),
        address,
        is_etcd,
        is_control_plane,
        node: None,
        host: None,
    };
    let own = own_node_of_any_age(context).map(|node| &node.name);
    let nodes = context
        .cluster
        .map_or(&[][..], Cluster::nodes)
        .iter()
        .filter(|node| node.is_control_plane() && Some(&node.name) != own);
    let nodes = nodes.map(|node| ControlPlanePeer {
        node: Some(node),
        ..unknown(&node.name, node.addresses().next(), external.is_none(), true)
    });
    let listed = context.facts.intent.listed.iter().filter(|listed| listed.name != context.name);
    let listed = listed.map(|listed| unknown(&listed.name, listed.address, listed.is_etcd, listed.is_control_plane));
    let outside =
        external.iter().flatten().filter_map(|url| Some(Member { host: urls::parse_host(url)?, ..Member::default() }));
    let own_list = etcd_members::etcd_host(context)
        .filter(|_| !context.is_adding())
        .map(|host| host.etcd().members().unwrap_or_else(|| host.etcd().presumed_members()));
    let members = outside.chain(own_list.unwrap_or_default()).filter(|member| !etcd_members::is_own(context, member));
    let members = members.map(|member| unknown(member.label(), member.address(), true, false));

    let mut peers: Vec<ControlPlanePeer> = Vec::new();
    for mut peer in nodes.chain(listed).chain(members).take(10 * MAX_PEERS) {
        if let Some(ProbeResult::Peer(host)) = context.facts.result_of(&peer.login()) {
            let is_it = peer.node.is_none_or(|node| {
                identity::shares_ids(host, node) || host.identity().boot_id() == Some(&node.boot_id)
            });
            peer.host = if is_it { Some(&**host) } else { None };
        }
        peer.address = peer.address.or_else(|| peer.host?.network().main_address());
        let is_self = peer.node.is_none()
            && peer
                .address
                .zip(context.host)
                .is_some_and(|(address, host)| host.network().holder_of(address).is_some());
        let is_same = |known: &&mut ControlPlanePeer| {
            known.name == peer.name || (known.address.is_some() && known.address == peer.address)
        };
        match peers.iter_mut().find(is_same) {
            Some(known) => known.is_etcd |= peer.is_etcd,
            None if is_self => {}
            None => peers.push(peer),
        }
    }
    peers.truncate(MAX_PEERS);
    peers
}

pub(crate) fn awaits_logins(context: &HostContext) -> bool {
    probes(context).iter().any(|probe| context.facts.result_of(probe).is_none())
}

/// Why a peer was not logged in to.
pub(crate) fn login_failure(context: &HostContext, peer: &ControlPlanePeer) -> String {
    match context.facts.result_of(&peer.login()) {
        Some(ProbeResult::Unknown(reason)) => reason.clone(),
        Some(_) => "its name points to a different machine".to_owned(),
        None => "joinctl did not log in to this host".to_owned(),
    }
}
