//! What `remove` does with one host or Node.

use std::time::Duration;

use super::departure::Departure;
use super::drain::{self, Consent, Drain, Ending};
use super::{Action, JOINING_MARK, Plan, Step, UNFINISHED_MARK, control_plane, host_firewall, join, reset};
use crate::causes;
use crate::diagnose::liveness::{Liveness, OUT_OF_SERVICE};
use crate::diagnose::{Case, Stage, diagnose};
use crate::facts::Facts;
use crate::facts::cluster::Node;
use crate::facts::host::Host;
use crate::report::{Confidence, Evidence, Finding, HostReport, Link, Status, Unchecked};
use crate::shell;

/// By default the node controller gives up on a kubelet after 50 s, and checks every 5 s.
const NODE_CONTROLLER_TIMEOUT: Duration = Duration::from_secs(70);
/// A kubelet that is alive renews its Lease in this time.
const LEASE_TIMEOUT: Duration = Duration::from_secs(18);
const CA: &str = "/etc/kubernetes/pki/ca.crt";

#[derive(Clone, Debug, Default)]
pub struct RemoveOptions {
    /// Allows a Node to go while its machine runs on.
    pub skip_reset: bool,
    pub consent: Consent,
}

pub enum Removal {
    Refuse(HostReport),
    /// Nothing on the machine answers, and it is too early to call it off. The report is the refusal for when
    /// `timeout` has passed and that is still so.
    Undecided {
        timeout: Duration,
        refusal: HostReport,
    },
    /// A step of another run, or of an earlier one, is still at work on the host.
    Busy(HostReport),
    Proceed(Box<Removing>),
}

pub struct Removing {
    pub plan: Plan,
    /// The result, once the plan has run.
    pub report: HostReport,
    /// Empty when the machine has no Node.
    pub node_uid: String,
    pub is_off: bool,
    /// Control planes are removed one at a time, since each relies on the others.
    pub is_control_plane: bool,
}

/// The Node that is meant. Its name, and a dead machine's address, may by now lead to some other machine.
pub(crate) fn node_to_remove<'a>(case: &Case<'a>) -> Option<&'a Node> {
    case.cluster?.node(&case.facts.target).or(case.node)
}

pub fn remove(facts: &Facts, options: &RemoveOptions) -> Removal {
    let case = Case::new(facts);
    let node = node_to_remove(&case);
    let is_its_machine = node.map(|node| &node.name) == case.node.map(|node| &node.name);
    let to_reset = case.host.filter(|_| is_its_machine && !options.skip_reset);
    let refused = |findings| HostReport {
        host: facts.target.clone(),
        node: node.map(|node| node.name.clone()),
        status: Status::Broken,
        findings,
        ..HostReport::default()
    };
    if let Some(seen) = to_reset.and_then(other_work) {
        let summary = format!("another run of joinctl is at work on {}", case.name);
        let advice = "Let it finish, and run the same command again.";
        return Removal::Busy(refused(vec![refusal(summary, seen, advice)]));
    }
    let objections = objections(&case, node, to_reset, options);
    if !objections.is_empty() {
        return Removal::Refuse(refused(objections));
    }
    let drained = match node.map(|node| ending(&case, node, to_reset, options).map(|ending| (node, ending))) {
        None => None,
        Some(Ok(drained)) => Some(drained),
        Some(Err(Obstacle { finding, timeout })) => {
            let refusal = refused([diagnosed(facts), vec![*finding]].concat());
            return match timeout {
                Some(timeout) => Removal::Undecided { timeout, refusal },
                None => Removal::Refuse(refusal),
            };
        }
    };
    match removing(&case, drained, to_reset, options) {
        Ok(removing) => Removal::Proceed(Box::new(removing)),
        Err(finding) => Removal::Refuse(refused(vec![*finding])),
    }
}

/// A control plane's join may add an etcd member at any moment, also after the run that began it was killed.
fn other_work(host: &Host) -> Option<&'static str> {
    if host.lock().1 {
        return Some("/run/joinctl/lock is held");
    }
    (host.exists(JOINING_MARK) && host.running_join().is_some()).then_some("its kubeadm join still runs")
}

