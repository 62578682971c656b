//! One machine's facts, with what every rule needs worked out once.

mod gaps;
mod own_addresses;

use std::cell::OnceCell;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::identity;
use super::links::Links;
use super::stage::{self, Stage};
use crate::containerd::Settings;
use crate::facts::cluster::{Cluster, Event, Node, Pod};
use crate::facts::host::{AgentKind, Credentials, Host, JoinAttempt};
use crate::facts::question::{Answer, KubeletReply, Place, Question, RouteTo};
use crate::facts::{Facts, Purpose};
use crate::plan::Subject;
use crate::plan::packages::Needs;
use crate::plan::request::Request;

/// A kubelet renews its Lease every 10 s.
const STALE_LEASE_SECONDS: i64 = 22;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Runtime {
    Containerd,
    Crio,
}

impl Runtime {
    pub fn service(self) -> &'static str {
        match self {
            Self::Containerd => "containerd",
            Self::Crio => "crio",
        }
    }
}

pub struct Case<'a> {
    pub facts: &'a Facts,
    /// What to call the machine.
    pub name: String,
    /// Read as root and in full, whatever its stage.
    pub seen: Option<&'a Host>,
    /// The same, unless it belongs elsewhere and so is none of the rules' business.
    pub host: Option<&'a Host>,
    pub cluster: Option<&'a Cluster>,
    pub node: Option<&'a Node>,
    pub credentials: Option<Credentials>,
    pub stage: Stage,
    links: OnceCell<Links>,
    containerd: OnceCell<Option<Result<Settings, String>>>,
}

impl<'a> Case<'a> {
    pub fn new(facts: &'a Facts) -> Self {
        let seen = facts.host.as_ref().ok().filter(|host| host.is_root() && host.is_whole());
        let cluster = facts.cluster.as_deref().ok();
        let credentials = seen.and_then(Host::credentials);
        let node = cluster.and_then(|cluster| match (seen, &facts.lineage) {
            (Some(host), _) => identity::node_of(host, credentials.as_ref(), cluster),
            (None, Some(lineage)) => identity::node_of_machine(lineage, cluster),
            (None, None) => identity::node_by_name_or_address(facts, cluster),
        });
        // The cluster that Rancher runs in is not the one that its agents' machines join.
        let is_downstream = node.is_none() && seen.is_some_and(|host| host.agent(AgentKind::Rancher).is_some());
        let cluster = cluster.filter(|cluster| !(is_downstream && cluster.runs_rancher));
        let is_hosted = facts.lineage.as_ref().is_some_and(|lineage| lineage.hosted.is_some());
        let stage = seen.map_or(Stage::Unseen, |host| stage::of(host, credentials.as_ref(), cluster, node, is_hosted));
        let host = seen.filter(|_| !matches!(stage, Stage::OtherCluster | Stage::OtherKind));
        let node = node.filter(|_| stage != Stage::OtherCluster);
        Self {
            facts,
            name: facts.target.clone(),
            seen,
            host,
            cluster,
            node,
            credentials,
            stage,
            links: OnceCell::new(),
            containerd: OnceCell::new(),
        }
    }

    pub(crate) fn links(&self) -> &Links {
        self.links.get_or_init(|| Links::assess(self))
    }

    pub fn is_adding(&self) -> bool {
        self.facts.intent.purpose == Purpose::Add
    }

    pub fn is_member(&self) -> bool {
        self.stage == Stage::Joined && self.node.is_some()
    }

