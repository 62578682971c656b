//! What can be known before a machine is made: whether it could reach the API server, and be reached.

use std::net::IpAddr;
use std::sync::Arc;

use joinctl_model::facts::cloud::{Cloud, RulePeer, Vm, VmId};
use joinctl_model::facts::cluster::Cluster;
use joinctl_model::facts::cni;
use joinctl_model::firewall::Port;
use joinctl_model::formats::os::Os;
use joinctl_model::link::Link;
use joinctl_model::pool::{CloudTemplate, MachineSpec, Period, Preview};
use joinctl_model::report::Confidence::{Confirmed, Likely};
use joinctl_model::report::Finding;
use joinctl_model::spec::{AddOptions, AddRequest, NodeSpec};

use super::findings::{self, finished};
use crate::causes::net;
use crate::links::cloud::rules::{BlockingRule, Connection, Direction, Remote};
use crate::plan::{self, FirstBoot, ProviderId};

const KUBELET: Port = Port::Tcp(10250);
const API_PORT: u16 = 6443;

pub fn os(pool: &str, template: &CloudTemplate, preview: &Preview) -> Result<Os, Box<Finding>> {
    template.os().or(preview.os.as_ref()).cloned().ok_or_else(|| {
        let choices = "".parse::<Os>().err().unwrap_or_default();
        let fault = format!(
            "spec.{}.os: the image {} does not say what it holds, so {choices}",
            template.field(),
            preview.image
        );
        Box::new(findings::invalid_template(pool, &fault))
    })
}

/// The user data of one machine, less its token.
pub fn first_boot(
    cluster: &Arc<Cluster>,
    name: &str,
    machine: &MachineSpec,
    preview: &Preview,
    join_timeout: Period,
) -> Result<FirstBoot, Box<Finding>> {
    let unplanned = |reason: &str| Box::new(findings::unfinished(&format!("the pool {}", machine.pool), reason));
    let template = machine.cloud.as_ref().ok_or_else(|| unplanned("a host has no user data"))?;
    let mut spec = NodeSpec { name: name.parse().ok(), ..machine.node.node_spec(&machine.pool) };
    // The others are set when the Node is Ready.
    spec.labels.retain(|key, _| key.kubelet_may_set());
    if cluster.cloud_controllers.is_empty() {
        let known = preview.shape.labels.iter().filter_map(|(key, value)| key.parse().ok().zip(value.parse().ok()));
        for (key, value) in known.filter(|(key, _)| joinctl_model::spec::LabelKey::kubelet_may_set(key)) {
            spec.labels.entry(key).or_insert(value);
        }
    }
    let prefix = preview.provider_id_prefix.clone();
    let provider_id = match template.cloud() {
        Cloud::Azure => ProviderId::Known(prefix + name),
        Cloud::Aws => ProviderId::OfInstance { prefix, pattern: "i-[0-9a-f]+" },
        Cloud::OpenStack => ProviderId::OfInstance { prefix, pattern: "[0-9a-f-]{36}" },
    };
    let wait_timeout = join_timeout.duration().min(Period::minutes(3).duration());
    let request =
        AddRequest { spec, options: AddOptions { wait_timeout, ..AddOptions::default() }, ..AddRequest::default() };
    let os = os(&machine.pool, template, preview)?;
    plan::first_boot_of_vm(cluster, &os, &request, Some(&provider_id)).map_err(|reason| unplanned(&reason))
}

/// The blockers, and then the warnings. `api_addresses` are those of the cluster's endpoint, as this machine resolves
/// it, and `control_planes` the VMs that have one of them, where they could be read.
pub fn network(
    pool: &str,
    cluster: &Cluster,
    preview: &Preview,
    api_addresses: &[IpAddr],
    control_planes: &[(VmId, Vm)],
) -> Vec<Finding> {
    let port = url::Url::parse(&cluster.endpoint()).ok().and_then(|url| url.port_or_known_default());
    let api_port = Port::Tcp(port.unwrap_or(API_PORT));
    let planned = Planned { pool, preview };
    // A name may resolve differently for the machines, so then no rule is judged by its address.
    let remote = cluster.endpoint_host().and_then(|host| host.parse().ok()).map_or(Remote::Unknown, Remote::At);
    let mut found = Vec::new();
    found.extend(planned.unrouted(api_addresses, cluster));
    let outward = planned.stopped(Direction::Outbound, api_port, remote);
    found.extend(planned.filtered(Link::Api, "reach the API server", api_port, outward));
    for (id, vm) in control_planes {
        let closed = closed_to_all(id, vm, vm.private.first().copied(), api_port);
        found.extend(planned.filtered(Link::Api, "reach the API server", api_port, closed));
    }
    // With an agent on each node, the API server dials no kubelet.
    if !cluster.daemon_sets().iter().any(|set| set.name.contains("konnectivity")) {
        let servers = cluster.nodes().iter().filter(|node| node.is_control_plane());
        let stopped = servers.filter_map(|node| node.internal_ips.first()).map(|address| {
            planned
                .filtered(
                    Link::Kubelet,
                    "be reached by the API server",
                    KUBELET,
                    planned.stopped(Direction::Inbound, KUBELET, Remote::At(*address)),
                )
                .map(|finding| {
                    // From another network, NAT may give the API server an address that a rule allows.
                    let is_near = preview.vm.networks.iter().any(|range| range.contains(address));
                    let is_sure = is_near || finding.confidence == Confirmed;
                    finding.blocks_if(is_sure)
                })
        });
        found.extend(stopped.flatten().next());
    }
    found.extend(planned.overlay(cluster));
    found.sort_by_key(|finding| finding.severity);
    found.into_iter().map(finished).collect()
}

