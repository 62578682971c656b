//! What `add` does with one host.

use std::time::Duration;

use super::request::Request;
use super::{
    Action, Plan, Step, Subject, UNFINISHED_MARK, address, control_plane, half_joined, host_firewall, join,
    return_proxy, runtime, upgrade,
};
use crate::causes::{self, Cause};
use crate::diagnose::{Case, diagnose};
use crate::egress::Egress;
use crate::facts::Facts;
use crate::facts::cluster::{CsrState, Node};
use crate::facts::host::Host;
use crate::report::{Confidence, Finding, HostReport, Status};
use crate::tunnel::ANNOTATION;
use crate::{containerd, shell};

/// A kubelet takes a moment to pick up a serving certificate, and its authorizer to learn of a pod.
const KUBELET_PATIENCE: Duration = Duration::from_secs(6);
/// A new kubelet restarts the API server beside it. That denies all until it has read its roles, and the kubelet
/// remembers a denial for 30 s.
const CONTROL_PLANE_PATIENCE: Duration = Duration::from_secs(60);

/// A `kubeadm join` that is older than this hangs, and is ended.
const JOIN_SECONDS: i64 = 15;
const CONTROL_PLANE_JOIN_SECONDS: i64 = 45;

pub enum Decision {
    /// Something else is at work on the host. Look again in a moment.
    Wait(Box<Finding>),
    /// The host cannot work, and stays untouched.
    Refuse(HostReport),
    /// The report holds the warnings that the plan does not deal with.
    Proceed(Plan, HostReport),
}

pub fn add(facts: &Facts) -> Decision {
    let case = Case::new(facts);
    decide(&case, |is_healthy, is_shut_out| plan(&case, is_healthy, is_shut_out))
}

/// `plan` is told whether the host is a working node, and whether its own firewall is in the way.
pub(super) fn decide(case: &Case, plan: impl FnOnce(bool, bool) -> Result<Plan, Box<Finding>>) -> Decision {
    if let Some(finding) = case.host.and_then(|host| other_actor(case, host)) {
        return Decision::Wait(Box::new(finding));
    }
    let mut report = diagnose(case.facts);
    let is_healthy = report.status == Status::Ready;
    let is_shut_out = report.blockers().any(|finding| finding.cause == causes::net::host_firewall::CAUSE.name);
    let is_half_made = half_joined::is_half_joined(case) || super::create::is_half_founded(case);
    let is_expected = |finding: &Finding| {
        case.request().lacks_pod_network && finding.cause == causes::cni::not_configured::CAUSE.name
    };
    report.findings.retain(|finding| !finding.bearing.add_mends && !is_half_made && !is_expected(finding));
    if report.blockers().next().is_some() {
        return Decision::Refuse(report);
    }
    match plan(is_healthy, is_shut_out) {
        Ok(plan) => Decision::Proceed(plan, report),
        Err(mut finding) => {
            crate::diagnose::finish(&mut finding);
            report.status = Status::Broken;
            report.findings.insert(0, *finding);
            Decision::Refuse(report)
        }
    }
}

fn other_actor(case: &Case, host: &Host) -> Option<Finding> {
    let waiting = |cause: &Cause, what: String, seen: String| {
        Some(
            Finding::new(cause, Confidence::Confirmed, what)
                .saw(&case.name, seen)
                .advise(&case.name, "Let it finish and run the same command again, or raise --wait-timeout."),
        )
    };
    let unfinished = &causes::join::unfinished::CAUSE;
    if host.lock().1 {
        return waiting(
            unfinished,
            "another run of joinctl is at work on it".into(),
            "/run/joinctl/lock is held".into(),
        );
    }
    match host.running_join() {
        Some(join)
            if join.age < if host.exists(super::JOINING_MARK) { CONTROL_PLANE_JOIN_SECONDS } else { JOIN_SECONDS } =>
        {
            waiting(unfinished, "a kubeadm join has just started on it".into(), join.command.to_owned())
        }
        None if host.cloud_init_is_running() => waiting(
            unfinished,
            "cloud-init is still running".into(),
            "/run/cloud-init/result.json is not there yet".into(),
        ),
        _ => {
            let lock = host.package_lock().filter(|_| case.needs().is_some_and(|needs| needs.any()))?;
            let holder = format!("{} (process {}) holds {}", lock.program, lock.pid, lock.file);
            waiting(&causes::packages::locked::CAUSE, format!("{} holds the package lock", lock.program), holder)
        }
    }
}

/// A reason to leave the host as it is.
pub(super) fn refusal(case: &Case, cause: &Cause, summary: &str, seen: impl AsRef<str>) -> Box<Finding> {
    Box::new(case.confirmed(cause, summary).saw(&case.name, seen))
}

