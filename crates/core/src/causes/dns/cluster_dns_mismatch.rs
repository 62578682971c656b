use std::net::IpAddr;

use joinctl_model::link::Link;
use joinctl_model::report::Finding;

use crate::causes::{Cause, Rule};
use crate::context::{HostContext, test_pod};
use crate::links::dns;

pub static CAUSE: Cause = Cause {
    name: "dns.cluster-dns-mismatch",
    title: "The kubelet gives pods the wrong DNS server or domain",
    explanation: "The kubelet writes `clusterDNS` and `clusterDomain` into each pod's resolv.conf. On this node they \
        are not the cluster's, often because the config was copied from another cluster. Its pods then cannot look up \
        Services.",
    check: "Compare `clusterDNS` in the kubelet's config with `kubectl -n kube-system get service kube-dns`.",
    advice: "Correct the setting in the kubelet's config, restart the kubelet, and then delete the node's pods.",
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn list(addresses: &[IpAddr]) -> String {
    match addresses {
        [] => "not set".to_owned(),
        _ => addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(", "),
    }
}

fn rule(context: &HostContext) -> Option<Finding> {
    let response = dns::response(context);
    if !test_pod::probes_pod_network(context) || response == Some(Some(0)) {
        return None;
    }
    let finding =
        wrong_server(context).or_else(|| wrong_domain(context).filter(|_| matches!(response, Some(Some(_)))))?;
    let failed = response.map(|code| match code {
        Some(code) => format!("a pod's query for the kubernetes Service got the DNS error {code}"),
        None => "a pod's query to that server got no answer".to_owned(),
    });
    Some(finding.with_optional_evidence(&context.name, failed).on_link(Link::Dns))
}

fn advise(context: &HostContext, finding: Finding, setting: &str, value: &str) -> Finding {
    let file = context.host.and_then(|host| host.kubelet().flag("config"));
    let file = file.as_deref().unwrap_or("the kubelet's config");
    let advice = format!("Set {setting} to {value} in {file}, restart the kubelet, and then delete the node's pods.");
    finding.advise(&context.name, advice)
}

/// Without a DNS Service, only the kubelet config that the cluster hands out says what is right.
fn wrong_server(context: &HostContext) -> Option<Finding> {
    let own = dns::kubelet_servers(context)?;
    let service = dns::services(context)?.first();
    let handed_out = dns::addresses(&context.cluster?.kubelet_config()["clusterDNS"]);
    let served: Vec<IpAddr> = dns::services(context)?.iter().flat_map(|one| one.addresses.iter().copied()).collect();
    let is_right = |server: &IpAddr| {
        served.contains(server) || handed_out.contains(server) || dns::is_node_local(context, *server)
    };
    let right = Some(if served.is_empty() { &handed_out } else { &served }).filter(|right| !right.is_empty())?;
    if own.first().is_some_and(is_right) {
        return None;
    }
    let seen = match service {
        Some(service) => format!("the Service {} has the address {}", service.name, list(&service.addresses)),
        None => format!("the ConfigMap kubelet-config has the clusterDNS {}", list(&handed_out)),
    };
    let finding = context
        .likely(&CAUSE, format!("gives its pods the wrong DNS server: its kubelet's clusterDNS is {}", list(&own)));
    Some(advise(
        context,
        finding.with_evidence("cluster", seen).blocks_if(service.is_some()),
        "clusterDNS",
        &list(right),
    ))
}

fn wrong_domain(context: &HostContext) -> Option<Finding> {
    let own = dns::domain(context);
    let config = context.cluster?.kubelet_config();
    let right = config["clusterDomain"].as_str().filter(|right| *right != own)?;
    let finding =
        context.likely(&CAUSE, format!("gives its pods the wrong DNS domain: its kubelet's clusterDomain is {own}"));
    let finding =
        finding.with_evidence("cluster", format!("the ConfigMap kubelet-config has the clusterDomain {right}"));
    Some(advise(context, finding, "clusterDomain", right))
}
