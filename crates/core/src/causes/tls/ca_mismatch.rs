use joinctl_model::formats::certs;
use joinctl_model::link::Link;
use joinctl_model::report::Confidence::{Confirmed, Likely};
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::HostContext;
use crate::links::{LinkFault, Links};

pub static CAUSE: Cause = Cause {
    name: "tls.ca-mismatch",
    title: "The trusted CA did not sign the server's certificate",
    explanation: "The client trusts, or has pinned, a CA other than the one that signed the server's certificate. \
        The join command or kubeconfig may come from another cluster, or from this one before it was rebuilt.",
    check: "Compare the CA that the client holds with the issuer in `openssl s_client -connect HOST:PORT \
        -showcerts`.",
    advice: "Get the CA or its hash again from the cluster that you mean to join; `kubeadm token create \
        --print-join-command` prints the hash. Do not turn verification off.",
    explained_by: &["tls.intercepted"],
    patterns: &[
        Pattern::sure(r"none of the public keys .* are pinned|public key \S+ not pinned").on(Link::Api),
        Pattern::new(
            95,
            concat!(
                r"token CA hash does not match|Configured cacerts checksum .* does not match",
                r"|does not match .*ca-checksum|CA cert validation failed.*unknown authority",
                r"|Strict CA verification is enabled but|Certificate chain is not complete",
                r"|expected a \d+ byte SHA-256 hash|invalid (discovery token CA certificate|public key) hash",
                r"|cluster CA found in cluster-info configmap is invalid"
            ),
        ),
        Pattern::new(82, r"crypto/rsa: verification error|ECDSA verification failure|certificate signature failure"),
        Pattern::new(
            80,
            concat!(
                r"CA (cert(ificate)? )?(hash|checksum|fingerprint).* (mismatch|does not match|doesn't match)",
                r"|Perhaps --ca-checksum needs|certificate (verify|verification) failed.*(unknown|untrusted)",
                r"|tlsv1 alert unknown ca|unable to verify the first certificate",
                r"|Joining cluster failed\. Could not verify the identity|unable to load root certificates"
            ),
        ),
        Pattern::new(
            80,
            concat!(
                r"identity of the API Server: .*(encoding/hex: |unknown hash format|invalid (public key )?hash)",
                r"|invalid discovery token CA certificate hash"
            ),
        ),
        shared::UNKNOWN_AUTHORITY.odds(74),
        shared::PEER_REJECTS_CERTIFICATE.odds(45),
    ],
    rule: Rule::EachWithLinks(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext, links: &Links) -> Vec<Finding> {
    let mut findings = links.each_broken(|broken| {
        if let LinkFault::PinMismatch = broken.kind {
            let advice = "Get a new registration command or token from the server that this host should join.";
            let finding = broken.finding(&CAUSE, Confirmed, "its CA checksum does not match the server's CA");
            return Some(finding.advise(&context.name, advice));
        }
        let LinkFault::CaMismatch { certain } = broken.kind else { return None };
        let advice = match broken.link {
            Link::Api => "Check that this is the cluster's own address. If it is, give the kubelet the cluster's CA again: remove the node, and add it.",
            _ => "Install or update the ca-certificates package, or add the CA that signed this certificate to the trust store.",
        };
        Some(broken.finding(&CAUSE, if certain { Confirmed } else { Likely }, "it does not trust the certificate's CA").advise(&context.name, advice))
    });
    findings.extend(wrong_pin(context));
    findings
}

fn wrong_pin(context: &HostContext) -> Option<Finding> {
    let attempt = context.attempts().into_iter().find(|attempt| !attempt.pins.is_empty())?;
    let right = certs::pins(&context.cluster?.ca()?);
    let pin = right.first().filter(|_| !attempt.pins.iter().any(|pin| right.contains(pin)))?;
    let finding = context
        .confirmed(
            &CAUSE,
            "is configured to trust a different CA: its join pins a hash that does not match the cluster's CA",
        )
        .on_link(Link::Api);
    let finding = finding
        .with_evidence(&context.name, format!("{} pins {}", attempt.source, attempt.pins.join(", ")))
        .with_evidence("cluster", format!("the CA is {pin}"));
    Some(finding.suggest(
        "here",
        "If this is the cluster that the host should join, join it again.",
        context.add_command(),
    ))
}
