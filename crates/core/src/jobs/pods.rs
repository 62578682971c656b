//! Whether the node starts pods, by the pods that wait on it now.

use joinctl_model::facts::cluster::{Event, Pod};
use joinctl_model::formats::time::{ago, duration};
use joinctl_model::report::Job;

use super::blame::{self, Blame};
use super::{Failure, Scope, Signal};
use crate::context::test_pod::is_test_pod;
use crate::context::{HostContext, workload};
use crate::error_text;

/// The kubelet has filled its cache of the pod's Secrets and ConfigMaps by then.
const FIRST_ATTEMPT_SECONDS: i64 = 3;
/// With no Event at all: when to look closer, and when it can no longer be a slow start.
const SILENT_SECONDS: i64 = 8;
const HUNG_SECONDS: i64 = 120;
const TEST_POD_HUNG_SECONDS: i64 = 25;
/// The agent of a pod network may take this long to be ready for pods.
const AGENT_START_SECONDS: i64 = 120;
const MAX_ERRORS: usize = 2;

struct Stuck<'a> {
    pod: &'a Pod,
    /// `None` for a pod that waits in silence.
    event: Option<&'a Event>,
    blame: Blame,
}

impl Stuck<'_> {
    fn waited(&self, context: &HostContext) -> i64 {
        context.age(self.pod.scheduled.unwrap_or(self.pod.created))
    }

    /// Pods of one workload share their faults.
    fn is_like(&self, other: &Self) -> bool {
        let shape = |stuck: &Self| {
            stuck.event.map(|event| error_text::shape(&error_text::ErrorText::read(&event.message).innermost))
        };
        let images = |pod: &Pod| pod.waiting.iter().map(|waiting| waiting.image.clone()).collect::<Vec<_>>();
        let is_other_workload = images(self.pod) != images(other.pod) || self.pod.namespace != other.pod.namespace;
        is_other_workload && self.event.is_some() && shape(self) == shape(other)
    }
}

/// When a pod last started on the node. A pod on the host's network shows nothing about the pod network.
fn last_start(context: &HostContext, counts: impl Fn(&Pod) -> bool) -> Option<i64> {
    let has_started = |pod: &&Pod| !pod.is_waiting() && counts(pod);
    workload::pods(context).iter().filter(has_started).filter_map(|pod| pod.started).max()
}

pub fn last_start_of_any(context: &HostContext) -> Option<i64> {
    last_start(context, |_| true)
}

fn judge<'a>(context: &HostContext, pod: &'a Pod, events: &'a [Event]) -> Option<Stuck<'a>> {
    let own = || events.iter().filter(|event| event.pod_uid == pod.uid);
    let is_current = |event: &&Event| !(pod.has_sandbox && event.reason.contains("SandBox"));
    let event = own().filter(|event| blame::is_start_failure(event)).filter(is_current).max_by_key(|event| event.last);
    // A sandbox is made before the image is pulled, and the pod's status may not show it until then.
    let progress = own().filter(|event| ["Pulling", "Started"].contains(&event.reason.as_str()));
    let progressed = progress.map(|event| event.last).max();
    let mut stuck = Stuck { pod, event, blame: Blame::Unclear };
    let waited = stuck.waited(context);
    let began = event.map_or(context.now() - waited, |event| event.first.unwrap_or(event.last));
    // A container that restarts keeps its old sandbox.
    let other_start =
        last_start(context, |other| other.restarts == 0 && (other.is_on_pod_network() || pod.host_network));
    match event {
        Some(event) if progressed > Some(event.last) || other_start > Some(event.last) => return None,
        Some(event) if waited < FIRST_ATTEMPT_SECONDS && blame::awaits_cache(event) => return None,
        Some(event) => stuck.blame = blame::of(pod, event),
        None if !pod.are_events_known || pod.has_sandbox || pod.has_remote_volume || pod.has_runtime_class => {
            return None;
        }
        None if progressed.is_some() || waited < SILENT_SECONDS || other_start > Some(began) => return None,
        None if waited > if is_test_pod(pod) { TEST_POD_HUNG_SECONDS } else { HUNG_SECONDS } => {
            stuck.blame = Blame::Node
        }
        None => {}
    }
    // Another pod has started while this one kept failing.
    if stuck.blame == Blame::Node && !is_test_pod(pod) && other_start > Some(began + 1) {
        stuck.blame = Blame::Unclear;
    }
    Some(stuck).filter(|stuck| stuck.blame != Blame::Pod)
}

fn is_network_starting(context: &HostContext) -> bool {
    let is_agent = |pod: &&Pod| {
        let mut sets = context.cluster.into_iter().flat_map(|cluster| cluster.cni_daemon_sets());
        sets.any(|set| pod.owner.as_ref().is_some_and(|(_, name)| *name == set.name))
    };
    let mut agents = workload::pods(context).iter().filter(is_agent);
    agents.any(|pod| !pod.ready && pod.restarts == 0 && context.age(pod.created) < AGENT_START_SECONDS)
}

pub(super) fn failure(context: &HostContext) -> Option<Failure> {
    let (pods, events) = workload::pods_and_events(context).filter(|_| context.has_ready_node())?;
    let mut stuck: Vec<Stuck> =
        pods.iter().filter(|pod| pod.is_waiting()).filter_map(|pod| judge(context, pod, events)).collect();
    stuck.sort_by_key(|stuck| (stuck.blame != Blame::Node, std::cmp::Reverse(stuck.event.map(|event| event.last))));
    let first = stuck.first()?;
    let is_shared = stuck.iter().any(|other| first.is_like(other));
    let mut failure = Failure::new(Scope::Job(Job::Pods), format!("{} cannot start pods", context.name));
    failure.is_certain = (first.blame == Blame::Node || is_shared) && !is_network_starting(context);
    failure.failed_at = first.event.map(|event| event.last);
    for one in stuck.iter().take(MAX_ERRORS) {
        let waiting = format!("the pod {} has waited {}", one.pod.full_name(), duration(one.waited(context)));
        match one.event {
            Some(event) => failure.add_error("cluster", &format!("{waiting}. {}", event.reason), &event.message),
            None => failure.signals.push(Signal::plain("cluster", format!("{waiting}, with no Event that says why"))),
        }
    }
    Some(failure)
}

/// What shows that the node starts pods.
pub(super) fn proof(context: &HostContext) -> Result<String, String> {
    workload::pods_and_events(context).ok_or("its pods could not be listed")?;
    let last = |counts: fn(&Pod) -> bool| last_start(context, counts).map(|started| ago(context.now(), started));
    match (last(is_test_pod), last(Pod::is_on_pod_network), last(|_| true)) {
        (Some(_), ..) => Ok("a test pod has just started".to_owned()),
        (_, Some(when), _) => Ok(format!("a pod last started {when}, and none is stuck by the node's fault")),
        (.., Some(when)) => Err(format!("only pods on the host's network have started, the last {when}")),
        _ => Err("no pod is known to have started on it".to_owned()),
    }
}
