use joinctl_model::link::Link;
use joinctl_model::report::Confidence::Confirmed;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Detail, Rule, shared};
use crate::context::HostContext;
use crate::links::{BrokenLink, LinkFault};

pub static CAUSE: Cause = Cause {
    name: "tls.name-mismatch",
    title: "The certificate is not valid for that name",
    explanation: "The server's certificate does not list the name or address that the client connected to. A load \
        balancer, a public address or a renamed host is the usual reason.",
    check: "`openssl s_client -connect HOST:PORT </dev/null | openssl x509 -noout -ext subjectAltName`",
    advice: "Connect to a name that the certificate lists, or reissue it with the missing one (`certSANs` for kubeadm, \
        `tls-san` for k3s and RKE2).",
    patterns: &[
        Pattern::new(
            96,
            concat!(
                r"certificate is valid for .*, not \S|doesn't contain any IP SANs",
                r"|certificate is not valid for any names|relies on legacy Common Name",
                r"|no alternative certificate subject name matches|certificate subject name .*does not match",
                r"|Hostname mismatch, certificate|IP address mismatch, certificate",
                r"|hostname '[^']+' doesn't match|does not match any of DNSNames",
                r"|name in the certificate does not match",
                r"|certificate .*is invalid: x509: certificate is valid for"
            ),
        )
        .unless(r"valid for (ingress\.local|\S*traefik\.default)"),
        Pattern::new(
            86,
            concat!(
                r"not in the cert's (list|altnames)|No subject alternative (names|DNS name)",
                r"|certificate.* doesn't match (requested )?host|requested domain name does not match"
            ),
        ),
        shared::PEER_REJECTS_CERTIFICATE.odds(20),
    ],
    details: &[Detail::new(
        r"certificate is valid for .*, not (?<name>[\w.:-]*\w)",
        "the certificate does not list {name}",
    )],
    rule: Rule::EachBrokenLink(rule),
    ..Cause::BLANK
};

fn rule(_: &HostContext, broken: &BrokenLink) -> Option<Finding> {
    let LinkFault::NameMismatch = broken.kind else { return None };
    let name = &broken.wanted;
    let advice = match broken.link {
        Link::Api => format!(
            "Connect to a name that the certificate has, or add {name} to apiServer.certSANs and issue the \
            certificate again."
        ),
        _ => format!("Check that {name} points to the right server."),
    };
    Some(broken.finding(&CAUSE, Confirmed, format!("the certificate is not valid for {name}")).advise(name, advice))
}
