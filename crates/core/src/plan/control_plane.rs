//! A control plane's way into etcd and out of it. Quorum is never left to chance.

use std::net::IpAddr;

use serde_json::Value;

use super::add::refusal;
use super::{Action, JOINING_MARK, Plan, Step, Subject, join, offline, remote, reset};
use crate::causes::etcd::no_quorum;
use crate::causes::host::{cpu_starved, memory_starved, stale_state};
use crate::causes::join::unfinished;
use crate::diagnose::Case;
use crate::diagnose::links::etcd::unproven;
use crate::facts::cluster::Cluster;
use crate::facts::host::{Host, etcd};
use crate::report::{Confidence, Finding};
use crate::shell;

type Refusal = Box<Finding>;

/// What kubeadm's preflight asks of a control plane.
const LEAST_CORES: u32 = 2;
const LEAST_MEBIBYTES: u64 = 1700;

pub(super) fn check_size(case: &Case, host: &Host) -> Result<(), Refusal> {
    let too_small = |cause, seen: String| {
        let advice = format!("Give it {LEAST_CORES} cores and {LEAST_MEBIBYTES} MiB or more, as kubeadm demands.");
        Err(Box::new(refusal(case, cause, "is too small for a control plane", seen).advise(&case.name, advice)))
    };
    match (
        host.basic("cores").and_then(|cores| cores.parse::<u32>().ok()),
        host.memory_bytes().map(|bytes| bytes >> 20),
    ) {
        _ if !case.request().is_control_plane() || case.is_member() => Ok(()),
        (Some(..LEAST_CORES), _) => too_small(&cpu_starved::CAUSE, "it has one core".to_owned()),
        (_, Some(memory @ ..LEAST_MEBIBYTES)) => too_small(&memory_starved::CAUSE, format!("it has {memory} MiB")),
        _ => Ok(()),
    }
}

pub(super) fn check_role(case: &Case, host: &Host) -> Result<(), Refusal> {
    let is_worker = case.is_member() && case.node.is_some_and(|node| !node.is_control_plane());
    let unfinished = || host.exists(JOINING_MARK).then(|| "its join as a control plane did not finish".to_owned());
    let (summary, seen) = match host.control_plane_sign().or_else(unfinished) {
        Some(sign) if !case.is_member() => ("is, or was, a control plane, and is not a Node of this cluster", sign),
        _ if is_worker && case.request().is_control_plane() => (
            "is a worker, and kubeadm cannot make a control plane of one",
            "its Node has no control-plane role".to_owned(),
        ),
        _ => return Ok(()),
    };
    let command = format!("joinctl remove {}", shell::quote(&case.name));
    Err(Box::new(refusal(case, &stale_state::CAUSE, summary, seen).suggest(
        "here",
        "Take it out, and then add it.",
        command,
    )))
}

fn unknown_members(case: &Case) -> Refusal {
    let summary = format!("joinctl changes nothing for {}: it could not read etcd's members", case.name);
    let finding = case.fellows().iter().fold(
        Finding::new(&unfinished::CAUSE, Confidence::Confirmed, summary),
        |finding, fellow| {
            finding.saw(
                &fellow.name,
                fellow.host.map_or_else(|| case.login_failure(fellow), |_| "its etcd did not list them".to_owned()),
            )
        },
    );
    let advice = "joinctl needs SSH and root on the other control planes, by their Node's name or address, and etcd needs quorum.";
    Box::new(finding.saw("joinctl", "no other control plane gave the list").advise("here", advice))
}

/// The step that takes its member out of etcd, if it has one there.
pub(super) fn leave(case: &Case) -> Result<Option<Step>, Refusal> {
    if case.cluster.is_none_or(|cluster| cluster.external_etcd().is_some()) {
        return Ok(None);
    }
    let (_, members) = case.etcd_members().ok_or_else(|| unknown_members(case))?;
    let Some(own) = members.iter().find(|member| case.is_own_member(member)) else { return Ok(None) };
    let voters = members.iter().filter(|member| !member.is_learner && member.id != own.id);
    let others: Vec<_> = voters.map(|member| (member, case.member_health(member))).collect();
    let healthy: Vec<_> = others.iter().filter(|(_, health)| health.is_ok()).collect();
    let executor = case.fellows().into_iter().find(|fellow| healthy.iter().any(|(member, _)| fellow.is(member)));
    let Some(executor) = executor.filter(|_| 2 * healthy.len() > others.len()) else {
        let summary = format!("{} cannot leave: etcd could lose its quorum", case.name);
        let count = format!("{} members would remain, and {} of them are seen to work", others.len(), healthy.len());
        let finding = others.iter().fold(
            Finding::new(&no_quorum::CAUSE, Confidence::Confirmed, summary).saw("joinctl", count),
            |finding, (member, health)| finding.saw_if(member.label(), health.as_ref().err()),
        );
        return Err(Box::new(finding.advise("here", "First fix or remove the members that do not work.")));
    };
    // etcd refuses the change for some seconds after a member has connected.
    let commands = format!(
        "{}for _ in $(seq 10); do\n  said=$(etcd_ctl \"$(etcd_pid)\" --command-timeout 3s member remove {:x} 2>&1) && exit\n  \
         case $said in *'member not found'*) exit 0 ;; esac\n  sleep 1\ndone\necho \"$said\" >&2\nexit 1\n",
        etcd::FUNCTIONS,
        own.id
    );
    let title = format!("Take the member {:x} out of etcd, from {}; {} remain", own.id, executor.name, others.len());
    Ok(Some(Step::new("etcd-leave", title, Action::OnPeer { node: executor.name, commands })))
}

