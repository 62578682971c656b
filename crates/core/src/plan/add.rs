//! What `add` does with one host.

use std::time::Duration;

use joinctl_model::facts::Facts;
use joinctl_model::facts::cluster::{CsrState, Node, Taint};
use joinctl_model::facts::host::Host;
use joinctl_model::formats::containerd;
use joinctl_model::report::{Confidence, Finding, HostReport, Status};
use joinctl_model::spec::tunnel::ANNOTATION;
use joinctl_model::spec::{AddRequest, Egress, NodeName};
use joinctl_model::step::{Action, Plan, Step, StepKind};

use super::{create, half_joined, member_kubelet, membership, record, upgrade};
use crate::causes::{self, Cause};
use crate::context::{HostContext, container_runtime, control_plane, gaps, node_setup};
use crate::diagnose::{self, diagnose};
use crate::links::{addresses, return_proxy};
use crate::steps::join_config::Identity;
use crate::steps::marks::{JOINING_MARK, UNFINISHED_MARK};
use crate::steps::{NodeSetup, host_firewall, join, runtime, tunnel_client};

/// A kubelet takes a moment to pick up a serving certificate, and its authorizer to learn of a pod.
const KUBELET_TIMEOUT: Duration = Duration::from_secs(6);
/// A new kubelet restarts the API server beside it. That denies all until it has read its roles, and the kubelet
/// remembers a denial for 30 s.
const CONTROL_PLANE_TIMEOUT: Duration = Duration::from_secs(60);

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
    let context = HostContext::new(facts);
    decide(&context, |is_healthy, is_shut_out| plan(&context, is_healthy, is_shut_out))
}

/// `plan` is told whether the host is a working node, and whether its own firewall is in the way.
pub(super) fn decide(context: &HostContext, plan: impl FnOnce(bool, bool) -> Result<Plan, Box<Finding>>) -> Decision {
    if let Some(finding) = context.host.and_then(|host| other_actor(context, host)) {
        return Decision::Wait(Box::new(finding));
    }
    let mut report = diagnose(context.facts);
    let is_healthy = report.status == Status::Ready;
    let is_shut_out = report.blockers().any(|finding| finding.is(&causes::net::host_firewall::CAUSE));
    let is_half_made = half_joined::is_half_joined(context) || create::is_half_initialized(context);
    let is_expected = |finding: &Finding| {
        context.request().new_cluster.lacks_pod_network && finding.is(&causes::cni::not_configured::CAUSE)
    };
    report.findings.retain(|finding| !finding.relations.fixed_by_add && !is_half_made && !is_expected(finding));
    if report.blockers().next().is_some() {
        return Decision::Refuse(report);
    }
    match plan(is_healthy, is_shut_out) {
        Ok(plan) => Decision::Proceed(plan, report),
        Err(mut finding) => {
            diagnose::finish(&mut finding);
            report.status = Status::Broken;
            report.findings.insert(0, *finding);
            Decision::Refuse(report)
        }
    }
}

