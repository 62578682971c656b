//! The pods' network namespaces, from which the pod network is probed.

use std::net::IpAddr;

use joinctl_model::facts::cluster::Pod;
use joinctl_model::facts::inspection::Inspection;
use joinctl_model::facts::probe::Probe;

use super::policies::{self, PolicyTarget};
use crate::context::{HostContext, test_pod, workload};
use crate::inspect::{self, Inspected};

/// A network policy may isolate one pod, so several are tried.
const MAX_SANDBOXES: usize = 3;

pub struct Sandbox<'a> {
    pub path: &'a str,
    pub pod: &'a Pod,
    pub address: IpAddr,
    pub has_default_route: bool,
}

impl Sandbox<'_> {
    pub fn blocking_policy(&self, context: &HostContext) -> Option<String> {
        policies::may_block(context, PolicyTarget::PodIn(&self.pod.namespace))
    }
}

/// A sandboxed runtime, such as Kata or gVisor, takes the network over from the namespace.
fn is_usable(pod: &Pod) -> bool {
    !pod.host_network && pod.ip.is_some() && pod.is_running() && !pod.has_runtime_class
}

/// None unless a pod runs, because a namespace outlives a sandbox whose network could not be set up.
pub(super) fn paths<'a>(context: &HostContext<'a>) -> Vec<&'a str> {
    let has_pod = test_pod::probes_pod_network(context) && workload::pods(context).iter().any(is_usable);
    let host = context.joined_host().filter(|_| has_pod);
    host.into_iter().flat_map(|host| host.containerd().sandboxes()).take(MAX_SANDBOXES).collect()
}

pub fn probes(context: &HostContext) -> Vec<Probe> {
    let paths: Vec<String> = paths(context).into_iter().map(str::to_owned).collect();
    if paths.is_empty() { Vec::new() } else { vec![inspect::on_host(Inspection::Sandboxes(paths))] }
}

/// Those whose address shows which pod they belong to, the newest pod first.
pub fn identified<'a>(context: &HostContext<'a>) -> Vec<Sandbox<'a>> {
    let inspected = Inspected::host(context.facts);
    let identify = |path: &'a str| {
        let lines: Vec<&str> = inspected.get("sandbox", path)?.all("line").collect();
        let holds = |address: IpAddr| lines.iter().any(|line| line.contains(&format!(" {address}/")));
        let pod = workload::pods(context).iter().find(|pod| is_usable(pod) && pod.ip.is_some_and(holds))?;
        let address = pod.ip?;
        let has_default_route = address.is_ipv6() || lines.iter().any(|line| line.starts_with("default "));
        Some(Sandbox { path, pod, address, has_default_route })
    };
    let mut sandboxes: Vec<Sandbox> = paths(context).into_iter().filter_map(identify).collect();
    sandboxes.sort_by_key(|sandbox| std::cmp::Reverse(sandbox.pod.created));
    sandboxes
}
