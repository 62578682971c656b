//! Finds the error that stopped a program when no pattern knows it, and says what that error names.

use std::sync::LazyLock;

use regex::bytes::{Captures, Regex};

use super::groups::MatchGroups;
use super::index::{self, INDEX};
use super::tail::Tail;
use super::{Position, quote};
use crate::causes::{Pattern, PatternRole, harmless, recovery};
use crate::error_text::{ErrorText, Subject};

const MAX_SUBJECTS: usize = 3;
/// A warning with lower odds only names a subject. One with these odds knows the line.
const KNOWN_WARNING_ODDS: u8 = 20;

/// How programs mark the error that ends them, or ends a pod's start.
static FATAL: LazyLock<Option<Regex>> = LazyLock::new(|| {
    index::compile(concat!(
        r#"(^|\s)F\d{4} \d\d:|level"?[=:] ?"?(fatal|panic)|\bFATA ?\[|\[FATAL\]|(^|: )(fatal|panic|fatal error): "#,
        r#"|"command failed"|failed to run Kubelet|Failed to start ContainerManager|error execution phase"#,
        r"|\[ERROR [\w-]+\]|Failed to create pod sandbox|OCI runtime create failed|^containerd: |\]: containerd: ",
    ))
});

/// The line passes on another error, or says only that something ran out of time.
static SAYS_NOTHING: LazyLock<Option<Regex>> = LazyLock::new(|| {
    index::compile(concat!(
        r"[:{\[]$|errors occurred|non-zero return code|exit (status|code):? \d+\W*$|timed out|timeout|deadline exceeded",
        r"|context canceled|couldn't initialize a Kubernetes cluster|leaderelection lost|leader election lost",
    ))
});

/// The value of a structured line's error or message. It ends where the next field starts.
static FIELDS: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let field = |key| index::compile(&format!(r#"(\b{key}"?[=:] ?")(.*?)("( [\w.]+=|, ?"\w+":|\}}|$))"#));
    ["msg", "err(?:or)?"].into_iter().filter_map(field).collect()
});

/// The last fatal error that says something and was not followed by a recovery, if no pattern knows it.
pub fn fatal_error<'a>(tail: &'a Tail, groups: &MatchGroups) -> Option<(Position, &'a [u8])> {
    let (fatal, says_nothing) = (FATAL.as_ref()?, SAYS_NOTHING.as_ref()?);
    let recoveries = [recovery::JOINED, recovery::NODE_READY, recovery::SANDBOX_RUNS, recovery::KUBELET_HEALTHY];
    let start = recoveries.into_iter().filter_map(|regex| groups.last(regex)).max();
    let parts_of = |line: u64| tail.lines_after(start).filter(move |(part, _)| part.line == line).map(|(_, text)| text);
    let is_ignored = |line: u64| parts_of(line + 1).any(|text| text.starts_with(b"...ignoring"));
    let (position, text) = tail.lines_after(start).rfind(|(position, text)| {
        fatal.is_match(text) && !says_nothing.is_match(text) && !is_ignored(position.line) && !is_routine(text)
    })?;
    let line = position.line;
    let wrapped = groups.all().filter(|group| group.first.line <= line && Some(line) <= group.joined_to);
    let matchers = parts_of(line).flat_map(|part| INDEX.matching(part));
    let matchers: Vec<_> = matchers.chain(wrapped.flat_map(|group| group.matchers.clone())).collect();
    let is_known =
        patterns(&matchers).any(|pattern| pattern.role == PatternRole::Fault && pattern.odds >= Pattern::LIKELY);
    (!is_known).then_some((position, text))
}

/// Healthy machines print it too, as a kubelet does while it waits for its join.
fn is_routine(text: &[u8]) -> bool {
    let matchers = INDEX.matching(text);
    let mut harmless = [harmless::NOISE, harmless::CAUTION].into_iter().filter_map(|regex| INDEX.id(regex));
    harmless.any(|id| matchers.contains(&id))
        || patterns(&matchers).any(|pattern| pattern.role == PatternRole::Warning && pattern.odds >= KNOWN_WARNING_ODDS)
}

fn patterns(matchers: &[usize]) -> impl Iterator<Item = &'static Pattern> {
    let matchers = matchers.iter().filter_map(|&id| INDEX.matchers.get(id));
    matchers.flat_map(|matcher| &matcher.causes).map(|(_, pattern)| *pattern)
}

pub fn notes(position: Position, text: &[u8]) -> Vec<String> {
    let error = ErrorText::read(&with_inner_quotes_escaped(&quote::masked(text)));
    let mut notes = vec![format!(
        "This is a cause that joinctl does not know. The innermost error, on line {}, is: {}",
        position.line, error.innermost
    )];
    notes.extend(error.subjects.iter().take(MAX_SUBJECTS).map(|subject| format!("It names {}.", describe(subject))));
    notes
}

/// Cleaning undid the escapes, and without them a quote inside a field would seem to end it.
fn with_inner_quotes_escaped(text: &str) -> String {
    let escape = |found: &Captures| {
        let part = |index| String::from_utf8_lossy(found.get(index).map_or(&[][..], |part| part.as_bytes()));
        format!("{}{}{}", part(1), part(2).replace('"', "\\\""), part(3)).into_bytes()
    };
    let escaped = FIELDS.iter().fold(text.as_bytes().to_vec(), |text, field| field.replace(&text, escape).into_owned());
    String::from_utf8_lossy(&escaped).into_owned()
}

/// Subjects hold only characters that mean nothing to a shell, but for a backslash in a unit's name.
fn describe(subject: &Subject) -> String {
    match subject {
        Subject::Path(path) => format!("the path {path}: see `namei -l {path}` and `findmnt -T {path}`"),
        Subject::Program(name) => format!("the program {name}: see `ldd \"$(command -v {name})\"`"),
        Subject::Unit(name) => format!("the unit {name}: see `journalctl -b -u '{name}'`"),
        Subject::Device(name) => format!("the network device {name}: see `ip -d address show {name}`"),
        Subject::Address(address) => format!("the address {address}: see `ip route get {address}`"),
    }
}
