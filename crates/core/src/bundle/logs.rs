//! Takes out of a log the parts in which a program repeats its input: commands, configs and pod specs.

use std::borrow::Cow;
use std::sync::LazyLock;

use joinctl_model::redact::PLACEHOLDER;
use regex::{Captures, Regex};

use super::log_fields::{self, Block};
use super::{Log, flags, pattern, urls};

/// In each, what lies between the two groups is hidden.
const ECHOES: [&str; 15] = [
    // containerd's dumps of its config, and of a container's.
    r"(with config )\{.*()",
    r"((?:[Cc]ontainer|[Ss]andbox) (?:\S+ )?(?:config|spec):? )[&{(].*()",
    r"(&(?:Container|EphemeralContainer|Pod|PodSpec|ContainerConfig|PodSandboxConfig|Probe|ExecAction)\{).*?(\} start failed in pod|$)",
    // The commands of probes and hooks, and what they printed.
    r"(with command )\[.*()",
    r"(lifecycle hook )\(.*()",
    r"(command )'.*' exited with .*()",
    r#"(command (?:timed out: )?)\\*".*"( timed out)"#,
    // cloud-init, on a command that failed and on user data that it cannot use.
    r"([Cc]ommand:? '?[\[(]'[^']*', ).*()",
    r"(shellify.*?(?:Got: |[\[{])).*()",
    r"(Unhandled non-multipart \S+ userdata: ).*()",
    // sudo, systemd and the kernel.
    r"(COMMAND=\S+ ).*()",
    r"([Ii]nvalid environment assignment[^:']*:?).*()",
    r"(Invalid syntax, ignoring: ).*()",
    r"(run-[a-z0-9-]+\.(?:service|scope) - (?:\[systemd-run\] )?\S+ ).*()",
    r"(\] (?:Kernel c|C)ommand line: ).*()",
];
/// How the kubelet words a probe that failed by itself. Anything else is the output of the probe's command.
const PROBE_ERRORS: [&str; 6] =
    ["Get ", "dial tcp", "HTTP probe failed with statuscode", "rpc error", "command ", PLACEHOLDER];
/// A traced command that mentions one of these shows that the machine tried to join.
const SIGNS_OF_A_JOIN: [&str; 4] = ["kubeadm", "kubelet", "k8s.io", "kubernetes.io"];
const END_OF_CONTAINER: &str = "} start failed in pod";
const MAX_QUOTE_LINES: usize = 500;

static COMPILED_ECHOES: LazyLock<Vec<Regex>> = LazyLock::new(|| ECHOES.into_iter().map(pattern).collect());
/// What the journal or the console puts before a program's own line.
static PREFIX: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[^+\s]\S* +(?:\S+ +){0,4}?[^\s\[]+\[[0-9]+\]: ?"));
static STRUCTURED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#"^(?:[IWEF][0-9]{4} [0-9:.]+ +[0-9]+ \S+\] "|time="|\{")"#));
static TRACE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?:^|\r|: |\] )\++ +|^\++[^-+=\s]"));

pub fn trim(kind: Log, text: &str) -> String {
    let lines: Vec<(&str, &str)> = text.split('\n').map(split_prefix).collect();
    // The log may start in the middle of a block, and then its name is not known.
    let first_end = lines.iter().map(|(_, line)| *line).find(|line| !is_in_block(line));
    let mut block = first_end.filter(|line| ends_block(line)).map(|_| Block::Dropped);
    let mut hidden_until = 0;
    let mut kept = Vec::with_capacity(lines.len());
    for (index, &(prefix, line)) in lines.iter().enumerate() {
        if index < hidden_until {
            continue;
        }
        let following = lines.get(index + 1..).unwrap_or_default();
        let line = if let Some(open) = block.as_mut().filter(|_| is_in_block(line)) {
            let Some(line) = block_line(line, open) else { continue };
            line
        } else if STRUCTURED.is_match(line) || (block.is_some() && ends_block(line)) {
            let (line, opened) = log_fields::trim(line);
            block = opened;
            line
        } else if let Some(trace) = TRACE.find(line) {
            hidden_until = index + 1 + quoted_lines(line, following);
            traced(line, trace.end())
        } else {
            // The YAML parser goes on to quote the line that it stopped at.
            hidden_until = if line.contains(" string>\", line ") && line.ends_with(':') { index + 2 } else { 0 };
            if kind == Log::Boot { without_password(line) } else { line.to_owned() }
        };
        let line = without_echoes(&line);
        let line = if kind == Log::Boot { urls::all_public(&line) } else { urls::without_logins(&line) };
        kept.push(format!("{prefix}{line}"));
    }
    kept.join("\n")
}

