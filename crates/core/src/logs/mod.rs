//! The cause from text alone.
//!
//! Bytes are decoded, split into lines, cleaned and matched against the patterns of [`crate::causes`]. Lines that match
//! alike share one sighting, so memory does not grow with the log. `ranking` then weighs the sightings.

mod clean;

mod index;
mod lines;
mod link;
mod literals;
mod notes;
mod quote;
mod ranking;
mod repeats;
mod search;
mod sightings;
mod text_check;
mod wrapped;

use joinctl_model::report::{Confidence, HostReport, Status, Unchecked};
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

    /// The report: `broken` when there is a blocker, else `unknown`, since no log shows that a host works now.
    pub fn finish(self, name: &str) -> HostReport {
        let Self { mut text_check, mut splitter, mut reader } = self;
        let mut report = HostReport { host: name.to_owned(), ..HostReport::default() };
        if let Some(problem) = text_check.problem() {
            report.unchecked.push(Unchecked { what: "the log".into(), reason: problem.to_string() });
            return report;
        }
        text_check.finish(&mut |text| splitter.feed(text, &mut |number, line| reader.read(number, line)));
        splitter.finish(&mut |number, line| reader.read(number, line));
        reader.paragraph.flush(&mut reader.sightings);

        (report.findings, report.notes) = ranking::decide(&reader.sightings);
        if report.blockers().next().is_some() {
            report.status = Status::Broken;
        } else if reader.tail.is_empty() {
            report.unchecked.push(Unchecked { what: "the log".into(), reason: "it is empty".into() });
        }
        if report.blockers().all(|finding| finding.confidence == Confidence::Possible) {
            report.notes.extend(reader.tail.repeated_errors(ranking::joined_at(&reader.sightings)));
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

/// Where a cleaned line stands in the log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    /// Orders the parts of a line that holds escaped line breaks.
    order: u64,
    line: u64,
    /// The line states an outcome, so a success further down is another host's, or an older event.
    outcome: bool,
}

#[derive(Default)]
struct LineReader {
    cleaner: clean::Cleaner,
    paragraph: wrapped::Paragraph,
    sightings: sightings::Sightings,
    tail: notes::Tail,
    order: u64,
}

impl LineReader {
    fn read(&mut self, number: u64, raw: &[u8]) {
        let mut outcome = false;
        self.cleaner.clean(raw, &mut |text| {
            self.order += 1;
            outcome |= [&b"fatal: ["[..], b"Ready "].iter().any(|start| text.starts_with(start));
            let place = Position { order: self.order, line: number, outcome };
            self.paragraph.push(place, text, &mut self.sightings);
            self.sightings.read(place, text);
            self.tail.push(place, text);
        });
    }
}