/// The host, once it is known to be fit for what was asked.
pub(super) fn vetted<'a>(case: &Case<'a>) -> Result<(&'a Host, Subject<'a>), Box<Finding>> {
    let request = case.request();
    let (Some(host), Some(subject), None) = (case.host, case.subject(), case.blind_spot()) else {
        let reason =
            case.unseen_because().or(case.blind_spot()).unwrap_or_else(|| "the cluster's version is unknown".into());
        return Err(refusal(
            case,
            &causes::join::unfinished::CAUSE,
            "cannot be planned for: too little could be read",
            reason,
        ));
    };
    let bad_config = &causes::kubelet::bad_config::CAUSE;
    if let Some(rule) = unfit_name(&case.node_name()).filter(|_| !case.is_member() && request.node_name.is_none()) {
        let seen = format!("it is {:?}: {rule}", case.node_name());
        let finding = refusal(case, bad_config, "has a host name that cannot be a Node's", seen);
        return Err(Box::new(
            finding.advise("here", "Name the Node with --node-name, or give the machine a name of its own."),
        ));
    }
    if let Some(excess) = excess_reservation(host, request) {
        return Err(refusal(case, bad_config, "is too small for --system-reserved", excess));
    }
    control_plane::check_size(case, host)?;
    let as_control_plane =
        || request.is_control_plane().then(|| "a control plane needs more ways than the tunnel carries".to_owned());
    if let Some(seen) = request
        .return_proxy
        .as_ref()
        .and_then(|tunnel| as_control_plane().or_else(|| return_proxy::obstacle(subject.cluster, tunnel)))
    {
        let finding =
            case.confirmed(&causes::join::unfinished::CAUSE, "cannot use a return proxy").saw("cluster", seen);
        return Err(Box::new(finding.advise("the network", "Give it a way of its own to the API server.")));
    }
    let address = address::node_ip(case, host).map_err(|seen| {
        refusal(case, &causes::net::wrong_node_ip::CAUSE, "has no address that fits --node-ip", seen)
    })?;
    Ok((host, Subject { address, ..subject }))
}

/// Everything before kubeadm.
pub(super) fn set_up(case: &Case, subject: &Subject, plan: &mut Plan) -> Result<(), Box<Finding>> {
    subject.prepare(plan).map_err(|error| {
        let seen = format!("{}: {error}", containerd::CONFIG);
        refusal(case, &causes::runtime::bad_config::CAUSE, "has a containerd config that cannot be merged", seen)
    })
}

pub(super) fn open_firewall(host: &Host, subject: &Subject, plan: &mut Plan) {
    let interface = subject.address.and_then(|address| host.network().holder_of(address));
    if let Some(step) = host_firewall::open(subject, interface.map(|interface| interface.name.as_str())) {
        plan.then([step]);
        plan.notes.extend(host_firewall::notes(subject.cluster));
    }
}

fn plan(case: &Case, is_healthy: bool, is_shut_out: bool) -> Result<Plan, Box<Finding>> {
    let (request, (host, subject)) = (case.request(), vetted(case)?);
    let member = case.node.filter(|_| case.is_member());
    let mut plan = Plan { node: case.node_name(), ..Plan::default() };
    let tokens = subject.cluster.tokens.iter().flatten().filter(|token| token.for_node.as_ref() == Some(&plan.node));
    let tokens: Vec<String> = tokens.map(|token| token.id.clone()).collect();
    plan.then(
        (!tokens.is_empty()).then(|| {
            Step::new("old-tokens", "Delete the token of a run that was killed", Action::DeleteTokens(tokens))
        }),
    );
    if half_joined::is_half_joined(case) {
        half_joined::undo(case, host, &mut plan)?;
        plan.then([Step::new("look-again", "Start the join again", Action::LookAgain)]);
        return Ok(plan);
    }
    control_plane::check_role(case, host)?;
    plan.then(half_joined::clear_mark(case, host));
    let upgrade = upgrade::due(case, host, &subject, &mut plan)?;
    if member.is_none() {
        plan.then(join::clear_leftovers(host));
    }
    if (!is_healthy || request.egress != Egress::default()) && (member.is_none() || case.uses_containerd()) {
        set_up(case, &subject, &mut plan)?;
    }
    plan.then(return_proxy::install(&subject));
    if member.is_none() || is_shut_out || host_firewall::was_opened(host) {
        open_firewall(host, &subject, &mut plan);
    }
    if case.node.is_some_and(|node| node.unschedulable) && upgrade.as_ref().is_none_or(|upgrade| !upgrade.uncordons) {
        plan.notes.push(format!("It is cordoned, and takes no new pods until you run: kubectl uncordon {}", plan.node));
    }
    let node_ip = subject.address.map(|address| address.to_string()).unwrap_or_default();
    let identity = format!("node_name={}\nnode_ip={node_ip}\n", shell::quote(&plan.node));
    // A kubelet that still has credentials may register at any moment until it is stopped, as it does after a boot.
    let may_register = case.credentials.as_ref().is_some_and(|held| held.node_name() == Some(&plan.node));
    let old_node = (may_register || case.node.is_some_and(Node::is_ready))
        .then(|| Step::new("old-node", "Mark its old Node, if it has one, as not ready", Action::MarkNotReady));
    match member {
        None if case.joins_control_plane() => control_plane::join(case, &subject, &identity, old_node, &mut plan)?,
        None => {
            // A new kubelet waits a second before it asks for pods. Until then, pulls would only slow it down.
            let is_head_start = |step: &mut Step| step.name == "images" && !request.egress.offline;
            let pulls: Vec<Step> = plan.steps.extract_if(.., is_head_start).collect();
            plan.then(old_node.into_iter().chain([join::join(&subject, &identity)]).chain(pulls));
        }
        Some(_) => plan.then(super::kubelet_flags::reconcile(case, host, subject.address)?),
    }
    upgrade.iter().for_each(|upgrade| upgrade.begin(&mut plan));

    let touches_host = plan.steps().any(|step| step.commands().is_some() && step.name != "firewall");
    plan.then(label(member, request));
    let behind = case.tunnel().map(|tunnel| tunnel.listen.to_string());
    let unnoted = behind.filter(|listen| member.is_none_or(|node| node.annotations.get(ANNOTATION) != Some(listen)));
    plan.then(unnoted.map(|listen| {
        Step::new("annotate", "Note its return proxy on the Node", Action::Annotate(ANNOTATION, listen))
    }));
    plan.then(super::record::step(case));
    if touches_host || !is_healthy || host.exists(UNFINISHED_MARK) {
        prove(case, host, &subject, &mut plan);
    }
    plan.then(upgrade.map(|upgrade| upgrade.end()));
    plan.supplies = plan.supplies.take().filter(|_| touches_host);
    Ok(plan)
}