/// Why the cluster cannot do without this control plane.
pub(super) fn check_dispensable(case: &Case, addresses: &[IpAddr]) -> Result<(), Refusal> {
    let (fellows, endpoint) = (case.fellows(), case.cluster.and_then(Cluster::endpoint_host).unwrap_or_default());
    let resolved: Vec<IpAddr> = fellows
        .iter()
        .flat_map(|fellow| case.routes(fellow.place(), &endpoint))
        .map(|found| found.to)
        .chain(endpoint.parse())
        .collect();
    let is_external = case.cluster.is_some_and(|cluster| cluster.external_etcd().is_some());
    let serves = |host: &Host| {
        host.listener(6443).is_some()
            || case
                .cluster
                .is_some_and(|cluster| cluster.api_addresses.iter().any(|api| host.listener(api.port()).is_some()))
    };
    let (seen, advice) = if fellows.iter().all(|fellow| fellow.node.is_none()) {
        ("it is the only control plane".to_owned(), "Add another first. To end the cluster, run kubeadm reset on it.")
    } else if is_external && case.host.is_some_and(|host| host.exists(etcd::MANIFEST)) {
        ("it runs a member of the external etcd as a static pod".to_owned(), "Take that member out yourself first.")
    } else if !fellows.iter().filter_map(|fellow| fellow.node.and(fellow.host)).any(serves) {
        (
            "no other control plane is seen to run an API server".to_owned(),
            "Fix another first. joinctl needs SSH to it, by its Node's name or address.",
        )
    } else if !resolved.is_empty() && resolved.iter().all(|address| addresses.contains(address)) {
        (
            format!("the cluster's endpoint, {endpoint}, leads only to it"),
            "First point the endpoint at the other control planes.",
        )
    } else if let Some(server) = own_server(case, addresses) {
        (
            format!("your kubeconfig reaches the cluster through it, at {server}"),
            "Use a kubeconfig that names the cluster's endpoint, or another control plane.",
        )
    } else {
        return Ok(());
    };
    Err(Box::new(
        refusal(case, &unfinished::CAUSE, "cannot be removed: the cluster depends on it", seen).advise("here", advice),
    ))
}

/// The operator's own way to the cluster, if it would go with this control plane half way through the removal.
fn own_server(case: &Case, addresses: &[IpAddr]) -> Option<String> {
    let server = etcd::host_in(&case.cluster?.server)?;
    let is_its_name = super::node_to_remove(case).is_some_and(|node| node.name.eq_ignore_ascii_case(&server));
    (is_its_name || server.parse().is_ok_and(|address| addresses.contains(&address))).then_some(server)
}

