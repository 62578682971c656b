//! The end of the log, kept so that its most repeated errors can be shown when no cause is known.

use std::collections::{HashMap, VecDeque};

use super::{Position, index, quote};

const LINES: usize = 500;
const SHOWN: usize = 5;
const ERROR: &str =
    r"\b(err(or|o)?|fail(ed|ure)?|fatal?|panic|denied|refused|cannot|unable|timed out)\b|\b[EF]\d{4} |^E: ";

#[derive(Default)]
pub struct Tail(VecDeque<(Position, Vec<u8>)>);

impl Tail {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, place: Position, text: &[u8]) {
        let oldest = (self.0.len() >= LINES).then(|| self.0.pop_front()).flatten();
        let mut buffer = oldest.map(|(_, buffer)| buffer).unwrap_or_default();
        buffer.clear();
        buffer.extend_from_slice(text);
        self.0.push_back((place, buffer));
    }

    /// Lines count as the same when they differ only in words that hold a digit.
    pub fn repeated_errors(&self, after: Option<Position>) -> Vec<String> {
        let Some(error) = index::compile(ERROR) else { return Vec::new() };
        let mut groups = HashMap::<_, (usize, _, _, _)>::new();
        for (place, text) in self.0.iter().filter(|(place, _)| Some(*place) > after) {
            let Some(focus) = error.shortest_match(text) else { continue };
            let words = text.split(|&byte| byte == b' ');
            let shape: Vec<_> = words.filter(|word| !word.is_empty() && !word.iter().any(u8::is_ascii_digit)).collect();
            let times = groups.get(&shape).map_or(0, |&(times, ..)| times);
            groups.insert(shape, (times + 1, *place, focus, text));
        }
        let mut groups: Vec<_> = groups.into_values().collect();
        groups.sort_unstable_by(|a, b| b.cmp(a));
        let note = |(times, place, focus, text): (usize, Position, usize, &Vec<u8>)| match times {
            1 => format!("Error on line {}: {}", place.line, quote::around(text, focus)),
            _ => format!("Error {times} times, last on line {}: {}", place.line, quote::around(text, focus)),
        };
        groups.into_iter().take(SHOWN).map(note).collect()
    }
}
