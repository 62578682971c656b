use joinctl_model::facts::Purpose;
use joinctl_model::link::Link;
use joinctl_model::report::{Confidence, Finding, Root, Severity};
use joinctl_model::shell::quote;

use crate::causes::{self, Cause, Rule};
use crate::context::HostContext;
use crate::links::dns;

pub static CAUSE: Cause = Cause {
    name: "dns.cluster-dns-down",
    title: "The cluster's DNS does not work",
    explanation: "The DNS Service has no ready pod, or its pods answer with an error. Pods on every node are affected, \
        so this is a warning, and no fault of the node.",
    check: "`kubectl -n kube-system get pods -l k8s-app=kube-dns -o wide`",
    advice: "Find out from the Events and logs of the DNS pods why they fail.",
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let services = dns::services(context).filter(|_| context.facts.intent.purpose == Purpose::Diagnose)?;
    let service = services.first()?;
    let (why, seen) = match dns::response(context) {
        _ if services.iter().all(|one| one.ready.as_ref().is_some_and(Vec::is_empty)) => {
            ("none of its pods is ready", format!("the Service {} has no ready endpoint", service.name))
        }
        Some(Some(code @ 1..)) => (
            "it answers with an error",
            format!("a query for kubernetes.default.svc.{} got the DNS error {code}", dns::domain(context)),
        ),
        _ => return None,
    };
    let namespace = service.name.split('/').next().unwrap_or_default();
    let command = format!("kubectl -n {} describe pods -l k8s-app=kube-dns", quote(namespace));
    let finding = Finding::new(&CAUSE, Confidence::Likely, format!("the cluster's DNS does not work: {why}"));
    let finding = Finding { severity: Severity::Warning, ..finding }.on_link(Link::Dns).with_evidence("cluster", seen);
    let roots =
        [Root::Cause(&causes::dns::cluster_dns_mismatch::CAUSE), Root::Cause(&causes::cni::not_configured::CAUSE)];
    Some(finding.symptom_of(&roots).suggest("here", CAUSE.advice, command))
}
