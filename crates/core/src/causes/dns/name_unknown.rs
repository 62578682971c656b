use joinctl_model::link::Link;
use joinctl_model::report::Confidence::{Confirmed, Likely};
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, Rule, shared};
use crate::context::HostContext;
use crate::links::{BrokenLink, LinkFault};

pub static CAUSE: Cause = Cause {
    name: "dns.name-unknown",
    title: "The name is not in DNS",
    explanation: "A name server answered that the name does not exist. The name is mistyped, its record is \
        missing, or it is in a private zone that this machine's name servers cannot resolve.",
    check: "`getent hosts NAME` on the machine, then `dig NAME @SERVER` for each server in /etc/resolv.conf.",
    advice: "Correct the name, add the record, or point the machine at the servers that hold the zone.",
    explained_by: &["dns.resolv-conf-missing"],
    patterns: &[
        Pattern::new(
            84,
            concat!(
                r"no such host\b|Name or service not known|nodename nor servname provided",
                r"|No address associated with hostname|Name does not resolve|: NXDOMAIN|ENOTFOUND",
                r"|Hostname has not registered in DNS|UnknownHostException|getaddrinfo failed",
                r"|Unable to resolve (the )?hostname|server can.t find \S+|Unknown host \S",
                r"|Host \S+ not found: 3"
            ),
        )
        .unless(r"sudo: unable|TASK \["),
        Pattern::new(
            80,
            concat!(
                r"Hostname \S+ should resolve to|of the joining node does not resolve",
                r"|Could not resolve hostname \S+$|can't find address for host|slurm_set_addr: Unable to resolve",
                r"|failed to (resolve|lookup) (the )?(host|address|DNS)|Name resolution failure",
                r"|Something wicked happened resolving|Could not resolve '[\w.-]+'",
                r"|DNS (lookup|resolution) (failed|error)|produced zero addresses"
            ),
        )
        .unless(r"sudo: unable|Temporary failure|i/o timeout|timed out|connection refused"),
        Pattern::new(91, r"can't get ip address of node.*no such host"),
        shared::AKS_NO_DNS.odds(70),
        shared::CURL_UNRESOLVED.odds(58),
        shared::RESOLVER_FAILED.odds(45),
        shared::JOIN_TIMED_OUT.odds(14),
    ],
    details: &[Detail::new(
        r"(lookup|resolve host(name)?:?) (?<name>[a-z0-9][\w.-]*\w)( on \S+|:|;|$)",
        "the name is {name}",
    )
    .check("`getent hosts {name}` on the machine that wrote the log, and the same on a working node.")],
    rule: Rule::EachBrokenLink(rule),
    ..Cause::BLANK
};

fn rule(_: &HostContext, broken: &BrokenLink) -> Option<Finding> {
    if let LinkFault::ResolverBypassed = broken.kind {
        let why = format!("its own lookup of {} fails, although its name server knows that name", broken.listener);
        let advice = "Check that the hosts line of /etc/nsswitch.conf includes dns, and restart nscd if it runs. Also \
            check that the name has an address record.";
        return Some(broken.finding(&CAUSE, Likely, why).advise(&broken.dialler, advice));
    }
    let LinkFault::NameUnknown = broken.kind else { return None };
    let advice = match broken.link {
        Link::Ssh => {
            "Check the spelling, use the IP address, or set a HostName for this host in ssh_config.".to_owned()
        }
        _ => format!("Use a name server that can resolve {}, or add the name to /etc/hosts.", broken.listener),
    };
    Some(
        broken
            .finding(&CAUSE, Confirmed, format!("the name {} does not resolve there", broken.listener))
            .advise(&broken.dialler, advice),
    )
}
