//! What `remove` does with one host or Node.

use std::time::Duration;

use super::create::FOUNDING_MARKS;
use super::{Action, JOINING_MARK, Plan, REMOVED_MARK, Step, UNFINISHED_MARK, control_plane, host_firewall, join};
use crate::causes;
use crate::diagnose::{Case, Stage, diagnose};
use crate::facts::Facts;
use crate::facts::cluster::Node;
use crate::facts::host::Host;
use crate::report::{Confidence, Finding, HostReport, Link, Status, Unchecked};
use crate::shell;

/// A kubelet renews its Lease every 10 s.
const SILENT_SECONDS: i64 = 14;
const LEASE_PATIENCE: Duration = Duration::from_secs(18);
/// By default the node controller gives up on a kubelet after 50 s, and looks every 5 s.
const READY_PATIENCE: Duration = Duration::from_secs(65);
const CA: &str = "/etc/kubernetes/pki/ca.crt";

pub enum Removal {
    Refuse(HostReport),
    /// Nothing can reach the machine, and its Node looks alive: it has just died, or lives on. This long will tell.
    /// The report is the refusal, for when it looks alive still.
    Wait(Duration, HostReport),
    /// The lines say what is lost, for the question that comes first.
    Proceed(Plan, HostReport, Vec<String>),
}

/// The Node that is meant. Its name, and a dead machine's address, may by now lead to some other machine.
pub(crate) fn node_to_remove<'a>(case: &Case<'a>) -> Option<&'a Node> {
    case.cluster?.node(&case.facts.target).or(case.node)
}

/// `skip_reset` allows a Node to go while its machine runs on.
pub fn remove(facts: &Facts, skip_reset: bool) -> Removal {
    let case = Case::new(facts);
    let node = node_to_remove(&case);
    let is_its_machine = node.map(|node| &node.name) == case.node.map(|node| &node.name);
    let own_machine = case.host.filter(|_| is_its_machine && !skip_reset);
    let looks_alive = node.is_some_and(|node| {
        node.is_ready() && node.lease_renewed.is_none_or(|renewed| case.age(renewed) <= SILENT_SECONDS)
    });
    let kubelet_answers = node.is_some_and(|node| case.kubelet_answers(&node.name));
    let machine_answers = kubelet_answers || looks_alive;
    let mut report = HostReport {
        host: facts.target.clone(),
        node: node.map(|node| node.name.clone()),
        status: Status::Broken,
        ..HostReport::default()
    };

    report.findings = objections(&case, node, own_machine, skip_reset);
    if let Some(node) =
        node.filter(|_| report.findings.is_empty() && machine_answers && own_machine.is_none() && !skip_reset)
    {
        // A kubelet makes its Lease up to 10 s after its Node, and an operator may have no right to read it.
        let is_only_ready = !kubelet_answers && node.lease_renewed.is_none();
        report.findings = [diagnosed(facts), vec![running(node, is_only_ready)]].concat();
        let patience = if is_only_ready { READY_PATIENCE } else { LEASE_PATIENCE };
        return if kubelet_answers { Removal::Refuse(report) } else { Removal::Wait(patience, report) };
    }
    let addresses: Vec<_> = node.iter().flat_map(|node| node.addresses()).collect();
    let leaving = (case.is_near_etcd() && report.findings.is_empty())
        .then(|| control_plane::check_dispensable(&case, &addresses).and_then(|()| control_plane::leave(&case)));
    let leave = leaving.unwrap_or(Ok(None)).unwrap_or_else(|finding| {
        report.findings.push(*finding);
        None
    });
    if !report.findings.is_empty() {
        return Removal::Refuse(report);
    }

    let mut plan = Plan { node: node.map_or_else(|| case.node_name(), |node| node.name.clone()), ..Plan::default() };
    if node.is_some() {
        plan.then([Step::new("cordon", "Cordon the Node", Action::Cordon)]);
        plan.then([Step::new("evict", "Evict its pods", Action::Evict { machine_answers })]);
    }
    plan.then(leave);
    match own_machine {
        Some(host) => plan.then((node.is_some() || has_state(host)).then(|| reset(&case, host))),
        None => report.unchecked.push(Unchecked {
            what: "the machine".into(),
            reason:
                "it was not reset; if it runs again, its kubelet may register anew, and `joinctl remove` then resets it"
                    .into(),
        }),
    }
    plan.then(node.map(|_| Step::new("delete-node", "Delete the Node", Action::DeleteNode)));
    report.status = Status::Joinable;
    if own_machine.is_some_and(|host| host.network().interface("cilium_host").is_some()) {
        report.notes.push("Boot it again, to unload Cilium's programs.".to_owned());
    }
    Removal::Proceed(plan, report, losses(&case))
}

fn refusal(summary: String, seen: &str, advice: &str) -> Finding {
    Finding::new(&causes::join::unfinished::CAUSE, Confidence::Confirmed, summary)
        .saw("joinctl", seen)
        .advise("here", advice)
}

fn running(node: &Node, is_only_ready: bool) -> Finding {
    let (confidence, runs, seen) = if is_only_ready {
        (Confidence::Likely, "seems to be running", "its Node stays Ready; no Lease of it could be read")
    } else {
        (Confidence::Confirmed, "is running", "its kubelet is in touch with the API server")
    };
    let advice =
        "Mend SSH to it. Or pass --skip-reset, and run kubeadm reset on it yourself, or it will register again.";
    Finding { confidence, ..refusal(format!("{} {runs}, and cannot be reset over SSH", node.name), seen, advice) }
}

