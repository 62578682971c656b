//! Finds causes in log text.
//!
//! The text is split into lines, cleaned and matched against the patterns of [`crate::causes`]. Lines that match the
//! same patterns share one group, so memory does not grow with the log. `ranking` then turns the groups into findings.

mod clean;

mod cache;
mod compare;
mod details;
mod groups;
mod index;
mod lines;
mod link;
mod literals;
mod quote;
mod ranking;
mod search;
mod tail;
mod text_check;
mod unknown;
mod wrapped;

use joinctl_model::report::{Confidence, HostReport, Severity, Status, Unchecked};
use joinctl_model::text::TextError;

/// Reads one log in pieces of any size, in bounded memory.
#[derive(Default)]
pub struct Scanner {
    text_check: text_check::TextCheck,
    splitter: lines::Splitter,
    reader: LineReader,
}

impl Scanner {
    pub fn new() -> Self {
        Self::default()
    }

    /// `bytes` is UTF-8, as [`joinctl_model::text::reader`] gives it. Invalid bytes are ignored.
    pub fn feed(&mut self, bytes: &[u8]) {
        let Self { text_check, splitter, reader } = self;
        text_check.feed(bytes, &mut |text| splitter.feed(text, &mut |number, line| reader.read(number, line)));
    }

    /// Why the input so far is not a text log. The scanner does not read such input.
    pub fn problem(&self) -> Option<TextError> {
        self.text_check.problem()
    }

    /// The status is `broken` if there is a blocker. Otherwise it is `unknown`: a log cannot show that a host works
    /// now.
    pub fn finish(self, name: &str) -> HostReport {
        let Self { mut text_check, mut splitter, mut reader } = self;
        let mut report = HostReport { host: name.to_owned(), ..HostReport::default() };
        if let Some(problem) = text_check.problem() {
            report.unchecked.push(Unchecked { what: "the log".into(), reason: problem.to_string() });
            return report;
        }
        text_check.finish(&mut |text| splitter.feed(text, &mut |number, line| reader.read(number, line)));
        splitter.finish(&mut |number, line| reader.read(number, line));
        reader.wrapped_line.flush(&mut reader.groups);

        let decision = ranking::decide(&reader.groups);
        (report.findings, report.notes) = (decision.findings, decision.notes);
        if !decision.is_specific {
            reader.admit_what_is_unknown(&mut report);
        }
        if report.blockers().next().is_some() {
            report.status = Status::Broken;
        } else if reader.tail.is_empty() {
            report.unchecked.push(Unchecked { what: "the log".into(), reason: "it is empty".into() });
        }
        report
    }
}

/// [`Scanner`] for text that is already in memory.
pub fn explain(name: &str, text: &str) -> HostReport {
    let mut scanner = Scanner::new();
    scanner.feed(text.as_bytes());
    scanner.finish(name)
}

/// The position of a cleaned line in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    /// Orders the parts of a line that holds escaped line breaks.
    order: u64,
    line: u64,
    /// The line states a final result, so a later success belongs to another host or to an older event.
    is_final_result: bool,
}

#[derive(Default)]
struct LineReader {
    cleaner: clean::Cleaner,
    wrapped_line: wrapped::WrappedLine,
    groups: groups::MatchGroups,
    tail: tail::Tail,
    order: u64,
}

impl LineReader {
    fn read(&mut self, number: u64, raw: &[u8]) {
        let mut is_final_result = false;
        self.cleaner.clean(raw, &mut |text| {
            self.order += 1;
            is_final_result |= [&b"fatal: ["[..], b"Ready "].iter().any(|start| text.starts_with(start));
            let position = Position { order: self.order, line: number, is_final_result };
            self.wrapped_line.push(position, text, &mut self.groups);
            self.groups.read(position, text);
            self.tail.push(position, text);
        });
    }

    /// A broad wording, such as a timeout, is no likely cause beside a fatal error that no pattern knows.
    fn admit_what_is_unknown(&self, report: &mut HostReport) {
        let fatal_error = unknown::fatal_error(&self.tail, &self.groups);
        if fatal_error.is_some() {
            let blockers = report.findings.iter_mut().filter(|finding| finding.severity == Severity::Blocker);
            blockers.for_each(|finding| finding.confidence = Confidence::Possible);
        }
        if report.blockers().any(|finding| finding.confidence != Confidence::Possible) {
            return;
        }
        let errors = self.tail.repeated_errors(ranking::joined_at(&self.groups));
        // With a finding or a recovery to report, the most frequent error may well be a known one.
        let knows_nothing = report.findings.is_empty() && report.notes.is_empty();
        let most_frequent = errors.first().filter(|_| knows_nothing).map(|error| (error.position, error.text));
        if let Some((position, text)) = fatal_error.or(most_frequent) {
            report.notes.extend(unknown::notes(position, text));
        }
        report.notes.extend(errors.iter().map(tail::RepeatedError::note));
    }
}
