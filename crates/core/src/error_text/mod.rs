//! Takes an error message apart: its innermost error, the kernel's reason, and the things that it names.
//!
//! It knows how programs wrap errors, and nothing about any single fault.

mod errno;
mod subjects;

use std::sync::LazyLock;

use regex::Regex;

pub use self::errno::Errno;
pub use self::subjects::Subject;

const MAX_INPUT_BYTES: usize = 8000;
const MAX_INNERMOST_CHARS: usize = 300;
/// The innermost error has at least this many words, so that "exit status 1" never stands alone.
const MIN_WORDS: usize = 5;

#[derive(Clone, Debug, PartialEq)]
pub struct ErrorText {
    /// The end of the message, without the words of the callers that only passed it on.
    pub innermost: String,
    pub errno: Option<Errno>,
    /// The innermost first.
    pub subjects: Vec<Subject>,
}

impl ErrorText {
    /// `message` is an Event's message, or a line of a log.
    pub fn read(message: &str) -> Self {
        let text = unwrapped(message.get(..message.floor_char_boundary(MAX_INPUT_BYTES)).unwrap_or_default());
        let errno = Errno::last_in(&text);
        let text = without_stack_trace(&text);
        let found = subjects::find(text);
        let innermost = innermost(text, found.first().map(|(position, _)| *position));
        Self { innermost, errno, subjects: found.into_iter().map(|(_, name)| name).collect() }
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.subjects.iter().filter_map(|subject| match subject {
            Subject::Path(path) => Some(path.as_str()),
            _ => None,
        })
    }

    pub fn programs(&self) -> impl Iterator<Item = &str> {
        self.subjects.iter().filter_map(|subject| match subject {
            Subject::Program(name) => Some(name.as_str()),
            _ => None,
        })
    }
}

/// Whether a line of a log reports a failure.
pub fn is_error(line: &str) -> bool {
    static ERROR: LazyLock<Option<Regex>> = LazyLock::new(|| {
        let words = r"err(or)?|fail(ed|ure|s)?|fatal|panic|denied|refused|cannot|can't|could not|couldn't|unable";
        Regex::new(&format!(r"(?i-u:\b({words}|timed out|not found|no such)\b)|^[EF][0-9]{{4}} |^E: ")).ok()
    });
    let is_routine = ["level=info", "level=debug"].iter().any(|level| line.contains(level))
        || line.strip_prefix('I').is_some_and(|rest| rest.bytes().take(4).filter(u8::is_ascii_digit).count() == 4);
    !is_routine && ERROR.as_ref().is_some_and(|error| error.is_match(line))
}

/// Messages that differ only in words with a digit, such as times and IDs, have the same shape.
pub fn shape(message: &str) -> String {
    message.split_whitespace().filter(|word| !word.contains(|c: char| c.is_ascii_digit())).collect::<Vec<_>>().join(" ")
}

