//! A link that fails with nothing to show why. The host is looked at before anything outside it is blamed.

use joinctl_model::link::Link;
use joinctl_model::report::Job;

use super::{Failure, Flow, Scope, Signal};
use crate::context::HostContext;
use crate::links::{BrokenLink, LinkFault, Links, overlay};

pub(super) fn job_of(link: Link) -> Option<Job> {
    match link {
        Link::Kubelet => Some(Job::Logs),
        Link::Overlay => Some(Job::PodTraffic),
        Link::Service => Some(Job::Services),
        Link::Dns => Some(Job::Dns),
        _ => None,
    }
}

fn is_unexplained(broken: &&BrokenLink) -> bool {
    let is_unforwarded = matches!(broken.kind, LinkFault::Unforwarded);
    let is_silence = matches!(
        broken.kind,
        LinkFault::Filtered { by: None }
            | LinkFault::NoRoute { .. }
            | LinkFault::Mtu
            | LinkFault::Untranslated
            | LinkFault::ResolverSilent
    );
    let is_nodes = broken.link == Link::Api || job_of(broken.link).is_some();
    is_nodes && (is_unforwarded || (is_silence && broken.blocks && broken.blocking_rules.is_empty()))
}

/// Of the first such link, since the later ones depend on it.
pub(super) fn failure(context: &HostContext, links: &Links) -> Option<Failure> {
    let host = context.host?;
    let broken = links.broken.iter().filter(is_unexplained).min_by_key(|broken| broken.link)?;
    let scope = job_of(broken.link).map_or(Scope::ApiLink, Scope::Job);
    let mut failure = Failure::new(scope, broken.headline.clone());
    failure.link = Some(broken.link);
    failure.is_certain = broken.blocks;
    failure.signals.extend(broken.evidence.iter().map(|seen| Signal::plain(&seen.from, &seen.text)));
    let far = if broken.is_inward { broken.source } else { broken.address };
    let far = far.or_else(|| overlay::far_address(context).filter(|_| broken.link == Link::Overlay));
    let pod = broken.source.filter(|_| matches!(broken.link, Link::Overlay | Link::Service | Link::Dns));
    let pod = pod.filter(|source| host.network().holder_of(*source).is_none());
    failure.flow = Some(Flow { far, pod, loses_only_large: matches!(broken.kind, LinkFault::Mtu) });
    Some(failure)
}
