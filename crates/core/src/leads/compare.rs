//! How the node differs from working nodes like it, in what bears on the job that fails.

use joinctl_model::facts::cluster::Node;
use joinctl_model::facts::inspection::Record;
use joinctl_model::facts::probe::ProbeOrigin;
use joinctl_model::report::Job;
use joinctl_model::shell::quote;

use super::directives::Directive;
use super::{Lead, Search, Strength};
use crate::context::{HostContext, other_nodes};
use crate::inspect::{Inspected, settings};
use crate::jobs::Scope;

const MAX_SHOWN: usize = 4;
const MAX_VALUE_CHARS: usize = 80;

/// The working nodes that were inspected, a node of the same role first.
pub(super) fn peers<'a>(context: &HostContext<'a>) -> Vec<(String, Inspected<'a>)> {
    let mut nodes: Vec<&Node> = other_nodes::logged_in(context).into_iter().map(|(node, _)| node).collect();
    nodes.sort_by_key(|node| context.node.map(Node::is_control_plane) != Some(node.is_control_plane()));
    let inspected =
        |node: &Node| (node.name.clone(), Inspected::on(context.facts, &ProbeOrigin::Peer(node.name.clone())));
    nodes.into_iter().map(inspected).filter(|(_, peer)| is_whole(peer)).collect()
}

fn is_whole(inspected: &Inspected) -> bool {
    inspected.get("settings", "read").is_some()
}

pub(super) fn peers_have(context: &HostContext, unit: &str, directive: &Directive) -> bool {
    peers(context).iter().filter_map(|(_, peer)| peer.get("settings", "drop-ins")).any(|drop_ins| {
        let mut theirs = drop_ins.all(unit.trim_end_matches(".service")).filter_map(Directive::parse);
        theirs.any(|their| their.key == directive.key && their.value == directive.value)
    })
}

/// Rules for single addresses differ between nodes, and have the same priority.
pub(super) fn peers_have_rule(context: &HostContext, rule: &str) -> bool {
    let priority = |rule: &str| rule.split(':').next().unwrap_or_default().to_owned();
    let peers = peers(context);
    let mut policies = peers.iter().filter_map(|(_, peer)| peer.get("network", "policy"));
    policies.any(|policy| policy.all("rule").any(|theirs| priority(theirs) == priority(rule)))
}

fn bears_on(scope: Scope, part: &str, key: &str) -> bool {
    let is_traffic = matches!(scope, Scope::Job(Job::PodTraffic | Job::Services | Job::Dns));
    let of_kubelet = || settings::names(settings::KUBELET).chain(settings::names(settings::KUBELET_FLAGS));
    match (part, scope) {
        ("kubelet", Scope::Job(job)) => of_kubelet().any(|listed| listed == (job, key)),
        ("kubelet", _) => matches!(scope, Scope::Service("kubelet") | Scope::Node),
        ("containerd", _) => matches!(scope, Scope::Job(Job::Pods) | Scope::Service(_) | Scope::Node),
        ("cni", _) => is_traffic || matches!(scope, Scope::Job(Job::Pods) | Scope::Node),
        (_, Scope::Job(Job::Pods) | Scope::Service(_)) => !key.starts_with("net/") || key.contains("ipv6"),
        _ => key.starts_with("net/"),
    }
}