/// The message of an Event or a condition, in which one echo may span lines.
pub fn message(text: &str) -> String {
    const BREAK: &str = "\u{2028}";
    urls::without_logins(&without_echoes(&text.replace('\n', BREAK)).replace(BREAK, "\n")).into_owned()
}

fn split_prefix(line: &str) -> (&str, &str) {
    line.split_at(PREFIX.find(line).map_or(0, |prefix| prefix.end()))
}

/// klog starts these with a tab, which the journal shows as spaces.
fn is_in_block(line: &str) -> bool {
    line.is_empty() || line.starts_with('\t') || line.starts_with("  ")
}

fn ends_block(line: &str) -> bool {
    line == " >" || line.starts_with(" > ")
}

/// The kubelet puts a container's whole spec before the error that kept it from starting.
fn block_line(line: &str, block: &mut Block) -> Option<String> {
    match *block {
        Block::Kept => {
            if line.contains("&Container{") && !line.contains(END_OF_CONTAINER) {
                *block = Block::Dropped;
            }
            Some(line.to_owned())
        }
        Block::Dropped => {
            let error = line.split_at(line.rfind(END_OF_CONTAINER)?).1;
            *block = Block::Kept;
            Some(format!("\t{error}"))
        }
    }
}

/// A line of `set -x` keeps the name of its program or variable.
fn traced(line: &str, start: usize) -> String {
    static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(?:[A-Za-z0-9_]+=|[A-Za-z0-9_./\[-]+(?:\s|$))"));
    let (lead, command) = line.split_at(start);
    // With a prompt of its own (`PS4`), there is no telling where the command starts.
    let (lead, name) = match lead.ends_with(' ') {
        true => (lead, NAME.find(command).map_or("", |name| name.as_str())),
        false => ("+ ", ""),
    };
    if name.trim_end() == command.trim_end() {
        return line.to_owned();
    }
    let sign = SIGNS_OF_A_JOIN.into_iter().find(|sign| command.contains(sign) && !name.contains(sign));
    format!("{lead}{name}{PLACEHOLDER}{}", sign.map(|sign| format!(" # {sign}")).unwrap_or_default())
}

/// How many more lines a quoted argument of a traced command takes.
fn quoted_lines(line: &str, following: &[(&str, &str)]) -> usize {
    let has_odd_quotes = |line: &str| (line.matches('\'').count() - line.matches("\\'").count()) % 2 == 1;
    if !has_odd_quotes(line) || !(line.contains(" '") || line.contains("='")) {
        return 0;
    }
    following.iter().take(MAX_QUOTE_LINES).position(|(_, line)| has_odd_quotes(line)).map_or(0, |last| last + 1)
}

/// cloud-init prints each random password that it sets as `user:password`, alone on a line.
fn without_password(line: &str) -> String {
    static LOGIN: LazyLock<Regex> = LazyLock::new(|| pattern(r"^([A-Za-z_][A-Za-z0-9_.-]*):\S+\s*$"));
    let user = LOGIN.captures(line).and_then(|found| found.get(1)).map(|user| user.as_str());
    user.filter(|user| !["http", "https"].contains(user))
        .map_or_else(|| line.to_owned(), |user| format!("{user}:{PLACEHOLDER}"))
}

fn without_echoes(line: &str) -> String {
    static PROBE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"((?:Liveness|Readiness|Startup) probe (?:failed|warning|errored[a-z ]*): )(.+)"));
    static FLAG_VALUE: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"FLAG: --(?<logged>[a-z0-9_-]+)=.*|invalid argument \\*".*" for \\*"--(?<refused>[a-z0-9_-]+).*"#)
    });
    let mut line = line.to_owned();
    for echo in COMPILED_ECHOES.iter() {
        if let Cow::Owned(changed) =
            echo.replace_all(&line, |found: &Captures| [&found[1], PLACEHOLDER, &found[2]].concat())
        {
            line = changed;
        }
    }
    let line = PROBE.replace(&line, |found: &Captures| {
        let is_kubelets = PROBE_ERRORS.iter().any(|start| found[2].starts_with(start));
        format!("{}{}", &found[1], if is_kubelets { urls::all_public(&found[2]) } else { PLACEHOLDER.into() })
    });
    let line = FLAG_VALUE.replace(&line, |found: &Captures| match (found.name("logged"), found.name("refused")) {
        (Some(flag), _) if !flags::keeps_value(flag.as_str()) => format!("FLAG: --{}={PLACEHOLDER}", flag.as_str()),
        (_, Some(flag)) if !flags::keeps_value(flag.as_str()) => {
            format!("invalid argument \"{PLACEHOLDER}\" for \"--{}\" flag", flag.as_str())
        }
        _ => found[0].to_owned(),
    });
    line.into_owned()
}
