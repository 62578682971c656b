use joinctl_model::facts::probe::{Probe, ProbeResult};
use joinctl_model::link::Link;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, ExplainLog, Rule};
use crate::context::{HostContext, kubelet_health};
use crate::platforms::rancher;

pub static CAUSE: Cause = Cause {
    name: "identity.cluster-gone",
    title: "An agent still connects to a cluster that was deleted",
    explanation: "The server no longer knows the cluster or registration that the agent presents. The agent was left \
        running on a machine of a deleted cluster.",
    check: "Find the machine by the address in the error, and look for its cluster in the server's list.",
    advice: "Remove the agent from that machine, or register the machine again.",
    recovered_by: &[r"Connected to proxy"],
    patterns: &[
        Pattern::new(
            84,
            concat!(
                r"\b400\b.*cluster not found|cluster not found\b.*\b400\b",
                r#"|clusters?\.(management|provisioning)\.cattle\.io "[^"]+" not found"#,
                r"|No cluster found for name|Response body: cluster not found"
            ),
        )
        .on(Link::Agent),
        Pattern::new(
            80,
            r"error while connecting to Kubernetes cluster[^:]*: the server has asked for the client to provide cred",
        )
        .on(Link::Agent),
        Pattern::new(
            74,
            concat!(
                r"cluster \S+ (was|has been) (deleted|removed)|cluster \S+ (no longer exists|does not exist)",
                r"|failed to find cluster \S|ResourceNotFoundException.*cluster"
            ),
        ),
    ],
    rule: Rule::OneWithLogs(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext, explain: ExplainLog) -> Option<Finding> {
    let shows_cause = |line: &&str| explain(line).blockers().next().is_some_and(|finding| finding.is(&CAUSE));
    let agents: Vec<_> = context.agents.iter().filter(|agent| rancher::is_ranchers(agent)).collect();
    // Only its last attempt counts.
    let own = agents.iter().find_map(|agent| {
        let line = agent
            .last_log_line(&["Failed to connect to proxy", "Connected to proxy", "not found"])
            .filter(shows_cause)?;
        Some(format!("{}: {line}", agent.program))
    });
    let rejected = agents
        .iter()
        .filter(|agent| !agent.is_pod())
        .find_map(|agent| Some(format!("{}: {}", agent.program, rancher::rejected_credentials(&agent.log)?)));
    let addresses: Vec<_> =
        context.read_host.iter().flat_map(|host| host.network().own_addresses()).chain(context.name.parse()).collect();
    let at_server = match context.facts.result_of(&Probe::ServerLog) {
        Some(ProbeResult::Output(log)) => log
            .lines()
            .rev()
            .filter(|line| rancher::caller(line).is_some_and(|caller| addresses.contains(&caller)))
            .find(shows_cause),
        _ => None,
    };
    let rest = "runs an agent for a cluster that no longer exists in Rancher";
    let finding = match (&own, &rejected, at_server) {
        (Some(_), ..) => context.confirmed(&CAUSE, rest),
        (None, Some(_), _) => context.likely(
            &CAUSE,
            "runs an agent whose token Rancher rejects: its machine or cluster was deleted there, or Rancher was restored",
        ),
        (None, None, Some(_)) => context.likely(&CAUSE, format!("{rest}: or this host is the proxy for a machine that runs one")),
        (None, None, None) => return None,
    };
    Some(
        finding
            .on_link(Link::Agent)
            .blocks_if(!kubelet_health::works_as_a_node(context))
            .with_optional_evidence(&context.name, own)
            .with_optional_evidence(&context.name, rejected)
            .with_optional_evidence("Rancher", at_server)
            .advise(&context.name, CAUSE.advice),
    )
}