/// The findings that bear on a removal: no way in, no right, or the wrong cluster.
fn diagnosed(facts: &Facts) -> Vec<Finding> {
    let bears = |finding: &&Finding| {
        finding.link == Some(Link::Ssh)
            || ["host.stale-state", "identity.permission-missing"].contains(&finding.cause.as_str())
    };
    diagnose(facts).blockers().filter(bears).cloned().collect()
}

fn objections(case: &Case, node: Option<&Node>, own_machine: Option<&Host>, skip_reset: bool) -> Vec<Finding> {
    let name = &case.name;
    let lacks_rights = case.cluster.is_some_and(|cluster| !cluster.operator_lacks.is_empty());
    let is_elsewhere = case.stage == Stage::OtherCluster && !(skip_reset && node.is_some());
    if let Some(reason) = case.blind_spot().filter(|_| !lacks_rights) {
        vec![refusal(format!("joinctl cannot tell which Node {name} is"), &reason, "Run the same command again.")]
    } else if lacks_rights || is_elsewhere || (node.is_none() && case.host.is_none()) {
        let unread = || {
            refusal(
                format!("{name} is no Node, and could not be read"),
                &case.unseen_because().unwrap_or_default(),
                "Check the name.",
            )
        };
        Some(diagnosed(case.facts)).filter(|found| !found.is_empty()).unwrap_or_else(|| vec![unread()])
    } else if let Some(sign) =
        own_machine.filter(|host| node.is_none() && !host.exists(CA)).and_then(Host::control_plane_sign)
    {
        let advice = "If its data is to go, run kubeadm reset on it yourself.";
        vec![refusal(
            format!("{name} is part of a control plane, and nothing shows that it is this cluster's"),
            &sign,
            advice,
        )]
    } else if own_machine.is_some() && case.cluster.is_some_and(|cluster| cluster.lacks_config_map("kubeadm-config")) {
        let advice =
            "Pass --skip-reset to drain and delete the Node, and clean the machine with the cluster's own tool.";
        vec![refusal(
            format!("joinctl cannot reset {name}: kubeadm did not make this cluster"),
            "there is no ConfigMap kube-system/kubeadm-config",
            advice,
        )]
    } else {
        Vec::new()
    }
}

fn has_state(host: &Host) -> bool {
    join::LEFTOVERS.iter().chain([&UNFINISHED_MARK]).any(|path| host.exists(path))
        || host_firewall::was_opened(host)
        || host.return_proxy().is_some()
}

fn losses(case: &Case) -> Vec<String> {
    let evicted = case.pods().iter().filter(|pod| !pod.is_node_bound() && !pod.has_finished());
    let loss = evicted.filter_map(|pod| match (&pod.owner, pod.has_empty_dir) {
        (None, _) => Some(format!("pod {} has no controller, and will not come back", pod.full_name())),
        (_, true) => Some(format!("pod {} loses its emptyDir data", pod.full_name())),
        _ => None,
    });
    loss.collect()
}

pub(super) fn reset(case: &Case, host: &Host) -> Step {
    let pod_ranges = case.pod_ranges();
    let known = [
        "cni0",
        "flannel",
        "vxlan.calico",
        "vxlan-v6.calico",
        "cilium_",
        "kube-ipvs0",
        "kube-bridge",
        "nodelocaldns",
        "weave",
    ];
    let links = host.network().interfaces.iter().filter(|interface| {
        let in_pod_range =
            interface.addresses.iter().any(|net| pod_ranges.iter().any(|range| range.contains(&net.addr())));
        let carries_node = case
            .node
            .iter()
            .flat_map(|node| node.addresses())
            .any(|address| interface.addresses.iter().any(|net| net.addr() == address));
        let is_pod_tunnel = in_pod_range && ["vxlan", "geneve"].contains(&interface.kind.as_str());
        !carries_node && (is_pod_tunnel || known.iter().any(|start| interface.name.starts_with(start)))
    });
    let socket =
        if case.uses_containerd() { format!(" --cri-socket {}", crate::containerd::SOCKET) } else { String::new() };
    // kubeadm's own phase would empty /var/lib/etcd on any host, whoever's etcd lives there.
    let etcd_data = case.cluster.filter(|cluster| cluster.external_etcd().is_none()).and_then(|cluster| {
        let folder =
            cluster.kubeadm_config()["etcd"]["local"]["dataDir"].as_str().unwrap_or("/var/lib/etcd").to_owned();
        (host.control_plane_sign().is_some() || host.exists(JOINING_MARK))
            .then(|| format!("rm -rf {}/member\n", shell::quote(&folder)))
    });
    let commands = format!(
        "pod_ranges={}\nlinks={}\nreset_options={}\n{}{}{}mkdir -p /var/lib/joinctl\ntouch {REMOVED_MARK}\nrm -f {UNFINISHED_MARK} {JOINING_MARK} {}\n",
        shell::quote(&pod_ranges.iter().map(ToString::to_string).collect::<Vec<_>>().join(" ")),
        shell::quote(&links.map(|interface| interface.name.as_str()).collect::<Vec<_>>().join(" ")),
        shell::quote(&format!("--force{socket} --skip-phases remove-etcd-member")),
        super::remote::body(include_str!("reset.sh")),
        etcd_data.unwrap_or_default(),
        host_firewall::close() + &super::return_proxy::uninstall(),
        FOUNDING_MARKS.join(" "),
    );
    Step::script("reset", "Reset the machine, and clean up its pod network", commands)
}
