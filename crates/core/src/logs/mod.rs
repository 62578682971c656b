//! The cause from text alone.
//!
//! Bytes are decoded, split into lines, cleaned and matched against the patterns of [`crate::causes`]. Lines that match
//! alike share one sighting, so memory does not grow with the log. `ranking` then weighs the sightings.

mod clean;
mod decode;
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
mod wrapped;

use joinctl_model::report::{Confidence, HostReport, Status, Unchecked};

/// Reads one log in pieces of any size, in bounded memory.
#[derive(Default)]
pub struct Scanner {
    decoder: decode::Decoder,
    splitter: lines::Splitter,
    reader: LineReader,
}

impl Scanner {
    pub fn new() -> Self {
        Self::default()
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        let Self { decoder, splitter, reader } = self;
        decoder.feed(bytes, &mut |text| splitter.feed(text, &mut |number, line| reader.read(number, line)));
    }

    /// Whether what was fed so far is not text. Such input is not read.
    pub fn is_binary(&self) -> bool {
        self.decoder.is_binary()
    }

    /// The report: `broken` when there is a blocker, else `unknown`, since no log shows that a host works now.
    pub fn finish(self, name: &str) -> HostReport {
        let Self { mut decoder, mut splitter, mut reader } = self;
        let mut report = HostReport { host: name.to_owned(), ..HostReport::default() };
        if decoder.is_binary() {
            report.unchecked.push(Unchecked { what: "the log".into(), reason: "it is binary data, not text".into() });
            return report;
        }
        decoder.finish(&mut |text| splitter.feed(text, &mut |number, line| reader.read(number, line)));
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