/// Whatever was set up may have changed the ways in and out, so the join follows only on a look that called for nothing else.
pub(super) fn join(
    case: &Case,
    subject: &Subject,
    identity: &str,
    old_node: Option<Step>,
    plan: &mut Plan,
) -> Result<(), Refusal> {
    let config = subject.cluster.kubeadm_config();
    if config["controlPlaneEndpoint"].as_str().is_none_or(str::is_empty) {
        let finding = refusal(
            case,
            &unfinished::CAUSE,
            "cannot be a control plane: the cluster has no shared endpoint",
            "kubeadm-config has no controlPlaneEndpoint",
        );
        return Err(Box::new(finding.advise(
            "the cluster",
            "Set controlPlaneEndpoint there, and renew the API server's certificate with that name.",
        )));
    }
    plan.steps.retain(|step| step.name != "images" || subject.request.egress.offline);
    let changes_host = plan.steps().any(|step| step.commands().is_some() && step.name != "images");
    check_members(case, plan.steps().any(|step| step.name == "firewall"))?;
    let donor =
        case.fellows().into_iter().find(|fellow| fellow.node.is_some() && fellow.host.is_some_and(Host::is_root));
    let donor = donor.ok_or_else(|| unknown_members(case))?.name;
    let files = shell::words(shared_files(&config));
    let fetch =
        format!("set -e\nfor file in {files}; do\n  text=$(base64 -w 0 \"$file\")\n  printf '%s\\n' \"$text\"\ndone\n");
    let mounts = ["apiServer", "controllerManager", "scheduler"]
        .into_iter()
        .flat_map(|part| config[part]["extraVolumes"].as_array().into_iter().flatten());
    let inputs = mounts
        .filter(|mount| mount["readOnly"] == true || mount["pathType"] == "File")
        .filter_map(|mount| mount["hostPath"].as_str());
    let mut commands = vec![remote::body(reset::FILE_FUNCTIONS) + &remote::body(include_str!("join_control_plane.sh"))];
    commands.push(format!("need_inputs {}", shell::words([donor.as_str()].into_iter().chain(inputs))));
    commands.extend(reset::etcd_folder(&config).map(|folder| format!("need_no_etcd_data {}", shell::quote(folder))));
    commands.push(offline::control_plane_images(subject));
    commands.push(format!("begin_join {JOINING_MARK} {files}\nset -- $certificates"));
    commands.push(format!("for shared in {files}; do\n  install_shared_file \"$shared\" \"$1\"\n  shift\ndone"));
    commands.push(format!("await_free_ports\n{}rm {JOINING_MARK}\n", join::commands(subject, identity)));
    let commands = commands.join("\n");
    plan.then(changes_host.then(|| Step::new("look-again", "Prove etcd's ports once more", Action::LookAgain)));
    plan.then(old_node);
    let title = format!("Join {} as a control plane, with the certificates of {donor}", subject.cluster.endpoint());
    plan.then([Step::new("join", title, Action::JoinControlPlane { commands, donor, fetch })]);
    Ok(())
}

/// Every member works, and it and the host reach each other. `opens_firewall` excuses the way in until the next look.
fn check_members(case: &Case, opens_firewall: bool) -> Result<(), Refusal> {
    let fellows = case.fellows();
    let mut doubts: Vec<(String, String)> = Vec::new();
    if case.is_etcd() {
        let (_, members) = case.etcd_members().ok_or_else(|| unknown_members(case))?;
        doubts.extend(
            members.iter().filter_map(|member| Some((member.label().to_owned(), case.member_health(member).err()?))),
        );
    }
    let links = fellows.iter().filter(|fellow| fellow.is_etcd && !opens_firewall && doubts.is_empty());
    doubts.extend(links.filter_map(|fellow| Some((fellow.name.clone(), unproven(case, fellow)?))).collect::<Vec<_>>());
    let (summary, advice) = match case.is_etcd() {
        true => (
            "a member of etcd: it is not proven that every member works and reaches it",
            "joinctl needs SSH and root on every control plane, by its Node's name or address. `joinctl why` on each says more.",
        ),
        false => (
            "a control plane: it is not proven that it reaches every server of the external etcd",
            "Start that server, or take it out of etcd.external.endpoints in the ConfigMap kubeadm-config.",
        ),
    };
    let summary = format!("{} was not made {summary}", case.name);
    let finding = Finding::new(&unfinished::CAUSE, Confidence::Confirmed, summary).advise("here", advice);
    match doubts.is_empty() {
        true => Ok(()),
        false => Err(Box::new(doubts.iter().fold(finding, |finding, (name, doubt)| finding.saw(name, doubt)))),
    }
}

/// What all control planes have in common. kubeadm makes the rest.
pub(super) fn shared_files(config: &Value) -> Vec<String> {
    let folder = config["certificatesDir"].as_str().unwrap_or("/etc/kubernetes/pki");
    let external = &config["etcd"]["external"];
    let names = ["ca.crt", "ca.key", "sa.key", "sa.pub", "front-proxy-ca.crt", "front-proxy-ca.key"];
    let stacked = ["etcd/ca.crt", "etcd/ca.key"].into_iter().filter(|_| external.is_null());
    let outside = ["caFile", "certFile", "keyFile"]
        .into_iter()
        .filter_map(|key| external[key].as_str())
        .filter(|path| !path.is_empty());
    names.into_iter().chain(stacked).map(|name| format!("{folder}/{name}")).chain(outside.map(str::to_owned)).collect()
}
