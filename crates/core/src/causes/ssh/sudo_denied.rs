use joinctl_model::facts::ssh::{SshFailure, SudoProblem};
use joinctl_model::link::Link;
use joinctl_model::report::Confidence::Confirmed;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule, shared};
use crate::context::{HostContext, login};

pub static CAUSE: Cause = Cause {
    name: "ssh.sudo-denied",
    title: "The login user cannot become root",
    explanation: "The login works, but sudo requires a password or a terminal, or does not allow this user.",
    check: "`ssh USER@HOST sudo -n true`",
    advice: "Give the user a NOPASSWD rule in /etc/sudoers.d, without `requiretty`, or log in as root.",
    patterns: &[
        Pattern::sure(concat!(
            r"sudo: a (password|terminal) is required|sudo: no tty present|is not in the sudoers file",
            r"|you must have a tty to run sudo|(Missing|Incorrect) (sudo|become|su) password",
            r"|is not allowed to (execute .* as \S+ on|run sudo)|may not run sudo on"
        )),
        Pattern::new(
            88,
            concat!(
                r"sudo: (\d+ incorrect password attempt|no password was provided|no askpass",
                r"|effective uid is not 0|interactive authentication is required|account validation failure)",
                r"|sudo-rs: interactive authentication|waiting for privilege escalation prompt",
                r"|user is not running as root|passwordless sudo|sudo: .* must be owned by uid 0",
                r"|are you root\?|You need to be root to perform|has to be run with superuser privileges"
            ),
        ),
        Pattern::new(
            86,
            concat!(
                r"passwordless access elevation|sudo: (command )?not found",
                r"|sudo: PAM (account management|authentication) error|sudo required|sudo: .*no new privileges"
            ),
        ),
        Pattern::new(48, r"\[sudo\] password for \S+: *$").symptom(),
        Pattern::new(
            84,
            concat!(
                r"no supported sudo method|sudo.* (requires|needs|asks for) a (password|tty|terminal)",
                r"|must be run as root|ERROR IsPrivilegedUser|not in (the )?sudoers|user NOT in sudoers",
                r"|(need|requires?) (to (be|run as) )?(root|sudo) (privileges|permissions?|access)",
                r"|Timeout \(\d+s\) waiting for privilege|sudo: (sorry|I'm sorry)|doas: (Auth|Operation not)"
            ),
        ),
        Pattern::new(30, r"failed to (execute|run) (cmd|command)\W+sudo .*exited with status 1\b"),
        shared::ABOUT_SUDO.odds(14),
    ],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let failed = login::failed_hop(context)?;
    let SshFailure::SudoDenied { why, output } = failed.failure else { return None };
    let alias = &failed.hop.alias;
    let user = &failed.hop.user;
    let password = "Give the password on a terminal, with --sudo-password-file, or in JOINCTL_SUDO_PASSWORD.";
    let (reason, advice) = match why {
        SudoProblem::NotInstalled => ("sudo is not installed", "Log in as root, or install sudo."),
        SudoProblem::PasswordNeeded => ("sudo requires a password", password),
        SudoProblem::PasswordWrong => ("sudo rejects the password", password),
        SudoProblem::NeedsTerminal => ("sudo requires a terminal", "Turn requiretty off for this user in sudoers."),
        SudoProblem::NotAllowed => {
            ("sudoers does not allow this user", "Log in as root or as a user who may use sudo, with --ssh-username.")
        }
    };
    let finding = Finding::new(&CAUSE, Confirmed, format!("{user} cannot become root on {alias}: {reason}"));
    Some(
        finding
            .on_link(Link::Ssh)
            .blocks_if(failed.blocks)
            .with_evidence(alias, if output.is_empty() { reason } else { output })
            .advise("here", advice),
    )
}
