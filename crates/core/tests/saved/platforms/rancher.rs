//! The agents of Rancher, k3s and RKE2, with the logs that the real ones write.

use joinctl_core::diagnose::next_probes;
use joinctl_model::facts::Facts;
use joinctl_model::facts::link_probe::Trust;
use joinctl_model::facts::probe::{Probe, ProbeResult};

use super::changed;

const STARTED: &str = r#"level=info msg="Rancher System Agent version v0.3.13 (5a64be2) is starting""#;

/// Replaces the log of the host's one agent.
#[cfg(test)]
fn log(facts: &mut Facts, lines: &[&str]) {
    let section = crate::host(facts).sections.get_mut("agents").unwrap();
    let settings = section.lines().filter(|line| !line.starts_with("log: ")).map(str::to_owned);
    *section = settings.chain(lines.iter().map(|line| format!("log: {line}"))).collect::<Vec<_>>().join("\n");
}

#[test]
fn a_rejected_system_agent_is_told_by_its_last_run() {
    let at_start = r#"level=fatal msg="error while connecting to Kubernetes cluster: the server has asked for the client to provide credentials""#;
    let later =
        "E0901 07:30:54.1 5738 reflector.go:147] Failed to watch *v1.Secret: failed to list *v1.Secret: Unauthorized";
    let with = |lines: &[&str]| changed("rancher-cluster-deleted", |facts| log(facts, lines));
    for line in [at_start, later] {
        let (blockers, said) = with(&[STARTED, line]);
        assert_eq!(blockers, "identity.cluster-gone Likely", "{said}");
    }
    let (_, said) = with(&[STARTED, at_start, STARTED]);
    assert!(!said.contains("whose token Rancher rejects"), "{said}");
}

#[test]
fn only_the_cluster_agent_needs_a_websocket() {
    for (name, needs) in [("rancher-cluster-deleted", false), ("cluster-agent-turned-away", true)] {
        let mut facts = crate::facts(name);
        let is_upgrade = |question: &Probe| matches!(question, Probe::Link { link_probe: walk, .. } if walk.upgrades);
        facts.probe_results.retain(|(question, _)| !is_upgrade(question));
        assert_eq!(next_probes(&facts).iter().any(is_upgrade), needs, "{name}");
    }
}

#[test]
fn a_cluster_agent_that_has_since_connected_is_well() {
    let refusal = |body: &str| {
        format!("Failed to connect to proxy. Response status: 400 - 400 Bad Request. Response body: {body}")
    };
    for (body, cause) in
        [("cluster not found", "identity.cluster-gone"), ("Error during upgrade for host [c-1]", "net.proxy")]
    {
        let with = |lines: &[&str]| changed("cluster-agent-turned-away", |facts| log(facts, lines)).1;
        assert!(with(&[&refusal(body)]).contains(cause), "{body}");
        assert!(!with(&[&refusal(body), "Connected to proxy"]).contains(cause), "{body}");
    }
}

/// The system's roots vouch for the server's certificate, and `/ping` is yet to be asked.
fn put_behind_a_public_front(facts: &mut Facts) {
    facts.probe_results.retain(
        |(question, _)| !matches!(question, Probe::Link { link_probe: walk, .. } if walk.url.ends_with("/ping")),
    );
    for (_, answer) in &mut facts.probe_results {
        let ProbeResult::Link(walked) = answer else { continue };
        let attempts = walked.legs.iter_mut().flat_map(|leg| &mut leg.attempts);
        attempts.flat_map(|attempt| attempt.tls.iter_mut().flatten()).for_each(|tls| tls.trusted = Some(true));
    }
}

#[test]
fn behind_a_public_certificate_an_agents_own_ca_counts_only_if_it_insists() {
    assert_eq!(changed("rke2-token-of-another-cluster", put_behind_a_public_front).0, "");
    let untrusted = "x509: certificate signed by unknown authority";
    let lenient = format!(
        "Initial connection to Kubernetes cluster failed with error {untrusted}, removing CA data and trying again"
    );
    let strict = format!("error while connecting to Kubernetes cluster: {untrusted}");
    for (line, uses_system_roots) in [(lenient, true), (strict, false)] {
        let mut facts = crate::facts("rancher-cluster-deleted");
        put_behind_a_public_front(&mut facts);
        log(&mut facts, &[&line]);
        let trust = next_probes(&facts).into_iter().find_map(|question| match question {
            Probe::Link { link_probe: walk, .. } if walk.url.ends_with("/ping") => Some(walk.trust),
            _ => None,
        });
        assert_eq!(trust.unwrap() == Trust::System, uses_system_roots, "{line}");
    }
}