fn of_setting(search: &Search, part: &str, key: &str, own: Option<&str>, theirs: (&str, Option<&str>)) -> Lead {
    let (node, usual) = theirs;
    let shown = |value: Option<&str>| {
        let words = value.map(|value| value.split_whitespace().collect::<Vec<_>>().join(" "));
        words.map_or_else(|| "not set".to_owned(), |value| value.chars().take(MAX_VALUE_CHARS).collect())
    };
    let name = if part == "sysctl" { key.replace('/', ".") } else { format!("the {part} setting {key}") };
    let short_key = key.rsplit(['.', '/']).next().unwrap_or(key);
    let is_in_error =
        [own, Some(short_key)].into_iter().flatten().any(|word| word.len() > 4 && search.failure.mentions(word));
    let is_another_network = part == "cni" && ["file", "plugins"].contains(&key);
    let can_break = match search.failure.scope {
        Scope::Job(Job::Logs) => part == "kubelet",
        _ => {
            search.failure.flow.is_some_and(|flow| !flow.loses_only_large)
                && (part == "cni" && key != "mtu" || BREAKS_TRAFFIC.iter().any(|word| key.contains(word)))
        }
    };
    let strength = if is_in_error || is_another_network || can_break { Strength::Strong } else { Strength::Weak };
    let lead = Lead::new(
        strength,
        format!("{name} is {} here, and {} on {node}", shown(own), shown(usual)),
        format!("Set {name} as {node} has it."),
    );
    match usual.filter(|_| part == "sysctl") {
        Some(usual) => lead.with_command(format!("sysctl -w {}", quote(&format!("{name}={}", shown(Some(usual)))))),
        None => lead,
    }
}

/// The kernel settings that can stop small packets too.
const BREAKS_TRAFFIC: [&str; 6] = [
    "bridge-nf-call-iptables",
    "ip_default_ttl",
    "ip_local_port_range",
    "ip_local_reserved_ports",
    "udp_timeout",
    "timeout_syn",
];

/// A setting counts only if no working node shares its value.
fn of_settings(search: &Search) -> Vec<Lead> {
    let peers = peers(search.context);
    let mut leads = Vec::new();
    for part in ["cni", "containerd", "kubelet", "sysctl"].into_iter().filter(|_| is_whole(&search.inspected)) {
        let Some(own) = search.inspected.get("settings", part) else { continue };
        let theirs: Vec<(&str, &Record)> =
            peers.iter().filter_map(|(node, peer)| Some((node.as_str(), peer.get("settings", part)?))).collect();
        let Some((node, first)) = theirs.first() else { continue };
        let mut keys: Vec<&String> = own.fields.keys().chain(first.fields.keys()).collect();
        keys.sort();
        keys.dedup();
        // A stopped kubelet has no flags to read, and a sysctl is absent until its module is loaded.
        let is_readable = |key: &str| {
            own.get(key).is_some() || (part != "sysctl" && search.failure.scope != Scope::Service("kubelet"))
        };
        let differs = |key: &&String| is_readable(key) && theirs.iter().all(|(_, peer)| peer.get(key) != own.get(key));
        let keys = keys.into_iter().filter(differs).filter(|key| bears_on(search.failure.scope, part, key));
        leads.extend(keys.map(|key| of_setting(search, part, key, own.get(key), (node, first.get(key)))));
    }
    leads
}

/// What the API server alone shows: versions that no working node has.
fn of_versions(context: &HostContext) -> Vec<Lead> {
    let (Some(own), Some(cluster)) = (context.live_node(), context.cluster) else { return Vec::new() };
    let working: Vec<&Node> = cluster.nodes().iter().filter(|node| node.name != own.name && node.is_ready()).collect();
    type Version = fn(&Node) -> &str;
    let parts: [(&str, Version); 4] = [
        ("container runtime", |node| &node.runtime_version),
        ("kubelet", |node| &node.kubelet_version),
        ("kernel", |node| &node.kernel_version),
        ("operating system", |node| &node.os_image),
    ];
    let differs = |(part, version): (&str, Version)| {
        let other = working.first().filter(|_| {
            !version(own).is_empty()
                && !version(own).ends_with("Unknown")
                && working.iter().all(|node| version(node) != version(own))
        })?;
        let summary =
            format!("no working node has its {part}, {}. {} has {}", version(own), other.name, version(other));
        Some(Lead::new(Strength::Weak, summary, format!("Try the {part} that the working nodes have.")))
    };
    parts.into_iter().filter_map(differs).collect()
}

pub(super) fn find(search: &Search) -> Vec<Lead> {
    let mut leads = of_settings(search);
    leads.sort_by_key(|lead| lead.strength);
    leads.truncate(MAX_SHOWN);
    leads.extend(of_versions(search.context));
    leads
}
