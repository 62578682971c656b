use joinctl_model::facts::ssh::SshFailure;
use joinctl_model::report::Confidence::Confirmed;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule};
use crate::context::{HostContext, login};

pub static CAUSE: Cause = Cause {
    name: "ssh.no-common-algorithm",
    title: "Client and server share no algorithm",
    explanation: "One side offers only ciphers, key exchanges or signatures that the other has turned off. RSA with \
        SHA-1 is the common case: OpenSSH refuses it from 8.8.",
    check: "`ssh -vv HOST` prints the algorithms of both sides; `sshd -T` on the host lists what it accepts.",
    advice: "Use an Ed25519 or ECDSA key, or update the older side.",
    patterns: &[
        Pattern::new(
            96,
            concat!(
                r"no matching (host key type|key exchange method|cipher|MAC) found|no common algorithm for",
                r"|no mutual signature (algorithm|supported)|not in PubkeyAccepted(Algorithms|KeyTypes)",
                r"|Incompatible ssh (peer|server)|Unable to negotiate with \S+",
                r"|could not settle on \w+ algorithm|Unable to agree on a pubkey algorithm"
            ),
        )
        .unless(r"sshd(-session)?\[.*Unable to negotiate"),
        Pattern::new(
            20,
            concat!(
                r"unable to authenticate, attempted methods \[none publickey\]",
                r"|: Permission denied \(publickey\)"
            ),
        ),
        Pattern::new(
            90,
            concat!(
                r"Algorithm negotiation fail",
                r"|no (matching|compatible|acceptable) (kex|key exchange|host key|ciphers?|macs?)\b",
                r"|signature algorithm \S+ not (in|accepted|supported)|Unable to exchange encryption keys"
            ),
        )
        .unless(r"sshd(-session)?\[.*Unable to negotiate"),
        Pattern::new(21, r"Username/PublicKey combination invalid"),
    ],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let failed = login::failed_hop(context)?;
    let SshFailure::NoCommonAlgorithm { kind, ours, theirs } = failed.failure else { return None };
    let finding = failed
        .finding(&CAUSE, Confirmed, format!("the client and server share no {kind} algorithm"))
        .with_evidence(&failed.hop.alias, format!("the server offers {}", theirs.join(", ")));
    Some(
        finding
            .with_evidence("here", format!("joinctl offers {}", ours.join(", ")))
            .advise(&failed.hop.alias, "Allow one of joinctl's algorithms in sshd_config."),
    )
}
