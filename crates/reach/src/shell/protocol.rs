//! The shell text that starts `sh`, as root if need be, and hands it one script.
//!
//! Each marker is printed in two halves, so that an echo or a trace of the text cannot pass for it.

use secrecy::SecretString;

use crate::Exec;

/// Sections of both output streams, in the order of [`markers`].
pub const LOGIN_NOISE: usize = 0;
pub const SUDO: usize = 1;
pub const READY: usize = 2;
pub const BODY: usize = 3;
pub const STATUS: usize = 4;
pub const DONE: usize = 5;

pub const SUDO_PROMPT: &str = "joinctl-sudo-prompt:";

/// Written to a running script's shell to stop it. The end of input alone, as after a lost connection, does not.
pub const STOP: &[u8] = b"\n";

/// The shell's own `read` takes one byte at a time. For a longer script, it is quicker to start `head`.
const MAX_INLINE_BYTES: usize = 4096;

/// Sets `$u` to the user's ID. Linux tells it without starting a process.
const FIND_USER_ID: &str = concat!(
    "k=; f=/proc/self/status; [ -r $f ] && while read -r k r u x; do case $k in Uid:) break; esac; done <$f; ",
    r#"[ "$k" = Uid: ] || u=$(id -u)"#,
);

pub const ENVIRONMENT: &str =
    "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:$PATH; LC_ALL=C; export PATH LC_ALL";

/// The user that the shell runs as. A login as root never calls sudo.
#[derive(Clone)]
pub enum RunAs {
    User,
    /// `sudo -n`, which may use the credentials that sudo has cached for this terminal.
    CachedSudo,
    /// Ignores cached credentials, so that what works once keeps working.
    Sudo,
    SudoWith(SecretString),
}

/// The streams' markers differ, because a login script may send both to standard output.
pub const STDOUT: &str = "joinctl-out-";
pub const STDERR: &str = "joinctl-err-";

pub fn markers(stream: &str, nonce: &str) -> Vec<String> {
    let fixed = ["login", "ready"].map(|name| format!("{stream}{name}"));
    fixed.into_iter().chain(["begin", "status", "done"].map(|name| format!("{stream}{name}-{nonce}"))).collect()
}

fn mark(name: &str) -> String {
    format!("printf %s%s {STDERR} {name} >&2; printf %s%s {STDOUT} {name}")
}

pub fn quote(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// The arguments of `/bin/sh`. They hold no quote, backslash, `!` or newline, which login shells read differently.
pub fn arguments(run_as: &RunAs) -> [String; 6] {
    let sudo = |flags: &str| format!(r#"{FIND_USER_ID}; echo "$u"; [ "$u" = 0 ] || set -- sudo {flags} "$@"; "#);
    let sudo = match run_as {
        RunAs::User => String::new(),
        RunAs::CachedSudo => sudo("-n"),
        RunAs::Sudo => sudo("-k -n"),
        RunAs::SudoWith(_) => sudo(&format!("-k -S -p {SUDO_PROMPT}")),
    };
    let outer = format!(r#"{ENVIRONMENT}; {}; {sudo}exec "$@" sh $$"#, mark("login"));
    // Lines before the header are skipped: one is the password, when sudo did not ask for it after all.
    let inner = format!(
        r#"{}; until [ "$joinctl_word" = joinctl-script ]; do read -r joinctl_word joinctl_line || exit; done; {}"#,
        mark("ready"),
        r#"eval "$joinctl_line""#,
    );
    ["-c".into(), outer, "sh".into(), "/bin/sh".into(), "-c".into(), inner]
}

/// A command line that sh, zsh, fish and tcsh all read alike.
pub fn command_line(arguments: &[String]) -> String {
    arguments.iter().fold("exec /bin/sh".to_owned(), |line, argument| format!("{line} '{argument}'"))
}

/// What the shell reads once it is ready. The braces keep a script that arrives in part from running at all.
pub fn input(exec: &Exec, nonce: &str) -> String {
    let script = quote(&exec.script);
    let rest = runner(exec, nonce);
    // Some shells' `read` spoils other bytes.
    let is_plain = script.bytes().all(|byte| matches!(byte, b'\t' | b'\n' | b' '..=b'~'));
    if is_plain && script.len() <= MAX_INLINE_BYTES {
        // A shell starts with a newline as the last of the three characters in IFS.
        let script = script.replace('\n', r#"'"${IFS#??}"'"#);
        return format!("joinctl-script {{ joinctl_script={script}; {rest}; }}\n");
    }
    let body = format!("{{ joinctl_script={script}; {rest}; }}");
    format!("joinctl-script eval \"$(exec head -c {})\"\n{body}", body.len())
}

/// One line that runs `$joinctl_script` between the markers, beside a process that waits for [`STOP`].
///
/// A stop signals only a process group that this shell or its launcher (`$1`) leads. Some SSH servers leave
/// commands in their own group, where `kill 0` would end the server.
fn runner(exec: &Exec, nonce: &str) -> String {
    let signal_group = |signal| format!(r#"kill -s {signal} -- "-$$" || kill -s {signal} -- "-$1""#);
    let stop = format!(r#"{} || kill "$$""#, signal_group("TERM"));
    let watch = match exec.patience {
        None => format!("read -r joinctl_word <&3 && {{ {stop}; }}"),
        // Nothing else would end its commands, even those that ignore SIGTERM.
        Some(_) => format!("read -r joinctl_word <&3; trap '' TERM; {stop}; sleep 1; {}", signal_group("KILL")),
    };
    let commands = [
        ENVIRONMENT,
        "exec 3<&0 </dev/null",
        &format!("{{ {watch}; }} >/dev/null 2>&1 & exec 3<&-"),
        &mark(&format!("begin-{nonce}")),
        r#"( set --; eval "$joinctl_script" )"#,
        "joinctl_status=$?",
        r#"kill "$!" 2>/dev/null"#,
        &format!(r#"printf %s%s%s {STDOUT} status-{nonce} "$joinctl_status ""#),
        &format!("printf %s%s {STDERR} status-{nonce} >&2"),
        &mark(&format!("done-{nonce}")),
        r#"exit "$joinctl_status""#,
    ];
    commands.join("; ")
}
