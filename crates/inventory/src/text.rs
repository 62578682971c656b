//! The text of an inventory file, and its lines.

use joinctl_model::text::{TextError, decode_lossy};

/// Gives text whose lines end in LF. A value with invalid bytes is refused later, and only if it is used.
pub fn decode(bytes: &[u8]) -> Result<String, TextError> {
    let text = decode_lossy(bytes)?;
    // Files joined with `cat` have a byte order mark in the middle, and those joined with `copy` end in Ctrl-Z.
    let text = text.trim_end_matches('\u{1a}').replace('\u{feff}', "");
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Trimmed lines with their numbers, without blank lines and comments.
pub fn significant_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|(_, line)| !line.is_empty() && !line.starts_with(['#', ';']))
}
