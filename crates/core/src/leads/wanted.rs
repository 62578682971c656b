//! What to inspect for a failure.

use std::net::IpAddr;

use joinctl_model::facts::host::Host;
use joinctl_model::facts::inspection::{Inspection, RouteQuery};
use joinctl_model::facts::probe::{Probe, ProbeOrigin};
use joinctl_model::report::Job;

use super::{prerequisites, state_files, units};
use crate::context::{HostContext, container_runtime, other_nodes};
use crate::error_text::Subject;
use crate::inspect::{Inspected, on_host};
use crate::jobs::{Failure, Flow, Scope};

const MAX_SUBJECTS: usize = 12;
const MAX_NAMED_UNITS: usize = 2;

pub fn probes(context: &HostContext, failure: &Failure) -> Vec<Probe> {
    if context.host.is_none() {
        return Vec::new();
    }
    let mut wanted = vec![Inspection::System];
    wanted.extend(files(context, failure));
    wanted.extend(units(context, failure).into_iter().map(Inspection::Unit));
    let names_device =
        failure.errors().flat_map(|error| &error.subjects).any(|name| matches!(name, Subject::Device(_)));
    if failure.flow.is_some() || names_device {
        wanted.push(Inspection::Network(failure.flow.map(|flow| route_queries(context, flow)).unwrap_or_default()));
    }
    if failure.scope == Scope::Join {
        return wanted.into_iter().map(on_host).collect();
    }
    wanted.extend([Inspection::Settings, Inspection::Changes]);
    let of_peers = [Some(Inspection::Settings), failure.flow.map(|_| Inspection::Network(Vec::new()))];
    let peers = other_nodes::logged_in(context).into_iter().flat_map(|(node, _)| {
        let on = ProbeOrigin::Peer(node.name.clone());
        of_peers
            .iter()
            .flatten()
            .map(move |inspection| Probe::Inspect { on: on.clone(), inspection: inspection.clone() })
    });
    wanted.into_iter().map(on_host).chain(peers).collect()
}

/// With their suffix, the one that fails first.
pub(super) fn units(context: &HostContext, failure: &Failure) -> Vec<String> {
    let runtime = container_runtime::in_use(context).map(|runtime| format!("{}.service", runtime.service()));
    let kubelet = context.kubelet_unit().map(|unit| unit.name().to_owned());
    let supervisor = context.supervisor().map(|agent| format!("{}.service", agent.program));
    let own = match failure.scope {
        Scope::Service(service) => vec![Some(format!("{service}.service"))],
        Scope::Job(Job::Pods) => vec![runtime, kubelet, supervisor, Some("kubepods.slice".to_owned())],
        Scope::Node => vec![kubelet, runtime, supervisor],
        Scope::Job(Job::Logs) => vec![kubelet, supervisor],
        Scope::Job(_) | Scope::Agent(_) | Scope::ApiLink | Scope::Join => Vec::new(),
    };
    let mut names: Vec<String> = own.into_iter().flatten().collect();
    let named = failure.errors().flat_map(|error| &error.subjects).filter_map(|subject| match subject {
        Subject::Unit(name) if !name.starts_with("kubepods") && failure.scope != Scope::Join => Some(name.clone()),
        _ => None,
    });
    for name in named.take(MAX_NAMED_UNITS) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

/// The files that the kubelet cannot start without, and that its errors do not always name.
pub(super) fn kubelet_files(context: &HostContext, failure: &Failure) -> Vec<String> {
    let Some(host) = context.joined_host().filter(|_| failure.scope == Scope::Service("kubelet")) else {
        return Vec::new();
    };
    let keys = ["kubelet-client-current.pem", "kubelet.crt", "kubelet.key"];
    let usual = keys.map(|name| format!("/var/lib/kubelet/pki/{name}"));
    let chosen = ["kubeconfig", "config"].into_iter().filter_map(|flag| host.kubelet().flag(flag));
    usual.into_iter().chain(chosen).chain(["/etc/kubernetes/pki/ca.crt".to_owned()]).collect()
}

/// Those that have not been looked at in detail. A unit's programs become known only once the unit has.
fn files(context: &HostContext, failure: &Failure) -> Option<Inspection> {
    let inspected = Inspected::host(context.facts);
    let mut paths: Vec<String> = failure.errors().flat_map(|error| error.paths()).map(str::to_owned).collect();
    paths.truncate(MAX_SUBJECTS);
    paths.extend(kubelet_files(context, failure));
    paths.extend(state_files::paths(context, failure));
    let mut programs: Vec<String> = failure.errors().flat_map(|error| error.programs()).map(str::to_owned).collect();
    programs.truncate(MAX_SUBJECTS);
    for unit in units(context, failure).iter().filter_map(|name| inspected.get("unit", name)) {
        programs.extend(units::commands(unit).map(|command| command.program.to_owned()));
        paths.extend(units::needed_paths(unit).map(|directive| directive.value.to_owned()));
    }
    paths.retain(|path| path.starts_with('/') && inspected.get("path", path).is_none());
    programs.retain(|name| inspected.get("program", name).is_none());
    for names in [&mut paths, &mut programs] {
        names.sort();
        names.dedup();
    }
    let runtime_pid = prerequisites::runtime_pid(context);
    (!paths.is_empty() || !programs.is_empty()).then_some(Inspection::Files { paths, programs, runtime_pid })
}

/// Out from the host or the pod, back to the pod, and to the node under the far end of a tunnel.
pub(super) fn route_queries(context: &HostContext, flow: Flow) -> Vec<RouteQuery> {
    let Some(network) = context.host.map(Host::network) else { return Vec::new() };
    let device = |to: IpAddr| network.interface(&network.route_to(to)?.device);
    // The kernel looks the route up again once it has chosen a source, and a rule may match only then.
    let direct = |to: IpAddr| {
        let mut own = device(to).into_iter().flat_map(|device| &device.addresses).map(|net| net.addr());
        RouteQuery { to, from: own.find(|own| own.is_ipv4() == to.is_ipv4()), arrives_on: None }
    };
    let forwarded = flow
        .far
        .zip(flow.pod)
        .and_then(|(to, pod)| Some(RouteQuery { to, from: Some(pod), arrives_on: Some(device(pod)?.name.clone()) }));
    let far_node = other_nodes::healthy(context).find_map(|node| node.addresses().next());
    let others = [flow.far, flow.pod, far_node.filter(|address| Some(*address) != flow.far)];
    forwarded.into_iter().chain(others.into_iter().flatten().map(direct)).collect()
}
