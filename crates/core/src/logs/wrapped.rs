//! Rejoins a line that a chat program or a terminal wrapped.

use std::sync::LazyLock;

use regex::bytes::Regex;

use super::groups::MatchGroups;
use super::{Position, index};

/// People paste short texts. Past this many lines the log is a file, and joining would only cost time.
const MAX_PASTED_LINES: u64 = 5000;
const MAX_PARTS: usize = 24;
const WIDTHS: std::ops::RangeInclusive<usize> = 16..=320;

/// How a program starts a record: a date, a klog header, a level, a tag or a prompt.
static RECORD_START: LazyLock<Option<Regex>> = LazyLock::new(|| {
    index::compile(concat!(
        r"^([a-z]{3} +\d+ \d\d:\d\d|\d{4}[-/]\d\d[-/]\d\d[ T]|[IWEF]\d{4} \d|time=|\[ *\d+[.-]",
        r"|\[(ERROR|WARNING|preflight)",
        r"|(Normal|Warning)  |[EW]: |(INFO|WARN|ERRO|FATA)\[|TASK \[|error execution|fatal: |\{.|[$#] )",
    ))
});

#[derive(Default)]
pub struct WrappedLine {
    parts: Vec<Vec<u8>>,
    first: Position,
    last: Position,
}

impl WrappedLine {
    pub fn push(&mut self, position: Position, text: &[u8], groups: &mut MatchGroups) {
        if position.order > MAX_PASTED_LINES {
            return self.flush(groups);
        }
        let continues = position.line == self.last.line + 1
            && self.parts.len() < MAX_PARTS
            && self.parts.last().is_some_and(|part| WIDTHS.contains(&part.len()))
            && !RECORD_START.as_ref().is_some_and(|start| start.is_match(text));
        if !continues {
            self.flush(groups);
            self.first = position;
        }
        self.parts.push(text.to_vec());
        self.last = position;
    }

    pub fn flush(&mut self, groups: &mut MatchGroups) {
        if self.parts.len() > 1 {
            // A chat breaks at a space. A terminal breaks anywhere, and then only a short line has lost a space.
            let width = self.parts.iter().map(Vec::len).max().unwrap_or_default();
            let mut unbroken = Vec::new();
            for (index, part) in self.parts.iter().enumerate() {
                unbroken.extend_from_slice(part);
                if part.len() < width && index + 1 < self.parts.len() {
                    unbroken.push(b' ');
                }
            }
            let readings = [self.parts.join(&b' '), unbroken, self.parts.concat()];
            groups.read_joined(self.first, self.last, &self.parts, &readings);
        }
        self.parts.clear();
    }
}
