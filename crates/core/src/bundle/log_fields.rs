//! The fields of a structured log line: klog's, logrus's, or JSON.
//!
//! A listed field is kept. Any other is kept only if it is a name or a number, and so cannot be a command line, a
//! config or a program's output.

use std::sync::LazyLock;

use joinctl_model::redact::PLACEHOLDER;
use regex::Regex;

use super::{is_listed, pattern, urls};

const KEPT: &str = "
    IPs condition containerID contents err error errors message msg node pod pods reason stacktrace time ts";
/// Even one word of these is somebody's input or output.
const NEVER_KEPT: &str = "args body cmd command data env header headers out output stderr stdout value";

static NAME: LazyLock<Regex> = LazyLock::new(|| pattern(r#"^(?: *([^\s="]+)=|[{,] ?"([^"]+)": ?)"#));
static PLAIN: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"^(?:"?(?:[^\s"\\\[\]{}]|\[[0-9a-f:]+\]:)*"?|\[\]|\{\}|\{(?:"name(?:space)?":"[^"]*",?)+\})$"#)
});

/// klog's `name=<`, whose value is on the lines that follow.
#[derive(Clone, Copy, PartialEq)]
pub enum Block {
    Kept,
    Dropped,
}

/// Also returns the block that the line opens.
pub fn trim(line: &str) -> (String, Option<Block>) {
    let mut kept = String::with_capacity(line.len());
    let mut block = None;
    let mut rest = line;
    while let Some(first) = rest.chars().next() {
        let Some((lead, name)) =
            NAME.captures(rest).and_then(|found| Some((found.get(0)?, found.get(1).or(found.get(2))?)))
        else {
            let length = match first {
                '"' => value_length(rest, &[' ']),
                ' ' => 1,
                _ => rest.find(' ').unwrap_or(rest.len()),
            };
            let (other, after) = rest.split_at(length);
            kept.push_str(other);
            rest = after;
            continue;
        };
        let is_json = !lead.as_str().ends_with('=');
        let after_name = rest.split_at(lead.end()).1;
        let (value, after) = after_name.split_at(value_length(after_name, if is_json { &[',', '}'] } else { &[' '] }));
        kept.push_str(lead.as_str());
        let is_kept = is_listed(KEPT, name.as_str());
        if value == "<" {
            block = Some(if is_kept { Block::Kept } else { Block::Dropped });
        }
        match value {
            _ if is_kept || value == "<" => kept.push_str(value),
            _ if PLAIN.is_match(value) && !is_listed(NEVER_KEPT, name.as_str()) => {
                kept.push_str(&urls::all_public(value))
            }
            _ if is_json => kept.extend(["\"", PLACEHOLDER, "\""]),
            _ => kept.push_str(PLACEHOLDER),
        }
        rest = after;
    }
    (kept, block)
}

/// Up to the first of `ends` that is outside quotes and brackets. A value that was cut short takes the rest.
fn value_length(text: &str, ends: &[char]) -> usize {
    let mut depth = 0_usize;
    let mut is_quoted = false;
    let mut characters = text.char_indices();
    while let Some((index, character)) = characters.next() {
        match character {
            '\\' if is_quoted => drop(characters.next()),
            '"' => is_quoted = !is_quoted,
            _ if is_quoted => {}
            _ if depth == 0 && ends.contains(&character) => return index,
            '[' | '{' => depth += 1,
            ']' | '}' => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    text.len()
}
