use joinctl_model::link::Link;
use joinctl_model::report::Confidence::{Confirmed, Likely};
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::HostContext;
use crate::links::{BrokenLink, LinkFault};

pub static CAUSE: Cause = Cause {
    name: "tls.intercepted",
    title: "Something on the network path replaces the certificate",
    explanation: "A proxy or firewall that inspects TLS answers with a certificate from its own CA, which this \
        machine does not trust.",
    check: "`openssl s_client -connect HOST:443 </dev/null | grep issuer`, here and from another network.",
    advice: "Exempt the destination from inspection, or add the inspecting CA to the system's trust store and \
        restart the runtime.",
    patterns: &[
        Pattern::new(
            88,
            concat!(
                r"(issuer|authority|certificate).*\bZscaler|(issuer|authority|certificate).*\bFortinet",
                r"|(issuer|authority|certificate).*\bFortiGate|(issuer|authority|certificate).*\bNetskope",
                r"|(issuer|authority).*Cisco Umbrella|(issuer|authority).*Blue ?Coat Systems",
                r"|(issuer|authority).*Forcepoint|(issuer|authority).*mitmproxy|(issuer|authority).*Sophos",
                r"|(issuer|authority).*Palo Alto Networks"
            ),
        ),
        Pattern::new(
            80,
            concat!(
                r"(gcr\.io|(registry|pkgs|dl)\.k8s\.io|docker\.(io|com)|quay\.io|ghcr\.io|pkg\.dev|google\.com",
                r"|githubusercontent\.com|k3s\.io|mcr\.microsoft\.com).*(unknown authority|local issuer",
                r"|certificate issuer|self.signed|VERIFY_FAILED)"
            ),
        ),
        Pattern::new(32, r"(gcr\.io|k8s\.io|docker\.io|quay\.io|github\.com).*x509: certificate is valid for "),
        Pattern::new(75, r"self.signed certificate in (the )?certificate chain"),
        Pattern::new(40, r"(pull|/v2/).*certificate signed by unknown authority"),
        shared::UNKNOWN_AUTHORITY.odds(22),
    ],
    rule: Rule::EachBrokenLink(rule),
    ..Cause::BLANK
};

fn rule(_: &HostContext, broken: &BrokenLink) -> Option<Finding> {
    let LinkFault::Intercepted { certain, issuer } = &broken.kind else { return None };
    let trust = if broken.link == Link::Api { "" } else { ", or add its CA to the host's trust store" };
    let finding = broken.finding(
        &CAUSE,
        if *certain { Confirmed } else { Likely },
        format!("something on the network path answers with a certificate from {issuer}"),
    );
    Some(finding.advise("the network", format!("Exempt {} from TLS inspection{trust}.", broken.wanted)))
}
