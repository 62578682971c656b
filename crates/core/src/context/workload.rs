//! The node's pods and Events.

use joinctl_model::facts::Purpose;
use joinctl_model::facts::cluster::{Event, Pod};
use joinctl_model::facts::probe::{Probe, ProbeResult};

use super::{HostContext, identity};

/// The pods of a program that are meant to run.
pub fn pods_of<'a>(context: &HostContext<'a>, app: &str) -> Option<Vec<&'a Pod>> {
    match context.facts.result_of(&Probe::PodsOf { app: app.to_owned() })? {
        ProbeResult::Pods(pods) => Some(pods.iter().filter(|pod| !pod.deleting && !pod.has_finished()).collect()),
        _ => None,
    }
}

pub fn pods_and_events<'a>(context: &HostContext<'a>) -> Option<(&'a [Pod], &'a [Event])> {
    let removed = identity::node_to_remove(context).filter(|_| context.facts.intent.purpose == Purpose::Remove);
    match context
        .facts
        .result_of(&Probe::Workload { node: removed.map_or_else(|| context.node_name(), |node| node.name.clone()) })?
    {
        ProbeResult::Workload { pods, events } => Some((pods, events)),
        _ => None,
    }
}

pub fn pods<'a>(context: &HostContext<'a>) -> &'a [Pod] {
    pods_and_events(context).map_or(&[], |(pods, _)| pods)
}

/// The latest of the Node's own Events with this reason.
pub fn node_event<'a>(context: &HostContext<'a>, reason: &str) -> Option<&'a Event> {
    pods_and_events(context)?
        .1
        .iter()
        .filter(|event| event.pod_uid.is_empty() && event.reason == reason)
        .max_by_key(|event| event.last)
}

/// Each pod that still has no sandbox, with the latest reason why.
pub fn sandbox_failures<'a>(context: &HostContext<'a>) -> Vec<(&'a Pod, &'a Event)> {
    let Some((pods, events)) = pods_and_events(context) else { return Vec::new() };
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
