use joinctl_model::formats::time::ago;
use joinctl_model::link::Link;
use joinctl_model::report::Confidence::{Confirmed, Likely};
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, LogWeight, Rule, recovery, shared};
use crate::context::HostContext;
use crate::links::{LinkFault, Links};

pub static CAUSE: Cause = Cause {
    name: "identity.token-invalid",
    title: "The join token is not valid",
    explanation: "The token has expired, was deleted, is mistyped or belongs to another cluster. By default, kubeadm \
        tokens expire after 24 hours.",
    check: "`kubeadm token list` on a control plane. For k3s or RKE2, compare with the server's token file.",
    advice: "Create a new token and join with it.",
    command: Some("kubeadm token create --print-join-command"),
    recovered_by: &[recovery::REGISTERED, recovery::DISCOVERED],
    patterns: &[
        Pattern::new(
            92,
            concat!(
                r"bootstrap token \S+ (was not of the form|has expired|is expired)",
                r"|token.* was not of (the )?form|the bootstrap token is invalid|invalid bootstrap token",
                r"|token.*(does not match|doesn't match) (the )?(required |expected )?(format|pattern)",
                r"|failed to verify JWS signature|failed to normalize (server )?token|invalid token format",
                r"|token is not valid\b|Invalid or missing token|not authorized.*token|token must not be empty",
                r"|--token is required"
            ),
        ),
        Pattern::new(
            74,
            concat!(
                r"cannot create certificate signing request: (Unauthorized|the server has asked)",
                r"|(retrieve|get) (agent )?config(uration)?\b.*(401 Unauthorized|not authorized)",
                r"|failed to validate token.*401|invalid bearer token|config map: Unauthorized",
                r"|kubeadm-config.*: Unauthorized"
            ),
        ),
        Pattern::new(
            55,
            concat!(
                r"password mismatch|invalid username/password combination",
                r"|Unable to authenticate the request.*token has expired"
            ),
        ),
        Pattern::new(
            80,
            concat!(
                r"token does not match the server|Invalid token\b|token (has )?(expired|been revoked)",
                r"|token (is|was) (invalid|expired|empty|not found)|bootstrapToken\.token: Invalid",
                r"|(failed to|unable to|cannot) (decode|parse|decompress) (the )?(join |bootstrap )?token",
                r#"|wrong token type|token id \S+ (is invalid|not found)|bootstrap-token-\w+" not found"#
            ),
        )
        .unless(concat!(
            r"Unable to authenticate the request|service ?account|is invalid for this cluster|AADSTS|oauth",
            r"|security token"
        )),
        Pattern::new(
            45,
            concat!(r"Could not retrieve .* with bootstrap token", r"|failed to (retrieve|get) bootstrap data"),
        ),
        Pattern::new(
            30,
            concat!(
                r#"User "system:anonymous" cannot (get|create) (resource )?"?(configmaps"#,
                r"|certificatesigningrequests)"
            ),
        ),
        Pattern::new(90, r"token is required to join"),
        shared::NO_SIGNATURE.odds(70),
        shared::UNAUTHORIZED.odds(40),
        shared::ANONYMOUS.odds(30),
        shared::JOIN_TIMED_OUT.odds(23),
        shared::DISCOVERY_STALLS.odds(21),
        shared::ABOUT_TOKENS.odds(14),
    ],
    rule: Rule::OneWithLinks(rule),
    log_weight: LogWeight::BelowState,
    ..Cause::BLANK
};

fn rule(context: &HostContext, links: &Links) -> Option<Finding> {
    let attempt = context.attempts().into_iter().find(|attempt| attempt.token.is_some())?;
    let (id, digest) = attempt.token.as_ref()?;
    let cluster = context.cluster?;
    // The token may be good for the cluster that really answers there.
    if links.broken.iter().any(|broken| broken.link == Link::Api && matches!(broken.kind, LinkFault::CaMismatch { .. }))
    {
        return None;
    }
    let lacks_signature = attempt.discovers_by_token
        && cluster.config_map_entry("cluster-info", &format!("jws-kubeconfig-{id}")).is_none();
    let (confidence, seen) = match cluster.tokens.as_ref().map(|tokens| tokens.iter().find(|token| token.id == *id)) {
        Ok(None) => (Confirmed, format!("there is no token {id}: it has expired, or was deleted or mistyped")),
        Ok(Some(token)) => match token.expires.filter(|expires| *expires <= context.now()) {
            Some(expired) => (Confirmed, format!("token {id} expired {}", ago(context.now(), expired))),
            None if token.digest != *digest => (Confirmed, format!("token {id} exists, but its secret is different")),
            None if !token.authenticates => (Confirmed, format!("token {id} may not be used for authentication")),
            None if !token.signs && attempt.discovers_by_token => {
                (Confirmed, format!("token {id} may not be used for signing"))
            }
            None => return None,
        },
        Err(_) if lacks_signature && cluster.config_map_entry("cluster-info", "kubeconfig").is_some() => {
            (Likely, format!("cluster-info is not signed for token {id}"))
        }
        Err(_) => return None,
    };
    let finding = Finding::new(
        &CAUSE,
        confidence,
        format!("{} cannot join the cluster: its bootstrap token is not valid", context.name),
    );
    let finding = finding
        .with_evidence(&context.name, format!("{} uses the token with ID {id}", attempt.source))
        .with_evidence("cluster", seen);
    Some(finding.suggest("here", "Join the host with a new token.", context.add_command()))
}