    /// The host, once it is meant to be set up. Before any join, what `add` would do anyway is no fault.
    pub fn set_up_host(&self) -> Option<&'a Host> {
        self.host.filter(|_| matches!(self.stage, Stage::Attempted | Stage::Joined) || self.is_hosted())
    }

    /// Whether it is a machine of HyperShift's.
    pub fn is_hosted(&self) -> bool {
        self.lineage().is_some_and(|lineage| lineage.hosted.is_some())
    }

    /// Ready, and its Lease is fresh.
    pub(crate) fn has_ready_node(&self) -> bool {
        self.live_node().is_some_and(|node| node.is_ready() && !self.lease_is_stale(node))
    }

    /// Ready, and its kubelet answers the API server. With no kubeconfig, Ready as the host itself reads it.
    pub fn works_as_a_node(&self) -> bool {
        match self.live_node() {
            Some(node) => self.has_ready_node() && !self.kubelet_fails(&node.name),
            None => matches!(self.own_node(), Some((200, true))),
        }
    }

    /// The pods of a program that are meant to run.
    pub fn pods_of(&self, app: &str) -> Option<Vec<&'a Pod>> {
        match self.facts.answer(&Question::PodsOf { app: app.to_owned() })? {
            Answer::Pods(pods) => Some(pods.iter().filter(|pod| !pod.deleting && !pod.has_finished()).collect()),
            _ => None,
        }
    }

    pub fn joined_host(&self) -> Option<&'a Host> {
        self.host.filter(|_| self.stage == Stage::Joined)
    }

    /// The Node, unless it is only what a reset left behind.
    pub fn live_node(&self) -> Option<&'a Node> {
        self.node.filter(|_| matches!(self.stage, Stage::Joined | Stage::Unseen))
    }

    /// What a join that has not succeeded was told, the freshest source first. `add` brings its own.
    pub fn attempts(&self) -> Vec<JoinAttempt> {
        self.host
            .filter(|_| self.stage == Stage::Attempted && !self.is_adding())
            .map(Host::join_attempts)
            .unwrap_or_default()
    }

    /// The name that it has, or would register under.
    pub fn node_name(&self) -> String {
        let asked = || {
            self.facts
                .intent
                .node_name
                .clone()
                .or_else(|| self.attempts().into_iter().find_map(|attempt| attempt.node_name))
        };
        let own = || self.host.map(|host| self.kubelet_name(host));
        let known = self.node.map(|node| node.name.clone());
        let name = if self.is_member() { known } else { asked().or(known) };
        name.or_else(own).unwrap_or_else(|| self.name.to_lowercase())
    }

    /// The name that its kubelet goes by.
    pub fn kubelet_name(&self, host: &Host) -> String {
        let overridden = host.kubelet_flag("hostname-override").filter(|_| self.stage != Stage::Fresh);
        let overridden = overridden.filter(|name| !name.is_empty()).or_else(|| host.supervisor()?.node_name.clone());
        overridden.map_or_else(|| host.hostname(), |name| name.to_lowercase())
    }

    pub(crate) fn subject(&self) -> Option<Subject<'a>> {
        let subject = Subject::new(Some(self.host?), self.host?.os(), self.cluster?, self.request())?;
        Some(Subject { is_member: self.is_member(), address: self.host?.network().main_address(), ..subject })
    }

    pub fn request(&self) -> &'a Request {
        &self.facts.intent.request
    }

    pub fn planned_cluster(&self) -> Option<&'a Cluster> {
        self.cluster.filter(|cluster| cluster.is_planned)
    }

    pub fn needs(&self) -> Option<Needs> {
        Some(Needs::of(&self.subject()?))
    }

    /// By the API server's clock, where that is known.
    pub fn now(&self) -> i64 {
        self.cluster.map_or(self.facts.now, |cluster| cluster.now)
    }

    pub fn age(&self, since: i64) -> i64 {
        self.now().saturating_sub(since)
    }

    /// The host's clock less the API server's, or else the operator's.
    pub fn clock_skew(&self) -> Option<i64> {
        let reference = self.facts.now.saturating_add(self.cluster.map_or(0, |cluster| cluster.clock_offset));
        Some(self.host?.clock()?.saturating_sub(reference))
    }

    /// Where only the node's own clock timed the Lease, a node that is behind is given the benefit of that.
    pub fn lease_is_stale(&self, node: &Node) -> bool {
        let skew = self.clock_skew().filter(|_| !node.is_lease_timed_by_server).unwrap_or_default().min(0);
        node.lease_renewed.is_some_and(|renewed| self.age(renewed).saturating_add(skew) > STALE_LEASE_SECONDS)
    }

    /// The kubelet's config on the host, else the one that a join would download.
    pub fn kubelet_config(&self) -> Value {
        let own = self.host.filter(|_| self.stage != Stage::Fresh).and_then(Host::kubelet_config);
        let shared = self.cluster.filter(|_| self.kubelet_settings_gap().is_none());
        own.or_else(|| shared.map(Cluster::kubelet_config)).unwrap_or_default()
    }

    /// A flag outranks the config file.
    pub fn kubelet_setting(&self, flag: &str, field: &str) -> Option<String> {
        self.host.and_then(|host| host.kubelet_flag(flag)).or_else(|| crate::yaml::text(&self.kubelet_config()[field]))
    }

    /// The runtime that its kubelet, a systemd service, talks to. `None` for any other, such as cri-dockerd.
    pub fn runtime(&self) -> Option<Runtime> {
        let host =
            self.host.filter(|host| host.kubelet_service().is_some_and(|unit| unit.name() == "kubelet.service"))?;
        let endpoint = self.kubelet_setting("container-runtime-endpoint", "containerRuntimeEndpoint");
        match endpoint.filter(|endpoint| !endpoint.is_empty()) {
            Some(endpoint) if endpoint.ends_with("/run/containerd/containerd.sock") => Some(Runtime::Containerd),
            Some(endpoint) => endpoint.ends_with("/crio.sock").then_some(Runtime::Crio),
            None if host.exists("/run/cri-dockerd.sock") => None,
            None => {
                // The one that is installed. Of two, the one that runs or is meant to.
                let standing = |name| host.service(name).map(|unit| (unit.is_running(), unit.is_enabled()));
                let is_crio = host.runs("crio") || standing("crio") > standing("containerd");
                Some(if is_crio { Runtime::Crio } else { Runtime::Containerd })
            }
        }
    }

    pub fn uses_containerd(&self) -> bool {
        self.runtime() == Some(Runtime::Containerd)
    }

    /// The host, once it is meant to be set up, with containerd installed and in use.
    pub fn containerd_host(&self) -> Option<&'a Host> {
        self.set_up_host().filter(|host| self.uses_containerd() && host.has_tool("containerd"))
    }

    pub fn containerd_settings(&self) -> Option<&Result<Settings, String>> {
        self.containerd.get_or_init(|| self.host?.containerd_settings()).as_ref()
    }

    pub fn pod_ranges(&self) -> Vec<IpNet> {
        self.cluster.map(Cluster::exclusive_pod_ranges).unwrap_or_default()
    }

    pub fn kubelet_reply(&self, node: &str) -> Option<&'a KubeletReply> {
        match self.facts.answer(&Question::Kubelet { node: node.to_owned() })? {
            Answer::Kubelet(reply) => Some(reply),
            _ => None,
        }
    }

    pub fn kubelet_answers(&self, node: &str) -> bool {
        self.kubelet_reply(node) == Some(&KubeletReply::Answered)
    }

    /// The HTTP status of its Node as the host itself read it, and whether that is Ready.
    pub fn own_node(&self) -> Option<(u16, bool)> {
        self.facts.answers.iter().find_map(|(_, answer)| {
            if let Answer::OwnNode { status, ready } = answer { Some((*status, *ready)) } else { None }
        })
    }

    pub fn workload(&self) -> Option<(&'a [Pod], &'a [Event])> {
        let removed = crate::plan::node_to_remove(self).filter(|_| self.facts.intent.purpose == Purpose::Remove);
        match self
            .facts
            .answer(&Question::Workload { node: removed.map_or_else(|| self.node_name(), |node| node.name.clone()) })?
        {
            Answer::Workload { pods, events } => Some((pods, events)),
            _ => None,
        }
    }

    pub fn pods(&self) -> &'a [Pod] {
        self.workload().map_or(&[], |(pods, _)| pods)
    }

    /// The latest of the Node's own Events with this reason.
    pub fn node_event(&self, reason: &str) -> Option<&'a Event> {
        self.workload()?
            .1
            .iter()
            .filter(|event| event.pod_uid.is_empty() && event.reason == reason)
            .max_by_key(|event| event.last)
    }

    /// Each pod that still has no sandbox, with the latest reason why.
    pub fn sandbox_failures(&self) -> Vec<(&'a Pod, &'a Event)> {
        let Some((pods, events)) = self.workload() else { return Vec::new() };
        let latest = |pod: &Pod| {
            events
                .iter()
                .filter(|event| event.pod_uid == pod.uid && event.reason == "FailedCreatePodSandBox")
                .max_by_key(|event| event.last)
        };
        pods.iter()
            .filter(|pod| !pod.has_sandbox && !pod.deleting && !pod.has_finished())
            .filter_map(|pod| Some((pod, latest(pod)?)))
            .collect()
    }

    pub fn routes(&self, from: Place, name: &str) -> &'a [RouteTo] {
        match self.facts.answer(&Question::Routes { from, name: name.to_owned() }) {
            Some(Answer::Routes(routes)) => routes,
            _ => &[],
        }
    }

    /// The host's own addresses from which it dials the API server.
    pub fn sources_toward_api(&self) -> Vec<IpAddr> {
        let names = super::links::checks::api(self).into_iter().filter_map(|check| check.dialled_name(false));
        names
            .chain(self.planned_cluster().and_then(Cluster::endpoint_host))
            .flat_map(|name| self.routes(Place::Host, &name))
            .filter_map(|found| found.route.as_ref().ok()?.source)
            .collect()
    }

    pub fn describe_addresses(&self) -> String {
        let interfaces =
            self.host.iter().flat_map(|host| &host.network().interfaces).filter(|interface| interface.name != "lo");
        let listed = interfaces
            .flat_map(|interface| interface.addresses.iter().map(move |net| format!("{net} on {}", interface.name)));
        listed.take(12).collect::<Vec<_>>().join(", ")
    }

    /// The last line of a service's latest run that holds any of these words.
    pub fn log_line(&self, service: &str, words: &[&str]) -> Option<String> {
        self.host?
            .last_run_log(service)
            .lines()
            .rfind(|line| words.iter().any(|word| line.contains(word)))
            .map(str::to_owned)
    }
}
