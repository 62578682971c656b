//! The machines that run the control plane and etcd, as far as the cluster, an inventory and etcd itself name them.

use std::net::IpAddr;

use super::Case;
use crate::facts::cluster::{Cluster, Node};
use crate::facts::host::Host;
use crate::facts::host::etcd::{MANIFEST, Member, host_in};
use crate::facts::question::{Answer, Place, Question};
use crate::facts::{Listed, Purpose};
use crate::plan::JOINING_MARK;

const MOST_FELLOWS: usize = 14;
const RECENT_JOIN_SECONDS: i64 = 3600;

/// A control plane or an etcd member, other than the machine in question.
#[derive(Clone, Debug)]
pub struct Fellow<'a> {
    pub name: String,
    pub address: Option<IpAddr>,
    pub is_etcd: bool,
    pub is_control_plane: bool,
    pub node: Option<&'a Node>,
    /// Once it has been logged in to.
    pub host: Option<&'a Host>,
}

impl Fellow<'_> {
    pub fn place(&self) -> Place {
        Place::Peer(self.name.clone())
    }

    fn login(&self) -> Question {
        Question::Peer { node: self.name.clone(), address: self.address }
    }

    pub fn is(&self, member: &Member) -> bool {
        let holds = |address| {
            self.address == Some(address) || self.host.is_some_and(|host| host.network().holder_of(address).is_some())
        };
        member.address().map_or_else(|| [&member.name, &member.host].contains(&&self.name), holds)
    }
}

pub(super) fn questions(case: &Case) -> Vec<Question> {
    let endpoint = |from: Place| Some(Question::Routes { from, name: case.cluster?.endpoint_host()? });
    if case.planned_cluster().is_some() {
        return case.host.and_then(|_| endpoint(Place::Host)).into_iter().collect();
    }
    let fellows = if case.facts.ssh.is_some() && case.is_near_etcd() { case.fellows() } else { Vec::new() };
    let witness = fellows.iter().find(|fellow| fellow.host.is_some() && case.facts.intent.purpose == Purpose::Remove);
    let worth_a_login =
        fellows.iter().filter(|fellow| fellow.node.is_some() || case.facts.intent.purpose == Purpose::Diagnose);
    worth_a_login.map(Fellow::login).chain(witness.and_then(|fellow| endpoint(fellow.place()))).collect()
}

