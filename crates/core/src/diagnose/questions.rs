//! What to ask next. A collector calls this after each answer, until nothing is left.

use super::links::{self, checks};
use super::{Case, Stage, strain};
use crate::facts::cluster::Node;
use crate::facts::host::{Family, Host};
use crate::facts::question::{Answer, Question};
use crate::facts::{Facts, Purpose};
use crate::repos;

const MOST_PEERS: usize = 2;

pub fn next_probes(facts: &Facts) -> Vec<Question> {
    let case = Case::new(facts);
    let mut wanted = Vec::new();
    if facts.intent.purpose == Purpose::Remove {
        let node = crate::plan::node_to_remove(&case);
        wanted.extend(node.iter().flat_map(|node| {
            [Question::Kubelet { node: node.name.clone() }, Question::Workload { node: node.name.clone() }]
        }));
        wanted.extend(crate::plan::reset::question(&case));
    } else if facts.intent.purpose == Purpose::Tunnel {
        let checks = checks::all(&case).into_iter().filter(|check| check.walk.via.is_some());
        wanted.extend(checks.flat_map(|check| links::walked::questions(&case, &check)));
    } else {
        wanted.extend(case.is_adding().then(|| crate::plan::record::question(&case)).flatten());
        // Behind a return proxy, `add` would wait for an answer that it does not need.
        let asked = case.live_node().filter(|_| !(case.is_adding() && case.is_behind_return_proxy()));
        wanted.extend(asked.map(|node| Question::Kubelet { node: node.name.clone() }));
        if case.cluster.is_some() && (case.stage == Stage::Joined || case.live_node().is_some()) {
            wanted.push(Question::Workload { node: case.node_name() });
        }
        wanted.extend(checks::all(&case).iter().flat_map(|check| links::walked::questions(&case, check)));
    }
    if matches!(facts.intent.purpose, Purpose::Diagnose | Purpose::Remove) {
        wanted.extend(super::kubelet_port::questions(&case));
    }
    wanted.extend(links::ssh::questions(&case));
    wanted.extend(super::control_plane::questions(&case));
    wanted.extend(links::etcd::questions(&case));
    wanted.extend(links::return_proxy::questions(&case));
    if facts.intent.purpose == Purpose::Diagnose {
        wanted.extend(case.peers().filter_map(|node| {
            Some(Question::Peer { node: node.name.clone(), address: Some(node.addresses().next()?) })
        }));
        wanted.extend(links::kubelet::questions(&case));
        wanted.extend(links::overlay::questions(&case));
        wanted.extend(links::service::questions(&case));
        wanted.extend(links::local_proxy::questions(&case));
        wanted.extend(links::agent::questions(&case));
        wanted.extend(links::konnectivity::question(&case));
        wanted.extend(links::calico::questions(&case));
        wanted.extend(links::vantage::questions(&case));
        wanted.extend(super::vm::questions(&case));
        wanted.extend(strain::question(&case));
        wanted.extend(own_node(&case));
        wanted.extend(apt_sources(&case));
    }
    let mut new: Vec<Question> = Vec::new();
    for question in wanted {
        if facts.answer(&question).is_none() && !new.iter().any(|other| other.same_as(&question)) {
            new.push(question);
        }
    }
    new
}

/// Without a kubeconfig, the kubelet's own is the only way to its Node.
fn own_node(case: &Case) -> Option<Question> {
    let credentials = case.credentials.as_ref().filter(|_| case.cluster.is_none() && case.stage == Stage::Joined)?;
    let url =
        format!("{}/api/v1/nodes/{}", credentials.server.as_ref()?.trim_end_matches('/'), credentials.node_name()?);
    Some(Question::OwnNode { kubeconfig: credentials.path.clone(), url })
}

fn apt_sources(case: &Case) -> Vec<Question> {
    let needs_packages = |host: &&Host| host.os().family() == Some(Family::Apt) && checks::lacks_kubernetes(case, host);
    let sources = case.host.filter(needs_packages).map(repos::sources).unwrap_or_default();
    sources
        .into_iter()
        .filter(|source| source.is_kubernetes() && !source.is_retired())
        .map(|source| Question::AptSource { file: source.file })
        .collect()
}

impl<'a> Case<'a> {
    /// Healthy nodes to look from: a control plane, which dials the kubelet, and a worker.
    pub(crate) fn peers(&self) -> impl Iterator<Item = &'a Node> + use<'a> {
        let wants_peers = self.facts.intent.purpose == Purpose::Diagnose
            && self.facts.ssh.is_some()
            && (self.host.is_some() || self.node.is_some());
        let nodes = self.cluster.filter(|_| wants_peers).map_or(&[][..], |cluster| cluster.nodes());
        let is_peer = |node: &&Node| {
            node.is_ready() && !self.lease_is_stale(node) && self.node.is_none_or(|own| own.name != node.name)
        };
        let mut healthy: Vec<&Node> = nodes.iter().filter(is_peer).collect();
        healthy.sort_by_key(|node| node.created);
        let first = |control_plane| healthy.iter().find(|node| node.is_control_plane() == control_plane).copied();
        [first(true), first(false)].into_iter().flatten().take(MOST_PEERS)
    }

    /// The peers that could be logged in to.
    pub(crate) fn seen_peers(&self) -> Vec<(&'a Node, &'a Host)> {
        let seen = self.facts.answers.iter().filter_map(|pair| match pair {
            (Question::Peer { node, .. }, Answer::Peer(host)) => Some((self.cluster?.node(node)?, &**host)),
            _ => None,
        });
        let others = seen.filter(|(node, _)| self.node.is_none_or(|own| own.name != node.name));
        let mut peers: Vec<_> = others
            .filter(|(node, host)| super::identity::shares_ids(host, node) || host.boot_id() == Some(&node.boot_id))
            .collect();
        peers.sort_by_key(|(node, _)| (!node.is_control_plane(), &node.name));
        peers
    }
}
