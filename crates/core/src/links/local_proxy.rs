//! The proxy on a node's loopback through which some platforms reach the API servers.

use joinctl_model::facts::Purpose;
use joinctl_model::facts::probe::Probe;
use joinctl_model::link::Link;

use super::checks::{self, Check};
use super::{LinkFault, Links, Symptom, outbound};
use crate::context::profile::Role;
use crate::context::{Agent, HostContext};

fn local(context: &HostContext) -> Option<Check> {
    let is_server = |agent: &Agent| matches!(agent.role, Role::ServerSupervisor);
    let is_worker = context
        .joined_host()
        .is_some_and(|host| host.kubeadm().control_plane_sign().is_none() && !context.agents.iter().any(is_server));
    let local = checks::api(context).into_iter().find(Check::is_local);
    local.filter(|_| is_worker && context.facts.intent.purpose == Purpose::Diagnose)
}

fn upstreams(context: &HostContext) -> Vec<Check> {
    let Some((local, host)) = local(context).zip(context.host) else { return Vec::new() };
    let through = |upstream| {
        let mut check = Check { what: "an API server behind its local proxy", ..local.clone() };
        check.link_probe.via = Some(upstream);
        check
    };
    host.api_upstreams().into_iter().map(through).collect()
}

pub fn probes(context: &HostContext) -> Vec<Probe> {
    upstreams(context).iter().flat_map(|check| outbound::probes(context, check)).collect()
}

pub fn assess(context: &HostContext, links: &mut Links) {
    let Some(host) = local(context).and(context.host) else { return };
    let mut behind = Links::default();
    upstreams(context).iter().for_each(|check| outbound::assess(context, check, &mut behind));
    let is_cut_off = behind.working.is_empty()
        && behind.unchecked.is_empty()
        && !behind.broken.is_empty()
        && !links.works(Link::Api);
    behind.broken.iter_mut().for_each(|broken| broken.blocks = is_cut_off);
    // A proxy that listens and leads nowhere is not the fault.
    links
        .broken
        .retain(|broken| !(is_cut_off && broken.link == Link::Api && !matches!(broken.kind, LinkFault::Refused)));
    for broken in
        links.broken.iter_mut().filter(|broken| broken.link == Link::Api && matches!(broken.kind, LinkFault::Refused))
    {
        let mut manifests = context.profiles.iter().flat_map(|profile| profile.api_proxy_manifests);
        let manifest = manifests.find(|path| host.presence(path).is_present());
        manifest.into_iter().for_each(|path| {
            broken.add_evidence(&context.name, format!("the kubelet should run the local proxy from {path}"))
        });
        broken.kind = LinkFault::LocalProxyDown;
        broken.symptom = Some(Symptom::LocalProxyDown);
    }
    links.broken.extend(behind.broken);
}
