use joinctl_model::facts::link_probe::DialFailure;
use joinctl_model::facts::ssh::SshFailure;
use joinctl_model::report::Confidence::Confirmed;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::{HostContext, login};

pub static CAUSE: Cause = Cause {
    name: "ssh.forwarding-denied",
    title: "The jump host forbids forwarding",
    explanation: "The SSH server on a jump host does not allow the TCP or socket forwarding that the client requested.",
    check: "On that host, `sshd -T | grep -iE 'forwarding|permitopen'`, and look for `restrict` or \
        `no-port-forwarding` in authorized_keys.",
    advice: "Set `AllowTcpForwarding yes` for this user, and list the destination in `PermitOpen`.",
    patterns: &[
        Pattern::new(
            92,
            concat!(
                r"(open failed|rejected): administratively prohibited|ChannelException\(1, ",
                r"|refused (local port|streamlocal) forward",
                r"|port forwarding (is )?(disabled|not allowed|not permitted)",
                r"|Received request .*to connect to .* but the request was denied|tcpip-forward request denied",
                r"|, 'Administratively prohibited'"
            ),
        ),
        Pattern::new(50, r"ssh: rejected: connect failed \(open failed\)|open failed: connect failed: open failed"),
        Pattern::new(55, r"Unable to access the service on /var/run/docker\.sock"),
        Pattern::new(
            50,
            concat!(
                r"Unable to access the Docker socket",
                r"|channel \d+: open failed: (unknown channel type|connect failed: $)",
                r"|ssh: rejected: (unknown channel type|prohibited)"
            ),
        ),
        Pattern::new(33, r"Failed to set up SSH tunneling").symptom(),
        shared::SSH_JUMP_CLOSED.odds(35),
    ],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let failed = login::failed_hop(context)
        .filter(|failed| *failed.failure == SshFailure::Dial(DialFailure::ForwardingDenied))?;
    let jump = failed.dialler;
    let to = format!("{}:{}", failed.hop.hostname, failed.hop.port);
    let finding = failed.finding(&CAUSE, Confirmed, format!("{jump} forbids forwarding"));
    let finding =
        finding.with_evidence(jump, format!("sshd would not forward to {to}, and no relay could run in a shell there"));
    Some(finding.advise(
        jump,
        format!("Set AllowTcpForwarding local for {}, and let PermitOpen include {to}.", failed.hop.user),
    ))
}
