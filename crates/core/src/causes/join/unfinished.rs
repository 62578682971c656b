use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::ssh::SshFailure;
use joinctl_model::report::{Confidence, Finding};
use joinctl_model::shell;

use crate::causes::{Cause, Rule};
use crate::context::{HostContext, login};

pub static CAUSE: Cause = Cause {
    name: "join.unfinished",
    title: "The join did not finish",
    explanation: "A step failed or ran out of time, and no other cause accounts for it.",
    check: "Read the step's output, and `journalctl -u kubelet -u containerd` on the host.",
    advice: "Fix what the output names and run the same command again: it continues where it stopped.",
    rule: Rule::One(rule),
    ..Cause::BLANK
};

/// A login that failed in a way that no other cause describes.
fn rule(context: &HostContext) -> Option<Finding> {
    let failed = login::failed_hop(context)?;
    let is_unexplained = match failed.failure {
        SshFailure::Stalled { during } => during != "key exchange",
        SshFailure::Other { .. } | SshFailure::ProxyCommand { .. } | SshFailure::Dial(DialFailure::NotTried(_)) => true,
        _ => false,
    };
    let finding = failed
        .finding(&CAUSE, Confidence::Possible, "joinctl could not tell why")
        .with_evidence(failed.dialler, failed.failure.to_string());
    is_unexplained.then(|| {
        finding.suggest("here", "See how far OpenSSH gets.", format!("ssh -v {} true", shell::quote(&failed.hop.alias)))
    })
}