fn removing(
    case: &Case,
    drained: Option<(&Node, Ending)>,
    to_reset: Option<&Host>,
    options: &RemoveOptions,
) -> Result<Removing, Box<Finding>> {
    let node = drained.map(|(node, _)| node);
    let is_control_plane = case.is_near_etcd() && (node.is_some_and(Node::is_control_plane) || to_reset.is_some());
    let mut leave_etcd = None;
    if is_control_plane {
        let addresses: Vec<_> = node.iter().flat_map(|node| node.addresses()).collect();
        control_plane::check_dispensable(case, &addresses)?;
        leave_etcd = control_plane::leave(case)?;
    }
    let mut plan = Plan { node: node.map_or_else(|| case.node_name(), |node| node.name.clone()), ..Plan::default() };
    let mut report = HostReport {
        host: case.facts.target.clone(),
        node: node.map(|node| node.name.clone()),
        status: Status::Joinable,
        ..HostReport::default()
    };
    let drain =
        drained.map(|(node, ending)| Drain { node_uid: node.uid.clone(), ending, consent: options.consent.clone() });
    if let Some((node, drain)) = node.zip(drain.clone()) {
        plan.losses = drain::losses(drain::known_pods(case)?);
        let cordon = match is_control_plane {
            true => Action::CordonControlPlane(departure(case, node)?),
            false => Action::Cordon { node_uid: node.uid.clone() },
        };
        let title = match drain.ending {
            Ending::Kubelet => "Evict its pods",
            Ending::Reset => "Evict its pods; its kubelet does not work, so the reset will end them",
            Ending::PowerOff { .. } => "Take its machine to be off, and give up its pods without waiting for them",
        };
        plan.then([Step::new("cordon", "Cordon the Node", cordon), Step::new("evict", title, Action::Evict(drain))]);
    }
    plan.then(leave_etcd);
    match to_reset {
        Some(host) if node.is_some() || has_state(host) => {
            plan.then([reset::step(case, host, reset::Reason::Removal)]);
            plan.notes.extend(reset::notes(case, host));
        }
        Some(_) => {}
        None => report.unchecked.push(Unchecked {
            what: "the machine".into(),
            reason:
                "it was not reset; if it runs again, its kubelet may register anew, and `joinctl remove` then resets it"
                    .into(),
        }),
    }
    let is_off = drain.as_ref().is_some_and(|drain| matches!(drain.ending, Ending::PowerOff { .. }));
    if let Some(drain) = drain {
        let pods_have_ended = is_off || to_reset.is_some();
        plan.then([Step::new("delete-node", "Delete the Node", Action::DeleteNode { drain, pods_have_ended })]);
    }
    if let Some(Liveness::Off(evidence)) = node.map(|node| case.liveness(node)) {
        let seen: Vec<&str> = evidence.iter().map(|seen| seen.text.as_str()).collect();
        report
            .notes
            .push(format!("Its machine counts as off: its kubelet has stopped reporting; {}.", seen.join("; ")));
    }
    let node_uid = node.map(|node| node.uid.clone()).unwrap_or_default();
    Ok(Removing { plan, report, node_uid, is_off, is_control_plane })
}

fn departure(case: &Case, node: &Node) -> Result<Departure, Box<Finding>> {
    let nodes = case.cluster.map_or(&[][..], |cluster| cluster.nodes());
    let departure = Departure::new(node, nodes);
    match departure.obstacle(nodes) {
        None => Ok(departure),
        Some(seen) => {
            let summary = format!("{} cannot be removed now: control planes leave one at a time", case.name);
            Err(Box::new(refusal(summary, &seen, "Run the same command again afterwards.")))
        }
    }
}

/// Why a Node's pods cannot be ended. With a timeout, that may change by itself.
struct Obstacle {
    finding: Box<Finding>,
    timeout: Option<Duration>,
}

/// What will end the Node's pods. Deleting a Node frees their names and volumes, so they must not outlive it.
fn ending(case: &Case, node: &Node, to_reset: Option<&Host>, options: &RemoveOptions) -> Result<Ending, Obstacle> {
    let liveness = case.liveness(node);
    if matches!(liveness, Liveness::Off(_)) {
        return Ok(Ending::PowerOff { lease_renewed: node.lease_renewed });
    }
    if let Some(host) = to_reset {
        let is_runtime_down = case.uses_containerd() && !host.runs("containerd");
        let can_end_pods = host.kubelet_process().is_some() && !node.has_stopped_reporting() && !is_runtime_down;
        return Ok(if can_end_pods { Ending::Kubelet } else { Ending::Reset });
    }
    let is_reporting =
        case.has_fresh_lease(node) || (case.kubelet_answers(&node.name) && !node.has_stopped_reporting());
    // An operator may have no right to read Leases. The drain then shows whether the kubelet works.
    if options.skip_reset && (is_reporting || (node.lease_renewed.is_none() && node.is_ready())) {
        return Ok(Ending::Kubelet);
    }
    if options.skip_reset && !has_pods_to_end(case) {
        return Ok(Ending::Reset);
    }
    let timeout = match liveness {
        Liveness::Running(_) if case.machine_answers(node) => None,
        Liveness::Running(_) => Some(LEASE_TIMEOUT),
        _ => (!node.has_stopped_reporting()).then_some(NODE_CONTROLLER_TIMEOUT),
    };
    let finding = match liveness {
        Liveness::Running(seen) if is_reporting => running(node, seen),
        Liveness::Running(seen) => running_without_kubelet(node, seen),
        Liveness::Unknown(seen) | Liveness::Off(seen) => not_shown_to_be_off(case, node, seen),
    };
    Err(Obstacle { finding: Box::new(finding), timeout })
}

