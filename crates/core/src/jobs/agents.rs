//! kube-proxy and the pod network's agent. The same pod runs on every node, so a failure on one is that node's.

use joinctl_model::facts::cluster::Pod;
use joinctl_model::facts::probe::{Probe, ProbeResult};
use joinctl_model::link::Link;
use joinctl_model::report::Job;

use super::{Failure, Scope, Signal, blame};
use crate::context::{HostContext, workload};
use crate::error_text;

/// A new agent, or one whose runtime has just restarted, fails once or twice.
const START_SECONDS: i64 = 5;
const MAX_ERRORS: usize = 2;

fn failing<'a>(context: &HostContext<'a>) -> Option<(&'a Pod, Job)> {
    let cluster = context.cluster?;
    let job_of = |pod: &'a Pod| {
        let (_, owner) = pod.owner.as_ref().filter(|_| pod.is_node_bound() && !pod.deleting && !pod.ready)?;
        let is_network = cluster.cni_daemon_sets().any(|set| set.name == *owner && set.namespace == pod.namespace);
        let job = if owner == "kube-proxy" { Some(Job::Services) } else { is_network.then_some(Job::PodTraffic) };
        job.filter(|_| context.age(pod.created) > START_SECONDS).map(|job| (pod, job))
    };
    workload::pods(context).iter().filter_map(job_of).min_by_key(|(_, job)| *job != Job::Services)
}

pub(super) fn probe(context: &HostContext) -> Option<Probe> {
    let (pod, _) = failing(context).filter(|(pod, _)| pod.restarts > 0)?;
    Some(Probe::AgentErrors { namespace: pod.namespace.clone(), name: pod.name.clone() })
}

/// The lines of its log that are kept.
pub fn last_errors(log: &str) -> String {
    let errors: Vec<&str> = log.lines().rev().filter(|line| error_text::is_error(line)).take(MAX_ERRORS).collect();
    errors.join("\n")
}

/// Only with an error to follow. The causes of kube-proxy and of the pod network say that it does not run.
pub(super) fn failure(context: &HostContext) -> Option<Failure> {
    let (pod, job) = failing(context)?;
    let (_, events) = workload::pods_and_events(context)?;
    let mut failure =
        Failure::new(Scope::Agent(job), format!("the pod {} cannot run on {}", pod.full_name(), context.name));
    failure.link = Some(if job == Job::Services { Link::Service } else { Link::Overlay });
    let own = events.iter().filter(|event| event.pod_uid == pod.uid && blame::is_start_failure(event));
    if let Some(event) = own.max_by_key(|event| event.last).filter(|event| Some(event.last) >= pod.started) {
        failure.add_error("cluster", &event.reason, &event.message);
    }
    if let Some(ProbeResult::Output(errors)) = probe(context).and_then(|probe| context.facts.result_of(&probe)) {
        errors.lines().for_each(|line| failure.add_error("cluster", "its log", line));
    }
    failure.is_certain = false;
    let state = format!("{} is not ready, after {} restarts", pod.full_name(), pod.restarts);
    (!failure.signals.is_empty()).then(|| {
        failure.signals.insert(0, Signal::plain("cluster", state));
        failure
    })
}
