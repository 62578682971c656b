use joinctl_model::facts::ssh::SshFailure;
use joinctl_model::report::Confidence::Confirmed;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::{HostContext, login};

pub static CAUSE: Cause = Cause {
    name: "ssh.key-unusable",
    title: "The private key cannot be used",
    explanation: "The local key file is missing, readable by others, encrypted with no way to ask for the \
        passphrase, or not a private key at all.",
    check: "`ssh-keygen -y -f KEY` prints the public key if the private key is usable.",
    advice: "Give the path of the private key, make it mode 0600, and load an encrypted key into ssh-agent.",
    command: Some("ssh-add KEY"),
    patterns: &[
        Pattern::new(
            94,
            concat!(
                r"cannot decode encrypted private keys|private key is passphrase protected|ssh: no key found",
                r#"|Load key "[^"]*": |UNPROTECTED PRIVATE KEY FILE|Permissions 0?\d+ for \S+ are too open"#,
                r"|Identity file \S+ not accessible|no such identity: ",
                r"|not a valid (RSA|OPENSSH|DSA|EC) private key|private key file is encrypted",
                r"|PasswordRequiredException|ssh: unhandled key type|ssh: unsupported key type",
                r"|(parse|read|load|reading|parsing) (the )?(ssh )?private key.*\bssh\b",
                r"|(unable|failed) to (parse|read|load) (the )?(ssh private key|ssh key)",
                r"|unable to (parse|load) (the )?(private|ssh) key:|Error while reading SSH key file",
                r#"|agent refused operation|incorrect passphrase supplied|Error loading key ""#,
                r"|password protected keys are not supported|\.ssh/id_\w+: no such file|key_load_private\w*: ",
                r"|Error configuring SSH: |decryption password incorrect"
            ),
        ),
        Pattern::new(
            60,
            concat!(
                r"SSH_AUTH_SOCK (is )?(not.specified|not set|empty)",
                r"|Could not open a connection to your authentication agent|ssh: handshake failed: agent: "
            ),
        ),
        Pattern::new(
            85,
            concat!(
                r"(read|open|load|parse|find|reading|loading|parsing|opening) (the )?(ssh )?(keyfile",
                r"|identity file|private ?key file)\b.*(no such file|permission denied|failed|invalid)",
                r"|ssh\b.*asn1: (structure|syntax) error",
                r"|ssh\b.*private key.*(no such file|not found|does not exist)|invalid privatekey",
                r"|Cannot parse privateKey|Encrypted private OpenSSH key detected"
            ),
        ),
        Pattern::new(14, r"ssh: unable to authenticate, attempted methods \[none\]"),
        Pattern::new(
            86,
            concat!(
                r"no usable authentication method|can't parse keyfile",
                r"|encrypted key \S+ (decoding failed|no password callback)|key is encrypted and no",
                r"|provided key is a public key|Using encrypted private keys is only supported",
                r"|Cannot connect to SSH Auth socket|Failed to read ssh (private )?key|could not be parsed.*ssh:",
                r"|given SSH key could not be parsed|(private|ssh) key.*(is (password|passphrase).protected",
                r"|requires a passphrase|invalid format|error in libcrypto)|Must specify at least one of password",
                r"|\.ssh/\S+ (no such file or directory|permission denied|is a directory)",
                r"|ssh key file \S+ (not found|does not exist)"
            ),
        )
        .unless(r"known_hosts|authorized_keys|/config:|\.ssh/(cp|ansible)"),
        Pattern::new(40, r"Enter passphrase for key").symptom(),
        Pattern::new(
            78,
            concat!(
                r"SSH_AUTH_SOCK.*(no such file|connection refused|not found)",
                r"|(error|failed|unable|cannot|could not) .*connect\w* to (the )?(ssh.agent|authentication agent)",
                r"|Error connecting to agent",
                r"|Unable to (extract public key from|open) (the )?(private|public) key file",
                r"|agent (has|contains) no identities|OpenSSH keys only supported if|Could not parse PKey",
                r"|Failed to (read|parse) (ssh )?private key"
            ),
        ),
        Pattern::new(18, r"Permission denied \(publickey|attempted methods \[none publickey\]"),
        shared::ABOUT_PRIVATE_KEYS.odds(14),
    ],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let failed = login::failed_hop(context)?;
    let SshFailure::KeyUnusable { path, reason } = failed.failure else { return None };
    let advice = "Pass the private key with --ssh-key. If the key is encrypted, add it to ssh-agent, or use \
        --ssh-passphrase-file.";
    Some(
        failed
            .finding(&CAUSE, Confirmed, "the key cannot be used")
            .with_evidence("here", format!("{path}: {reason}"))
            .advise("here", advice),
    )
}
