use joinctl_model::report::Confidence::Confirmed;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, Rule, shared};
use crate::context::HostContext;
use crate::links::{BrokenLink, LinkFault};

pub static CAUSE: Cause = Cause {
    name: "dns.server-unreachable",
    title: "No name server answers",
    explanation: "Queries to the configured name servers time out or are refused, so no name resolves. For a pod, \
        the server is the cluster's DNS and the fault is often the overlay.",
    check: "`dig NAME @SERVER` for each server in /etc/resolv.conf, or `resolvectl status`.",
    advice: "Allow UDP and TCP 53 to the name servers, start the local resolver, or configure servers that the \
        machine can reach.",
    explained_by: &["dns.resolv-conf-missing"],
    patterns: &[
        Pattern::new(
            86,
            concat!(
                r"lookup \S+( on \S+)?: .*(i/o timeout|connection refused|no route to host",
                r"|network is unreachable|operation not permitted)|no servers could be reached",
                r"|read udp \S+:53: |communications error to \S+#53|Resolving timed out after",
                r"|dial udp \S+:53: "
            ),
        ),
        Pattern::new(22, r"lookup \S*(k8s\.io|gcr\.io|docker\.(io|com)|quay\.io|google\.com)( on \S+)?: no such host"),
        Pattern::new(
            60,
            r"plugin/errors: .*(i/o timeout|unreachable backend)|DNS request timed out|All nameservers failed",
        ),
        Pattern::new(16, r": no such host\b|Name or service not known").unless(r"sudo: unable"),
        shared::RESOLVER_FAILED.odds(62),
        shared::LOOPBACK_RESOLVER.odds(45),
        shared::CURL_UNRESOLVED.odds(45),
        shared::AKS_NO_DNS.odds(40),
    ],
    details: &[Detail::new(r"lookup (?<name>[\w.-]+) on (?<server>[\d.]+):53", "{server} gives no answer for {name}")
        .check("`dig @{server} {name}` on the machine that wrote the log.")],
    rule: Rule::EachBrokenLink(rule),
    ..Cause::BLANK
};

fn rule(_: &HostContext, broken: &BrokenLink) -> Option<Finding> {
    let LinkFault::ResolverSilent = broken.kind else { return None };
    let advice = "Set a working name server in /etc/resolv.conf, or allow UDP and TCP port 53 to the current one.";
    Some(broken.finding(&CAUSE, Confirmed, "its name servers do not answer").advise(&broken.dialler, advice))
}