fn other_actor(context: &HostContext, host: &Host) -> Option<Finding> {
    let waiting = |cause: &Cause, what: String, seen: String| {
        Some(
            Finding::new(cause, Confidence::Confirmed, what)
                .with_evidence(&context.name, seen)
                .advise(&context.name, "Let it finish and run the same command again, or raise --wait-timeout."),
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
    match host.kubeadm().running_join() {
        Some(join)
            if join.age
                < if host.presence(JOINING_MARK).may_be_present() {
                    CONTROL_PLANE_JOIN_SECONDS
                } else {
                    JOIN_SECONDS
                } =>
        {
            waiting(unfinished, "a kubeadm join has just started on it".into(), join.command.to_owned())
        }
        None if host.systemd().cloud_init_is_running() => waiting(
            unfinished,
            "cloud-init is still running".into(),
            "/run/cloud-init/result.json is not there yet".into(),
        ),
        _ => {
            let lock = host
                .packages()
                .lock()
                .filter(|_| node_setup::package_needs(context).is_some_and(|needs| needs.any()))?;
            let holder = format!("{} (process {}) holds {}", lock.program, lock.pid, lock.file);
            waiting(&causes::packages::locked::CAUSE, format!("{} holds the package lock", lock.program), holder)
        }
    }
}

/// A reason to leave the host as it is.
pub(super) fn refusal(context: &HostContext, cause: &Cause, summary: &str, seen: impl AsRef<str>) -> Box<Finding> {
    Box::new(context.confirmed(cause, summary).with_evidence(&context.name, seen))
}

/// The host, once it is known to be fit for what was asked.
pub(super) fn preflight<'a>(context: &HostContext<'a>) -> Result<(&'a Host, NodeSetup<'a>), Box<Finding>> {
    let request = context.request();
    let (Some(host), Some(setup), None) = (context.host, node_setup::of(context), gaps::planning_error(context)) else {
        let reason = gaps::unread_reason(context)
            .or(gaps::planning_error(context))
            .unwrap_or_else(|| "the cluster's version is unknown".into());
        return Err(refusal(
            context,
            &causes::join::unfinished::CAUSE,
            "cannot be planned for: too little could be read",
            reason,
        ));
    };
    let bad_config = &causes::kubelet::bad_config::CAUSE;
    if let Some(rule) = unfit_name(&context.node_name()).filter(|_| !context.is_member() && request.spec.name.is_none())
    {
        let seen = format!("it is {:?}: {rule}", context.node_name());
        let finding = refusal(context, bad_config, "has a host name that cannot be a Node's", seen);
        return Err(Box::new(
            finding.advise("here", "Name the Node with --node-name, or give the machine a name of its own."),
        ));
    }
    if let Some(excess) = excess_reservation(host, request) {
        return Err(refusal(context, bad_config, "is too small for --system-reserved", excess));
    }
    membership::check_size(context, host)?;
    let as_control_plane = || {
        request.spec.is_control_plane().then(|| "a control plane needs more ways than the tunnel carries".to_owned())
    };
    if let Some(seen) = request
        .spec
        .return_proxy
        .as_ref()
        .and_then(|tunnel| as_control_plane().or_else(|| tunnel_client::obstacle(setup.cluster, tunnel)))
    {
        let finding = context
            .confirmed(&causes::join::unfinished::CAUSE, "cannot use a return proxy")
            .with_evidence("cluster", seen);
        return Err(Box::new(finding.advise("the network", "Give it a way of its own to the API server.")));
    }
    let address = addresses::node_ip(context, host).map_err(|seen| {
        refusal(context, &causes::net::wrong_node_ip::CAUSE, "has no address that fits --node-ip", seen)
    })?;
    Ok((host, NodeSetup { address, ..setup }))
}

/// Everything before kubeadm.
pub(super) fn set_up(context: &HostContext, setup: &NodeSetup, plan: &mut Plan) -> Result<(), Box<Finding>> {
    setup.prepare(plan).map_err(|error| {
        let seen = format!("{}: {error}", containerd::CONFIG);
        refusal(context, &causes::runtime::bad_config::CAUSE, "has a containerd config that cannot be merged", seen)
    })
}

pub(super) fn open_firewall(host: &Host, setup: &NodeSetup, plan: &mut Plan) {
    let interface = setup.address.and_then(|address| host.network().holder_of(address));
    if let Some(step) = host_firewall::open(setup, interface.map(|interface| interface.name.as_str())) {
        plan.then([step]);
        plan.notes.extend(host_firewall::notes(setup.cluster));
    }
}

fn plan(context: &HostContext, is_healthy: bool, is_shut_out: bool) -> Result<Plan, Box<Finding>> {
    let (request, (host, setup)) = (context.request(), preflight(context)?);
    let member = context.node.filter(|_| context.is_member());
    let mut plan = Plan { node: context.node_name(), ..Plan::default() };
    let tokens = setup.cluster.tokens.iter().flatten().filter(|token| token.for_node.as_ref() == Some(&plan.node));
    let tokens: Vec<String> = tokens.map(|token| token.id.clone()).collect();
    plan.then((!tokens.is_empty()).then(|| {
        Step::new(StepKind::OldTokens, "Delete the token of a run that was killed", Action::DeleteTokens(tokens))
    }));
    if half_joined::is_half_joined(context) {
        half_joined::undo(context, host, &mut plan)?;
        plan.then([Step::new(StepKind::LookAgain, "Start the join again", Action::Refresh)]);
        return Ok(plan);
    }
    membership::check_role(context, host)?;
    plan.then(half_joined::clear_mark(context, host));
    let upgrade = upgrade::due(context, host, &setup, &mut plan)?;
    if member.is_none() {
        plan.then(join::clear_leftovers(host));
    }
    if (!is_healthy || request.spec.egress != Egress::default())
        && (member.is_none() || container_runtime::is_containerd(context))
    {
        set_up(context, &setup, &mut plan)?;
    }
    plan.then(tunnel_client::install(&setup));
    if member.is_none() || is_shut_out || host_firewall::was_opened(host) {
        open_firewall(host, &setup, &mut plan);
    }
    if context.node.is_some_and(|node| node.unschedulable) && upgrade.as_ref().is_none_or(|upgrade| !upgrade.uncordons)
    {
        plan.notes.push(format!("It is cordoned, and takes no new pods until you run: kubectl uncordon {}", plan.node));
    }
    let name = plan.node.clone();
    let identity = Identity::Known { name: &name, address: setup.address };
    // A kubelet that still has credentials may register at any moment until it is stopped, as it does after a boot.
    let may_register = context.credentials.as_ref().is_some_and(|held| held.node_name() == Some(&plan.node));
    let old_node = (may_register || context.node.is_some_and(Node::is_ready))
        .then(|| Step::new(StepKind::OldNode, "Mark its old Node, if it has one, as not ready", Action::MarkNotReady));
    match member {
        None if control_plane::is_joining(context) => membership::join(context, &setup, identity, old_node, &mut plan)?,
        None => {
            // A new kubelet waits a second before it asks for pods. Until then, pulls would only slow it down.
            let is_head_start = |step: &mut Step| step.kind == StepKind::Images && !request.spec.egress.offline;
            let pulls: Vec<Step> = plan.steps.extract_if(.., is_head_start).collect();
            plan.then(old_node.into_iter().chain([join::join(&setup, identity)]).chain(pulls));
        }
        Some(_) => plan.then(member_kubelet::reconcile(context, host, setup.address)?),
    }
    upgrade.iter().for_each(|upgrade| upgrade.begin(&mut plan));

    let touches_host = plan.steps().any(|step| step.commands().is_some() && step.kind != StepKind::Firewall);
    plan.then(label(member, request));
    let behind = return_proxy::tunnel_of(context).map(|tunnel| tunnel.listen.to_string());
    let unnoted = behind.filter(|listen| member.is_none_or(|node| node.annotations.get(ANNOTATION) != Some(listen)));
    plan.then(unnoted.map(|listen| {
        Step::new(StepKind::Annotate, "Note its return proxy on the Node", Action::Annotate(ANNOTATION, listen))
    }));
    plan.then(record::step(context));
    if touches_host || !is_healthy || host.presence(UNFINISHED_MARK).may_be_present() {
        verify(context, host, &setup, &mut plan);
    }
    plan.then(upgrade.map(|upgrade| upgrade.end()));
    plan.downloads = plan.downloads.take().filter(|_| touches_host);
    Ok(plan)
}

/// The last steps, which show that the node works.
pub(super) fn verify(context: &HostContext, host: &Host, setup: &NodeSetup, plan: &mut Plan) {
    let machine = addresses::node_record(context);
    let asks = setup.cluster.kubelet_config()["serverTLSBootstrap"] == true;
    let is_waiting =
        setup.cluster.csrs.iter().flatten().any(|csr| machine.has_filed(csr) && csr.state == CsrState::Pending);
    let has_certificate =
        context.is_member() && host.presence("/var/lib/kubelet/pki/kubelet-server-current.pem").is_present();
    if is_waiting || (asks && !has_certificate) {
        plan.notes.push(
            "Its serving certificate will need approving at each renewal: run the same command, or joinctl watch --approve-csrs."
                .to_owned(),
        );
        let approve = Action::ApproveServing(machine);
        plan.then([Step::new(StepKind::ServingCertificate, "Approve the kubelet's serving certificate", approve)]);
    }
    if setup.request.new_cluster.lacks_pod_network {
        return;
    }
    plan.then([Step::new(StepKind::Ready, "Wait for the Node to be Ready", Action::AwaitReady)]);
    let reads_log = !return_proxy::is_used(context);
    let (kind, title) = match reads_log {
        true => (StepKind::Verify, "Prove that a pod starts and that the API server reaches the kubelet"),
        false => (StepKind::VerifyPod, "Prove that a pod starts"),
    };
    let uncarried = "The tunnel carries neither logs and exec nor traffic between pods. joinctl why says whether those have another way.";
    plan.notes.extend((!reads_log).then(|| uncarried.to_owned()));
    let is_control_plane = setup.request.spec.is_control_plane() || context.node.is_some_and(Node::is_control_plane);
    let timeout = if is_control_plane { CONTROL_PLANE_TIMEOUT } else { KUBELET_TIMEOUT };
    let verify = Action::Verify { image: runtime::pause_image(setup), reads_log, timeout };
    plan.then(setup.request.options.verify.then(|| Step::new(kind, title, verify)));
}

fn unfit_name(name: &str) -> Option<String> {
    let is_placeholder = name.split('.').next() == Some("localhost");
    name.parse::<NodeName>().err().or(is_placeholder.then(|| "every machine without a name has that one".to_owned()))
}

pub(super) fn label(member: Option<&Node>, request: &AddRequest) -> Option<Step> {
    let labels: Vec<(String, String)> = request
        .spec
        .labels
        .iter()
        .map(|(key, value)| (key.to_string(), value.to_string()))
        .filter(|(key, value)| member.is_none_or(|node| node.labels.get(key) != Some(value)))
        .collect();
    let taints: Vec<_> = request
        .spec
        .taints
        .iter()
        .map(Taint::from)
        .filter(|taint| member.is_none_or(|node| !node.taints.contains(taint)))
        .collect();
    (!labels.is_empty() || !taints.is_empty())
        .then(|| Step::new(StepKind::Labels, "Set the Node's labels and taints", Action::Label { labels, taints }))
}

fn excess_reservation(host: &Host, request: &AddRequest) -> Option<String> {
    let reserved = request.spec.system_reserved.as_ref()?;
    let cores: f64 = host.basic("cores")?.parse().ok()?;
    let memory = host.kernel().memory_bytes()? as f64;
    let size = format!(
        "it has {cores} cores and {:.0} MiB, and {} would leave nothing for pods",
        memory / 1048576.0,
        reserved
    );
    (reserved.cores() >= cores || reserved.memory_bytes() >= memory).then_some(size)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_member_that_has_its_labels_needs_no_step() {
        let spec = serde_json::from_value(json!({"labels": {"zone": "b", "app": "a"}})).unwrap();
        let request = AddRequest { spec, ..AddRequest::default() };
        let labels = [("app", "a"), ("other", "c"), ("zone", "b")].map(|(key, value)| (key.into(), value.into()));
        assert_eq!(label(Some(&Node { labels: labels.into(), ..Node::default() }), &request), None);
        assert!(label(Some(&Node::default()), &request).is_some());
    }
}
