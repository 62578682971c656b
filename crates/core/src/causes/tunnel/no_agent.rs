use joinctl_model::facts::cluster::{Node, Pod};
use joinctl_model::link::Link;
use joinctl_model::report::{Finding, Root};

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::HostContext;
use crate::context::kubelet_tunnel::TunnelError;
use crate::links::Links;
use crate::platforms::{konnectivity, rancher};

pub static CAUSE: Cause = Cause {
    name: "tunnel.no-agent",
    title: "The control plane has no tunnel to the node",
    explanation: "The API server reaches nodes through agents that connect to it (konnectivity, or the tunnel of k3s \
        and \
        RKE2), and none is connected for this request. Logs, exec and webhooks fail.",
    check: "Check the agent's pods, and read their logs on the node under /var/log/pods.",
    advice: "Start the agents, and allow them to reach every server's agent port (8132 or 8091).",
    patterns: &[
        Pattern::new(
            70,
            concat!(
                r"proxy error from \S+ while dialing \S+:10250, code 50[0234]|no SSH tunnels currently open",
                r"|Cluster agent is not connected|cluster agent disconnected|can not build dialer to"
            ),
        )
        .on(Link::Agent),
        Pattern::new(45, r#""cannot (connect|sync) once""#).on(Link::Agent),
        Pattern::new(44, r"error dialing backend: (dial timeout|rpc error)|dial timeout, backstop").symptom(),
        Pattern::new(
            76,
            concat!(
                r"konnectivity\S*\.sock.*(connection refused|no such file)",
                r"|no (active )?(tunnel|agent) (session|connection)s? |ClusterUnavailable.*disconnected",
                r"|Failed to get a backend"
            ),
        ),
        shared::ABOUT_KONNECTIVITY.odds(12),
    ],
    rule: Rule::OneWithLinks(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext, links: &Links) -> Option<Finding> {
    let (kind, error) = konnectivity::complaint(context)?;
    let node = context.live_node()?;
    let finding = match kind {
        TunnelError::ServerDown => context
            .likely(&CAUSE, "cannot serve logs or exec: the API server cannot reach its own tunnel server")
            .advise(
                "the control plane",
                "Start the tunnel server that runs beside the API server. No node is at fault.",
            ),
        _ if rancher::has_built_in_tunnel(node) => of_built_in_tunnel(context),
        _ => of_konnectivity(context, links, node, kind),
    };
    Some(finding.on_link(Link::Kubelet).with_evidence("cluster", error).symptom_of(&[Root::Any]))
}

fn of_built_in_tunnel(context: &HostContext) -> Finding {
    let agent = context.supervisor();
    let output =
        agent.and_then(|agent| agent.last_log_line(&["Failed to connect to proxy", "Remotedialer proxy error"]));
    let advice = "Let its agent open a WebSocket to every server's own address, on TCP 6443 for k3s and 9345 for RKE2. \
        The agent's journal names the server that it cannot reach.";
    context
        .likely(&CAUSE, "cannot serve logs or exec: its agent has no tunnel to the server that got the request")
        .with_optional_evidence(&context.name, output)
        .advise(&context.name, advice)
}

fn of_konnectivity(context: &HostContext, links: &Links, node: &Node, kind: TunnelError) -> Finding {
    let Some(agents) = konnectivity::agents(context) else {
        return context
            .likely(&CAUSE, "cannot serve logs or exec: the API server's tunnel cannot reach the node")
            .advise("the cluster", CAUSE.advice);
    };
    let running: Vec<&Pod> =
        agents.iter().copied().filter(|pod| pod.phase == "Running" && pod.waiting.is_empty()).collect();
    let (why, advice) = reason(links, node, kind, &running);
    let rest = format!("cannot serve logs or exec: {why}");
    let is_sure = running.is_empty() && !agents.is_empty();
    let finding = if is_sure { context.confirmed(&CAUSE, rest) } else { context.likely(&CAUSE, rest) };
    let waiting =
        agents.iter().find_map(|pod| Some(format!("{} is in {}", pod.full_name(), pod.waiting.first()?.reason)));
    let log = context.host.and(context.agent(konnectivity::APP));
    finding
        .with_evidence("cluster", format!("{} of {} konnectivity-agent pods are running", running.len(), agents.len()))
        .with_optional_evidence("cluster", waiting)
        .with_optional_evidence(
            &context.name,
            log.and_then(|agent| agent.last_log_line(&["cannot connect", "cannot sync", "rror"])),
        )
        .advise("the cluster", advice)
}

/// What is wrong, and what to do. Unless it is set to pick agents by host, the server takes any that is connected.
fn reason(links: &Links, node: &Node, kind: TunnelError, running: &[&Pod]) -> (String, String) {
    let own = running.iter().find(|pod| pod.node == node.name);
    let server = running.iter().find_map(|pod| pod.proxy_server.as_deref()).unwrap_or("the server's agent port");
    match (own, running.first()) {
        (_, None) if kind == TunnelError::NoAgent => (
            "no Konnectivity agent runs anywhere in the cluster".to_owned(),
            "Start the konnectivity-agent pods. Check their DaemonSet or Deployment, and its Events.".to_owned(),
        ),
        (_, None) => ("the API server's tunnel cannot reach the node".to_owned(), CAUSE.advice.to_owned()),
        _ if kind == TunnelError::BadGateway => (
            "a Konnectivity agent received the request, but could not connect to the node's kubelet".to_owned(),
            "Check that the kubelet runs, and allow its port from the nodes and pods of the agents.".to_owned(),
        ),
        (None, Some(other)) => {
            let by_host = "If the server has --proxy-strategies=destHost, let the agent's pod run on this node too.";
            let advice = format!("Allow TCP to {server} from the agents' nodes, such as {}.", other.node);
            (
                "Konnectivity agents run on other nodes, but the server has no agent that it can use for this \
                node"
                    .to_owned(),
                if other.is_node_bound() { format!("{advice} {by_host}") } else { advice },
            )
        }
        (Some(_), _) if !links.works(Link::Agent) => (
            format!("its Konnectivity agent is running, but might be unable to reach {server}"),
            format!("Allow TCP to {server} from the nodes. With SSH to the node, joinctl can test this connection."),
        ),
        (Some(_), _) => (
            "its Konnectivity agent is running, but the server does not accept it".to_owned(),
            "Check the agent's token and CA, and that it connects to every control plane.".to_owned(),
        ),
    }
}
