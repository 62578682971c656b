use joinctl_model::facts::ssh::SshFailure;
use joinctl_model::report::Confidence::Confirmed;
use joinctl_model::report::Finding;
use joinctl_model::shell;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::{HostContext, login};

pub static CAUSE: Cause = Cause {
    name: "ssh.host-key-changed",
    title: "The host key does not match the one in known_hosts",
    explanation: "known_hosts has a different key for this name or address. The machine was rebuilt or its address \
        was reused, or someone is intercepting the connection.",
    check: "On the machine's console, `ssh-keygen -lf /etc/ssh/ssh_host_ed25519_key.pub`; compare it with the key \
        offered.",
    advice: "If the console shows the offered key, remove the old entry and connect again.",
    command: Some("ssh-keygen -R HOST"),
    patterns: &[
        Pattern::sure(r"host key for \S+ has changed and you have requested"),
        // Without strict checking ssh prints the banner and goes on.
        Pattern::sure(r"REMOTE HOST IDENTIFICATION HAS CHANGED").given(r"Host key verification failed"),
        Pattern::new(92, r"REMOTE HOST IDENTIFICATION HAS CHANGED"),
        Pattern::new(
            92,
            concat!(
                r"knownhosts: key mismatch|host key mismatch|Offending \w+ key in |BadHostKeyException",
                r"|Host key for server \S+ does not match|host key for \S+ differs from the key"
            ),
        )
        .unless(r"key is unknown"),
        Pattern::new(
            84,
            concat!(
                r"host key.* (has changed|does not match|doesn't match|did not match)|HostKey has been changed",
                r"|fingerprint \S+ does not match|Net::SSH::HostKeyMismatch"
            ),
        ),
        shared::HOST_KEY_REJECTED.odds(40),
    ],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let failed = login::failed_hop(context)?;
    let alias = &failed.hop.alias;
    match failed.failure {
        SshFailure::HostKeyChanged { name, key, stored, file, line } => {
            let finding = failed
                .finding(&CAUSE, Confirmed, "its host key has changed")
                .with_evidence(alias, format!("the host presents {key}"));
            let advice = "If the machine was reinstalled, check the new key on its console, and remove the old key. \
                If not, something may be intercepting the connection.";
            let command = format!("ssh-keygen -R {} -f {}", shell::quote(name), shell::quote(file));
            Some(
                finding
                    .with_evidence("here", format!("{file}, line {line}, has {stored}"))
                    .suggest("here", advice, command),
            )
        }
        SshFailure::HostKeyRevoked { key, file, line, .. } => {
            // A key revocation list has no lines.
            let place = if *line == 0 { file.clone() } else { format!("{file}, line {line},") };
            let finding = failed
                .finding(&CAUSE, Confirmed, "its host key is revoked")
                .with_evidence("here", format!("{place} revokes {key}"));
            Some(finding.advise(alias, "Find out why the key was revoked, and give the machine a new one."))
        }
        _ => None,
    }
}
