use joinctl_model::facts::ssh::SshFailure;
use joinctl_model::report::Confidence::{Confirmed, Likely};
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::{HostContext, login};

pub static CAUSE: Cause = Cause {
    name: "ssh.throttled",
    title: "sshd rejects new connections",
    explanation: "Too many logins were in progress at once (MaxStartups), or this address is temporarily blocked \
        because of \
        earlier failures (PerSourcePenalties, fail2ban).",
    check: "On the host, `journalctl -u ssh -u sshd | grep -iE 'maxstartups|penalty'`.",
    advice: "Connect to fewer hosts at once through this one, raise `MaxStartups`, or exempt the address in \
        `PerSourcePenaltyExemptList`.",
    patterns: &[
        Pattern::new(
            92,
            concat!(
                r"MaxStartups throttling|past MaxStartups|Exceeded MaxStartups",
                r"|drop connection #\d+ .*(penalty|Maxstartups)|Not allowed at this time",
                r"|srclimit_penalise: .*activating"
            ),
        ),
        Pattern::new(66, r"Session open refused by peer|no more sessions"),
        Pattern::new(
            62,
            concat!(
                r"session request failed|ssh: rejected: resource shortage|fail2ban.* Ban \d",
                r"|mux_client_request_session: session"
            ),
        ),
        shared::SSH_HUNG_UP.odds(55),
        shared::SSH_NO_GREETING.odds(15),
    ],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let failed = login::failed_hop(context)?;
    let SshFailure::ClosedEarly { output } = failed.failure else { return None };
    let is_from_sshd = ["MaxStartups", "Not allowed at this time"].iter().any(|words| output.contains(words));
    let seen = if output.is_empty() {
        "the server closed the connection before it sent its SSH banner".to_owned()
    } else {
        format!("before its SSH banner, the server sent: {output}")
    };
    let finding = failed
        .finding(&CAUSE, if is_from_sshd { Confirmed } else { Likely }, "the SSH server rejects new connections")
        .with_evidence(&failed.hop.alias, seen);
    Some(finding.advise(
        &failed.hop.alias,
        "Wait a few minutes. Check MaxStartups and PerSourcePenalties in sshd_config, and check fail2ban.",
    ))
}
