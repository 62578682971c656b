//! Keeps the last lines of the log, to show their errors when no cause is found.

use std::collections::{HashMap, VecDeque};

use super::{Position, quote};
use crate::error_text;

const MAX_LINES: usize = 500;
const MAX_ERRORS_SHOWN: usize = 5;

#[derive(Default)]
pub struct Tail(VecDeque<(Position, Vec<u8>)>);

/// The last of the errors that have one shape.
pub struct RepeatedError<'a> {
    pub times: usize,
    pub position: Position,
    pub text: &'a [u8],
}

impl Tail {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, position: Position, text: &[u8]) {
        let oldest = if self.0.len() >= MAX_LINES { self.0.pop_front() } else { None };
        let mut buffer = oldest.map(|(_, buffer)| buffer).unwrap_or_default();
        buffer.clear();
        buffer.extend_from_slice(text);
        self.0.push_back((position, buffer));
    }

    pub fn lines_after(&self, start: Option<Position>) -> impl DoubleEndedIterator<Item = (Position, &[u8])> {
        let lines = self.0.iter().map(|(position, text)| (*position, text.as_slice()));
        lines.filter(move |(position, _)| Some(*position) > start)
    }

    /// The most frequent first.
    pub fn repeated_errors(&self, after: Option<Position>) -> Vec<RepeatedError<'_>> {
        let mut by_shape = HashMap::<String, RepeatedError>::new();
        for (position, text) in self.lines_after(after) {
            let line = String::from_utf8_lossy(text);
            if error_text::is_error(&line) {
                let shape = error_text::shape(&line);
                let times = by_shape.get(&shape).map_or(0, |error| error.times) + 1;
                by_shape.insert(shape, RepeatedError { times, position, text });
            }
        }
        let mut errors: Vec<_> = by_shape.into_values().collect();
        errors.sort_unstable_by_key(|error| std::cmp::Reverse((error.times, error.position)));
        errors.truncate(MAX_ERRORS_SHOWN);
        errors
    }
}

impl RepeatedError<'_> {
    pub fn note(&self) -> String {
        // The innermost error is at the end of a long line.
        let quote = quote::around(self.text, self.text.len());
        match self.times {
            1 => format!("Error on line {}: {quote}", self.position.line),
            times => format!("Error {times} times, last on line {}: {quote}", self.position.line),
        }
    }
}
