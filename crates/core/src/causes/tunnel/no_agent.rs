use crate::causes::{Cause, Pattern, Rule, shared};
use crate::diagnose::Case;
use crate::diagnose::links::konnectivity;
use crate::facts::cluster::Pod;
use crate::facts::host::AgentKind;
use crate::report::{Finding, Link};

pub static CAUSE: Cause = Cause {
    name: "tunnel.no-agent",
    title: "The control plane has no tunnel to the node",
    explanation: "The API server reaches nodes through agents that dial in (konnectivity, or the tunnel of k3s and \
        RKE2), and none is connected for this request. Logs, exec and webhooks fail.",
    check: "Look at the agent's pods, and read their logs on the node under /var/log/pods.",
    advice: "Get the agents running, and let them reach every server's agent port (8132 or 8091).",
    patterns: &[
        Pattern::new(
            70,
            concat!(
                r"proxy error from \S+ while dialing \S+:10250, code 50[023]|no SSH tunnels currently open",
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
        shared::NO_AGENT.odds(78),
        shared::ABOUT_KONNECTIVITY.odds(12),
    ],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(case: &Case) -> Option<Finding> {
    let (error, node) = konnectivity::complaint(case).zip(case.live_node())?;
    let agents = konnectivity::agents(case);
    let ready: Vec<_> = agents.iter().flatten().filter(|pod| pod.ready).collect();
    let runs = |pod: &&&Pod| pod.phase == "Running" && pod.waiting.is_empty();
    let running: Vec<_> = agents.iter().flatten().filter(runs).collect();
    let server = agents.iter().flatten().find_map(|pod| pod.proxy_server.as_ref());
    let (is_sure, why, advice) = match (&agents, server) {
        (None, _) => {
            (false, "the API server has no Konnectivity agent to reach it through".to_owned(), CAUSE.advice.to_owned())
        }
        (Some(pods), _) if running.is_empty() => (
            !pods.is_empty(),
            "no Konnectivity agent runs anywhere in the cluster".to_owned(),
            "Get the konnectivity-agent pods running: look at their DaemonSet or Deployment, and at its Events."
                .to_owned(),
        ),
        _ if !ready.is_empty() && !running.iter().any(|pod| pod.node == node.name) => (
            false,
            "it has no Konnectivity agent of its own, and the server takes no other's".to_owned(),
            "Let the agent's pod run on this node too.".to_owned(),
        ),
        (_, Some(server)) if !case.links().works(Link::Agent) => (
            false,
            format!("its Konnectivity agent runs, and may not reach {server}"),
            format!("Allow TCP to {server} from the nodes. With SSH to the node, joinctl probes it."),
        ),
        _ => (
            false,
            "its Konnectivity agent runs, and the server does not take it".to_owned(),
            "Check the agent's token and CA, and that it connects to every control plane.".to_owned(),
        ),
    };
    let rest = format!("serves no logs: {why}");
    let finding = if is_sure { case.confirmed(&CAUSE, rest) } else { case.likely(&CAUSE, rest) };
    let count = agents.as_ref().map(|pods| format!("of {} konnectivity-agent pods, {} run", pods.len(), running.len()));
    let waiting = agents
        .iter()
        .flatten()
        .find_map(|pod| Some(format!("{} is in {}", pod.full_name(), pod.waiting.first()?.reason)));
    let log = case.host.and_then(|host| host.agent(AgentKind::Konnectivity));
    let said = log.and_then(|agent| agent.said(&["cannot connect", "cannot sync", "rror"]));
    let finding =
        finding.on_link(Link::Kubelet).saw("cluster", error).saw_if("cluster", count).saw_if("cluster", waiting);
    Some(finding.saw_if(&case.name, said).advise("the cluster", advice).symptom_of(&["*"]))
}