/// The error of a structured log line, or else the message without its header. Escaped quotes are undone.
fn unwrapped(message: &str) -> String {
    static PARTS: LazyLock<Option<(Regex, Regex, Regex)>> = LazyLock::new(|| {
        let quoted = r#"[=:] ?"((?:[^"\\]|\\.)*)"#;
        Some((
            Regex::new(&format!(r#"(?:^|[\s,{{])"?err(?:or)?"?{quoted}"#)).ok()?,
            Regex::new(&format!(r#"(?:^|[\s,{{])"?msg"?{quoted}"#)).ok()?,
            Regex::new(r"[IWEF][0-9]{4} [0-9:.]+ +[0-9]+ \S+\] ").ok()?,
        ))
    });
    let Some((error, text, header)) = PARTS.as_ref() else { return message.to_owned() };
    let field = |regex: &Regex| Some(regex.captures(message)?.get(1)?.as_str());
    let body = match (field(text), field(error)) {
        (Some(text), Some(error)) => format!("{text}: {error}"),
        (Some(only), None) | (None, Some(only)) => only.to_owned(),
        (None, None) => {
            message.get(header.find(message).map_or(0, |found| found.end())..).unwrap_or(message).to_owned()
        }
    };
    let pieces = body.split("\\n").flat_map(|line| line.split("\\t")).map(|piece| piece.replace('\\', ""));
    let flat = pieces.collect::<Vec<_>>().join(" ").split_whitespace().collect::<Vec<_>>().join(" ");
    flat.trim_end_matches(": unknown").to_owned()
}

/// A Go program that crashes prints its error first, and then where each goroutine was.
fn without_stack_trace(text: &str) -> &str {
    let starts = [" goroutine ", " runtime stack:", " SIGABRT: ", " fatal error: newosproc"];
    let end = starts.iter().filter_map(|start| text.find(start)).min().filter(|end| *end > 0);
    end.and_then(|end| text.get(..end)).unwrap_or(text)
}

/// The last clauses: back to the one that names the last subject, if that is near enough.
fn innermost(text: &str, last_subject: Option<usize>) -> String {
    let starts = text.match_indices(": ").map(|(position, _)| position + 2);
    let clauses: Vec<(usize, &str)> =
        [0].into_iter().chain(starts).filter_map(|start| Some((start, text.get(start..)?))).collect();
    let fits = |rest: &str| rest.chars().count() <= MAX_INNERMOST_CHARS;
    let has_words = |rest: &str| rest.split(' ').count() >= MIN_WORDS;
    let from_subject = clauses
        .iter()
        .rfind(|(start, rest)| Some(*start) <= last_subject && has_words(rest))
        .filter(|(_, rest)| fits(rest));
    let rest =
        from_subject.or_else(|| clauses.iter().rfind(|(_, rest)| has_words(rest))).map_or(text, |(_, rest)| rest);
    let cut = if fits(rest) { "" } else { "…" };
    rest.chars().take(MAX_INNERMOST_CHARS).chain(cut.chars()).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_words_of_callers_are_dropped() {
        let error = ErrorText::read(
            "Failed to create pod sandbox: rpc error: code = Unknown desc = failed to start shim: start failed: \
             fork/exec /opt/bin/shim: resource temporarily unavailable: unknown",
        );
        assert_eq!(error.innermost, "fork/exec /opt/bin/shim: resource temporarily unavailable");
        assert_eq!(error.errno, Some(Errno::TryAgain));
        assert_eq!(error.subjects, [Subject::Program("/opt/bin/shim".into())]);
    }

    #[test]
    fn a_structured_line_gives_its_error() {
        let error = ErrorText::read(
            r#"E0102 15:04:05.000000 374 run.go:72] "command failed" err="failed to start: open \"/srv/k/state\": read-only file system" pod="a/b""#,
        );
        assert_eq!(error.innermost, r#"open "/srv/k/state": read-only file system"#);
        assert_eq!(error.paths().collect::<Vec<_>>(), ["/srv/k/state"]);
    }

    #[test]
    fn each_kind_of_subject_is_found_and_a_request_is_no_path() {
        let subjects = |text| ErrorText::read(text).subjects;
        assert_eq!(
            subjects(r#"Get "https://a.test/api/v1/nodes": dial tcp [2001:db8::1]:6443: i/o timeout"#),
            [Subject::Address("2001:db8::1".parse().unwrap())]
        );
        assert_eq!(
            subjects(r#"failed to set bridge addr: "cni7" already has an IP"#),
            [Subject::Device("cni7".into())]
        );
        assert_eq!(subjects("Dependency failed for data.mount."), [Subject::Unit("data.mount".into())]);
        assert_eq!(subjects(r#"exec: "runc": executable file not found in $PATH"#), [Subject::Program("runc".into())]);
        assert_eq!(subjects("GET /healthz/ping and /runtime.v1.RuntimeService/Status failed"), []);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_gives_a_short_error(text in r#"(err=|msg=|"|\\|: |/etc/|é|a| |\n){0,400}"#) {
            prop_assert!(ErrorText::read(&text).innermost.chars().count() <= MAX_INNERMOST_CHARS + 1);
        }
    }
}
