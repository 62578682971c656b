//! What a node's status rests on: each job, with what was seen of it.

use joinctl_model::facts::Purpose;
use joinctl_model::link::Link;
use joinctl_model::report::{Finding, Job, JobCheck, JobState, Severity};

use super::{logs, network, pods};
use crate::context::HostContext;
use crate::links::{Links, dns};

const JOBS: [Job; 5] = [Job::Pods, Job::PodTraffic, Job::Services, Job::Dns, Job::Logs];

/// `findings` are those from before symptoms were folded under their roots. `doubt` is about a pod that waits.
pub fn all(context: &HostContext, links: &Links, findings: &[Finding], doubt: Option<&str>) -> Vec<JobCheck> {
    if context.live_node().is_none() || context.facts.intent.purpose != Purpose::Diagnose {
        return Vec::new();
    }
    let has_host_blocker =
        findings.iter().any(|finding| finding.severity == Severity::Blocker && finding.link.is_none());
    let check = |job| {
        let stops_it = |finding: &&Finding| {
            let stopped = finding.link.map_or(finding.relations.stops, network::job_of);
            finding.severity == Severity::Blocker && stopped == Some(job)
        };
        let doubt = doubt.filter(|_| job == Job::Pods).map(|doubt| Err(doubt.to_owned()));
        let proof = doubt.unwrap_or_else(|| proof(context, links, job));
        let (state, evidence) = match (findings.iter().find(stops_it), proof) {
            (Some(finding), _) => (JobState::Fails, finding.headline().to_owned()),
            (None, Ok(_)) if job == Job::Pods && has_host_blocker => {
                (JobState::Unproven, "a blocker may stop new pods".to_owned())
            }
            (None, Ok(proof)) => (JobState::Works, proof),
            (None, Err(reason)) => (JobState::Unproven, reason),
        };
        JobCheck { job, state, evidence }
    };
    JOBS.into_iter().map(check).collect()
}

fn proof(context: &HostContext, links: &Links, job: Job) -> Result<String, String> {
    match job {
        Job::Pods if !context.has_ready_node() => Err("the Node is not Ready".to_owned()),
        Job::Pods => pods::proof(context),
        Job::Logs => logs::proof(context),
        Job::PodTraffic if context.cluster.is_some_and(|cluster| cluster.nodes().len() < 2) => {
            Err("the cluster has no other node".to_owned())
        }
        Job::PodTraffic => link_proof(context, links, Link::Overlay),
        Job::Services => link_proof(context, links, Link::Service),
        Job::Dns if dns::services(context).is_some_and(<[_]>::is_empty) => {
            Err("the cluster has no Service with the label k8s-app=kube-dns".to_owned())
        }
        Job::Dns => link_proof(context, links, Link::Dns),
    }
}

fn link_proof(context: &HostContext, links: &Links, link: Link) -> Result<String, String> {
    let of_link = |list: &[(Link, String)]| list.iter().find(|(own, _)| *own == link).map(|(_, text)| text.clone());
    match (of_link(&links.unchecked), of_link(&links.proofs)) {
        (Some(reason), _) => Err(reason),
        (None, Some(proof)) => Ok(proof),
        (None, None) if links.works(link) => Ok("the host reaches the pod network of another node".to_owned()),
        (None, None) if context.host.is_none() => Err("it can be tried only from the host".to_owned()),
        (None, None) => Err("no pod on the node was seen to get an answer".to_owned()),
    }
}
