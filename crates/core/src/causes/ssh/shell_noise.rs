use joinctl_model::link::Link;
use joinctl_model::report::Finding;

use crate::causes::pattern::Pattern;
use crate::causes::{Cause, Rule};
use crate::context::HostContext;

pub static CAUSE: Cause = Cause {
    name: "ssh.shell-noise",
    title: "A login script's output breaks the session",
    explanation: "A shell start-up file prints text in sessions that have no terminal. scp, sftp, rsync and Ansible \
        misread that text as part of their protocol.",
    check: "`ssh HOST true | wc -c` must print 0.",
    advice: "Print only in interactive shells: begin ~/.bashrc with `case $- in *i*) ;; *) return ;; esac`.",
    patterns: &[
        Pattern::new(
            94,
            concat!(
                r"Received message too long \d|Ensure the remote shell produces no output|is your shell clean",
                r"|Garbage packet received|sftp: .*packet too long|error receiving version packet.*too long"
            ),
        ),
        Pattern::new(
            60,
            concat!(
                r"protocol error: (unexpected <newline>|mtime\.sec|bad mode|expected control)",
                r"|Module invocation had junk after the JSON|sftp.*packet too long"
            ),
        ),
        Pattern::new(30, r"stdin: is not a tty|ttyname failed: Inappropriate ioctl|tput: No value for .TERM").warning(),
        Pattern::new(
            40,
            concat!(
                r"sftp transfer mechanism failed|Failed to start sftp|unexpected server version",
                r#"|strconv\.\w+: parsing "[^"]*(Welcome|Last login|warning|bash: )"#,
                r"|Unable to parse (the )?(remote )?(home|temp) dir|EOF during negotiation"
            ),
        )
        .symptom(),
        Pattern::new(28, r"warning: setlocale: LC_").warning(),
        Pattern::new(
            64,
            concat!(
                r"sftp.*(unexpected packet|server unexpectedly closed|unknown packet)",
                r"|protocol version mismatch -- |TERM environment variable not set.*(scp|sftp|parse)",
                r"|scp: protocol error"
            ),
        ),
    ],
    rule: Rule::One(rule),
    ..Cause::BLANK
};

fn rule(context: &HostContext) -> Option<Finding> {
    let hop = context.facts.ssh.as_ref()?.hops.last().filter(|_| !context.is_adding())?;
    let finding = context
        .confirmed(&CAUSE, "prints text at each login: joinctl ignores it, but it can break scp, sftp and Ansible");
    Some(finding.on_link(Link::Ssh).blocks_if(false).with_evidence(&hop.alias, hop.shell_noise.as_ref()?))
}