impl<'a> Case<'a> {
    pub(crate) fn listed(&self) -> Option<&'a Listed> {
        self.facts.intent.listed.iter().find(|listed| listed.name == self.name)
    }

    /// Whether `add` is to make it a control plane, which it is not yet. A worker cannot be made one.
    pub(crate) fn joins_control_plane(&self) -> bool {
        self.is_adding()
            && self.request().is_control_plane()
            && self.host.is_some_and(|host| !self.has_finished_joining(host))
            && self.planned_cluster().is_none()
    }

    /// The Node's role proves nothing while the mark is there, because the Node may be left from an earlier join.
    fn has_finished_joining(&self, host: &Host) -> bool {
        if !self.is_member() || !host.exists(JOINING_MARK) {
            return self.is_member();
        }
        let has_role = self.node.is_some_and(Node::is_control_plane);
        let certificate = self.credentials.as_ref().and_then(|credentials| credentials.client.as_ref());
        let is_external = self.cluster.is_some_and(|cluster| cluster.external_etcd().is_some());
        let has_member = match host.etcd_members() {
            Some(members) => {
                members.iter().any(|member| !member.is_learner && host.etcd_setting("name") == Some(&member.name))
            }
            // One that has been a node for long is not reset because its etcd happens to be down.
            None => {
                host.exists(MANIFEST) && certificate.is_some_and(|held| self.age(held.not_before) > RECENT_JOIN_SECONDS)
            }
        };
        has_role && certificate.is_some() && host.running_join().is_none() && (is_external || has_member)
    }

    pub(crate) fn is_control_plane(&self) -> bool {
        self.joins_control_plane()
            || self.host.is_some_and(|host| host.exists("/etc/kubernetes/manifests/kube-apiserver.yaml"))
            || self.listed().is_some_and(|listed| listed.is_control_plane)
    }

    /// A service called etcd on a worker is somebody else's.
    pub(crate) fn etcd_host(&self) -> Option<&'a Host> {
        let is_clusters = |host: &Host| {
            let is_enabled = host.service("etcd").is_some_and(|unit| unit.is_enabled()) && self.is_control_plane();
            is_enabled || self.listed().is_some_and(|listed| listed.is_etcd && host.service("etcd").is_some())
        };
        self.host.filter(|host| host.exists(MANIFEST) || is_clusters(host))
    }

    /// Whether it has, or is to have, an etcd member.
    pub(crate) fn is_etcd(&self) -> bool {
        let is_new =
            self.joins_control_plane() || (self.planned_cluster().is_some() && self.request().is_control_plane());
        let is_stacked = || self.cluster.is_some_and(|cluster| cluster.external_etcd().is_none());
        self.etcd_host().is_some() || self.listed().is_some_and(|listed| listed.is_etcd) || (is_new && is_stacked())
    }

    pub(crate) fn is_near_etcd(&self) -> bool {
        match self.facts.intent.purpose {
            Purpose::Add => self.joins_control_plane(),
            Purpose::Tunnel => false,
            Purpose::Diagnose => self.host.is_some() && (self.is_control_plane() || self.is_etcd()),
            Purpose::Remove => {
                let node = crate::plan::node_to_remove(self);
                node.is_some_and(Node::is_control_plane) || self.host.and_then(Host::control_plane_sign).is_some()
            }
        }
    }

    fn own_node_of_any_age(&self) -> Option<&'a Node> {
        if self.facts.intent.purpose == Purpose::Remove { crate::plan::node_to_remove(self) } else { self.node }
    }

    pub(crate) fn is_own_member(&self, member: &Member) -> bool {
        let node = self.own_node_of_any_age();
        // A name that is to be removed may by now lead to some other machine.
        let host = self.host.filter(|_| node.map(|node| &node.name) == self.node.map(|node| &node.name));
        let is_on_host =
            member.address().zip(host).is_some_and(|(address, host)| host.network().holder_of(address).is_some());
        if is_on_host || node.is_some_and(|node| node.name == member.name) {
            return true;
        }
        // Its address, or the name of a machine that has no Node, may have gone to another control plane since.
        let has_address =
            |node: &Node| member.address().is_some_and(|address| node.addresses().any(|own| own == address));
        let mut others = self
            .cluster
            .map_or(&[][..], Cluster::nodes)
            .iter()
            .filter(|other| node.is_none_or(|own| own.name != other.name));
        if others.any(|other| other.name == member.name || has_address(other)) {
            return false;
        }
        node.is_some_and(has_address)
            || (node.is_none() && member.name == self.node_name())
            || host.and_then(|host| host.etcd_setting("name")) == Some(&member.name)
    }

    pub(crate) fn fellows(&self) -> Vec<Fellow<'a>> {
        let external = self.cluster.and_then(Cluster::external_etcd);
        let unknown = |name: &str, address, is_etcd, is_control_plane| Fellow {
            name: name.to_owned(),
            address,
            is_etcd,
            is_control_plane,
            node: None,
            host: None,
        };
        let own = self.own_node_of_any_age().map(|node| &node.name);
        let nodes = self
            .cluster
            .map_or(&[][..], Cluster::nodes)
            .iter()
            .filter(|node| node.is_control_plane() && Some(&node.name) != own);
        let nodes = nodes.map(|node| Fellow {
            node: Some(node),
            ..unknown(&node.name, node.addresses().next(), external.is_none(), true)
        });
        let listed = self.facts.intent.listed.iter().filter(|listed| listed.name != self.name);
        let listed =
            listed.map(|listed| unknown(&listed.name, listed.address, listed.is_etcd, listed.is_control_plane));
        let outside =
            external.iter().flatten().filter_map(|url| Some(Member { host: host_in(url)?, ..Member::default() }));
        let own_list = self
            .etcd_host()
            .filter(|_| !self.is_adding())
            .map(|host| host.etcd_members().unwrap_or_else(|| host.presumed_etcd_members()));
        let members = outside.chain(own_list.unwrap_or_default()).filter(|member| !self.is_own_member(member));
        let members = members.map(|member| unknown(member.label(), member.address(), true, false));

        let mut fellows: Vec<Fellow> = Vec::new();
        for mut fellow in nodes.chain(listed).chain(members).take(10 * MOST_FELLOWS) {
            if let Some(Answer::Peer(host)) = self.facts.answer(&fellow.login()) {
                let is_it = fellow
                    .node
                    .is_none_or(|node| super::shares_ids(host, node) || host.boot_id() == Some(&node.boot_id));
                fellow.host = Some(&**host).filter(|_| is_it);
            }
            fellow.address = fellow.address.or_else(|| fellow.host?.network().main_address());
            let is_self = fellow.node.is_none()
                && fellow
                    .address
                    .zip(self.host)
                    .is_some_and(|(address, host)| host.network().holder_of(address).is_some());
            let is_same = |known: &&mut Fellow| {
                known.name == fellow.name || (known.address.is_some() && known.address == fellow.address)
            };
            match fellows.iter_mut().find(is_same) {
                Some(known) => known.is_etcd |= fellow.is_etcd,
                None if is_self => {}
                None => fellows.push(fellow),
            }
        }
        fellows.truncate(MOST_FELLOWS);
        fellows
    }

    pub(crate) fn awaits_logins(&self) -> bool {
        questions(self).iter().any(|question| self.facts.answer(question).is_none())
    }

    /// Why a fellow was not logged in to.
    pub(crate) fn login_failure(&self, fellow: &Fellow) -> String {
        match self.facts.answer(&fellow.login()) {
            Some(Answer::Unknown(reason)) => reason.clone(),
            Some(_) => "its name leads to another machine".to_owned(),
            None => "it was not logged in to".to_owned(),
        }
    }

    /// etcd's own list, and who gave it.
    pub(crate) fn etcd_members(&self) -> Option<(String, Vec<Member>)> {
        let fellows = self.fellows();
        let from_fellow = fellows.iter().find_map(|fellow| Some((fellow.name.clone(), fellow.host?.etcd_members()?)));
        from_fellow.or_else(|| Some((self.name.clone(), self.etcd_host()?.etcd_members()?)))
    }

    /// `Ok` for a member that was seen to follow a leader, else why not.
    pub(crate) fn member_health(&self, member: &Member) -> Result<(), String> {
        let fellows = self.fellows();
        let fellow = fellows.iter().find(|fellow| fellow.is(member)).ok_or("no control plane has its address")?;
        let host = fellow.host.ok_or_else(|| self.login_failure(fellow))?;
        match host.etcd_has_leader() {
            Some(true) => Ok(()),
            Some(false) => Err("its etcd has no leader".to_owned()),
            None if host.runs_etcd() => Err("its etcd does not answer".to_owned()),
            None => Err("its etcd is not running".to_owned()),
        }
    }
}