fn has_pods_to_end(case: &Case) -> bool {
    case.workload().is_none_or(|(pods, _)| pods.iter().any(drain::is_drained))
}

fn refusal(summary: String, seen: &str, advice: &str) -> Finding {
    Finding::new(&causes::join::unfinished::CAUSE, Confidence::Confirmed, summary)
        .saw("joinctl", seen)
        .advise("here", advice)
}

fn running(node: &Node, seen: Evidence) -> Finding {
    let summary = format!("{} is running, and cannot be reset over SSH", node.name);
    let advice =
        "Fix SSH to it. Or pass --skip-reset, and run kubeadm reset on it yourself, or it will register again.";
    let mut finding = refusal(summary, "its kubelet is in touch with the API server", advice);
    finding.evidence.push(seen);
    finding
}

fn running_without_kubelet(node: &Node, seen: Evidence) -> Finding {
    let summary = format!("{} is running, and nothing can end its pods", node.name);
    let advice = "Let joinctl log in and reset it, or start its kubelet, or turn the machine off. Then run the same \
        command again.";
    let mut finding = refusal(summary, "its kubelet does not report, and its pods may still run", advice);
    finding.evidence.push(seen);
    finding.suggest(
        "here",
        "Only if its machine is gone, and another now answers at its address, delete the Node yourself.",
        format!("kubectl delete node {}", shell::quote(&node.name)),
    )
}

fn not_shown_to_be_off(case: &Case, node: &Node, seen: Vec<Evidence>) -> Finding {
    let summary =
        format!("{} may still be running: joinctl cannot reach it, and nothing shows that it is off", node.name);
    let mut finding = Finding::new(&causes::join::unfinished::CAUSE, Confidence::Likely, summary);
    let ready = node.condition("Ready").map_or("not set", |ready| &ready.status);
    finding = finding.saw("cluster", format!("its Ready condition is {ready}"));
    finding.evidence.extend(case.last_renewal(node).into_iter().chain(seen));
    finding.check = Some("Look at the machine's power state in its cloud or hypervisor.".to_owned());
    finding.advise("here", "If it runs, fix SSH to it.").suggest(
        "here",
        "If you know that it is off, tell Kubernetes so, which then deletes its pods, and run the same command again.",
        format!("kubectl taint node {} {OUT_OF_SERVICE}=nodeshutdown:NoExecute", shell::quote(&node.name)),
    )
}

/// The findings that bear on a removal: no way in, no right, or the wrong cluster.
fn diagnosed(facts: &Facts) -> Vec<Finding> {
    let bears = |finding: &&Finding| {
        finding.link == Some(Link::Ssh)
            || ["host.stale-state", "identity.permission-missing"].contains(&finding.cause.as_str())
    };
    diagnose(facts).blockers().filter(bears).cloned().collect()
}

fn objections(case: &Case, node: Option<&Node>, to_reset: Option<&Host>, options: &RemoveOptions) -> Vec<Finding> {
    let name = &case.name;
    let lacks_rights = case.cluster.is_some_and(|cluster| !cluster.operator_lacks.is_empty());
    let is_elsewhere = case.stage == Stage::OtherCluster && !(options.skip_reset && node.is_some());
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
        to_reset.filter(|host| node.is_none() && !host.exists(CA)).and_then(Host::control_plane_sign)
    {
        let advice = "If its data is to go, run kubeadm reset on it yourself.";
        vec![refusal(
            format!("{name} is part of a control plane, and nothing shows that it is this cluster's"),
            &sign,
            advice,
        )]
    } else if to_reset.is_some() && case.cluster.is_some_and(|cluster| cluster.lacks_config_map("kubeadm-config")) {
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
    join::LEFTOVERS.iter().chain([&UNFINISHED_MARK, &JOINING_MARK]).any(|path| host.exists(path))
        || host_firewall::was_opened(host)
        || host.return_proxy().is_some()
}
