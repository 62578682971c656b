use joinctl_model::facts::host::Listener;
use joinctl_model::facts::host::etcd::{CLIENT_PORT, PEER_PORT};
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, LogWeight, Rule, recovery};
use crate::context::{HostContext, Stage, etcd_members, kubelet_settings};

pub static CAUSE: Cause = Cause {
    name: "host.port-in-use",
    title: "A port is already in use",
    explanation: "Another process holds a port that the kubelet or the control plane needs: a kubelet from an \
        earlier join, or k3s or MicroK8s on the same machine.",
    check: "`ss -ltnp 'sport = :PORT'`",
    advice: "Stop the program that holds the port, and keep it from starting again.",
    explained_by: &["host.stale-state"],
    recovered_by: &[recovery::REGISTERED],
    patterns: &[
        Pattern::new(
            90,
            concat!(
                r"\bPort \d+ is in use|address already in use|port is already allocated",
                r"|port \d+ is already (in use|bound|used)"
            ),
        )
        .unless(r"to UP state|(vxlan|geneve) device"),
        Pattern::new(
            86,
            concat!(
                r"\[ERROR Port-\d+|EADDRINUSE|\bports? \S+ (is|are) (occupied|not free|not available|being used)",
                r"|Address in use\b"
            ),
        ),
        Pattern::new(50, r"(to UP state|vxlan device|geneve device): address already in use"),
    ],
    details: &[Detail::new(r"(\bPort |listen (tcp|udp)\d? \S*:)(?<port>\d+)", "the port is {port}")
        .check("`ss -tulpn 'sport = :{port}'` names the program that holds it.")],
    rule: Rule::One(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let host = context.host?;
    let platform_programs = || context.profiles.iter().flat_map(|profile| profile.port_holders);
    let is_kubelet = |program: &str| {
        program == "kubelet"
            // ss lists the processes first, so it knows no owner of a socket that was opened a moment later.
            || (program.is_empty() && host.systemd().runs("kubelet"))
            || (matches!(context.stage, Stage::Joined | Stage::Enrolling)
                && ["k0s", "hyperkube"].iter().chain(platform_programs()).any(|name| program.starts_with(name)))
    };
    // A kubelet that cannot have its health port runs on, and kubeadm never sees it healthy.
    let ports = [("port", "port", 10250), ("healthz-port", "healthzPort", 10248)]
        .into_iter()
        .take(if context.stage == Stage::Joined { 1 } else { 2 });
    let ports = ports.map(|(flag, field, usual)| {
        kubelet_settings::get(context, flag, field).and_then(|port| port.parse().ok()).unwrap_or(usual)
    });
    let is_new = context.is_adding()
        && context.request().spec.is_control_plane()
        && host.kubeadm().control_plane_sign().is_none();
    let control_plane_ports = [6443, 10257, 10259, CLIENT_PORT, PEER_PORT]
        .into_iter()
        .filter(|port| is_new && (*port > PEER_PORT || etcd_members::is_etcd(context)));
    // The second is joinctl's own, from a run that was killed a moment ago.
    let is_foreign =
        |listener: &Listener| !is_kubelet(&listener.program) && !listener.program.starts_with("systemd-socket");
    let listener = ports.chain(control_plane_ports).filter_map(|port| host.listener(port)).find(is_foreign)?;
    let program = if listener.program.is_empty() { "another program" } else { &listener.program };
    let finding = context
        .confirmed(&CAUSE, format!("has a port in use that a node needs: {program} is using port {}", listener.port));
    Some(
        finding
            .with_evidence(&context.name, format!("{program} listens on {}:{}", listener.address, listener.port))
            .advise(&context.name, format!("Stop {program}, or move it to another port.")),
    )
}
