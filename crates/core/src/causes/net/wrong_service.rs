use joinctl_model::link::Link;
use joinctl_model::report::Confidence::{Confirmed, Likely};
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::HostContext;
use crate::links::{BrokenLink, LinkFault};

pub static CAUSE: Cause = Cause {
    name: "net.wrong-service",
    title: "A different service answers on that port",
    explanation: "The port is open, but uses another protocol or belongs to another program: plain HTTP instead of \
        TLS, an ingress instead of the API server, or the API server instead of RKE2's supervisor.",
    check: "`curl -kv https://HOST:PORT/version` shows which service answers, and `ss -ltnp` on that machine shows the \
        program.",
    advice: "Correct the scheme, address or port, or the load balancer's back end.",
    patterns: &[
        Pattern::new(
            78,
            concat!(
                r"server gave HTTP response to HTTPS client|first record does not look like a TLS handshake",
                r"|oversized record received|wrong version number|WRONG_VERSION_NUMBER",
                r"|malformed HTTP (response|status code)|HTTP request to an HTTPS server",
                r"|plain HTTP request was sent to HTTPS port|SSL23_GET_SERVER_HELLO:unknown protocol",
                r"|packet length too long|frame too large|SSL received a record that exceeded"
            ),
        )
        .unless(r"TLS handshake error from|rejected connection"),
        Pattern::new(
            76,
            concat!(
                r"banner line contains invalid characters|Bad remote protocol version identification",
                r"|ssh: overflow reading version string|banner line \d+: HTTP/|Invalid SSH banner"
            ),
        )
        .unless(r"sshd(-session)?\[")
        .on(Link::Ssh),
        Pattern::new(
            58,
            concat!(
                r"invalid character '<' looking for beginning of value",
                r"|couldn't get version/kind; json parse error.*(invalid character|cannot unmarshal string)",
                r"|(/cacerts|cluster-info\S*):? 404 Not Found",
                r"|could not find the requested resource \(get configmaps cluster-info|default backend - 404"
            ),
        ),
        Pattern::new(80, r"certificate is valid for (ingress\.local|\S*traefik\.default)"),
        Pattern::new(20, r"certificate is valid for \S+ not |certificate is valid for \S+ \S+ not "),
        Pattern::new(
            64,
            concat!(
                r#"/cacerts"?: (400|401|404)\b|/cacerts does not look like an x509"#,
                r"|unexpected content.type:? \W*text/html|Unexpected (response|content).*<html",
                r#"|an error on the server \("<|invalid character '\w' looking for beginning"#,
                r"|tls: (unrecognized name|no application protocol)|tlsv1 unrecognized name|Protocol mismatch\."
            ),
        ),
        Pattern::new(
            60,
            concat!(
                r"(/ping|/cacerts|/v3/connect|/healthz|/version)\b.* (returned error: 404|404 (page )?not found)",
                r"|/ping is not accessible.*tlsv1 (alert internal|unrecognized)"
            ),
        ),
        shared::SSH_HUNG_UP.odds(15),
    ],
    rule: Rule::EachBrokenLink(rule),
    ..Cause::BLANK
};

fn rule(_: &HostContext, broken: &BrokenLink) -> Option<Finding> {
    let LinkFault::WrongService { certain } = broken.kind else { return None };
    let why = format!("a different service answers on {} at {}", broken.port, broken.destination());
    let advice = "Correct the address or port. If a load balancer or a port forward listens there, check its target.";
    Some(broken.finding(&CAUSE, if certain { Confirmed } else { Likely }, why).advise(&broken.listener, advice))
}
