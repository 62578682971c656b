//! Keeps the last lines of the log, to show their most frequent errors when no cause is found.

use std::collections::{HashMap, VecDeque};

use super::{Position, index, quote};

const MAX_LINES: usize = 500;
const MAX_ERRORS_SHOWN: usize = 5;
const ERROR: &str =
    r"\b(err(or|o)?|fail(ed|ure)?|fatal?|panic|denied|refused|cannot|unable|timed out)\b|\b[EF]\d{4} |^E: ";

#[derive(Default)]
pub struct Tail(VecDeque<(Position, Vec<u8>)>);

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

    /// Lines count as the same when they differ only in words that hold a digit.
    pub fn repeated_errors(&self, after: Option<Position>) -> Vec<String> {
        let Some(error) = index::compile(ERROR) else { return Vec::new() };
        let mut groups = HashMap::<_, (usize, _, _, _)>::new();
        for (position, text) in self.0.iter().filter(|(position, _)| Some(*position) > after) {
            let Some(focus) = error.shortest_match(text) else { continue };
            let words = text.split(|&byte| byte == b' ');
            let shape: Vec<_> = words.filter(|word| !word.is_empty() && !word.iter().any(u8::is_ascii_digit)).collect();
            let times = groups.get(&shape).map_or(0, |&(times, ..)| times);
            groups.insert(shape, (times + 1, *position, focus, text));
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_unstable_by(|a, b| b.cmp(a));
        let note = |(times, position, focus, text): (usize, Position, usize, &Vec<u8>)| match times {
            1 => format!("Error on line {}: {}", position.line, quote::around(text, focus)),
            _ => format!("Error {times} times, last on line {}: {}", position.line, quote::around(text, focus)),
        };
        groups.into_iter().take(MAX_ERRORS_SHOWN).map(note).collect()
    }
}