/// The last steps, which show that the node works.
pub(super) fn prove(case: &Case, host: &Host, subject: &Subject, plan: &mut Plan) {
    let machine = case.machine();
    let asks = subject.cluster.kubelet_config()["serverTLSBootstrap"] == true;
    let is_waiting =
        subject.cluster.csrs.iter().flatten().any(|csr| machine.has_filed(csr) && csr.state == CsrState::Pending);
    let has_certificate = case.is_member() && host.exists("/var/lib/kubelet/pki/kubelet-server-current.pem");
    if is_waiting || (asks && !has_certificate) {
        plan.notes.push(
            "Its serving certificate will need approving at each renewal: run the same command, or joinctl watch --approve-csrs."
                .to_owned(),
        );
        let approve = Action::ApproveServing(machine);
        plan.then([Step::new("serving-certificate", "Approve the kubelet's serving certificate", approve)]);
    }
    if subject.request.lacks_pod_network {
        return;
    }
    plan.then([Step::new("ready", "Wait for the Node to be Ready", Action::AwaitReady)]);
    let reads_log = !case.is_behind_return_proxy();
    let (name, title) = match reads_log {
        true => ("verify", "Prove that a pod starts and that the API server reaches the kubelet"),
        false => ("verify-pod", "Prove that a pod starts"),
    };
    let uncarried = "The tunnel carries neither logs and exec nor traffic between pods. joinctl why says whether those have another way.";
    plan.notes.extend((!reads_log).then(|| uncarried.to_owned()));
    let is_control_plane = subject.request.is_control_plane() || case.node.is_some_and(Node::is_control_plane);
    let patience = if is_control_plane { CONTROL_PLANE_PATIENCE } else { KUBELET_PATIENCE };
    let verify = Action::Verify { image: runtime::pause_image(subject), reads_log, patience };
    plan.then(subject.request.verify.then(|| Step::new(name, title, verify)));
}

fn unfit_name(name: &str) -> Option<String> {
    let is_placeholder = name.split('.').next() == Some("localhost");
    super::request::node_name(name)
        .err()
        .or(is_placeholder.then(|| "every machine without a name has that one".to_owned()))
}

pub(super) fn label(member: Option<&Node>, request: &Request) -> Option<Step> {
    let labels: Vec<_> = request
        .labels
        .iter()
        .filter(|(key, value)| member.is_none_or(|node| node.labels.get(key) != Some(value)))
        .cloned()
        .collect();
    let taints: Vec<_> =
        request.taints.iter().filter(|taint| member.is_none_or(|node| !node.taints.contains(taint))).cloned().collect();
    (!labels.is_empty() || !taints.is_empty())
        .then(|| Step::new("labels", "Set the Node's labels and taints", Action::Label { labels, taints }))
}

fn excess_reservation(host: &Host, request: &Request) -> Option<String> {
    let reserved = request.system_reserved.as_ref()?;
    let cores: f64 = host.basic("cores")?.parse().ok()?;
    let memory = host.memory_bytes()? as f64;
    let size = format!(
        "it has {cores} cores and {:.0} MiB, and {} would leave nothing for pods",
        memory / 1048576.0,
        reserved.text
    );
    (reserved.cores >= cores || reserved.memory_bytes >= memory).then_some(size)
}