/// For the control planes of a cluster that is not there yet: a port that they need, and that is open to nobody.
pub fn new_cluster(pool: &str, preview: &Preview, control_planes: usize) -> Option<Finding> {
    let Preview { vm, vm_id, .. } = preview;
    let needed = [
        (Link::Ssh, 22),
        (Link::Api, API_PORT),
        (Link::Kubelet, 10250),
        (Link::EtcdClient, 2379),
        (Link::EtcdPeer, 2380),
    ];
    let needed = needed.into_iter().take(if control_planes > 1 { 5 } else { 3 });
    let mut closed = needed.filter_map(|(link, port)| {
        let rules = closed_to_all(vm_id, vm, vm.private.first().copied(), Port::Tcp(port));
        Planned { pool, preview }.filtered(link, "be reached", Port::Tcp(port), rules)
    });
    closed.next().map(finished)
}

/// A rule may name the group of the future machines, so only a port that is open to nobody counts as closed.
fn closed_to_all(id: &VmId, vm: &Vm, address: Option<IpAddr>, port: Port) -> Vec<BlockingRule> {
    let mut opened = vm.clone();
    for rule in opened.rule_sets.iter_mut().flat_map(|rule_set| &mut rule_set.rules).filter(|rule| !rule.denies) {
        rule.remote = vec![RulePeer::Any];
    }
    let connection = address.map(|address| Connection::new(Direction::Inbound, port, address, Remote::Unknown));
    let mut stopped = connection.and_then(|connection| connection.blocking_rules(id, &opened)).unwrap_or_default();
    stopped.retain(BlockingRule::is_sure);
    stopped
}

struct Planned<'a> {
    pool: &'a str,
    preview: &'a Preview,
}

impl Planned<'_> {
    fn stopped(&self, direction: Direction, port: Port, remote: Remote) -> Vec<BlockingRule> {
        let Preview { vm, vm_id, .. } = self.preview;
        let fits = |own: &&IpAddr| !matches!(remote, Remote::At(address) if address.is_ipv4() != own.is_ipv4());
        let connection = vm.private.iter().find(fits).map(|own| Connection::new(direction, port, *own, remote));
        let mut stopped = connection.and_then(|connection| connection.blocking_rules(vm_id, vm)).unwrap_or_default();
        stopped.retain(|rule| !rule.is_doubtful());
        stopped
    }

    fn filtered(&self, link: Link, what: &str, port: Port, rules: Vec<BlockingRule>) -> Option<Finding> {
        let cloud = self.preview.vm_id.cloud.name();
        let summary = format!(
            "the machines of the pool {} would not {what}: the security rules in {cloud} block {port}",
            self.pool
        );
        let confidence = if rules.iter().any(BlockingRule::is_sure) { Confirmed } else { Likely };
        let finding = Finding::new(&net::filtered::CAUSE, confidence, summary).on_link(link);
        let finding = rules.iter().fold(finding, |finding, rule| match &rule.command {
            Some(command) => {
                finding.with_evidence(cloud, &rule.text).suggest("here", "Allow only this traffic.", command)
            }
            None => finding
                .with_evidence(cloud, &rule.text)
                .advise(cloud, format!("Change or add a security rule to allow {port}.")),
        });
        (!rules.is_empty()).then_some(finding)
    }

    fn unrouted(&self, api_addresses: &[IpAddr], cluster: &Cluster) -> Option<Finding> {
        let routes = self.preview.routes.as_ref()?;
        let mut ways_in = api_addresses.iter().copied().chain(cluster.api_addresses.iter().map(|socket| socket.ip()));
        let is_routed = ways_in.any(|address| routes.destinations.iter().any(|range| range.contains(&address)));
        let (link, what) = match api_addresses.first() {
            _ if routes.destinations.iter().any(|range| range.prefix_len() == 0) => return None,
            Some(address) if !is_routed => (Link::Api, format!("the API server at {address}")),
            _ => (Link::Packages, "the internet, so they need mirrors or a proxy nearby".to_owned()),
        };
        let summary = format!("the machines of the pool {} would have no route to {what}", self.pool);
        let finding =
            Finding::new(&net::no_route::CAUSE, Confirmed, summary).on_link(link).blocks_if(link == Link::Api);
        let finding = finding.with_evidence(self.preview.vm_id.cloud.name(), &routes.reason);
        Some(finding.suggest("here", "Give the subnet a way out.", &routes.command))
    }

    /// Only a warning, since the pod network may route its packets without a tunnel.
    fn overlay(&self, cluster: &Cluster) -> Option<Finding> {
        let peer = Remote::At(*cluster.nodes().iter().find_map(|node| node.internal_ips.first())?);
        let ports: Vec<Port> =
            cni::node_ports(cluster).into_iter().filter(|port| !matches!(port, Port::Tcp(_))).collect();
        let is_closed = |port: &Port| !self.stopped(Direction::Inbound, *port, peer).is_empty();
        let usual =
            [Port::Udp(8472), Port::Udp(4789)].into_iter().find(|port| ports.contains(port)).or(ports.first().copied());
        let port = usual.filter(|_| ports.iter().all(is_closed))?;
        let rules = self.stopped(Direction::Inbound, port, peer);
        Some(self.filtered(Link::Overlay, "get pod traffic from other nodes", port, rules)?.blocks_if(false))
    }
}
