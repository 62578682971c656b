use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::ssh::SshFailure;
use joinctl_model::report::{Confidence, Finding};
use joinctl_model::shell;

use crate::causes::{Cause, Rule};
use crate::context::{HostContext, login};

pub static CAUSE: Cause = Cause {
    name: "join.unfinished",
    title: "The join did not finish",
    explanation: "A step failed or timed out, and joinctl found no other cause that explains the failure.",
    check: "Read the step's output, and `journalctl -u kubelet -u containerd` on the host.",
    advice: "Fix the error shown in the output, and run the same command again. It continues where it stopped.",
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
        .finding(&CAUSE, Confidence::Possible, "joinctl could not find the cause")
        .with_evidence(failed.dialler, failed.failure.to_string());
    is_unexplained.then(|| {
        finding.suggest(
            "here",
            "Try the same login with OpenSSH to see where it fails.",
            format!("ssh -v {} true", shell::quote(&failed.hop.alias)),
        )
    })
}
