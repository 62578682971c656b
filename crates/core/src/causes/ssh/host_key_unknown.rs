use joinctl_model::facts::ssh::SshFailure;
use joinctl_model::report::Confidence::Confirmed;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::{HostContext, login};

pub static CAUSE: Cause = Cause {
    name: "ssh.host-key-unknown",
    title: "The host key is not in known_hosts",
    explanation: "known_hosts has no key for this host, and there was no way to ask the user whether to trust the \
        offered key.",
    check: "`ssh-keygen -F HOST` finds nothing.",
    advice: "Compare the fingerprint with the one on the machine's console, then add the key to known_hosts.",
    explained_by: &["ssh.host-key-changed"],
    patterns: &[
        Pattern::new(
            92,
            concat!(
                r"knownhosts: key is unknown|host key is known for \S+ and you have requested strict",
                r"|not found in known_hosts|Host Key checking is enabled and sshpass|host key is not cached"
            ),
        ),
        Pattern::new(60, r"The authenticity of host .* can't be established"),
        Pattern::new(
            84,
            concat!(
                r"UnknownHostKey|Net::SSH::HostKeyUnknown|unknown host key",
                r"|host key (is )?(unknown|not (trusted|known))|no known_hosts file found",
                r"|known_hosts: no such file"
            ),
        ),
        shared::HOST_KEY_REJECTED.odds(60),
        shared::ABOUT_HOST_KEYS.odds(13),
    ],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let failed = login::failed_hop(context)?;
    let SshFailure::HostKeyUnknown { name, key } = failed.failure else { return None };
    let finding = failed
        .finding(&CAUSE, Confirmed, "its host key is not known")
        .with_evidence("here", format!("known_hosts has no entry for {name}, which presents {key}"));
    Some(finding.advise("here", "Check the key. Then accept it on a terminal, or pass --accept-new-host-keys."))
}
